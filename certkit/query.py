"""The one kind of question that a backend answers, and the interface of a backend."""

import math
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from certkit import graph
from certkit.graph import Array, Node, constant
from certkit.graph.jumps import Case

# What a search does with a box: discharges it in one of these ways, or with SPLIT + i halves variable i.
ABOVE, BELOW, EXCLUDED, NEGATIVE, WITH_UPPER, WITH_LOWER, WITH_EXCLUDED = range(7)
LEAF, SPLIT = 0, 8
MAX_DEPTH = 400  # Of a tree of cells.
MOST_STATES_FOR_BOXES = 6  # With more, the work on boxes would grow too fast, and queries are lifted.
CUT = np.dtype([("quantity", "<i2"), ("value", "<f4")])  # A cell of a lifted tree. A leaf's quantity is -1.


@dataclass(frozen=True)
class Box:
    """A box whose real ends lie between those of `outer` and `inner`, each with rows (low, high).

    Proofs cover `outer` and counter-examples lie in `inner`. On a face at an end that is not a double, the
    row of `inner` is empty: its low is above its high.
    """

    outer: Array
    inner: Array


class StandIn(NamedTuple):
    """At a point where `bound` is defined and negative for all its free values, so is `goal`."""

    goal: Node
    bound: Node


@dataclass(frozen=True)
class Query:
    """Wherever in the box lower <= band <= upper and not excluded < 0: `goal` is defined and negative.

    `band` must be defined at every point that is not excluded. "Defined" means that no operator is at a
    pole, a jump or a root of zero. The box ranges over the entries of `variables`, in order.

    Where the goal has jumps that `cases` resolve, the query holds if each of `by_case` does. A lifted
    search gives up after `most_cells`.
    """

    name: str
    variables: tuple[Node, ...]
    box: Box
    goal: Node
    band: Node = field(default_factory=lambda: constant(0.0))
    lower: float = -math.inf
    upper: float = 1.0
    excluded: Node | None = None
    cases: Sequence[Case] = ()
    most_cells: float = math.inf
    stand_in: StandIn | None = None

    @property
    def bound_on_goal(self) -> Node | None:
        """That of the stand-in, unless the goal has been replaced since."""
        return self.stand_in.bound if self.stand_in and self.stand_in.goal is self.goal else None

    def by_case(self) -> list[Query]:
        """What a backend is asked."""
        goals = [graph.substitute([self.goal], case.choices)[0] for case in self.cases]
        if all(goal is self.goal for goal in goals):
            return [self]
        queries = []
        for number, (goal, case) in enumerate(zip(goals, self.cases, strict=True)):
            outside = reduce(graph.minimum, [*filter(None, [self.excluded]), *(-g for g in case.guards)])
            goal = graph.sum_of([goal, *(0 * guard for guard in case.guards)])  # Each must be defined too.
            name = f"{self.name}:case {number}"
            queries.append(replace(self, name=name, goal=goal, excluded=graph.tight(outside), cases=()))
        return queries

    @property
    def condition(self) -> str:
        """The name without its qualifier: "boundary" for "boundary:0:low"."""
        return self.name.partition(":")[0]


@dataclass(frozen=True)
class Frame:
    """Oblique coordinates y, each from -1 to 1, in which the variables `axes` are origin + matrix @ y."""

    axes: tuple[int, ...]
    origin: tuple[float, ...]
    matrix: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Quantities:
    """Nodes of a graph, known by their `values` at some `points`, so that another graph's can be matched."""

    points: tuple[tuple[float, ...], ...]
    values: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Subdivision:
    """How a query's box was cut, in `frame` if there is one. `packed` has the pieces of one zlib stream.

    That holds the `boxes` of a tree, which `method` says how to read. For "halving" each is a byte,
    in preorder: a byte below SPLIT is a leaf, and SPLIT + i is followed by the halves of variable i, the
    lower one first. For "lifted" each is a CUT of one of the `quantities`, depth by depth, and lower first.
    """

    packed: Iterable[bytes]
    boxes: int
    frame: Frame | None = None
    method: str = "halving"
    quantities: Quantities | None = None

    @classmethod
    def of(cls, pieces: Iterable[bytes], frame: Frame | None = None) -> Subdivision:
        packer, packed, boxes = zlib.compressobj(), [], 0
        for piece in pieces:
            packed.append(packer.compress(piece))
            boxes += len(piece)
        return cls((b"".join([*packed, packer.flush()]),), boxes, frame)


def levels_of(cuts: np.ndarray) -> Iterator[np.ndarray]:
    """The places in a whole tree of halvings, depth by depth. The halves of a box stand side by side."""
    heights = np.cumsum(np.append(1, np.where(cuts >= SPLIT, 1, -1)))[:-1]
    order = np.argsort(heights, kind="stable")
    upper, places = np.empty_like(order), np.zeros(1, int)
    upper[order] = np.roll(order, -1)  # A box's upper half is the next one to wait at its height.
    while len(places):
        yield places
        places = places[cuts[places] >= SPLIT]
        places = np.column_stack([places + 1, upper[places]]).ravel()


@dataclass(frozen=True)
class Outcome:
    """The query holds with `level` in place of its `upper`; -inf says nothing.

    `suspect` is the point that kept the level down. It is a counter-example only once it is confirmed.
    With `is_costly`, a far higher level may hold, but was not worth the work.
    """

    level: float
    suspect: Array | None = None
    boxes: int = 0
    subdivision: Subdivision | None = None
    timed_out: bool = False
    is_costly: bool = False


@dataclass(frozen=True)
class Progress:
    """The `boxes` spent on a `stage`. `done`, a share from 0 to 1, and `seconds_left` are estimates.

    >>> seen = []
    >>> certkit.verify(model, progress=seen.append).proved, seen[-1].stage
    (True, 'volume')
    """

    stage: str
    boxes: int = 0
    done: float | None = None
    seconds_left: float | None = None


@dataclass(frozen=True)
class Clock:
    """The deadline of a verification, on `time.monotonic`, and where its progress goes."""

    deadline: float = math.inf
    report: Callable[[Progress], None] = lambda progress: None

    @property
    def remaining(self) -> float:
        return self.deadline - time.monotonic()


class Backend(Protocol):
    name: str

    def search(self, query: Query, floor: float, gap: float, clock: Clock) -> Outcome:
        """The largest level up to `query.upper` at which the query holds, to within `gap`.

        It gives up once that level is known to be below `floor`, so `floor = query.upper` decides the query.
        """
        ...
