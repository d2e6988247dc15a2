"""The linearisation at the declared equilibrium, its checks, and linear-quadratic regulators."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.certificate import quadratic
from certkit.clock import check_time
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.model import Model
from certkit.search.equilibria import Equilibrium
from certkit.system.system import System
from certkit.training.operating_point import require_operating_point

_RANK_TOLERANCE = 1e-10

type Diagonal = Sequence[float] | None


@dataclass(frozen=True)
class Regulator:
    """u = u0 - gain (x - x0), with the Lyapunov function (x - x0)' matrix (x - x0)."""

    plant: Linearisation
    gain: Array
    matrix: Array

    @property
    def system(self) -> System:
        return self.plant.system

    @property
    def controller(self) -> Node:
        """Not yet clipped."""
        return self.of_offset(self.system.x - self.system.rest_state)

    def of_offset(self, offset: Node) -> Node:
        return self.system.rest_input - graph.matmul(self.gain, offset)

    @property
    def model(self) -> Model:
        system = self.system
        certificate = quadratic(system.x, self.matrix, system.rest_state)
        return Model(system, system.clip(self.controller), certificate)

    @property
    def equilibrium(self) -> Equilibrium:
        jacobian = self.plant.A - self.plant.B @ self.gain
        return Equilibrium(self.system.equilibrium_state, jacobian, self.system.time.exponents(jacobian))

    @property
    def unsaturated_level(self) -> float:
        """The level of the largest ellipsoid on which no input is clipped."""
        room = np.abs(self.system.input_box - self.system.equilibrium_input[:, None]).min(axis=1)
        reach = np.einsum("ij,ji->i", self.gain, np.linalg.solve(self.matrix, self.gain.T))
        return float(np.min(room**2 / np.maximum(reach, 1e-300)))


@dataclass(frozen=True)
class Linearisation:
    """A and B of the nominal `system.evolution`, in the system's own units."""

    system: System
    A: Array
    B: Array

    def poles(self, gain: Array) -> np.ndarray:
        """The closed loop's poles. In discrete time their logarithms, so a negative real part is stable."""
        return self.system.time.exponents(self.A - self.B @ gain)

    def box_weights(self) -> tuple[Array, Array]:
        """Bryson's rule: Q and R under which each state and input costs 1 at half its range."""
        return np.diag(self.system.domain.half_widths**-2), np.diag(self.system.input_half_widths**-2)

    def lqr(self, Q: ArrayLike, R: ArrayLike, decay: float = 0.0) -> Regulator:
        """The LQR, by the CARE or the DARE, with all poles left of `-decay`. Raises LinAlgError if none."""
        check_time()
        states, inputs = self.system.domain.half_widths, self.system.input_half_widths
        A, B = self._scaled()
        q, r = np.asarray(Q) * np.outer(states, states), np.asarray(R) * np.outer(inputs, inputs)
        with warnings.catch_warnings(action="ignore"):
            try:
                P, K = self.system.time.solve_riccati(A, B, q, r, decay)
            except ValueError as error:
                raise np.linalg.LinAlgError(str(error)) from None
        gain = inputs[:, None] * K / states
        if np.linalg.eigvalsh(P)[0] <= 0 or self.poles(gain).real.max() >= -decay:
            raise np.linalg.LinAlgError("the Riccati equation has no stabilising, positive solution")
        return Regulator(self, gain, (P + P.T) / 2 / np.outer(states, states))

    def chosen_lqr(
        self, defaults: Sequence[Array], Q: Diagonal, R: Diagonal, decay: float = 0.0
    ) -> Regulator:
        """The LQR of any diagonals that the user gave, and otherwise of the `defaults`."""
        system, weights = self.system, list(defaults)
        for k, (name, diagonal, axes) in enumerate(
            (("Q", Q, system.state_names), ("R", R, system.input_names))
        ):
            if diagonal is not None and len(diagonal) != len(axes):
                raise InputError(
                    f"{name} has {len(diagonal)} entries; give one for each of {', '.join(axes)}"
                )
            weights[k] = weights[k] if diagonal is None else np.diag(diagonal)
        try:
            return self.lqr(weights[0], weights[1], decay)
        except np.linalg.LinAlgError as error:
            raise InputError(f"{system.name!r} has no LQR with these weights ({error}); try others") from None

    def require_stabilisable(self) -> None:
        """The Popov-Belevitch-Hautus test, on the scaled matrices."""
        A, B = self._scaled()
        size = max(float(np.abs(A).max()), float(np.abs(B).max()), 1e-300)
        for pole, growth in zip(np.linalg.eigvals(A), self.system.time.exponents(A).real / size, strict=True):
            check_time()
            vectors, values, _ = np.linalg.svd(np.hstack([A - pole * np.eye(len(A)), B]) / size)
            if growth > -_RANK_TOLERANCE and values[-1] < _RANK_TOLERANCE:
                state = self.system.state_names[int(np.abs(vectors[:, -1]).argmax())]
                where = f"{pole.real:.4g}" if abs(pole.imag) < 1e-9 * size else f"{pole:.4g}"
                raise InputError(
                    f"the linearisation of {self.system.name!r} at its equilibrium is not stabilisable: no "
                    f"input moves the pole at {where}, which is mostly in {state}; add an input that acts on "
                    "it, or choose another equilibrium"
                )

    def _scaled(self) -> tuple[Array, Array]:
        states, inputs = self.system.domain.half_widths, self.system.input_half_widths
        return self.A * states / states[:, None], self.B * inputs / states[:, None]


def linearise(system: System) -> Linearisation:
    """Refuses a system that has no input, is not at rest where it says, or cannot be stabilised there."""
    if not system.inputs:
        raise InputError(f"{system.name!r} has no input, so no controller to train; use `certkit certify`")
    require_operating_point(system)
    evolution = system.nominal(system.evolution)
    point = {system.x: system.equilibrium_state, system.u: system.equilibrium_input}
    derivatives = graph.evaluate([graph.jacobian(evolution, variable) for variable in point], point)
    A, B = (flat.reshape(len(system.states), -1) for flat in derivatives)
    if not (np.isfinite(A).all() and np.isfinite(B).all()):
        raise InputError(f"{system.name!r} has no derivative at its equilibrium; choose another equilibrium")
    linearisation = Linearisation(system, A, B)
    linearisation.require_stabilisable()
    return linearisation
