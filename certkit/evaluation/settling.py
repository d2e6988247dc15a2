"""Where a closed loop really settles, by Newton's method and simulation at the nominal values."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from certkit.evaluation.time_scales import time_scales
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.search import sampling
from certkit.search.equilibria import Equilibrium, find_equilibria
from certkit.search.rollouts import Rollouts, steps_a_time_constant
from certkit.system.loop import ClosedLoop

SAME_PLACE = 1e-6  # In half-widths of the box: what float32 weights leave of an exact equilibrium.
# A pole decides nothing if it is this much slower than the slowest one elsewhere, or than the fastest.
_MARGINAL, _ROUNDING = 1e-7, 1e-14
_NEARBY, _STARTS = 1e-3, 48
_AT_REST = 1e-11  # Half-widths in a time constant of the fastest pole.
_CHATTER_STEPS, _CHATTER_ROOM = 200, 1.2
_LEAST_STEPS, _MOST_STEPS = 3000, 30_000

Fate = Literal["return", "leave the box", "settle at no equilibrium with stable poles"]


@dataclass(frozen=True)
class Settling:
    """`stable` is the equilibrium to certify. `declared` is the one that Newton's method finds from there.

    `nearby` is what trajectories from beside the declared equilibrium did. `fastest_rate` is the size of the
    fastest pole, which bounds the steps of a simulation. A controller that jumps may keep the loop in motion
    for ever, within d' `chatter` d <= 1 about the declared equilibrium.
    """

    loop: ClosedLoop
    stable: Equilibrium | None
    declared: Equilibrium | None
    declared_is_unstable: bool
    nearby: Fate
    fastest_rate: float
    chatter: Array | None = None

    @property
    def is_away(self) -> bool:
        return self.stable is not None and _distance(self.loop, self.stable.state) > SAME_PLACE

    @property
    def steps(self) -> int:
        return _steps(self.loop, self.stable, self.fastest_rate)

    @property
    def is_too_stiff(self) -> bool:
        """Whether a simulation ends within three time constants of the slowest pole."""
        return bool(
            self.stable
            and 3 * steps_a_time_constant(self.loop, self.stable.slowest_rate, self.fastest_rate)
            > _MOST_STEPS
        )

    @property
    def notice(self) -> str | None:
        """None where the loop settles at the declared equilibrium."""
        loop, stable, declared = self.loop, self.stable, self.declared
        home = f"the declared equilibrium ({_name(loop, loop.system.equilibrium_state)})"
        if stable and not self.is_away:
            return None
        if self.chatter is not None:
            return f"the loop does not come to rest, but chatters about {home}"
        if stable and (declared is None or declared is stable):
            return f"the loop settles at {_name(loop, stable.state)}, away from {home}"
        if declared is None:
            problem = f"the loop has no isolated equilibrium at or near {home}"
        else:
            if _distance(loop, declared.state) > SAME_PLACE:
                home = f"{_name(loop, declared.state)}, the equilibrium found from {home}"
            pole = np.linalg.eigvals(declared.jacobian)[np.argmax(declared.exponents.real)]
            kind = "is unstable" if self.declared_is_unstable else "has no stable linearisation"
            problem = (
                f"the loop {kind} at {home}, with a pole at {(pole if pole.imag else pole.real) + 0:.4g}"
            )
        if stable:
            return f"{problem}; it settles at {_name(loop, stable.state)} instead"
        return f"{problem}; simulated trajectories from there {self.nearby}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "declared_equilibrium": self.loop.system.equilibrium_state.tolist(),
            "settles_at": self.stable.state.tolist() if self.stable else None,
            "settles_away": self.is_away if self.stable else None,
            "declared_is_unstable": self.declared_is_unstable,
            "notice": self.notice,
        }


def find_settling(loop: ClosedLoop) -> Settling:
    """Of several stable equilibria, it takes the one that most trajectories from the declared one reach."""
    rng, domain = np.random.default_rng(0), loop.domain
    home = domain.clip(loop.system.equilibrium_state)
    nearby = domain.clip(home + _NEARBY * domain.half_widths * sampling.on_sphere(loop.n, _STARTS, rng))
    anywhere = domain.sample(_STARTS, rng)

    declared, least = next(iter(find_equilibria(loop, home[None])), None), _least_rate(loop, anywhere)
    others = find_equilibria(loop, np.vstack([home, nearby[:4], anywhere]))
    found = [declared, *others[1:]] if declared else others
    stable = sorted((e for e in found if e.slowest_rate > least), key=lambda e: _distance(loop, e.state))
    rate = stable[0].fastest_rate if stable else 0.5 / time_scales(loop.system, loop.controller).coarse
    if stable and _distance(loop, stable[0].state) <= SAME_PLACE:
        return Settling(loop, stable[0], stable[0], False, "return", rate)

    speed = loop.system.nominal(loop.speed)
    rollouts = Rollouts(loop, {}, integrand=speed, target=_AT_REST * rate - speed, fastest_rate=rate)
    steps = _steps(loop, stable[0] if stable else None, rate)
    endings = rollouts({}, domain.with_nominal(np.vstack([nearby, anywhere])), steps)
    for end in find_equilibria(loop, endings.states[~endings.escaped]):
        if end.slowest_rate > least and all(domain.distance(end.state, e.state) > SAME_PLACE for e in stable):
            stable.append(end)

    def attraction(equilibrium: Equilibrium) -> tuple[int, bool, int]:
        arrived = domain.distance(endings.states, equilibrium.state) < _NEARBY / 10
        return int(arrived[:_STARTS].sum()), equilibrium is declared, int(arrived.sum())

    chosen = max(stable, key=attraction, default=None)
    if declared and declared.slowest_rate > least:
        declared = chosen
    fate: Fate = (
        "leave the box" if endings.escaped[:_STARTS].all() else "settle at no equilibrium with stable poles"
    )
    if declared and attraction(declared)[0] == _STARTS:  # At a kink, the poles may mislead.
        fate = "return"
    unstable = declared is not None and declared.slowest_rate < -least and fate != "return"
    chatter = _chatter(loop, endings.states[~endings.escaped], home) if loop.cases and not chosen else None
    rate = max(rate, chosen.fastest_rate if chosen else 0)
    return Settling(loop, chosen, declared, unstable and chatter is None, fate, rate, chatter)


def _chatter(loop: ClosedLoop, ends: Array, home: Array) -> Array | None:
    """An ellipsoid round what the trajectories from these states go on to do."""
    if not len(ends):
        return None
    step = Function([loop.x], [loop.system.nominal(loop.step(0.0)[0])])
    offsets = loop.domain.difference(step.iterate(ends, _CHATTER_STEPS, every=1).reshape(-1, loop.n), home)
    inverse = np.linalg.inv(
        offsets.T @ offsets / len(offsets) + np.diag((_NEARBY * loop.domain.half_widths) ** 2)
    )
    matrix = inverse / (
        _CHATTER_ROOM**2 * np.einsum("ki,ij,kj->k", offsets, inverse, offsets).max(initial=1.0)
    )
    return matrix if np.isfinite(matrix).all() else None


def _least_rate(loop: ClosedLoop, states: Array) -> float:
    """A stiff loop's slow pole is slow everywhere.

    One that is only slow at the equilibrium is really zero.
    """
    matrices = Function([loop.x], [loop.system.nominal(loop.jacobian)])(states).reshape(-1, loop.n, loop.n)
    sizes = np.abs([loop.time.exponents(matrix) for matrix in np.nan_to_num(matrices, posinf=0, neginf=0)])
    return float(np.median(_MARGINAL * sizes.min(axis=1) + _ROUNDING * sizes.max(axis=1)))


def _steps(loop: ClosedLoop, equilibrium: Equilibrium | None, fastest_rate: float) -> int:
    slowest = steps_a_time_constant(loop, equilibrium.slowest_rate, fastest_rate) if equilibrium else 0
    return int(np.clip(30 * slowest, _LEAST_STEPS, _MOST_STEPS))


def _distance(loop: ClosedLoop, state: Array) -> float:
    return float(loop.domain.distance(state, loop.system.equilibrium_state))


def _name(loop: ClosedLoop, state: Array) -> str:
    return loop.domain.name(np.where(np.abs(state) < 1e-12 * loop.domain.half_widths, 0.0, state))
