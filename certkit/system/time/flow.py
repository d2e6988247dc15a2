"""Encloses the exact flow of a differential equation over one sample, as in docs/theorem.md."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from certkit import graph
from certkit.clock import check_time
from certkit.graph import Node
from certkit.system.domain import Domain
from certkit.system.time.bounds import FlowBounds
from certkit.system.time.motion import Motion

STRAY_POWER = 8  # If a sum of such powers is below 1, each is; and the sum is not much above the largest.
_LEAST_STRIDE, _MOST_TIGHTENINGS = 4, 16  # Each takes a pass back over all the sub-steps so far.
_KINKS = {"relu", "abs", "max", "min", "clip", "elu", "abs_power", "sign", "where"}
_STOPS = 1 / 16, 1 / 2  # As shares of a sub-step. The first catches a brief exit from near a face.
Term = tuple[int, Node]  # A power of the time, and the rate that goes with it.


@dataclass(frozen=True)
class Flow:
    """y' = `field`, from y = `start`. The field reads `y`, `w`, and variables that are `held` at values."""

    domain: Domain
    y: Node
    field: Node
    start: Node
    held: Mapping[Node, Node]

    def enclose(self, duration: Node, bounds: FlowBounds) -> Motion:
        h, state = duration / bounds.substeps, graph.variable(f"{self.y.data} start", self.y.size)
        disturbed = self.domain.is_disturbed and not self._push("").is_constant
        rates = self._rates(bounds.order, disturbed)
        values = {**self.held, state: self.start}
        passages, strays, stops = list[Node](), list[Node](), list[Node]()
        ways, elapsed = list[Node](), list[Node]()
        for substep in range(bounds.substeps):
            check_time()
            tag = f"{self.y.data} {substep}"
            taylor = list(enumerate(graph.substitute(rates[:-1], {self.y: state})))
            # A jump leaves no trace in the slopes, so the field itself must be defined all along the way.
            anywhere = graph.free(f"{tag} anywhere", self.domain.w.size)
            field = at_shares(self.domain, self.field, anywhere) if disturbed else self.field
            integrands = [(bounds.order, rates[-1] + 0 * field)]
            if disturbed:
                integrands += (
                    (k + 1, graph.push_forward(rate, self.y, self._push(f"{tag} {k}")))
                    for k, rate in enumerate(rates[:-1])
                )
            remainders = [
                (power, self._mean_on_the_way(integrand, taylor, h, bounds, f"{tag} mean {k}"))
                for k, (power, integrand) in enumerate(integrands)
            ]
            terms, time = [*taylor[1:], *remainders], _some_time(h, tag)
            # The way is a parabola in time, with coefficients that vary. These are its points of Bezier.
            tangent = h * graph.sum_of(rate for power, rate in terms if power == 1)
            bend = [_term(rate, power, time, less=2) for power, rate in terms if power > 1]
            hull = [0.5 * tangent, tangent + h**2 * graph.sum_of(bend)] if bend else [tangent]
            sizes = [_term(rate, power, h) for power, rate in remainders]
            stray = graph.sum_of(map(graph.absolute, sizes)) if disturbed else sizes[0]
            places = [state + move for move in (_polynomial(terms, h), _polynomial(terms, time), *hull)]
            start = values[state]
            stray, values[state], way, *hull = graph.substitute([stray, *places], values)
            ways, elapsed = [*ways, way], [*elapsed, time]
            stops += (*(_on_curve([start, *hull], share) for share in _STOPS), values[state])
            if (substep + 1) % max(_LEAST_STRIDE, bounds.substeps // _MOST_TIGHTENINGS) == 0:
                values[state] = graph.tight(values[state])
            passages, strays = passages + hull, [*strays, stray]
        excess = (
            graph.total((graph.concat(strays) / np.tile(bounds.padding, bounds.substeps)) ** STRAY_POWER) - 1
        )
        return Motion(values[state], tuple(passages), excess, *map(tuple, (strays, ways, elapsed, stops)))

    @property
    def orders(self) -> tuple[int, ...]:
        """Those that `FlowBounds` may have, the best first."""
        moving = graph.depending_on([self.y], [self.field])
        return (2, 1) if any(node.op in _KINKS for node in moving) else (3, 2, 1)

    def _rates(self, order: int, disturbed: bool) -> list[Node]:
        """y and its derivatives in time, with each disturbance in the middle of its range."""
        calm = (
            at_shares(self.domain, self.field, graph.constant([0] * self.domain.w.size))
            if disturbed
            else self.field
        )
        rates = [self.y, calm]
        while len(rates) <= order:
            rates.append(graph.push_forward(rates[-1], self.y, calm))
        return rates

    def _push(self, tag: str) -> Node:
        """What the disturbances add to the field, by the mean value theorem in them."""
        w, axes = self.domain.w, self.domain.uncertain
        offsets, between = (graph.free(f"{tag} {name}", w.size) for name in ("offsets", "between"))
        direction = graph.concat(
            0.5 * (axis.high - axis.low) * offsets[k] if axis.varies else 0.0 for k, axis in enumerate(axes)
        )
        return at_shares(self.domain, graph.push_forward(self.field, w, direction), between)

    def _mean_on_the_way(
        self, integrand: Node, taylor: list[Term], h: Node, bounds: FlowBounds, tag: str
    ) -> Node:
        """Each mean has free nodes of its own, since each weighs the way differently."""
        padding = graph.free(f"{tag} padding", self.y.size) * bounds.padding
        place = _polynomial(taylor, _some_time(h, tag)) + padding
        return graph.mean(graph.substitute([integrand], {self.y: place})[0])


def at_shares(domain: Domain, expression: Node, shares: Node) -> Node:
    """With each disturbance at a share, from -1 to 1, of its range."""
    values = graph.concat(
        0.5 * (axis.low + axis.high + (axis.high - axis.low) * shares[k]) if axis.varies else domain.w[k]
        for k, axis in enumerate(domain.uncertain)
    )
    return graph.substitute([expression], {domain.w: values})[0]


def _term(rate: Node, power: int, time: Node, less: int = 0) -> Node:
    """With `less`, it is divided by that power of the time."""
    factor = Fraction(1, math.factorial(power))
    return rate * (time ** (power - less) * factor if power > less else factor) if power else rate


def _polynomial(terms: list[Term], time: Node) -> Node:
    return graph.sum_of(_term(rate, power, time) for power, rate in terms)


def _on_curve(points: list[Node], share: float) -> Node:
    """By de Casteljau's rule."""
    while len(points) > 1:
        points = [(1 - share) * first + share * second for first, second in pairwise(points)]
    return points[0]


def _some_time(h: Node, tag: str) -> Node:
    return (0.5 * h) * (1 + graph.free(f"{tag} time", 1))
