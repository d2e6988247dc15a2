"""What a search for a claim ends with, and how to say what stood in its way."""

from __future__ import annotations

import math
from dataclasses import dataclass

from certkit.claim import Claim, LocalArgument
from certkit.graph import Array
from certkit.proof.loop import Loop
from certkit.proof.prover import Obstacle

_FAILURES = {
    "decrease": "V does not decrease",
    "boundary": "the flow leaves the box",
    "target": "V on the target is not below the level",
    "image": "one step leaves the level set",
    "inner": "no polynomial was found that decreases",
    "contraction": "the loop does not contract",
    "initial": "the region misses the required initial state",
    "settle": "the final set is wider than required",
}
_DOUBTS = {
    "defined": "V or the dynamics have a pole, a jump or a root of zero, or overflow,",
    "target": "V has a pole, a jump or a root of zero on the target, or is too close to the level,",
    "initial": "the region comes too close to the required initial states to decide",
    "settle": "the final set that was proved is wider than required",
    "decrease": "the decrease of V is too slight to decide",
    "boundary": "the flow runs along the edge of the box",
}


@dataclass(frozen=True)
class Attempt:
    """`claim` is a candidate until the conditions confirm it. `refuted` needs the obstacle's witness.

    `has_target` says that the conditions on the target were shown, whatever became of the others.
    `least_trap` is a value of `loop.v` below which no trapping level can lie.
    """

    reason: str
    claim: Claim | None = None
    local: LocalArgument | None = None
    obstacle: Obstacle | None = None
    refuted: bool = False
    has_target: bool = False
    least_trap: float = -math.inf


def name_point(loop: Loop, point: Array) -> str:
    axes = loop.system.states + loop.system.uncertain
    return ", ".join(f"{axis.name} = {value:.6g}" for axis, value in zip(axes, point, strict=False))


def describe(loop: Loop, obstacle: Obstacle) -> str:
    condition = obstacle.query.condition
    if obstacle.timed_out:
        return f"time ran out on the {condition} condition; a longer --timeout may prove more"
    if obstacle.witness:
        return f"{_FAILURES[condition]} at {name_point(loop, obstacle.witness.point)}"
    doubt = _DOUBTS.get(condition, f"the {condition} condition could not be decided")
    return doubt if obstacle.suspect is None else f"{doubt} near {name_point(loop, obstacle.suspect)}"
