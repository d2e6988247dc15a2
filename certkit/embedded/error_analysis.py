"""Bounds, as graphs of the state, on how far a float32 program is from its value in real numbers. Trusted.

An operation gives its exact result times 1 + d, plus at most TINY, with |d| <= UNIT. A product that is fused
into a sum has d = 0, so the bounds hold whichever products a compiler fuses. docs/theorem.md derives them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from certkit import graph
from certkit.embedded.program import FloatProgram, Instruction
from certkit.embedded.routines import MOST_EXPONENT, MOST_TURNS
from certkit.graph import Node, Operand
from certkit.graph.node import as_matrix

UNIT = 2.0**-24
TINY = 2.0**-100  # Covers all that underflow and flushing to zero lose in one instruction.
_LARGEST = 2.0**100
_HIGHER_ORDERS = 1 + 2.0**-6  # Times a sum of relative errors, this covers their products too.

# Of a table from its function, with the rounding in Horner's rule. The checker proves them for itself.
TABLE_ERRORS = {
    "tanh": 1.5 * UNIT,
    "erf": 2.25 * UNIT,
    "atan": 1.5 * UNIT,
    "sin": 2.25 * UNIT,
    "cos": 1.75 * UNIT,
    "exp": 5.75 * UNIT,
    "log": 1.5 * UNIT,
    "elu": 1.5 * UNIT,
    "softplus": UNIT,
}
# Relative: the table, six factors with their products, and a division.
_EXP_ERROR = _HIGHER_ORDERS * (TABLE_ERRORS["exp"] + 13 * UNIT)
# Absolute, and as a share of the logarithm's size.
_LOG_ERROR, _LOG_SHARE = TABLE_ERRORS["log"] + UNIT, 2.125 * UNIT


@dataclass(frozen=True)
class Signal:
    """The code's number is within `error` of the real `value`, whose absolute value is at most `size`."""

    value: Node
    error: Node
    size: Node

    @property
    def reach(self) -> Node:
        """Bounds the code's number."""
        return self.size + self.error

    @property
    def least(self) -> Node:
        """Bounds the absolute value from below, between the real number and the code's."""
        return graph.relu(self.value - self.error) + graph.relu(-self.value - self.error)


class ErrorAnalysis:
    """`errors` bounds each entry of the outputs, provided that `excess` is defined and negative.

    The code is given the float32 nearest to each variable, or to what `readings` has in its place.
    """

    def __init__(self, program: FloatProgram, readings: Mapping[Node, Node]) -> None:
        self._readings = readings
        self._signals: dict[Instruction, Signal] = {}
        self._margins: list[Node] = []
        for instruction in program.instructions:
            self._signals[instruction] = self._signal(instruction)
        self.errors = graph.concat(self._signals[output].error for output in program.outputs)
        # Each error counts UNIT times whatever was rounded, so small errors rule out overflow.
        errors = graph.total(graph.concat(each.error for each in self._signals.values()))
        self.excess = errors * (1 / (UNIT * _LARGEST)) - 1
        if self._margins:
            self.excess += graph.total(0 * graph.log(graph.concat(self._margins)))

    def positive(self, margin: Node) -> Node:
        """`margin`, which `excess` then shows to be above zero."""
        self._margins.append(margin)
        return margin

    def _signal(self, instruction: Instruction) -> Signal:
        exact, operands = instruction.exact, [self._signals[each] for each in instruction.operands]
        if instruction.op == "constant":
            return Signal(exact, graph.absolute(exact - instruction.numbers) + TINY, graph.absolute(exact))
        if instruction.op == "variable":
            value = self._readings.get(exact, exact)
            return Signal(value, UNIT * graph.absolute(value) + TINY, graph.absolute(value))

        def applied(parts: list[Node]) -> Node:
            return Node(exact.op, (*exact.args[: -len(parts)], *parts), exact.size, exact.data)

        value = applied([each.value for each in operands])
        if instruction.op in ("take", "concat"):
            return Signal(value, applied([x.error for x in operands]), applied([x.size for x in operands]))
        size = _SIZES.get(instruction.op, graph.absolute)(value)
        return Signal(value, _RULES[instruction.op](self, instruction, size, *operands) + TINY, size)


def _rounded(size: Node, error: Node) -> Node:
    return error + UNIT * (size + error)


def _dense(_: ErrorAnalysis, layer: Instruction, size: Node, x: Signal) -> Node:
    """Each product is rounded, and so is the compensated sum, which also errs in the second order."""
    weights, of_terms = layer.numbers, _HIGHER_ORDERS * UNIT + 2 * (x.value.size * UNIT) ** 2
    error = graph.matmul(np.abs(weights), x.error + of_terms * x.reach)
    lost = np.abs(weights - as_matrix(layer.exact, layer.exact.args[0].data))  # This difference is exact.
    return _rounded(size, error + graph.matmul(lost, x.size) if lost.any() else error)


def _quotient(analysis: ErrorAnalysis, _: Instruction, size: Node, a: Signal, b: Signal) -> Node:
    return _rounded(size, (a.error + size * b.error) / analysis.positive(graph.absolute(b.value) - b.error))


def _choice(_: ErrorAnalysis, __: Instruction, ___: Node, *operands: Signal) -> Node:
    return graph.sum_of(each.error for each in operands)


def _clip(analysis: ErrorAnalysis, clip: Instruction, size: Node, *operands: Signal) -> Node:
    """A rational limit was rounded inwards in exact arithmetic. Of any other, that must be shown."""
    for limit, side in zip(clip.operands[1:], (1, -1), strict=True):
        for k, exact in enumerate(graph.exact_values(limit.exact) if limit.op == "constant" else []):
            if exact is None:
                analysis.positive(side * (limit.numbers[k] - limit.exact[k]))
    return _choice(analysis, clip, size, *operands)


def _where(analysis: ErrorAnalysis, _: Instruction, __: Node, test: Signal, a: Signal, b: Signal) -> Node:
    analysis.positive(graph.absolute(test.value) - test.error)  # So the code takes the same branch.
    return a.error + b.error


def _wave(analysis: ErrorAnalysis, wave: Instruction, _: Node, x: Signal) -> Node:
    """The float32 that stands for a turn is off by less than UNIT / 2 of a turn."""
    analysis.positive(6 * MOST_TURNS - x.reach)
    return x.error + UNIT / 2 * x.reach + TABLE_ERRORS[wave.op]


def _exp(analysis: ErrorAnalysis, _: Instruction, __: Node, x: Signal) -> Node:
    analysis.positive(MOST_EXPONENT - (x.value + x.error))
    return graph.exp(x.value + x.error) * (x.error + _EXP_ERROR)


def _log(analysis: ErrorAnalysis, _: Instruction, size: Node, x: Signal) -> Node:
    passed_on = x.error / analysis.positive(x.value - x.error - TINY)
    return passed_on + _LOG_SHARE * (size + passed_on) + _LOG_ERROR


def _own_error_of_power(exponent: Fraction, most: Node) -> Node:
    """Of exp(p log x), where that is at most `most`. It uses y |log y| < 0.375 + 3 y**1.125."""
    of_logarithm = (_LOG_SHARE + 2 * UNIT) * (0.375 + 3 * graph.abs_power(most, 1.125))
    return _HIGHER_ORDERS * ((_EXP_ERROR + float(exponent) * _LOG_ERROR) * most + of_logarithm)


def _power(analysis: ErrorAnalysis, power: Instruction, _: Node, x: Signal) -> Node:
    p, low, high = power.exact.data, analysis.positive(x.value - x.error - TINY), x.value + x.error
    return p * (high if p > 1 else low) ** (p - 1) * x.error + _own_error_of_power(p, high**p)


def _abs_power(_: ErrorAnalysis, power: Instruction, __: Node, x: Signal) -> Node:
    p = power.exact.data
    slope = p * graph.apply("signed_power", x.reach, data=p - 1)
    return slope * x.error + _own_error_of_power(p, graph.abs_power(x.reach, p))


def _tabulated(slope: Callable[[Signal], Operand], more: float = 0.0) -> Callable[..., Node]:
    return lambda _, y, size, x: x.error * slope(x) + (TABLE_ERRORS[y.op] + more)


# An instruction's error, from the analysis, the instruction, the size of its value, and its operands.
_RULES: dict[str, Callable[..., Node]] = {
    **dict.fromkeys(("add", "sub"), lambda _, y, size, a, b: _rounded(size, a.error + b.error)),
    "mul": lambda _, y, size, a, b: _rounded(size, a.reach * b.error + b.size * a.error),
    "div": _quotient,
    "matmul": _dense,
    **dict.fromkeys(("neg", "abs", "relu", "min", "max"), _choice),
    "clip": _clip,
    "where": _where,
    "tanh": _tabulated(lambda x: graph.apply("tanh_slope", x.least)),
    "erf": _tabulated(lambda x: 1.13),
    "atan": _tabulated(lambda x: 1, 3 * UNIT),
    "elu": _tabulated(lambda x: 1),
    "softplus": lambda _, y, size, x: _rounded(size, x.error + TABLE_ERRORS["softplus"]),
    **dict.fromkeys(("sin", "cos"), _wave),
    "exp": _exp,
    "log": _log,
    "power": _power,
    "abs_power": _abs_power,
}

# Bounds on an absolute value that are cheaper to enclose than that value.
_SIZES: dict[str, Callable[[Node], Node]] = {
    "tanh": lambda y: 1 - 0.5 * graph.apply("tanh_slope", y.args[0]),  # (1 + y**2) / 2
    **dict.fromkeys(("erf", "sin", "cos"), lambda y: graph.constant(np.ones(y.size))),
    **dict.fromkeys(("abs", "relu", "softplus", "exp", "power", "abs_power"), lambda y: y),
}
