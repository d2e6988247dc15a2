"""The `[require]` table: what the user needs of a claim, beyond its being true."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.claim import Claim
from certkit.proof.attempt import Attempt
from certkit.proof.falsifier import Falsifier
from certkit.proof.loop import Loop, box_of
from certkit.proof.prover import Obstacle, Prover
from certkit.query import Box, Query
from certkit.system.system import Axis


def unmet_requirement(loop: Loop, prover: Prover, attempt: Attempt, level: float | None) -> Obstacle | None:
    """It has a witness only if no other choice of levels could have met the requirement."""
    claim, limit = attempt.claim, attempt.obstacle and attempt.obstacle.witness
    assert claim is not None
    ceiling = loop.scale.core_above(level) if level is not None else limit.most if limit else 1e300
    return _initial(loop, prover, claim, ceiling) or _settle(loop, prover, claim, attempt.least_trap)


def _only_if(obstacle: Obstacle, strict: Query) -> Obstacle:
    """The obstacle, with a witness only if `strict` has one."""
    falsifier, near = Falsifier(strict), obstacle.witness.point[None] if obstacle.witness else None
    points = falsifier.samples(near)
    return replace(obstacle, witness=falsifier.any_violation(points) or falsifier.confirm(points[-1:]))


def _initial(loop: Loop, prover: Prover, claim: Claim, ceiling: float) -> Obstacle | None:
    """R contains the box of initial states. A state that is not named starts at the declared equilibrium."""
    system, scale = loop.system, loop.scale
    if not system.require.initial:
        return None
    at_rest = (Axis("", graph.constant(value), graph.constant(value)) for value in system.equilibrium_state)
    axes = tuple(system.require.initial.get(index, axis) for index, axis in enumerate(at_rest))
    box = loop.with_states(box_of(axes))
    for index, (asked, whole) in enumerate(zip(axes, system.states, strict=True)):
        for side, (end, edge) in enumerate(((asked.low, whole.low), (asked.high, whole.high))):
            beyond = loop.x[index] - edge if side else edge - loop.x[index]
            inside = (box.outer[index, side] - loop.box.inner[index, side]) * (1 if side else -1) <= 0
            if not (inside or end is edge):
                query = Query("initial", loop.variables, box, beyond)
                return Obstacle(query, Falsifier(query).confirm(box.inner[None, :, side]))
    query = Query("initial", loop.variables, box, loop.v - scale.core_below(claim.level))
    obstacle = prover.obstacle(query)
    return obstacle and _only_if(obstacle, replace(query, goal=loop.v - ceiling))


def _settle(loop: Loop, prover: Prover, claim: Claim, least_trap: float) -> Obstacle | None:
    """The set in which trajectories end lies within the tolerances of the declared equilibrium."""
    for index, tolerance in loop.system.require.settle.items():
        declared = loop.system.equilibrium_state
        goal = graph.absolute(loop.x[index] - declared[index]) - tolerance
        if claim.enclosure:
            ends = np.array(claim.enclosure)
            nearest = np.tile(np.clip(declared, *ends.T)[:, None], 2)
            query = Query("settle", loop.variables, loop.with_states(Box(ends, ends)), goal)
            strict = replace(query, box=loop.with_states(Box(nearest, nearest)))
        else:
            trap = loop.scale.core_above(claim.trapping_level)
            query = Query("settle", loop.variables, loop.box, goal, loop.v, upper=trap)
            strict = replace(query, upper=least_trap)
        if obstacle := prover.obstacle(query):
            return _only_if(obstacle, strict)
    return None
