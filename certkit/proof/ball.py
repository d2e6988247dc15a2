"""The search for a `reaches-ball` claim."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.claim import Claim, Vector
from certkit.errors import InputError
from certkit.graph import Node
from certkit.native.bounds import Bounds
from certkit.proof import conditions
from certkit.proof.attempt import Attempt, describe
from certkit.proof.falsifier import Falsifier, Witness
from certkit.proof.level import widen
from certkit.proof.loop import Loop
from certkit.proof.prover import Obstacle, Prover
from certkit.proof.survey import Survey
from certkit.proof.target import Target, ball_target
from certkit.query import Query

# The trapping level exceeds V's maximum on the ball by this share of V's range there, or more if need be.
_TRAP_MARGIN = 1e-3
_TRAP_TRIES = 12


def search(loop: Loop, prover: Prover, eps: Vector, level: float | None) -> Attempt:
    scale, centre = loop.scale, loop.system.equilibrium_state
    ball = ball_target(loop, centre, eps)
    if not ball.lies_inside(loop):
        raise InputError(
            f"the ball of eps about the equilibrium leaves the box of {loop.system.name!r}; use a smaller eps"
        )
    survey = Survey(loop, centre, prover.hints)
    trapping_level, peak, obstacle = _trap(loop, prover, ball, level)
    if obstacle:
        refuted = obstacle.witness is not None and level is not None
        return Attempt(describe(loop, obstacle), obstacle=obstacle, refuted=refuted)

    trap = scale.core_above(trapping_level)
    top = max(survey.top, 2 * trap - survey.bottom) if level is None else scale.core_above(level)
    decrease, prover.hints = conditions.decrease_outside(loop, ball, top), survey.points
    cap = prover.sampled_limit([decrease, *conditions.boundary(loop, top)])

    def claim_at(proved: float) -> Claim:
        return Claim("reaches-ball", proved, trapping_level, tuple(centre.tolist()), eps)

    attempt = widen(loop, prover, decrease, cap, survey.bottom, trapping_level, level, claim_at)
    witness, least_trap = attempt.obstacle and attempt.obstacle.witness, peak.least if peak else -np.inf
    if attempt.claim is None and attempt.obstacle:
        if not (witness and witness.most <= least_trap):
            witness = _violation_on_edge(loop, ball, eps, decrease, attempt.obstacle)
        if witness is None:
            return attempt
        obstacle = Obstacle(witness.query, witness)
        advice = "inside every region that holds the ball; a larger eps, or none, may succeed"
        return Attempt(f"{describe(loop, obstacle)}, {advice}", obstacle=obstacle, refuted=True)
    return replace(attempt, least_trap=least_trap)


def _violation_on_edge(
    loop: Loop, ball: Target, eps: Vector, decrease: Query, obstacle: Obstacle
) -> Witness | None:
    """A violation across the ball's edge. Every level above V on the ball takes in some of it."""
    point = obstacle.witness.point if obstacle.witness else obstacle.suspect
    if point is None:
        return None
    offset = point[: loop.n] - ball.centre
    ends = np.tile(np.clip(point, *loop.box.inner.T), (2, 1))
    ends[:, : loop.n] = ball.centre + np.outer([1 - 1e-7, 1 + 1e-7], offset / np.linalg.norm(offset / eps))
    low, high = np.vstack([ends, ends.min(axis=0)]), np.vstack([ends, ends.max(axis=0)])
    found = Bounds(loop.variables, [ball.excess, decrease.goal])(low, high)
    crosses = found.high[0, 0] < 0 < found.low[1, 0] and found.low[2, 1] >= 0
    return Falsifier(decrease).confirm(ends[1:]) if crosses else None


def _trap(
    loop: Loop, prover: Prover, ball: Target, level: float | None
) -> tuple[float, Witness | None, Obstacle | None]:
    """A proved level above V on the ball and its image, and a point that comes close to it."""
    parts: list[tuple[Node, Callable[[Loop, Target, float], Query]]] = [(loop.v, conditions.below_on_target)]
    if loop.discrete:
        parts.append((loop.after_step(loop.v), conditions.image_of_target))
    # With a goal that always fails, the highest violation is the maximum.
    anywhere = Query(
        "target", loop.variables, ball.box, graph.constant(1.0), upper=1e300, excluded=-ball.excess
    )
    climbers = [Falsifier(replace(anywhere, band=value)) for value, _ in parts]
    points = climbers[0].samples(np.pad(ball.centre[None], ((0, 0), (0, len(loop.box.outer) - loop.n))))
    least = float(np.nanmin(climbers[0].values(points)[0], initial=1e300))
    margin, obstacle, trapping_level = _TRAP_MARGIN, None, np.nan
    for _ in range(_TRAP_TRIES):
        peaks = [peak for climber in climbers if (peak := climber.highest_violation(points))]
        if not peaks:
            return np.nan, None, Obstacle(conditions.defined(loop, 0.0), suspect=ball.centre)
        peak = max(peaks, key=lambda found: found.least)
        padded = peak.most + margin * max(peak.most - least, 1e-6 * abs(peak.most), 1e-90)
        trapping_level = min(
            float(loop.scale.value(padded)), np.inf if level is None else np.nextafter(level, -np.inf)
        )
        trap = loop.scale.core_below(trapping_level)
        obstacle = next(filter(None, (prover.obstacle(query(loop, ball, trap)) for _, query in parts)), None)
        if obstacle is None:
            return float(trapping_level), peak, None
        higher = obstacle.witness.point if obstacle.witness else obstacle.suspect
        if higher is None or obstacle.timed_out or trapping_level < loop.scale.value(padded):
            break
        points, margin = np.vstack([peak.point, climbers[0].around(higher)]), 2 * margin
    if obstacle and obstacle.witness and level is not None:
        # A refutation needs V at or above the level itself, not just the trapping level below it.
        goal = next(value for value, query in parts if query(loop, ball, 0.0).name == obstacle.query.name)
        strict = replace(obstacle.query, goal=goal - loop.scale.core_above(level))
        obstacle = replace(obstacle, witness=Falsifier(strict).confirm(obstacle.witness.point[None]))
    return float(trapping_level), None, obstacle
