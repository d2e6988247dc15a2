"""Evaluation in rational arithmetic, as far as that goes."""

import math
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction

import numpy as np

from certkit.graph.node import Node, as_matrix, topological

type Exact = Fraction | None

_MAX_BITS = 20_000
_RATIONAL: dict[str, Callable[..., Fraction]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "relu": lambda x: max(x, Fraction(0)),
    "clip": lambda x, low, high: min(max(x, low), high),
}
_ZERO_AT_ZERO = {"sin", "tan", "asin", "atan", "tanh", "erf", "elu", "abs_power"}
_OTHER_AT_ZERO = {"cos": Fraction(1), "exp": Fraction(1), "sigmoid": Fraction(1, 2)}


def exact_values(output: Node) -> list[Exact]:
    """Each entry as a fraction, or None where it is irrational, huge or depends on a variable.

    Zero times an unknown is zero, so a value is only meaningful where the graph is defined.
    """
    known: dict[Node, list[Exact]] = {}
    for node in topological([output]):
        known[node] = _entries(node, [known[arg] for arg in node.args])
    return known[output]


def _entries(node: Node, args: list[list[Exact]]) -> list[Exact]:
    match node.op:
        case "constant":
            return [Fraction(value) if math.isfinite(value) else None for value in node.data.tolist()]
        case "rational":
            return [node.data]
        case "variable" | "free" | "pi":
            return [None] * node.size
        case "take":
            return [args[0][index] for index in node.data]
        case "concat":
            return [entry for arg in args for entry in arg]
        case "matmul":
            rows = as_matrix(node, np.array(args[0], dtype=object))
            return [_sum(map(_product, row, args[1], strict=True)) for row in rows]
        case "sub" if node.args[0] is node.args[1]:
            return [Fraction(0)] * node.size
    return [_bounded(_element(node, operands)) for operands in zip(*args, strict=True)]


def _element(node: Node, operands: tuple[Exact, ...]) -> Exact:
    first = operands[0]
    if node.op == "mul":
        return _product(*operands)
    if node.op == "div" and (first == 0 or operands[1] == 0):
        return None if operands[1] == 0 else first
    if first is None or None in operands:
        return None
    if node.op in _RATIONAL:
        return _RATIONAL[node.op](*operands)
    if node.op == "power":
        whole = node.data.denominator == 1 and (first != 0 or node.data >= 0)
        return first ** int(node.data) if whole and _bits(first) * abs(node.data) <= _MAX_BITS else None
    if first == 0:
        return first if node.op in _ZERO_AT_ZERO else _OTHER_AT_ZERO.get(node.op)
    return None


def _product(left: Exact, right: Exact) -> Exact:
    if left == 0 or right == 0:
        return Fraction(0)
    return None if left is None or right is None else left * right


def _sum(terms: Iterable[Exact]) -> Exact:
    result = Fraction(0)
    for term in terms:
        if term is None:
            return None
        result += term
    return _bounded(result)


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _bounded(value: Exact) -> Exact:
    return value if value is not None and _bits(value) <= _MAX_BITS else None
