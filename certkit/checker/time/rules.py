"""What the theorem needs to know of a time model. `f` is the derivative of `x`, or the next state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from certkit.checker.primitives import along
from certkit.graph.node import Node, concat, constant, substitute, take
from certkit.system.time.bounds import FlowBounds

Product = Callable[[list[Node], list[Node]], Node]


@dataclass(frozen=True)
class Plant:
    """`field` is the plant's table, in `y`, w and the variables that are `held` at values. `y` is at `start`.

    `h` is the sample time. `varying` has the ends of each entry of w that is a disturbance.
    """

    y: Node
    field: Node
    start: Node
    held: dict[Node, Node]
    h: Node | None
    varying: Sequence[tuple[Node, Node] | None]

    def at_start(self, expression: Node) -> Node:
        return substitute([expression], {self.y: self.start, **self.held})[0]


@dataclass(frozen=True)
class Step:
    """The plant's part of `f`. Until then it stays in the convex hull of its start and the `passages`.

    At each time it is at one of the `ways`, beside which is that time. All that holds if any `premise` is
    negative.
    """

    end: Node
    passages: Sequence[Node] = ()
    premise: Node | None = None
    ways: Sequence[tuple[Node, Node]] = ()


class TimeRules(ABC):
    """All graphs are in primitives."""

    kind: ClassVar[str]
    greatest_rate: ClassVar[float]
    exits_at_faces: ClassVar[bool]  # Or else from anywhere.
    has_derivatives: ClassVar[bool] = True
    is_enclosed: ClassVar[bool] = False

    @abstractmethod
    def advance(self, plant: Plant, bounds: FlowBounds | None) -> Step: ...

    def rest(self, plant: Plant) -> Node:
        """Zero where the plant is at rest."""
        return self.drift(plant.start, self.advance(plant, None).end)

    def slopes(
        self, plant: Plant, x: Node, basis: Sequence[Sequence[float]], bounds: FlowBounds | None
    ) -> tuple[list[Node], Node | None]:
        """The plant's rows of JQ, with Q the basis, and any premise of those."""
        return slopes_of(self.advance(plant, None).end, x, basis), None

    @abstractmethod
    def drift(self, x: Node, f: Node) -> Node: ...

    @abstractmethod
    def change(self, scalar: Node, x: Node, f: Node) -> Node: ...

    @abstractmethod
    def images(self, scalar: Node, x: Node, f: Node) -> list[Node]: ...

    @abstractmethod
    def beyond(self, f: Node, end: Node) -> Node:
        """Positive where the loop goes above this end of a state's range, and negative where below."""

    @abstractmethod
    def contraction(self, product: Product, basis: list[Node], slopes: list[Node], rate: Node) -> Node:
        """A row of Q'MQ, from that row of left' P right. `basis` is Q, and `slopes` is JQ."""


def slopes_of(vector: Node, x: Node, basis: Sequence[Sequence[float]]) -> list[Node]:
    """Forwards, so that the rows share the errors of a controller's slopes, which then cancel."""
    columns = concat(along(vector, x, constant(column)) for column in zip(*basis, strict=True))
    return [take(columns, range(k, columns.size, vector.size)) for k in range(vector.size)]
