"""What following a set through a loop asks: the stages of one sample, as graphs of its registers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from certkit.clause import Clause
from certkit.graph import Array, Node


class Switch(NamedTuple):
    """`register` gets each value of the sign of `test` that is possible, or else of the step from 0 to 1."""

    register: int
    test: Node
    is_sign: bool


@dataclass(frozen=True, eq=False)
class Stage:
    """All its graphs read the registers as they were before it. `writes` are by register.

    A set fails unless it meets each of the `duties` that is due. It then arrives if, for one of the
    `arrivals` that is due, all the excesses are negative. Both are by name. They are about the time at which
    the stage starts, or with `throughout` about all its `duration`.
    """

    writes: Mapping[int, Node] = field(default_factory=dict)
    duties: Sequence[tuple[str, Clause]] = ()
    arrivals: Sequence[tuple[str, Clause]] = ()
    switches: Sequence[Switch] = ()
    duration: Fraction = Fraction(0)
    throughout: bool = False


class Turn(NamedTuple):
    """`register` gets the whole number of turns by which `state` is from `middle`."""

    register: int
    state: int
    middle: float
    period: float


@dataclass(frozen=True)
class Course:
    """The registers are the entries of `variables`. The first are the loop's own, and start in a box.

    `opening` runs once. Then for each sample `unwinding` takes off any `turns`, and the `stages` run. The
    register `clock` counts those that took time. It and all later registers hold whole numbers. At a sample,
    each state is known to lie within its `limits`.
    """

    variables: tuple[Node, ...]
    opening: Stage
    unwinding: Stage
    stages: Sequence[Stage]
    turns: Sequence[Turn]
    clock: int
    limits: Array
