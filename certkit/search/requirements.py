"""Decides `[require]`. A requirement is refuted only where no other choice of levels could have met it."""

from dataclasses import dataclass, replace

import numpy as np

from certkit import graph
from certkit.claims import Claim, requirements
from certkit.claims.following.arrivals import Arrivals
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.graph import Array
from certkit.native.backend import NativeBackend
from certkit.native.bounds import Bounds
from certkit.query import Query
from certkit.search.attempt import Attempt, Obstacle
from certkit.search.enlargement import WORK_A_SECOND
from certkit.search.equilibria import enclose_equilibrium
from certkit.search.falsifier import Falsifier, Witness
from certkit.search.following import Following, Setback
from certkit.search.level_finder import LevelFinder
from certkit.system.loop import ClosedLoop

_REST_MARGIN = 1e-5  # Of the box: more than the enclosure of an equilibrium is wide.
_ELSEWHERE = 0.05  # In half-widths of the box: an equilibrium this far away is not the one that was meant.
_NEWTON_STARTS = 8
_FOLLOWING_WORK = 15 * WORK_A_SECOND


@dataclass(frozen=True)
class Shortfall:
    """`obstacle` is what the claim misses. `witness` shows that no claim could do better with this V.

    With `by_trajectory`, the trajectory from the witness breaks the requirement, whatever V is.
    """

    obstacle: Obstacle
    witness: Witness | None = None
    by_trajectory: bool = False


def find_shortfall(
    finder: LevelFinder, attempt: Attempt, level: float | None, arrivals: Arrivals | None
) -> Shortfall | Setback | None:
    """An initial set that the region misses is followed into it, if there are `arrivals` to record that."""
    loop, claim = finder.loop, attempt.claim
    assert claim is not None
    if not loop.is_exact:  # What limits the levels may then be the enclosure alone.
        attempt = replace(attempt, ceiling=np.inf, least_trap=-1e300)
    for query in requirements.initial_states(loop, claim):
        if obstacle := finder.obstacle(query):
            if query.condition == "range":
                return Shortfall(obstacle, obstacle.witness, obstacle.witness is not None)
            if arrivals:
                if setback := _not_arriving(finder, arrivals, query):
                    return setback
                continue
            ceiling = min(attempt.ceiling, 1e300) if level is None else loop.above(level)
            witness = _violation(replace(query, goal=loop.v - ceiling), obstacle)
            return Shortfall(obstacle, witness if witness and _is_as_read(loop, witness.point) else None)
    for query in requirements.settling(loop, claim):
        if obstacle := finder.obstacle(query):
            start = obstacle.place
            if start is not None and (witness := _resting_outside(finder, query, claim.level, start)):
                return Shortfall(obstacle, witness, _is_unavoidable(loop, claim, witness))
            trapped = loop.on_region(query.name, query.goal, attempt.least_trap)
            return Shortfall(
                obstacle, _violation(trapped, obstacle) if claim.final_level is not None else None
            )
    return None


def _is_as_read(loop: LyapunovLoop, point: Array) -> bool:
    """Past a seam, the graphs of the loop and of V are not their values."""
    low, high = loop.domain.ranges[loop.seams].T
    return bool(((low <= point[loop.seams]) & (point[loop.seams] <= high)).all())


def _not_arriving(finder: LevelFinder, arrivals: Arrivals, inside: Query) -> Setback | None:
    loop, ledger = finder.loop, finder.ledger
    assert isinstance(ledger.backend, NativeBackend)
    excess = graph.substitute([inside.goal], {arrivals.start: loop.x})[0] if arrivals.start else inside.goal
    following = Following(arrivals, ledger.backend.runner, ledger.clock.report, excess, _FOLLOWING_WORK)
    starts = (
        () if arrivals.start or loop.domain.is_disturbed else following.trajectories.starts[:_NEWTON_STARTS]
    )
    try:
        setback = (
            next(filter(None, (_resting(loop, inside, start) for start in starts)), None) or following.run()
        )
    finally:
        ledger.boxes += arrivals.followed
    finder.initial_set_failed |= setback is not None
    return setback


def _resting(loop: LyapunovLoop, inside: Query, start: Array) -> Setback | None:
    """An equilibrium of the initial set that is outside the region, and far from the one that was meant."""
    whole = loop.system.domain
    if not (ends := enclose_equilibrium(ClosedLoop(loop.system, loop.controller), start)):
        return None
    rest, (least, most) = 0.5 * ends[0] + 0.5 * ends[1], inside.box.inner.T
    # Where it lies on a seam, V is read on both sides.
    as_read = np.array([np.add(ends, whole.wrap(end) - end) for end in ends])
    is_outside = (Bounds(loop.variables, [inside.goal])(as_read[:, 0], as_read[:, 1]).low > 0).all()
    is_far = whole.distance(rest[: loop.n], loop.system.equilibrium_state) > _ELSEWHERE
    if not (is_outside and is_far and ((least <= ends[0]) & (ends[1] <= most)).all()):
        return None
    return Setback(f"the initial set holds another equilibrium, at {loop.domain.name(rest)}", rest, "initial")


def _is_unavoidable(loop: LyapunovLoop, claim: Claim, rest: Witness) -> bool:
    """Whether this equilibrium is where a start that any region must hold is sure to end."""
    point, initial = rest.point[None].copy(), next(requirements.initial_states(loop, claim), None)
    if initial and not loop.domain.shift:
        low, high = initial.box.inner[: loop.n].T
        margin = _REST_MARGIN * loop.domain.widths
        if ((low + margin < point[0, : loop.n]) & (point[0, : loop.n] < high - margin)).all():
            return True
    point[0, : loop.n] = loop.system.equilibrium_state
    at_declared = Bounds(loop.variables, [loop.domain.follow(loop.v)])(point, point).high[0, 0]
    return claim.final_level is None and (initial is not None or at_declared <= loop.below(claim.level))


def _violation(query: Query, obstacle: Obstacle) -> Witness | None:
    falsifier = Falsifier(query, surely=True)
    points = falsifier.samples(obstacle.witness.point[None] if obstacle.witness else None)
    return falsifier.any_violation(points) or falsifier.confirm(points[-1:])


def _resting_outside(finder: LevelFinder, settle: Query, level: float, start: Array) -> Witness | None:
    """An equilibrium in the region that is past the tolerance, for the start's uncertain values or others."""
    loop = finder.loop
    others = loop.domain.with_uncertainty(np.tile(start[: loop.n], (8, 1)), np.random.default_rng(0))
    for point in np.unique(np.clip([start, *others], *loop.domain.box.inner.T), axis=0):
        if ends := enclose_equilibrium(loop, point):
            found = Bounds(loop.variables, [loop.v, settle.goal])(ends[0][None], ends[1][None])
            if found.high[0, 0] <= loop.below(level) and found.low[0, 1] > 0:
                return Witness(settle, 0.5 * (ends[0] + ends[1]), found.low[0, 0], found.high[0, 0])
    return None
