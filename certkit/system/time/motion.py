"""What passes between a closed loop and its time model."""

from dataclasses import dataclass

from certkit.graph import Node
from certkit.system.domain import Domain


@dataclass(frozen=True)
class LoopParts:
    """A closed loop's `evolution`, and what that is made of.

    `dynamics` is the plant's table, which is of the first states and reads the variable u. That is `applied`.
    `others` are the next values of the remaining states.
    """

    domain: Domain
    evolution: Node
    dynamics: Node
    applied: Node | None
    others: tuple[Node, ...]


@dataclass(frozen=True)
class Motion:
    """For some values of their free nodes, `end` is the derivative, or the state at the next sample.

    Each state of the plant on the way lies in the convex hull of the start and, for some values, `passages`.
    It is also, for some values, one of the `ways`, which go with the times `elapsed` within their sub-steps.
    All that holds if any `excess` is negative for all values. `strays` are what it bounds, by sub-step.
    The plant need not come near the passages, but it does pass through `stops`.
    """

    end: Node
    passages: tuple[Node, ...] = ()
    excess: Node | None = None
    strays: tuple[Node, ...] = ()
    ways: tuple[Node, ...] = ()
    elapsed: tuple[Node, ...] = ()
    stops: tuple[Node, ...] = ()
