"""Continuous time."""

import math

from certkit.checker.primitives import gradient
from certkit.checker.time.rules import Plant, Product, Step, TimeRules
from certkit.graph.node import Node, dot
from certkit.system.time.bounds import FlowBounds


class FlowRules(TimeRules):
    kind = "continuous"
    greatest_rate = math.inf
    exits_at_faces = True

    def advance(self, plant: Plant, bounds: FlowBounds | None) -> Step:
        return Step(plant.at_start(plant.field))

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
