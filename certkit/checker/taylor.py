"""Graphs of primitives over a batch of boxes, as quadratic Taylor models.

A box is x = middle + half * t, with every t[i] in [-1, 1]. An entry's value is a polynomial in t plus a
deviation d(t). The polynomial's terms are 1, t[i], 2 t[i]^2 - 1 and t[i] t[j], all of which stay in [-1, 1].

A node's deviation is a fixed linear map of its arguments' deviations, plus an error of its own, which
includes its rounding. Going forward, absolute values turn that into a bound on each deviation. Going
backward, the maps are multiplied with their signs, which bounds an output's deviation far more tightly. A
tight node is its argument, with that bound.

A model may have a fourth part: further terms, for any other functions in [-1, 1]. They count as part of the
rest.

A free node is any value from -1 to 1: an error and nothing else. As deviations are linear in the errors, a
model also holds any mean of its node over free values that occur nowhere else.

Where a node may be undefined, or overflows, its error is not finite, and so is any bound that rests on it.
No rule multiplies a number that may have underflowed by a large one, so `TINY` pays for all underflow.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, zip_longest
from typing import Any, NamedTuple

import numpy as np

from certkit.checker.arithmetic import TINY
from certkit.checker.balls import operands
from certkit.checker.functions import Numbers
from certkit.checker.parabolas import peak
from certkit.checker.schedule import Schedule
from certkit.graph.node import Array, Node

Parts = tuple[Numbers, ...]


@dataclass
class TaylorModel:
    """`parts` has the coefficients of degree 0, 1 and 2, as far as there are any, with a row for each term.

    Their sizes add up to at most `magnitude`, but for rounding. |d| <= `deviation`.
    """

    parts: Parts
    magnitude: Numbers
    deviation: Numbers

    @cached_property
    def sizes(self) -> tuple[Any, Any]:
        """Bounds on the linear part, and on all the rest but the constant term."""
        linear, quadratic, further, *_ = *(np.abs(part).sum(0) for part in self.parts[1:]), 0.0, 0.0, 0.0
        return linear, quadratic + self.deviation + further

    @property
    def outline(self) -> tuple[Any, ...]:
        return self.parts[1] if len(self.parts) > 1 else None, *self.sizes


class Polynomials(NamedTuple):
    """`terms` has a row for each term. `margin` covers the deviation, and rounding in a sum or a bound."""

    terms: Numbers
    margin: Numbers

    def upper_bound(self, n: int) -> Numbers:
        terms = self.terms
        squares = peak(terms[1 : n + 1], terms[n + 1 : 2 * n + 1]).sum(0)
        return terms[0] + squares + np.abs(terms[2 * n + 1 :]).sum(0) + self.margin


class Enclosure:
    """The schedule's outputs on the boxes whose ends are the columns of `low` and `high`.

    For a product or a function, d = sum(slopes[k] * d of argument k) + e. For any node, |e| <= its error.
    """

    def __init__(self, schedule: Schedule, low: Array, high: Array) -> None:
        self.schedule, self._arithmetic, self._count = schedule, schedule.arithmetic, low.shape[1]
        self._build(dict(self._variables(low, high)))

    @classmethod
    def of_models(cls, schedule: Schedule, variables: dict[Node, TaylorModel], count: int) -> Enclosure:
        """For variables that are not boxes."""
        self = cls.__new__(cls)
        self.schedule, self._arithmetic, self._count = schedule, schedule.arithmetic, count
        self._build(variables)
        return self

    def _build(self, models: dict[Node, TaylorModel]) -> None:
        schedule = self.schedule
        self.errors: dict[Node, Numbers] = {}
        self.slopes: dict[Node, Parts] = {}
        # For guesses: the outlines of each nonlinear node's arguments, and its share in each output.
        self.arguments: dict[Node, list[tuple[Any, ...]]] = {}
        self.shares: dict[Node, dict[Node, Numbers]] = {}
        self._models = models
        for node in schedule.order:
            args = () if node.is_constant else operands(node)
            if node not in models:
                models[node] = self._model(node, [models[arg] for arg in args])
            for arg in args:
                if schedule.last_reader.get(arg) is node:
                    models.pop(arg, None)

    def _variables(self, low: Array, high: Array) -> Iterator[tuple[Node, TaylorModel]]:
        ar, n, start = self._arithmetic, len(low), 0
        middle = ar.exact(0.5 * low + 0.5 * high)
        half = ar.maximum(ar.exact(high) - middle, middle - ar.exact(low)) * (1 + 2 * ar.unit)
        linear, magnitude = ar.zeros((n, *low.shape)), np.abs(middle) + half
        linear[range(n), range(n)] = half
        for variable in self.schedule.variables:
            own = slice(start, start := start + variable.size)
            parts = middle[None, own], linear[:, own]
            yield variable, TaylorModel(parts, magnitude[own], ar.zeros((variable.size, 1)))

    def _model(self, node: Node, args: list[TaylorModel]) -> TaylorModel:
        ar, schedule = self._arithmetic, self.schedule
        if node.is_constant or node.op == "free":
            zeros = ar.zeros((node.size, 1))
            centre, error = schedule.constants[node] if node.is_constant else (zeros, zeros + 1)
            if error is not None:
                self.errors[node] = error = error + TINY
            return TaylorModel((centre[None],), np.abs(centre), zeros if error is None else error)
        a, b = args[0], args[-1]
        match node.op:
            case "take":
                take = partial(schedule.take, node)
                return TaylorModel(tuple(map(take, a.parts)), take(a.magnitude), take(a.deviation))
            case "concat":
                parts = zip_longest(*(arg.parts for arg in args))
                join = partial(self._concatenate, node)
                sizes = join([arg.magnitude for arg in args]), join([arg.deviation for arg in args])
                return TaylorModel(tuple(map(join, parts)), *sizes)
            case "tight":
                return TaylorModel(a.parts, a.magnitude, self._deviation(node.args[0]))
            case "scatter":
                add = partial(schedule.scatter, node, size=node.size)
                return self._rounded(
                    node, map(add, a.parts), add(a.magnitude), len(node.data), add(a.deviation)
                )
            case "matmul":
                times, steps = partial(schedule.multiply, node), node.args[1].size + 1
                bound = partial(times, absolute=True)
                return self._rounded(node, map(times, a.parts), bound(a.magnitude), steps, bound(a.deviation))
            case "add" | "sub":
                sums = _combined(a.parts, b.parts, node.op == "sub")
                return self._rounded(node, sums, a.magnitude + b.magnitude, 1, a.deviation + b.deviation)
            case "mul":
                return self._product(node, a, b)
        return self._function(node, a)

    def _concatenate(self, node: Node, pieces: Sequence[Numbers | None]) -> Numbers:
        shapes = [piece.shape for piece in pieces if piece is not None]
        result = self._arithmetic.zeros((*shapes[0][:-2], node.size, max(shape[-1] for shape in shapes)))
        for piece, own in zip(pieces, _slices_of(node), strict=True):
            if piece is not None:
                result[..., own, :] = piece
        return result

    def _rounded(
        self, node: Node, parts: Any, magnitude: Numbers, steps: int, inherited: Numbers, own: Any = None
    ) -> TaylorModel:
        """Each coefficient took up to `steps` roundings. `inherited` bounds the map of the deviations.

        The share of `inherited` in the error pays for rounding in that bound, and in the backward pass.
        """
        slack = self.schedule.slack
        error = magnitude * (steps * self._arithmetic.unit) + (inherited * slack + TINY)
        self.errors[node] = error = error if own is None else error + own * (1 + slack)
        return TaylorModel(tuple(parts), magnitude, inherited + error)

    def _product(self, node: Node, a: TaylorModel, b: TaylorModel) -> TaylorModel:
        a0, b0 = a.parts[0][0], b.parts[0][0]
        self.slopes[node], a_size, b_size = (b0, a0), np.abs(a0), np.abs(b0)
        inherited = b_size * a.deviation + a_size * b.deviation
        parts = _combined([a0 * part for part in b.parts], [None, *(b0 * part for part in a.parts[1:])])
        if node.args[0].is_constant or node.args[1].is_constant:
            factor, other = (a, b) if node.args[0].is_constant else (b, a)
            left_out = factor.deviation * (other.magnitude + other.deviation)
            return self._rounded(node, parts, a.magnitude * b.magnitude, 1, inherited, left_out)
        self.arguments[node] = [a.outline, b.outline]
        if len(a.parts) > 1 and len(b.parts) > 1:
            parts = _with_product(parts, a.parts[1], b.parts[1])
        (a_linear, a_rest), (b_linear, b_rest) = a.sizes, b.sizes
        if a is b:
            shift, left_out = self._beyond_linear_square(a_linear, a_rest)
            parts = (parts[0] + shift, *parts[1:])
        else:
            left_out = a_linear * b_rest + a_rest * (b_linear + b_rest)
        magnitude = (a_size + a_linear + a_rest) * (b_size + b_linear + b_rest)
        return self._rounded(node, parts, magnitude, self.schedule.dimension + 4, inherited, left_out)

    def _beyond_linear_square(self, linear: Any, rest: Numbers) -> tuple[Numbers, Numbers]:
        """The middle and the radius of (l + r)^2 - l^2, for |l| <= linear and |r| <= rest."""
        lesser = self._arithmetic.minimum(linear, rest)
        above, below = rest * (2 * linear + rest), lesser * (2 * linear - lesser)
        return 0.5 * (above - below), 0.5 * (above + below)

    def _function(self, node: Node, x: TaylorModel) -> TaylorModel:
        ar, (linear, rest) = self._arithmetic, x.sizes
        middle, radius, shift = ar.span(x.parts[0][0], (linear + rest) * (1 + self.schedule.slack) + TINY)
        fit = self.schedule.fitter.fit(node.op, node.data, middle, radius)
        self.arguments[node], zero = [x.outline], ar.exact(0.0)
        if not fit.c:
            self.slopes[node] = (zero,)
            return self._rounded(node, [fit.flat[None]], np.abs(fit.flat), 1, zero, fit.flat_error)
        # In s = (x - middle) / radius, whose parts are at most 1, the parabola is c0 - c2 + c1 s + bend s^2.
        (c0, c1, c2), per_radius = fit.c, 1 / radius
        slope, bend = c1 * per_radius, 2 * c2
        offset, left_out = self._beyond_linear_square(linear * per_radius, (rest + shift) * per_radius)
        error = fit.error + np.abs(bend) * left_out + np.abs(slope) * shift + TINY * radius
        curved = np.abs(slope) * x.deviation + error < fit.flat_error
        slope, bend = np.where(curved, slope, zero), np.where(curved, bend, zero)
        centre = np.where(curved, (c0 - c2) + bend * offset, fit.flat)
        parts = (centre[None], *(slope * part for part in x.parts[1:]))
        if len(parts) > 1:
            scaled = x.parts[1] * per_radius
            parts = _with_product(parts, bend * scaled, scaled)
        self.slopes[node], steepness = (slope,), np.abs(slope)
        magnitude = np.abs(centre) + steepness * radius + 2 * np.abs(bend)
        steps, own = self.schedule.dimension + 8, np.where(curved, error, fit.flat_error)
        return self._rounded(node, parts, magnitude, steps, steepness * x.deviation, own)

    def polynomials(self, output: Node) -> Polynomials:
        ar, model, schedule = self._arithmetic, self._models[output], self.schedule
        terms, start = ar.zeros((schedule.terms, output.size, self._count)), 0
        for part in model.parts:
            terms[start : (start := start + len(part))] = part
        self.shares[output] = {}
        deviation = self._deviation(output, self.shares[output])
        rounding = np.abs(terms).sum(0) * ((schedule.terms + 4) * ar.unit)
        return Polynomials(terms, (deviation + rounding) * (1 + schedule.slack))

    def _deviation(self, output: Node, shares: dict[Node, Numbers] | None = None) -> Numbers:
        """The backward pass. The first axis of a weight counts the output's entries."""
        ar = self._arithmetic
        weights, total = {output: ar.exact(np.eye(output.size)[..., None])}, ar.zeros((output.size, 1))
        for node in reversed(self.schedule.order):
            if (weight := weights.pop(node, None)) is None:
                continue
            if node in self.errors:
                share = (np.abs(weight) + TINY) * self.errors[node]
                total = total + share.sum(1)
                if shares is not None and node in self.arguments:
                    shares[node] = share
            for arg, term in self.backward(node, weight) if node.args and not node.is_constant else ():
                if arg in self.errors or not arg.is_constant:
                    weights[arg] = weights[arg] + term if arg in weights else term
        return total * (1 + self.schedule.slack) + TINY

    def backward(self, node: Node, weight: Numbers, absolute: bool = False) -> Iterator[tuple[Node, Numbers]]:
        """The weights of the arguments' deviations, given that of the node's."""
        schedule, first, last = self.schedule, node.args[0], node.args[-1]
        match node.op:
            case "add" | "sub":
                yield from ((first, weight), (last, weight if absolute or node.op == "add" else -weight))
            case "tight":
                yield first, weight
            case "take":
                yield first, schedule.scatter(node, weight, first.size)
            case "scatter":
                yield first, schedule.take(node, weight)
            case "concat":
                yield from zip(node.args, (weight[:, own] for own in _slices_of(node)), strict=True)
            case "matmul":
                yield last, schedule.multiply(node, weight, backward=True, absolute=absolute)
            case _:
                yield from zip(node.args, (weight * slope for slope in self.slopes[node]), strict=True)


def _slices_of(concat: Node) -> Iterator[slice]:
    ends = accumulate(arg.size for arg in concat.args)
    return (slice(end - arg.size, end) for arg, end in zip(concat.args, ends, strict=True))


def _combined(a: Sequence[Any], b: Sequence[Any], subtract: bool = False) -> Parts:
    """The sum or the difference of two polynomials. A part that is missing, or None, is zero."""
    return tuple(
        p if q is None else (-q if subtract else q) if p is None else p - q if subtract else p + q
        for p, q in zip_longest(a, b)
    )


def _with_product(parts: Parts, p: Numbers, q: Numbers) -> Parts:
    """Adds the product of two linear parts. The squares come first, then t[i] t[j] for each j < i."""
    n, squares = len(p), p * q * 0.5
    quadratic = np.empty((n * (n + 1) // 2, *squares.shape[1:]), squares.dtype)
    quadratic[:n], start = squares, n
    for i in range(1, n):
        rows = quadratic[start : (start := start + i)]
        np.multiply(p[i], q[:i], out=rows)
        rows += q[i] * p[:i]
    for part in parts[2:3]:
        quadratic += part
    return parts[0] + squares.sum(0), parts[1], quadratic, *parts[3:]
