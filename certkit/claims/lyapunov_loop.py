"""A closed loop with its candidate V, in the form that the hypotheses speak of."""

from functools import cached_property
from typing import Any

from certkit import graph
from certkit.certificate import Certificate
from certkit.certificate.output_layer import OutputLayer
from certkit.errors import InputError
from certkit.graph import Node
from certkit.query import Query, StandIn
from certkit.system.loop import ClosedLoop
from certkit.system.system import System
from certkit.system.time.bounds import LoopBounds

MAX_VARIABLES = 128


class LyapunovLoop(ClosedLoop):
    """`v` is V less its `layer`. `above` and `below` turn a level of V into one of `v`, rounded that way."""

    def __init__(
        self,
        system: System,
        controller: Node | None,
        certificate: Certificate | None,
        bounds: LoopBounds | None = None,
    ) -> None:
        if certificate is None:
            raise InputError(
                "the model has no V; learn one with `certkit certify`, or give one with --lyapunov"
            )
        if len(system.domain.axes) > MAX_VARIABLES:
            raise InputError(
                f"{system.name!r} has over {MAX_VARIABLES} states and uncertain values; reduce it"
            )
        super().__init__(system, controller, bounds)
        self.certificate, self.layer = certificate, OutputLayer(certificate.value)
        self.v, self.above, self.below = (
            self.layer.argument,
            self.layer.argument_above,
            self.layer.argument_below,
        )

    def _must_repeat(self) -> list[Node]:
        return [*super()._must_repeat(), self.v]

    def within(self, bounds: LoopBounds) -> LyapunovLoop:
        return LyapunovLoop(self.system, self.controller, self.certificate, bounds)

    @cached_property
    def v_change(self) -> Node:
        return self.change(self.v)

    @cached_property
    def v_slope(self) -> StandIn | None:
        """Along a step, whose change is its mean. For a V with kinks, which a short step seldom crosses.

        The enclosures of V before and after the step each err at a kink, by far more than V changes.
        """
        if not self.images(self.v):
            return None
        slope = graph.gradient(self.v, self.x)
        if all(node.op != "step" for node in graph.topological([slope])):
            return None
        step = self.motion.end - self.x
        on_the_way = self.x + (0.5 + 0.5 * graph.free("share of the step", 1)) * step
        slope, value = graph.substitute([slope, self.v], {self.x: on_the_way})
        return StandIn(self.v_change, graph.dot(slope, step) + 0 * value)

    def on_region(self, name: str, goal: Node, level: float, **limits: Any) -> Query:
        """That `goal` is negative in the box wherever `v` is at most `level`."""
        return Query(
            name, self.variables, self.domain.box, goal, self.v, upper=level, cases=self.cases, **limits
        )
