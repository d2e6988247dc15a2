"""Graphs of primitives over a box, as quadratic Taylor models.

The box is x = middle + half * t, with every t[i] in [-1, 1]. An entry's value is a polynomial in t plus a
deviation d(t). The polynomial's terms are 1, t[i], 2 t[i]^2 - 1 and t[i] t[j], all of which stay in [-1, 1].
Every ball below contains the real number that exact arithmetic would have given.

A node's deviation is a fixed linear map of its arguments' deviations, plus an error of its own. Going
forward, absolute values turn that into a bound on each deviation. Going backward, the maps are multiplied
with their signs, which bounds an output's deviation far more tightly.

A free node is any value from -1 to 1: an error and nothing else. As deviations are linear in the errors, a
model also holds any mean of its node over free values that occur nowhere else.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from certkit.checker import balls
from certkit.checker.balls import Balls, operands, vector
from certkit.checker.functions import FUNCTIONS, HALF, ONE, ZERO, Ball, parabola
from certkit.graph.node import Node, topological


@dataclass
class TaylorModel:
    """`terms` has a row for each term, and a column for each entry. |d| <= `deviation`.

    For a product or a function, d = sum(slopes[k] * d of argument k) + e, with |e| <= `error`.
    """

    terms: Balls
    deviation: Balls
    dimension: int
    slopes: tuple[Balls, ...] = ()
    error: Balls | None = None

    @cached_property
    def sizes(self) -> tuple[Balls, Balls]:
        """Bounds on the linear part, and on the quadratic part."""
        sizes = np.abs(self.terms[1:])
        return sizes[: self.dimension].sum(0), sizes[self.dimension :].sum(0)


class Basis:
    """What every box has in common: the variables, the order of evaluation and the constants."""

    def __init__(self, variables: tuple[Node, ...]) -> None:
        self.variables = variables
        self.dimension = n = sum(variable.size for variable in variables)
        pairs = np.array(list(combinations(range(1, n + 1), 2)), dtype=int).reshape(-1, 2)
        self.first, self.second = pairs.T
        self.rows = 1 + 2 * n + len(pairs)
        self.constants: dict[Node, TaylorModel] = {}
        self._orders: dict[Node, list[Node]] = {}

    def order(self, output: Node) -> list[Node]:
        if output not in self._orders:
            order = [node for node in topological([output]) if not node.is_constant]
            for node in {output, *(arg for user in order for arg in operands(user))}:
                if node.is_constant and node not in self.constants:
                    with balls.precision(128):
                        self.constants[node] = self.flat(balls.evaluate(node))
            self._orders[output] = order
        return self._orders[output]

    def flat(self, values: Balls) -> TaylorModel:
        terms = np.full((self.rows, values.size), ZERO, dtype=object)
        terms[0] = values
        return TaylorModel(terms, terms[1].copy(), self.dimension)

    def cross(self, a: TaylorModel, b: TaylorModel) -> tuple[Balls, Balls]:
        """The product of a and b, each less its constant term: terms, and a bound on all that is left out."""
        n, p, q = self.dimension, a.terms, b.terms
        squares = p[1 : n + 1] * q[1 : n + 1] * HALF
        terms = np.full(p.shape, ZERO, dtype=object)
        terms[0] = squares.sum(0)
        terms[n + 1 : 2 * n + 1] = squares
        terms[2 * n + 1 :] = p[self.first] * q[self.second] + p[self.second] * q[self.first]
        (a_linear, a_rest), (b_linear, b_rest) = a.sizes, b.sizes
        a_rest, b_rest = a_rest + a.deviation, b_rest + b.deviation
        return terms, a_linear * b_rest + a_rest * (b_linear + b_rest)


class Enclosure:
    """The models of one box, computed as they are asked for."""

    def __init__(self, program: Basis, middle: Balls, half: Balls) -> None:
        self.program = program
        self.models: dict[Node, TaylorModel] = {}
        self._shares: dict[Node, list[tuple[Node, Balls]]] = {}
        start = 0
        for variable in program.variables:
            model = self.models[variable] = program.flat(middle[start : start + variable.size])
            for entry in range(variable.size):
                model.terms[1 + start + entry, entry] = half[start + entry]
            start += variable.size

    def model(self, output: Node) -> TaylorModel:
        """Raises UndefinedError unless every operator is defined, without a jump, all over the box."""
        for node in self.program.order(output):
            if node not in self.models:
                self.models[node] = self._model(node, [self.known(arg) for arg in operands(node)])
        return self.known(output)

    def known(self, node: Node) -> TaylorModel:
        return self.program.constants[node] if node.is_constant else self.models[node]

    def _model(self, node: Node, args: list[TaylorModel]) -> TaylorModel:
        if node.op == "free":
            anything = vector([ONE] * node.size)
            return replace(self.program.flat(anything * ZERO), deviation=anything, error=anything)
        if node.op == "tight":
            entries = [node.args[0][k] for k in range(node.size)]
            deviation = vector(self.model(entry) and self.deviation(entry) for entry in entries)
            return TaylorModel(args[0].terms, deviation, self.program.dimension, (vector([ONE]),))
        if node.op == "mul":
            return self._product(node, *args)
        if node.op in FUNCTIONS:
            return self._function(node, args[0])
        if node.op == "matmul":
            deviation = balls.times_matrix(args[0].deviation, node, absolute=True)
        elif node.op == "sub":
            deviation = args[0].deviation + args[1].deviation
        else:
            deviation = balls.linear(node, [arg.deviation for arg in args])
        return TaylorModel(balls.linear(node, [arg.terms for arg in args]), deviation, self.program.dimension)

    def _product(self, node: Node, a: TaylorModel, b: TaylorModel) -> TaylorModel:
        a0, b0, n = a.terms[0], b.terms[0], self.program.dimension
        if node.args[0].is_constant:
            return TaylorModel(a0 * b.terms, np.abs(a0) * b.deviation, n, (b0, a0))
        if node.args[1].is_constant:
            return TaylorModel(b0 * a.terms, np.abs(b0) * a.deviation, n, (b0, a0))
        terms, error = self.program.cross(a, b)
        terms[0] += a0 * b0
        terms[1:] += a0 * b.terms[1:] + b0 * a.terms[1:]
        return TaylorModel(
            terms, np.abs(b0) * a.deviation + np.abs(a0) * b.deviation + error, n, (b0, a0), error
        )

    def _function(self, node: Node, x: TaylorModel) -> TaylorModel:
        exponent, reach = balls.ball(node.data), x.sizes[0] + x.sizes[1] + x.deviation
        fits = [parabola(node.op, exponent, *entry) for entry in zip(x.terms[0], reach, strict=True)]
        a, b, c, error = map(vector, zip(*fits, strict=True))
        square, left_out = self.program.cross(x, x)
        terms, error = c * square, error + np.abs(c) * left_out
        terms[0] += a
        terms[1:] += b * x.terms[1:]
        return TaylorModel(terms, np.abs(b) * x.deviation + error, self.program.dimension, (b,), error)

    def deviation(self, scalar: Node) -> Ball:
        """A bound on the deviation of a scalar that has been modelled."""
        return sum((share.sum() for _, share in self.shares(scalar)), ZERO)

    def shares(self, scalar: Node) -> list[tuple[Node, Balls]]:
        """What each node's own errors add to the scalar's deviation, at most."""
        if scalar in self._shares:
            return self._shares[scalar]
        weights, shares = {scalar: vector([ONE])}, []
        for node in reversed(self.program.order(scalar)):
            model, weight = self.models[node], weights.pop(node)
            if model.error is not None:
                shares.append((node, np.abs(weight) * model.error))
            for arg, term in zip(operands(node), _backward(node, model, weight), strict=True):
                weights[arg] = weights[arg] + term if arg in weights else term
        self._shares[scalar] = shares
        return shares


def _backward(node: Node, model: TaylorModel, weight: Balls) -> list[Balls]:
    """The weights of the arguments' deviations, given that of the node's."""
    match node.op:
        case "add":
            return [weight, weight]
        case "sub":
            return [weight, -weight]
        case "take":
            return [balls.scatter(weight, node.data, node.args[0].size)]
        case "scatter":
            return [weight.take(node.data)]
        case "concat":
            return np.split(weight, np.cumsum([arg.size for arg in node.args[:-1]]))
        case "matmul":
            return [balls.times_matrix(weight, node, backward=True)]
    return [weight * slope for slope in model.slopes]


def upper_bound(terms: Balls, dimension: int) -> Ball:
    """A bound on the polynomial with these terms."""
    bound = terms[0] + sum(map(abs, terms[2 * dimension + 1 :]))
    for linear, square in zip(terms[1 : dimension + 1], terms[dimension + 1 :], strict=False):
        # This is linear * t + square * (2 t^2 - 1). It peaks at an end, or at most at its vertex.
        if abs(linear) + 4 * square > 0:
            bound += abs(linear) + square
        elif square < 0:
            bound -= square + linear * linear / (8 * square)
        else:
            bound += abs(linear) + abs(square)
    return bound
