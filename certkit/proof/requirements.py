"""The `[require]` table: what the user needs of a claim, beyond its being true."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.claim import Claim
from certkit.proof.falsifier import Falsifier
from certkit.proof.loop import Loop, box_of
from certkit.proof.prover import Obstacle, Prover
from certkit.query import Box, Query
from certkit.system.system import Axis


def unmet_requirement(loop: Loop, prover: Prover, claim: Claim) -> Obstacle | None:
    return _initial(loop, prover, claim) or _settle(loop, prover, claim)


def _initial(loop: Loop, prover: Prover, claim: Claim) -> Obstacle | None:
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
    obstacle = prover.obstacle(Query("initial", loop.variables, box, loop.v - scale.core_below(claim.level)))
    if obstacle and obstacle.witness:
        strict = replace(obstacle.query, goal=loop.v - scale.core_above(claim.level))
        return replace(obstacle, witness=Falsifier(strict).confirm(obstacle.witness.point[None]))
    return obstacle


def _settle(loop: Loop, prover: Prover, claim: Claim) -> Obstacle | None:
    """The set in which trajectories end lies within the tolerances of the declared equilibrium."""
    for index, tolerance in loop.system.require.settle.items():
        goal = graph.absolute(loop.x[index] - loop.system.equilibrium_state[index]) - tolerance
        if claim.enclosure:
            ends = np.array(claim.enclosure)
            query = Query("settle", loop.variables, loop.with_states(Box(ends, ends)), goal)
        else:
            query = Query(
                "settle",
                loop.variables,
                loop.box,
                goal,
                loop.v,
                upper=loop.scale.core_above(claim.trapping_level),
            )
        if obstacle := prover.obstacle(query):
            return obstacle
    return None
