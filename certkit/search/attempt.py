"""What a search for a claim ends with, and how to say what stood in its way."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from certkit.claims import Claim
from certkit.claims.proof import LocalArgument
from certkit.graph import Array
from certkit.native.bounds import Bounds
from certkit.query import Query
from certkit.search.falsifier import Witness
from certkit.system.loop import ClosedLoop
from certkit.system.time.bounds import LoopBounds

_FAILURES = {
    "decrease": "V does not decrease",
    "boundary": "the flow leaves the box",
    "target": "V on the target is not below the level",
    "image": "one step leaves the level set",
    "inner": "no polynomial was found that decreases",
    "contraction": "the loop does not contract",
    "inside": "the equilibrium is too near the edge of the box",
    "range": "the box misses the required initial state",
    "initial": "the region misses the required initial state",
    "settle": "the final set is wider than required",
}
_DOUBTS = {
    "defined": "V or the dynamics have a pole, a jump or a root of zero, or overflow,",
    "target": "V has a pole, a jump or a root of zero on the target, or is too close to the level,",
    "initial": "the region that was proved may miss a required initial state",
    "settle": "the final set that was proved is wider than required",
    "decrease": "the decrease of V is too slight to decide",
    "boundary": "the flow runs along the edge of the box",
}
_DOUBTS_OF_ENCLOSURES = {
    "defined": "the loop is not defined, or its flow over a sample could not be enclosed,",
    "decrease": "V is not shown to decrease",
    "boundary": "the loop may leave the box",
    "image": "one step may leave the level set",
}
_OF_THE_MOTION = ("decrease", "boundary", "image", "inner", "settle")
_NEIGHBOURHOOD = 1e-6  # Of the box. A witness on a face or on the ball's edge stands for states this near.


@dataclass(frozen=True)
class Obstacle:
    """What stopped a query, or kept its level down."""

    query: Query
    witness: Witness | None = None
    suspect: Array | None = None
    timed_out: bool = False
    is_costly: bool = False

    @property
    def place(self) -> Array | None:
        return self.witness.point if self.witness else self.suspect


@dataclass(frozen=True)
class Attempt:
    """`claim` is a candidate until its hypotheses are on record. `refuted` needs the obstacle's witness.

    `has_target` says that the conditions on the target were shown, whatever became of the others. Whatever
    the search had chosen, no trapping level could lie below `least_trap`, and no level above `ceiling`. Both
    are values of `loop.v`. `bounds` are those of the loop that the claim was shown for.
    """

    reason: str
    claim: Claim | None = None
    local: LocalArgument | None = None
    obstacle: Obstacle | None = None
    refuted: bool = False
    has_target: bool = False
    least_trap: float = -math.inf
    ceiling: float = math.inf
    bounds: LoopBounds = field(default_factory=LoopBounds)

    @property
    def level(self) -> float:
        return self.claim.level if self.claim else -math.inf

    @property
    def witness(self) -> Witness | None:
        return self.obstacle.witness if self.obstacle else None


def sure_exit(loop: ClosedLoop, boundary: Query) -> Query:
    """This query, failing only where the plant does leave the box, and not just the hull of its way."""
    goals = {f"boundary:{name}": excess for name, _, excess in loop.exits(surely=True)}
    return replace(boundary, goal=goals[boundary.name])


def is_real(loop: ClosedLoop, witness: Witness) -> bool:
    """Whether the loop itself fails there, and not merely an enclosure of it, or one that does not hold."""
    if not (witness.is_certain and loop.motion.excess and witness.query.condition in _OF_THE_MOTION):
        return witness.is_certain
    if witness.query.condition == "boundary":
        point, query = witness.point[None], sure_exit(loop, witness.query)
        if not Bounds(loop.variables, [query.goal])(point, point).low[0, 0] >= 0:
            return False
    reach = _NEIGHBOURHOOD * np.ptp(loop.domain.box.outer, axis=1)[None]
    found = Bounds(loop.variables, [loop.motion.excess])(witness.point - reach, witness.point + reach)
    return bool(found.high[0, 0] < 0)


def refutation(loop: ClosedLoop, witness: Witness, remark: str = "") -> Attempt:
    obstacle = Obstacle(witness.query, witness)
    return Attempt(describe(loop, obstacle) + remark, obstacle=obstacle, refuted=True)


def describe(loop: ClosedLoop, obstacle: Obstacle) -> str:
    condition = obstacle.query.condition
    if obstacle.timed_out:
        return f"time ran out on the {condition} condition; a longer --timeout may prove more"
    if obstacle.is_costly:
        return "a higher level would take far longer to prove; ask for one with `certkit verify --level`"
    if obstacle.query.name.endswith("seam") and obstacle.place is not None:
        place = loop.domain.name(obstacle.place)
        return f"the region meets the seam at {place}, and V or the controller is not shown to repeat there"
    if obstacle.query.name.startswith("boundary:always") and obstacle.place is not None:
        verb = "fails" if obstacle.witness and is_real(loop, obstacle.witness) else "may fail"
        return f"always {verb} from {loop.domain.name(obstacle.place)}"
    if obstacle.witness and is_real(loop, obstacle.witness) and condition in _FAILURES:
        return f"{_FAILURES[condition]} at {loop.domain.name(obstacle.witness.point)}"
    doubt = _DOUBTS.get(condition, f"the {condition} condition could not be decided")
    if not loop.is_exact:
        doubt = _DOUBTS_OF_ENCLOSURES.get(condition, doubt)
    return doubt if obstacle.place is None else f"{doubt} near {loop.domain.name(obstacle.place)}"
