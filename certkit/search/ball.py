"""The search for a `reaches-ball` claim."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.claims import Claim, hypotheses
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import Vector
from certkit.claims.reaches_ball import ReachesBall
from certkit.claims.target import Target, ball_target
from certkit.errors import InputError
from certkit.graph import Array
from certkit.native.bounds import Bounds
from certkit.query import Query
from certkit.search import sampling
from certkit.search.attempt import Attempt, Obstacle, describe, refutation
from certkit.search.falsifier import Falsifier, Witness
from certkit.search.level_finder import LevelFinder
from certkit.search.refutation import exit_at_level
from certkit.search.value_samples import ValueSamples

# The trapping level exceeds V's maximum on the ball by this share of V's range there, or more if need be.
_TRAP_MARGIN = 1e-3
_TRAP_TRIES = 12
_FINEST_SAMPLES = 1e-5  # As a share of a ball that fails: below the smallest that is advised.
_OTHER_SIZES = np.geomspace(1e-4, 1e4, 81)  # Multiples of a ball that fails, from which one is advised.


def attempts(finder: LevelFinder, eps: Vector, level: float | None) -> Iterator[Attempt]:
    loop, centre = finder.loop, finder.loop.system.equilibrium_state
    ball = ball_target(loop, centre, eps)
    if loop.domain.shift:
        raise InputError(f"the equilibrium of {loop.system.name!r} moves, but a ball does not; leave out eps")
    if not ball.lies_inside:
        raise InputError(
            f"the ball of eps about the equilibrium leaves the box of {loop.system.name!r}; use a smaller eps"
        )
    samples = ValueSamples(loop, centre, finder.hints)
    trapping_level, peak, obstacle = _trap(finder, ball, level)
    if obstacle:
        refuted = obstacle.witness is not None and level is not None
        yield Attempt(describe(loop, obstacle), obstacle=obstacle, refuted=refuted)
        return

    top = (
        max(samples.top, 2 * loop.above(trapping_level) - samples.bottom)
        if level is None
        else loop.above(level)
    )
    decrease, finder.hints = hypotheses.decrease_outside(loop, ball, top), samples.points
    cap = finder.sampled_limit([decrease, *hypotheses.boundary(loop, top)])

    def claim_at(proved: float) -> Claim:
        return ReachesBall(proved, trapping_level, tuple(centre.tolist()), eps)

    attempt = finder.widen(decrease, cap, samples.bottom, level, claim_at)
    witness, least_trap = attempt.witness, peak.least if peak else -np.inf
    if attempt.claim or not attempt.obstacle:
        yield replace(attempt, least_trap=least_trap, ceiling=witness.most if witness else np.inf)
        return
    always = witness if witness and witness.most <= least_trap and loop.is_exact else None
    if always := always or _violation_on_edge(loop, ball, eps, decrease, attempt.obstacle):
        advice = _advice(loop, samples, np.array(eps), always)
        yield refutation(loop, always, f", inside every region that holds the ball; {advice}")
    elif level is not None and witness and witness.query.condition == "boundary":
        way_out = exit_at_level(loop, level, witness)
        yield refutation(loop, way_out) if way_out else attempt
    else:
        yield replace(
            attempt, refuted=bool(level is not None and witness and witness.most <= loop.below(level))
        )


def _advice(loop: LyapunovLoop, samples: ValueSamples, eps: Array, witness: Witness) -> str:
    """The size of ball, if any, for which sampled violations leave the most room above V on the ball."""
    centre, domain, rng = loop.system.equilibrium_state, loop.domain, samples.rng
    anywhere = Falsifier(hypotheses.decrease_between(loop, -np.inf, samples.top))
    points = np.vstack(
        [
            sampling.at_all_scales(
                centre, domain, 40_000, rng, _FINEST_SAMPLES * float(np.min(eps / domain.widths))
            ),
            anywhere.samples(samples.points),
        ]
    )
    values, change = anywhere.values(points)
    violations, values = (
        np.vstack([points[change >= 0], witness.point]),
        np.append(values[change >= 0], witness.most),
    )
    sizes = np.linalg.norm((violations[:, : loop.n] - centre) / eps, axis=1)
    exits = (Falsifier(query) for query in hypotheses.boundary(loop, samples.top))
    edge = min(
        (found.least for f in exits if (found := f.lowest_violation(f.samples()))), default=samples.top
    )
    sphere, room = sampling.on_sphere(loop.n, 200 * loop.n, rng) * eps, {}
    for size in _OTHER_SIZES[np.abs(np.log(_OTHER_SIZES)) > 0.1]:
        if domain.contains(centre + 1.05 * size * np.array([-eps, eps])).all():
            peak = samples.v(domain.with_nominal(centre + 1.05 * size * sphere)).max()
            # Samples miss the ends of a violation, so the ball must reach well past them.
            room[size] = min(edge, values[sizes > 0.7 * size].min(initial=np.inf)) - peak
    size = max(room, key=room.__getitem__, default=None)
    if size is None or not room[size] > 0:
        return "no ball of this shape is likely to work, but leaving out eps may"
    size = min((each for each in room if room[each] > 0.7 * room[size]), key=lambda each: abs(np.log(each)))
    lengths = f"{size * eps[0]:.2g}" if np.ptp(eps) == 0 else domain.name(size * eps, 2).replace(" ", "")
    return f"a {'larger' if size > 1 else 'smaller'} eps, such as {lengths}, or none, may succeed"


def _violation_on_edge(
    loop: LyapunovLoop, ball: Target, eps: Vector, decrease: Query, obstacle: Obstacle
) -> Witness | None:
    """A violation across the ball's edge. Every level above V on the ball takes in some of it."""
    point = obstacle.place
    if point is None:
        return None
    offset = point[: loop.n] - ball.centre
    ends = np.tile(np.clip(point, *loop.domain.box.inner.T), (2, 1))
    ends[:, : loop.n] = ball.centre + np.outer([1 - 1e-7, 1 + 1e-7], offset / np.linalg.norm(offset / eps))
    low, high = np.vstack([ends, ends.min(axis=0)]), np.vstack([ends, ends.max(axis=0)])
    found = Bounds(loop.variables, [ball.excess, decrease.goal])(low, high)
    crosses = found.high[0, 0] < 0 < found.low[1, 0] and found.low[2, 1] >= 0
    return Falsifier(decrease).confirm(ends[1:]) if crosses else None


def _trap(
    finder: LevelFinder, ball: Target, level: float | None
) -> tuple[float, Witness | None, Obstacle | None]:
    """A proved level above V on the ball and its image, and a point that comes close to it."""
    loop, layer = finder.loop, finder.loop.layer

    def queries(trap: float) -> list[Query]:
        return [hypotheses.below_on_target(loop, ball, trap), *hypotheses.images_of_target(loop, ball, trap)]

    # With a goal that always fails, the highest violation is the maximum.
    anywhere = Query(
        "target", loop.variables, ball.box, graph.constant(1.0), upper=1e300, excluded=-ball.excess
    )
    climbers = [Falsifier(replace(anywhere, band=value)) for value in (loop.v, *loop.images(loop.v))]
    points = climbers[0].samples(loop.domain.with_nominal(ball.centre[None]))
    least = float(np.nanmin(climbers[0].values(points)[0], initial=1e300))
    margin, obstacle, trapping_level = _TRAP_MARGIN, None, np.nan
    for _ in range(_TRAP_TRIES):
        peaks = [peak for climber in climbers if (peak := climber.highest_violation(points))]
        if not peaks:
            return np.nan, None, Obstacle(hypotheses.defined(loop, 0.0), suspect=ball.centre)
        peak = max(peaks, key=lambda found: found.least)
        padding = margin * max(peak.most - least, 1e-6 * abs(peak.most), 1e-90)
        wanted = layer.short_level(*layer.value(peak.most + padding * np.array([1, 1.1])).tolist())
        trapping_level = min(wanted, np.inf if level is None else np.nextafter(level, -np.inf))
        obstacle = next(filter(None, map(finder.obstacle, queries(loop.below(trapping_level)))), None)
        if obstacle is None:
            return float(trapping_level), peak, None
        higher = obstacle.place
        if higher is None or obstacle.timed_out or trapping_level < wanted:
            break
        points, margin = np.vstack([peak.point, climbers[0].around(higher)]), 2 * margin
    if obstacle and obstacle.witness and level is not None:
        # A refutation needs V at or above the level itself, not just the trapping level below it.
        strict = next(query for query in queries(loop.above(level)) if query.name == obstacle.query.name)
        obstacle = replace(obstacle, witness=Falsifier(strict).confirm(obstacle.witness.point[None]))
    return float(trapping_level), None, obstacle
