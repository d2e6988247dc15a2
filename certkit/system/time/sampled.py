"""The exact flow of the differential equation, with the input held from each sample to the next."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from certkit import graph
from certkit.graph import Array, Node
from certkit.system.time.bounds import MOST_SUBSTEPS, FlowBounds
from certkit.system.time.discrete import Stepped
from certkit.system.time.flow import Flow, at_shares
from certkit.system.time.model import TimeModel, runge_kutta_step
from certkit.system.time.motion import LoopParts, Motion

# A simulation's sub-step times the fastest pole. Each then errs by about 3e-4 of its own length.
_STIFF_STEP = 0.45


@dataclass(frozen=True)
class Sampled(Stepped):
    """`evolution` is for simulations alone, which take `substeps` steps of Runge and Kutta."""

    substeps: int = 1

    kind = "sampled"
    is_enclosed = True
    disturbance_words = "varying arbitrarily in time, within a sample too"

    def words(self) -> str:
        return (
            f"sampled every {self.period:.12g}: the exact flow with the input held. "
            "Any region, final set and their bounds hold at the samples; "
            "the box and [require] hold between them too"
        )

    def motion(self, loop: LoopParts, bounds: FlowBounds | None) -> Motion:
        if bounds is None:
            return super().motion(loop, bounds)
        motion = _plant(loop).enclose(self.sample_time, bounds)
        return replace(motion, end=graph.concat([motion.end, *loop.others]))

    def leg(self, loop: LoopParts, duration: Node, bounds: FlowBounds | None) -> Motion:
        assert bounds is not None
        return _plant(loop).enclose(duration, replace(bounds, substeps=1))

    def variation(self, loop: LoopParts, basis: Array, bounds: FlowBounds) -> Motion:
        """The plant, and then how a step along each column of the basis moves it, all as one flow."""
        plant, x, size = _plant(loop), loop.domain.x, loop.dynamics.size
        whole = graph.variable("variation", size * (1 + len(basis)))
        y, *steps = (whole[k : k + size] for k in range(0, whole.size, size))
        fields, held = [plant.field], dict(plant.held)
        for k, (step, column) in enumerate(zip(steps, basis.T, strict=True)):
            fields.append(graph.push_forward(plant.field, plant.y, step))
            for u, applied in plant.held.items():
                change = graph.variable(f"change of u {k}", u.size)
                held[change] = graph.push_forward(applied, x, graph.constant(column))
                fields[-1] += graph.push_forward(plant.field, u, change)
        field = graph.concat(graph.substitute(fields, {plant.y: y}))
        start = graph.concat([plant.start, basis[:size].T.ravel()])
        return Flow(loop.domain, whole, field, start, held).enclose(self.sample_time, bounds)

    def contraction_matrix(
        self, loop: LoopParts, metric: Array, rate: Node, basis: Array, bounds: FlowBounds | None
    ) -> tuple[list[Node], Node | None]:
        if bounds is None:
            return super().contraction_matrix(loop, metric, rate, basis, bounds)
        motion, size = self.variation(loop, basis, bounds), loop.dynamics.size
        columns = [graph.constant(column) for column in basis.T]
        moved = [
            graph.concat(
                [
                    motion.end[size * k : size * (k + 1)],
                    *(graph.push_forward(other, loop.domain.x, column) for other in loop.others),
                ]
            )
            for k, column in enumerate(columns, start=1)
        ]

        def products(vectors: list[Node], i: int) -> Node:
            return graph.concat(graph.dot(graph.matmul(metric, vectors[i]), each) for each in vectors)

        rows = [products(moved, i) - (1 - rate) ** 2 * products(columns, i) for i in range(len(basis))]
        return rows, motion.excess

    def headings(self, loop: LoopParts) -> list[Node]:
        """An arc of a parabola lies between its ends and the point at which their tangents meet."""
        size, x = loop.dynamics.size, loop.domain.x
        rates = graph.concat([self.rest(loop)[:size], *[0] * (x.size - size)])
        return [x + 0.5 * self.sample_time * rates]

    def flow_orders(self, loop: LoopParts) -> tuple[int, ...]:
        return _plant(loop).orders

    def evolution(self, x: Node, dynamics: Node) -> Node:
        step, state = runge_kutta_step(x, dynamics, self.sample_time / self.substeps), x
        for _ in range(self.substeps):
            (state,) = graph.substitute([step], {x: state})
        return state

    def rest(self, loop: LoopParts) -> Node:
        plant, x, size = _plant(loop), loop.domain.x, loop.dynamics.size
        (field,) = graph.substitute([plant.field], {plant.y: plant.start, **plant.held})
        return graph.concat([field, graph.concat(loop.others) - x[size:]]) if loop.others else field

    def rest_between_samples(self, loop: LoopParts) -> Node:
        if not loop.domain.is_disturbed:
            return self.rest(loop)
        later = at_shares(loop.domain, loop.dynamics, graph.free("later", loop.domain.w.size))
        return self.rest(replace(loop, dynamics=later))

    def tuned(self, stiffness: Callable[[], float]) -> TimeModel:
        wanted = min(self.period * stiffness() / _STIFF_STEP, MOST_SUBSTEPS)
        return replace(self, substeps=max(1, math.ceil(wanted)))


def _plant(loop: LoopParts) -> Flow:
    x, y = loop.domain.x, graph.variable("plant", loop.dynamics.size)
    field = loop.domain.with_first(y, loop.dynamics)
    held = {graph.variable("u", loop.applied.size): loop.applied} if loop.applied else {}
    return Flow(loop.domain, y, field, x[: y.size], held)
