"""Continuous time."""

import math

from certkit.checker.primitives import gradient
from certkit.checker.time.rules import Product, TimeRules
from certkit.graph.node import Node, dot


class FlowRules(TimeRules):
    kind = "continuous"
    greatest_rate = math.inf
    exits_at_faces = True

    def evolution(self, x: Node, dynamics: Node, h: Node | None) -> Node:
        return dynamics

    def drift(self, x: Node, f: Node) -> Node:
        return f

    def change(self, scalar: Node, x: Node, f: Node) -> Node:
        return dot(gradient(scalar, x), f)

    def images(self, scalar: Node, x: Node, f: Node) -> list[Node]:
        return []

    def beyond(self, f: Node, end: Node) -> Node:
        return f

    def contraction(self, product: Product, basis: list[Node], slopes: list[Node], rate: Node) -> Node:
        return product(basis, slopes) + product(slopes, basis) + 2 * rate * product(basis, basis)
