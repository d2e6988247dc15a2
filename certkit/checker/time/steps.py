"""A map, and the integrator steps that make one."""

from certkit.checker.time.rules import Plant, Product, Step, TimeRules
from certkit.graph.node import Node, constant, substitute
from certkit.system.time.bounds import FlowBounds


class MapRules(TimeRules):
    kind = "map"
    greatest_rate = 1.0
    exits_at_faces = False
    has_derivatives = False

    def advance(self, plant: Plant, bounds: FlowBounds | None) -> Step:
        return Step(plant.at_start(self.evolution(plant.y, plant.field, plant.h)))

    def evolution(self, x: Node, dynamics: Node, h: Node | None) -> Node:
        return dynamics

    def drift(self, x: Node, f: Node) -> Node:
        return f - x

    def change(self, scalar: Node, x: Node, f: Node) -> Node:
        return substitute([scalar], {x: f})[0] - scalar

    def images(self, scalar: Node, x: Node, f: Node) -> list[Node]:
        return substitute([scalar], {x: f})

    def beyond(self, f: Node, end: Node) -> Node:
        return f - end

    def contraction(self, product: Product, basis: list[Node], slopes: list[Node], rate: Node) -> Node:
        return product(slopes, slopes) - (1 - rate) * (1 - rate) * product(basis, basis)


class EulerRules(MapRules):
    kind = "euler"
    has_derivatives = True

    def evolution(self, x: Node, dynamics: Node, h: Node | None) -> Node:
        assert h is not None
        return x + h * dynamics


class RungeKuttaRules(MapRules):
    kind = "rk4"
    has_derivatives = True

    def evolution(self, x: Node, dynamics: Node, h: Node | None) -> Node:
        assert h is not None
        (k2,) = substitute([dynamics], {x: x + 0.5 * h * dynamics})
        (k3,) = substitute([dynamics], {x: x + 0.5 * h * k2})
        (k4,) = substitute([dynamics], {x: x + h * k3})
        return x + h * constant(6.0) ** -1 * (dynamics + 2 * k2 + 2 * k3 + k4)
