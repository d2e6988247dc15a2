"""The exact flow under a held input, by Taylor's theorem with its remainder as a mean over the way."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from math import factorial

from certkit.checker.primitives import absolute, along, power
from certkit.checker.rejection import require
from certkit.checker.size import require_few_nodes
from certkit.checker.time.rules import Plant, Step
from certkit.checker.time.steps import MapRules
from certkit.clock import check_time
from certkit.graph.node import (
    Node,
    concat,
    constant,
    free,
    substitute,
    sum_of,
    take,
    topological,
    total,
    variable,
)
from certkit.system.time.bounds import FlowBounds

_LEAST_STRIDE, _MOST_TIGHTENINGS = 8, 16
_FINER = 2  # Than the verifier's sub-steps, so that this enclosure is the tighter one.


class SampledRules(MapRules):
    kind = "sampled"
    has_derivatives = True
    is_enclosed = True

    def rest(self, plant: Plant) -> Node:
        """The disturbances need not keep the values that the sensors saw."""
        return plant.at_start(with_shares(plant, plant.field, free("later", len(plant.varying))))

    def advance(self, plant: Plant, bounds: FlowBounds | None) -> Step:
        require(bounds and len(bounds.padding) == plant.y.size, "the proof has no bounds for the flow")
        assert bounds is not None
        assert plant.h is not None
        require(bounds.order > 0 and bounds.substeps > 0 and min(bounds.padding) > 0, "a flow bound is zero")
        y, count = plant.y, _FINER * bounds.substeps
        h, derivatives = plant.h * Fraction(1, count), [y, with_shares(plant, plant.field, None)]
        while len(derivatives) <= bounds.order:
            require_few_nodes(count * len(topological(derivatives)))
            derivatives.append(along(derivatives[-1], y, derivatives[1]))
        passages, powers, ways = [], [], []
        for index in range(count):
            tag = f"{y.data}:{index}"
            known = [plant.at_start(each) for each in derivatives[:-1]]
            # The rate of the k-th derivative is the next one, plus whatever the disturbances add.
            unknown = [(bounds.order, derivatives[-1])]
            for k, each in enumerate(derivatives[:-1]):
                if (added := _added(plant, f"{tag}:{k}")) is not None:
                    unknown.append((k + 1, along(each, y, added)))
            # Every sub-step has copies of its own.
            require_few_nodes(count * sum(len(topological([each])) for _, each in unknown))
            check_time()
            means = []
            for number, (degree, each) in enumerate(unknown):
                time = _up_to(h, f"{tag}:when:{number}")
                near = sum_of(_scaled(term, time, k) for k, term in enumerate(known))
                near += free(f"{tag}:where:{number}", y.size) * bounds.padding
                means.append((degree, replace(plant, start=near).at_start(each)))
            strays = [_scaled(mean, h, k) * constant(bounds.padding) ** -1 for k, mean in means]
            stray = sum_of(map(absolute, strays)) if strays[1:] else strays[0]
            powers.append(total(power(power(power(stray, 2), 2), 2)))
            terms, time = [*enumerate(known), *means][1:], _up_to(h, tag)
            # start + t a + t^2 b is a mean of start, start + h a / 2 and start + h a + h^2 b.
            a = sum_of(term for k, term in terms if k == 1)
            b = [term * power(time, k - 2) * Fraction(1, factorial(k)) for k, term in terms if k > 1]
            passages += [plant.start + 0.5 * h * a, plant.start + h * sum_of([a, *(h * each for each in b)])]
            ways.append((plant.start + sum_of(_scaled(term, time, k) for k, term in terms), h * index + time))
            end = plant.start + sum_of(_scaled(term, h, k) for k, term in terms)
            due = (index + 1) % max(_LEAST_STRIDE, count // _MOST_TIGHTENINGS) == 0
            plant = replace(plant, start=Node("tight", (end,), end.size) if due else end)
        # Below 1, no sub-step strays from its polynomial by as much as the padding.
        return Step(plant.start, passages, sum_of(powers) - 1, ways)

    def slopes(
        self, plant: Plant, x: Node, basis: Sequence[Sequence[float]], bounds: FlowBounds | None
    ) -> tuple[list[Node], Node | None]:
        """The plant and its variational equations, one for each column, are a flow too."""
        size, columns = plant.y.size, [constant(column) for column in zip(*basis, strict=True)]
        joint = variable("joint", size * (len(columns) + 1))
        fields, held = [plant.field], dict(plant.held)
        for number, column in enumerate(columns, start=1):
            fields.append(along(plant.field, plant.y, joint[size * number : size * (number + 1)]))
            for u, value in plant.held.items():
                change = variable(f"du{number}", u.size)
                held[change] = along(value, x, column)
                fields[-1] += along(plant.field, u, change)
        (field,) = substitute([concat(fields)], {plant.y: joint[:size]})
        start = concat([plant.start, *(column[:size] for column in columns)])
        step = self.advance(replace(plant, y=joint, field=field, start=start, held=held), bounds)
        return [take(step.end, range(size + k, joint.size, size)) for k in range(size)], step.premise


def _scaled(term: Node, time: Node, degree: int) -> Node:
    return term * (power(time, degree) * Fraction(1, factorial(degree))) if degree else term


def _up_to(h: Node, tag: str) -> Node:
    return h * (0.5 + 0.5 * free(tag, 1))


def with_shares(plant: Plant, expression: Node, shares: Node | None) -> Node:
    """With each disturbance this far from the middle of its range, in half-widths."""
    if not any(plant.varying):
        return expression
    w = variable("w", len(plant.varying))
    values = (
        0.5 * (ends[0] + ends[1] + (ends[1] - ends[0]) * (shares[k] if shares else 0)) if ends else w[k]
        for k, ends in enumerate(plant.varying)
    )
    return substitute([expression], {w: concat(values)})[0]


def _added(plant: Plant, tag: str) -> Node | None:
    """By the disturbances to the field: its slope somewhere in their ranges, times their offsets."""
    if not any(plant.varying):
        return None
    size = len(plant.varying)
    offsets = free(f"{tag}:offsets", size)
    direction = concat(0.5 * (e[1] - e[0]) * offsets[k] if e else 0 for k, e in enumerate(plant.varying))
    slope = along(plant.field, variable("w", size), direction)
    return None if slope.op == "constant" else with_shares(plant, slope, free(f"{tag}:shares", size))
