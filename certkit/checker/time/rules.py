"""What the theorem needs to know of a time model. `f` is the derivative of `x`, or the next state."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from certkit.graph.node import Node

Product = Callable[[list[Node], list[Node]], Node]


class TimeRules(ABC):
    """`dynamics` and `h`, the sample time, are in primitives."""

    kind: ClassVar[str]
    greatest_rate: ClassVar[float]
    exits_at_faces: ClassVar[bool]  # Or else from anywhere.

    @abstractmethod
    def evolution(self, x: Node, dynamics: Node, h: Node | None) -> Node: ...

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
