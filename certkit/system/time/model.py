"""What a time model must answer. Only its subclasses know whether time is continuous."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import ClassVar

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.query import Box
from certkit.system.domain import Domain
from certkit.system.time.bounds import FlowBounds
from certkit.system.time.motion import LoopParts, Motion


@dataclass(frozen=True)
class TimeModel(ABC):
    """A loop's *evolution* is its derivative or its next state, and its *drift* is zero at an equilibrium."""

    sample_time: Node | None = None

    kind: ClassVar[str]
    unit: ClassVar[str]  # What a drift is measured over, in words.
    greatest_rate: ClassVar[float]  # Of contraction.
    exit_depth: ClassVar[float]  # From how far behind a face, as a share of the box, a state can leave.
    disturbance_words: ClassVar[str]
    has_derivatives: ClassVar[bool] = True  # In `[dynamics]`; or else that gives the next state.
    is_enclosed: ClassVar[bool] = False  # `evolution` only approximates it, so that proofs need `FlowBounds`.

    # Proofs rest on the methods of this first group.

    @abstractmethod
    def words(self) -> str:
        """What a claim in this time model is about."""

    @abstractmethod
    def evolution(self, x: Node, dynamics: Node) -> Node:
        """From the `[dynamics]` table."""

    @abstractmethod
    def drift(self, x: Node, evolution: Node) -> Node: ...

    @abstractmethod
    def change(self, function: Node, x: Node, evolution: Node) -> Node:
        """A function's derivative along trajectories, or its change over one step."""

    @abstractmethod
    def images(self, function: Node, x: Node, evolution: Node) -> list[Node]:
        """The function's values at the states to which `x` can jump. A flow has none."""

    @abstractmethod
    def exits(self, domain: Domain, motion: Motion, index: int) -> Iterator[tuple[str, Box, Node]]:
        """By name: graphs that are negative on these boxes if the state `index` stays in its range."""

    @abstractmethod
    def contraction(self, x: Node, evolution: Node, metric: Array, rate: Node, direction: Node) -> Node:
        """M @ direction, for the matrix M that is negative definite where the loop contracts at `rate`."""

    def contraction_matrix(
        self, loop: LoopParts, metric: Array, rate: Node, basis: Array, bounds: FlowBounds | None
    ) -> tuple[list[Node], Node | None]:
        """The rows of basis' M basis, and any excess that must be negative for them to be right."""
        along = partial(self.contraction, loop.domain.x, loop.evolution, metric, rate)
        return [graph.matmul(basis.T, along(graph.constant(column))) for column in basis.T], None

    @property
    def exact_period(self) -> Fraction | None:
        """`period`, where that is rational."""
        if self.sample_time:
            return graph.exact_values(self.sample_time)[0]
        return Fraction(1) if self.period else None

    @abstractmethod
    def leg(self, loop: LoopParts, duration: Node, bounds: FlowBounds | None) -> Motion:
        """The plant's part of a journey: a step of a map, or a Taylor step of this duration along a flow."""

    def motion(self, loop: LoopParts, bounds: FlowBounds | None) -> Motion:
        return Motion(loop.evolution)

    def rest(self, loop: LoopParts) -> Node:
        """What is zero exactly where nothing moves."""
        return self.drift(loop.domain.x, loop.evolution)

    def rest_between_samples(self, loop: LoopParts) -> Node:
        """`rest`, for any values that the disturbances take after they were read."""
        return self.rest(loop)

    # The rest is in floating point, for searches and simulation.

    @abstractmethod
    def step(self, x: Node, evolution: Node, length: Node) -> tuple[Node, Node]:
        """The state after one step with the input held, and how long that took. A flow takes `length`."""

    @property
    @abstractmethod
    def period(self) -> float | None:
        """The time between samples: 1 for a map that names none, and None for a flow."""

    @abstractmethod
    def leaves(self, box: Array, states: Array, drifts: Array) -> np.ndarray:
        """For each row, whether the loop fails to stay strictly inside the box."""

    @abstractmethod
    def sampled_change(self, function: Callable[[Array], Array], states: Array, drifts: Array) -> Array:
        """`change` of a polynomial, at each row."""

    @abstractmethod
    def drift_jacobian(self, jacobian: Array) -> Array:
        """From the evolution's."""

    @abstractmethod
    def exponents(self, jacobian: Array) -> np.ndarray:
        """The poles of a flow, or the logarithms of a map's: a negative real part is stable."""

    @abstractmethod
    def quadratic_decrease(self, jacobian: Array, matrix: Array) -> Array:
        """The matrix of minus the change of d' matrix d, in the linear loop."""

    @abstractmethod
    def solve_lyapunov(self, jacobian: Array, decrease: Array) -> Array:
        """The matrix whose `quadratic_decrease` is `decrease`."""

    @abstractmethod
    def slowed(self, jacobian: Array, decay: float) -> Array:
        """With every exponent moved to the right by `decay`."""

    @abstractmethod
    def solve_riccati(self, A: Array, B: Array, Q: Array, R: Array, decay: float) -> tuple[Array, Array]:
        """The LQR's matrix and gain, with every exponent left of `-decay`."""

    def headings(self, loop: LoopParts) -> list[Node]:
        """Any states, beside the next one, that lie outside the box if the loop leaves it on the way."""
        return []

    def flow_orders(self, loop: LoopParts) -> tuple[int, ...]:
        """Those that `FlowBounds` may have, the best first. A model with no flow has none."""
        return ()

    def variation(self, loop: LoopParts, basis: Array, bounds: FlowBounds) -> Motion:
        """What `contraction_matrix` encloses with these bounds."""
        raise NotImplementedError

    def tuned(self, stiffness: Callable[[], float]) -> TimeModel:
        """This model, ready to simulate a plant whose fastest pole is that large."""
        return self

    @property
    def step_name(self) -> str:
        """Of the steps that a simulation takes."""
        return self.kind if self.period else "rk4"

    def rest_condition(self, x: Node, dynamics: Node) -> Node:
        """What vanishes where `[dynamics]` is at rest."""
        return dynamics if self.has_derivatives else dynamics - x

    def lyapunov_matrix(self, jacobian: Array, whitening: Array, decrease: Array | None = None) -> Array:
        """Solved in the coordinates `whitening @ offset`, in which `decrease` is by default the identity."""
        scaled = whitening @ jacobian @ np.linalg.inv(whitening)
        solution = self.solve_lyapunov(scaled, np.eye(len(scaled)) if decrease is None else decrease)
        matrix = whitening.T @ solution @ whitening
        return (matrix + matrix.T) / 2


def runge_kutta_step(x: Node, derivative: Node, h: Node) -> Node:
    """The classical step of fourth order, with every other variable held."""
    slopes = [derivative]
    for length in (h * 0.5, h * 0.5, h):
        slopes += graph.substitute([derivative], {x: x + length * slopes[-1]})
    return x + h / 6 * (slopes[0] + slopes[3] + 2 * (slopes[1] + slopes[2]))
