"""Exact zeros, which balls lose as soon as a number such as 0.1 has been rounded."""

import operator
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce

import numpy as np

from certkit.checker.balls import ball
from certkit.checker.functions import FUNCTIONS
from certkit.clock import check_time
from certkit.graph.node import Node, as_matrix, topological

_MAX_BITS = 100_000


def vanishes(output: Node, x: Node, point: Sequence[float]) -> bool:
    """Whether a graph of primitives is zero at x = point, wherever defined, whatever its other variables."""
    symbols = _Symbols()
    known: dict[Node, list[object]] = {x: list(map(Fraction, point))}
    for node in topological([output]):
        if node not in known:
            known[node] = symbols.entries(node, [known[arg] for arg in node.args])
    return all(entry == 0 for entry in known[output])


class _Symbols:
    """An entry is a Fraction or a symbol. The same operation on the same entries gives the same symbol."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], object] = {}

    def _symbol(self, *definition: object) -> object:
        return self._known.setdefault(definition, object())

    def entries(self, node: Node, args: list[list[object]]) -> list[object]:
        match node.op:
            case "constant":
                return list(map(Fraction, node.data.tolist()))
            case "rational":
                return [node.data]
            case "variable" | "free" | "pi":
                return [self._symbol(node, index) for index in range(node.size)]
            case "take":
                return [args[0][index] for index in node.data]
            case "concat":
                return [entry for arg in args for entry in arg]
            case "matmul":
                return [self._dot(row, args[1]) for row in as_matrix(node, np.array(args[0], dtype=object))]
            case "add" | "sub" | "mul":
                return [self._arithmetic(node.op, a, b) for a, b in zip(*args, strict=True)]
        return [self._function(node, entry) for entry in args[0]]

    def _dot(self, left: Sequence[object], right: Sequence[object]) -> object:
        products = (self._arithmetic("mul", a, b) for a, b in zip(left, right, strict=True))
        return reduce(lambda a, b: self._arithmetic("add", a, b), products)

    def _arithmetic(self, op: str, a: object, b: object) -> object:
        if (op == "mul" and (a == 0 or b == 0)) or (op == "sub" and a == b):
            return Fraction(0)
        check_time()
        if isinstance(a, Fraction) and isinstance(b, Fraction) and _bits(a) + _bits(b) < _MAX_BITS:
            return getattr(operator, op)(a, b)
        return self._symbol(op, a, b)

    def _function(self, node: Node, x: object) -> object:
        if isinstance(x, Fraction):
            if node.op == "relu":
                return max(x, Fraction(0))
            if node.op == "power" and x and node.data.denominator == 1:
                if _bits(x) * abs(node.data) < _MAX_BITS:
                    return x**node.data
            elif (value := FUNCTIONS[node.op].value(ball(x), ball(node.data))).is_exact() and abs(
                value
            ) < 2**64:
                mantissa, exponent = map(int, value.man_exp())
                if abs(exponent) < _MAX_BITS:
                    return mantissa * Fraction(2) ** exponent
        return self._symbol(node.op, node.data, x)


def _bits(value: Fraction) -> int:
    return value.numerator.bit_length() + value.denominator.bit_length()
