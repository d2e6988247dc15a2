"""Where a closed loop really settles, by Newton's method and simulation at the nominal values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from certkit import graph
from certkit.evaluation.time_scales import time_scales
from certkit.graph import Array, Node
from certkit.native.function import Function
from certkit.proof.equilibrium import Equilibrium, find_equilibria
from certkit.system.system import System
from certkit.training import sampling
from certkit.training.rollouts import Rollouts, speed

SAME_PLACE = 1e-6  # In half-widths of the box: what float32 weights leave of an exact equilibrium.
_MARGINAL = 1e-7  # A pole this much slower than the loop's motion across the box decides nothing.
_NEARBY, _STARTS = 1e-3, 48
_LEAST_STEPS, _MOST_STEPS = 3000, 30_000

Fate = Literal["return", "leave the box", "settle at no equilibrium with stable poles"]


@dataclass(frozen=True)
class Settling:
    """`stable` is the equilibrium to certify. `declared` is the one that Newton's method finds from there.

    `nearby` is what trajectories from beside the declared equilibrium did. `fastest_rate` is the size of the
    fastest pole, which bounds the steps of a simulation.
    """

    system: System
    stable: Equilibrium | None
    declared: Equilibrium | None
    declared_is_unstable: bool
    nearby: Fate
    fastest_rate: float

    @property
    def is_away(self) -> bool:
        return self.stable is not None and _distance(self.system, self.stable.state) > SAME_PLACE

    @property
    def steps(self) -> int:
        return _steps(self.system, self.stable, self.fastest_rate)

    @property
    def is_too_stiff(self) -> bool:
        """Whether a simulation ends within three time constants of the slowest pole."""
        return 3 * _time_constant(self.system, self.stable, self.fastest_rate) > _MOST_STEPS

    @property
    def notice(self) -> str | None:
        """None where the loop settles at the declared equilibrium."""
        system, stable, declared = self.system, self.stable, self.declared
        home = f"the declared equilibrium ({_name(system, system.equilibrium_state)})"
        if stable and not self.is_away:
            return None
        if stable and (declared is None or declared is stable):
            return f"the loop settles at {_name(system, stable.state)}, away from {home}"
        if declared is None:
            problem = f"the loop has no isolated equilibrium at or near {home}"
        else:
            if _distance(system, declared.state) > SAME_PLACE:
                home = f"{_name(system, declared.state)}, the equilibrium found from {home}"
            poles = np.linalg.eigvals(declared.jacobian)
            pole = poles[np.argmax(np.abs(poles) if system.time.discrete else poles.real)]
            kind = "is unstable" if self.declared_is_unstable else "has no stable linearisation"
            problem = (
                f"the loop {kind} at {home}, with a pole at {(pole if pole.imag else pole.real) + 0:.4g}"
            )
        if stable:
            return f"{problem}; it settles at {_name(system, stable.state)} instead"
        return f"{problem}; simulated trajectories from there {self.nearby}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "declared_equilibrium": self.system.equilibrium_state.tolist(),
            "settles_at": self.stable.state.tolist() if self.stable else None,
            "settles_away": self.is_away if self.stable else None,
            "declared_is_unstable": self.declared_is_unstable,
            "notice": self.notice,
        }


def find_settling(system: System, controller: Node | None) -> Settling:
    """Of several stable equilibria, it takes the one that most trajectories from the declared one reach."""
    rng, half = np.random.default_rng(0), sampling.half_widths(system.box)
    evolution = system.closed_loop(controller)
    jacobian = graph.jacobian(evolution, system.x)
    home = np.clip(system.equilibrium_state, *system.box.T)
    nearby = np.clip(home + _NEARBY * half * sampling.on_sphere(len(home), _STARTS, rng), *system.box.T)
    anywhere = sampling.in_box(system.box, _STARTS, rng)

    declared = next(iter(find_equilibria(system, evolution, jacobian, home[None])), None)
    motion = Function([system.x], [system.nominal(sampling.motion(system, evolution))])
    pace = float(np.median(np.nan_to_num(np.abs(motion(anywhere) / half).max(axis=1)))) or 1.0
    least = _MARGINAL * pace
    others = find_equilibria(system, evolution, jacobian, np.vstack([home, nearby[:4], anywhere]))
    found = [declared, *others[1:]] if declared else others
    stable = sorted((e for e in found if e.margin > least), key=lambda e: _distance(system, e.state))
    rate = _fastest_rate(stable[0]) if stable else 0.5 / time_scales(system, controller).coarse
    if stable and _distance(system, stable[0].state) <= SAME_PLACE:
        return Settling(system, stable[0], stable[0], False, "return", rate)

    steps = _steps(system, stable[0] if stable else None, rate)
    ends, escaped = _follow(system, controller, np.vstack([nearby, anywhere]), rate, steps)
    for end in find_equilibria(system, evolution, jacobian, ends[~escaped]):
        if end.margin > least and all(_distance(system, end.state, e.state) > SAME_PLACE for e in stable):
            stable.append(end)

    def attraction(equilibrium: Equilibrium) -> tuple[int, bool, int]:
        arrived = np.abs((ends - equilibrium.state) / half).max(axis=1) < _NEARBY / 10
        return int(arrived[:_STARTS].sum()), equilibrium is declared, int(arrived.sum())

    chosen = max(stable, key=attraction, default=None)
    if declared and declared.margin > least:
        declared = chosen
    fate: Fate = "leave the box" if escaped[:_STARTS].all() else "settle at no equilibrium with stable poles"
    if declared and attraction(declared)[0] == _STARTS:  # At a kink, the poles may mislead.
        fate = "return"
    unstable = declared is not None and declared.margin < -least and fate != "return"
    return Settling(system, chosen, declared, unstable, fate, max(rate, _fastest_rate(chosen)))


def nominal_points(system: System, states: Array) -> Array:
    values = graph.evaluate([axis.nominal for axis in system.uncertain])
    return np.hstack([states, np.tile(np.ravel(values), (len(states), 1))])


def _follow(
    system: System, controller: Node | None, starts: Array, rate: float, steps: int
) -> tuple[Array, np.ndarray]:
    pace = speed(system, system.nominal(system.closed_loop(controller)))
    at_rest = 1e-11 * (1 if system.time.discrete else rate) - pace
    rollouts = Rollouts(
        system, controller, {}, integrand=pace, target=at_rest, bounds=system.box, fastest_rate=rate
    )
    endings = rollouts({}, nominal_points(system, starts), steps)
    return endings.states, endings.escaped


def _steps(system: System, equilibrium: Equilibrium | None, fastest_rate: float) -> int:
    return int(np.clip(30 * _time_constant(system, equilibrium, fastest_rate), _LEAST_STEPS, _MOST_STEPS))


def _time_constant(system: System, equilibrium: Equilibrium | None, fastest_rate: float) -> float:
    """Of the slowest pole, in steps of a simulation."""
    return (1 if system.time.discrete else 3 * fastest_rate) / equilibrium.margin if equilibrium else 0.0


def _fastest_rate(equilibrium: Equilibrium | None) -> float:
    return float(np.abs(np.linalg.eigvals(equilibrium.jacobian)).max()) if equilibrium else 0.0


def _distance(system: System, state: Array, other: Array | None = None) -> float:
    offset = state - (system.equilibrium_state if other is None else other)
    return float(np.abs(offset / sampling.half_widths(system.box)).max())


def _name(system: System, state: Array) -> str:
    shown = np.where(np.abs(state) < 1e-12 * sampling.half_widths(system.box), 0.0, state)
    return ", ".join(f"{name} = {value:.6g}" for name, value in zip(system.state_names, shown, strict=True))
