"""That the controller's C code is within the proof's bounds of the controller in real numbers.

Each operation of the code is exact but for a relative ROUNDOFF, which a fused product does not have, and for
underflow. Only the program itself is shared with the verifier.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from certkit.checker import routines
from certkit.checker.balls import evaluate
from certkit.checker.primitives import absolute, in_primitives, power, relu
from certkit.checker.rejection import require
from certkit.checker.routines import ROUNDOFF, above, growth, table_error
from certkit.checker.size import require_few_nodes
from certkit.checker.zeros import vanishes
from certkit.embedded.program import FloatProgram, Instruction, control_step
from certkit.embedded.routines import MOST_EXPONENT, MOST_TURNS, TWO_PI
from certkit.graph.node import (
    Node,
    apply,
    as_matrix,
    concat,
    constant,
    entry_of,
    matmul,
    substitute,
    sum_of,
    total,
    variable,
)
from certkit.system.system import System

_UNDERFLOW = 2.0**-101  # More than an instruction's operations, 2**24 at most, lose at 2**-126 each.
_SAFE_SIZE = 2.0**120
_NODES_AN_INSTRUCTION = 8


def rounding_goals(
    system: System, controller: Node | None, errors: tuple[float, ...] | None
) -> Iterator[tuple[str, Node]]:
    """By name: graphs of x and w, in primitives, that must be negative all over the box."""
    if system.arithmetic == "real":
        return
    assert controller
    assert errors
    program = control_step(system, controller)
    require(program.exact == _wiring(system, controller), "the float32 code is wired to another loop")
    require_few_nodes(_NODES_AN_INSTRUCTION * len(program.instructions))
    sensed = {variable("x", len(system.states)): in_primitives(system.sensors)} if system.sensors else {}
    run = FloatRun(program, sensed)
    yield "rounding:range", run.hazard
    yield from ((f"rounding:{k}", run.errors[k] - bound) for k, bound in enumerate(errors))


def _wiring(system: System, controller: Node) -> tuple[Node, ...]:
    x, u = variable("x", len(system.states)), variable("u", len(system.inputs))
    limits = concat(axis.low for axis in system.inputs), concat(axis.high for axis in system.inputs)
    clipped = controller.op == "clip" and controller.args[1:] == limits
    command = controller if clipped else apply("clip", controller, *limits)
    if system.memory is None:
        return (command,)
    oldest = system.dynamics.size + system.memory.size
    (memory,) = substitute([system.memory], {u: x[oldest : oldest + u.size] if oldest < x.size else command})
    return command, *(entry_of(memory, k) for k in range(memory.size))


class Rounded(NamedTuple):
    """A `real` value, a bound on its absolute value, and one on how far `off` the code's number is."""

    real: Node
    size: Node
    off: Node


class FloatRun:
    """Where `hazard` is defined and negative, the program's outputs are within `errors` of the real ones."""

    def __init__(self, program: FloatProgram, sensed: dict[Node, Node]) -> None:
        self._sensed, self._positive = sensed, [constant(1)]
        known: dict[Instruction, Rounded] = {}
        for step in program.instructions:
            known[step] = self._result(step, [known[each] for each in step.operands])
        self.errors = concat(known[each].off for each in program.outputs)
        # Whatever is rounded adds ROUNDOFF of itself to an error.
        sizes = total(concat(each.off for each in known.values())) * (1 / (ROUNDOFF * _SAFE_SIZE))
        self.hazard = sizes - 1 + total(0 * apply("log", concat(self._positive)))

    def _result(self, step: Instruction, args: list[Rounded]) -> Rounded:
        if step.op == "constant":
            real = in_primitives(step.exact)
            return Rounded(real, absolute(real), absolute(real - step.numbers) + _UNDERFLOW)
        if step.op == "variable":
            real = self._sensed.get(step.exact, step.exact)
            return Rounded(real, absolute(real), ROUNDOFF * absolute(real) + _UNDERFLOW)
        if step.op in ("take", "concat"):
            return Rounded(*(_applied(step, list(parts)) for parts in zip(*args, strict=True)))
        real = _applied(step, [arg.real for arg in args])
        size = _size(step.op, real)
        off = self._arithmetic(step, size, args) or self._routine(step, size, args[0])
        return Rounded(real, size, off + _UNDERFLOW)

    def _above_zero(self, value: Node) -> Node:
        self._positive.append(value)
        return value

    def _arithmetic(self, step: Instruction, size: Node, args: list[Rounded]) -> Node | None:
        a, b = args[0], args[-1]
        match step.op:
            case "add" | "sub":
                return _after_rounding(size, a.off + b.off)
            case "mul":
                return _after_rounding(size, a.size * b.off + (b.size + b.off) * a.off)
            case "div":
                divisor = self._above_zero(absolute(b.real) - b.off)
                return _after_rounding(size, (a.off + size * b.off) * divisor**-1)
            case "matmul":
                return _after_rounding(size, _layer(step, a))
            case "where":
                self._above_zero(absolute(a.real) - a.off)
                return args[1].off + args[2].off
            case "neg" | "abs" | "relu" | "min" | "max" | "clip":
                if step.op == "clip":
                    _require_inward(*step.operands[1:])
                return sum_of(arg.off for arg in args)
        return None

    def _routine(self, step: Instruction, size: Node, x: Rounded) -> Node:
        """`x.off` times the greatest slope that near the real argument, plus the routine's own error."""
        low, high, farthest = x.real - x.off, x.real + x.off, x.size + x.off
        match step.op:
            case "tanh":
                return apply("sech2", relu(low) + relu(0 - high)) * x.off + table_error("tanh")
            case "erf":
                return 1.129 * x.off + table_error("erf")
            case "elu":
                return x.off + table_error("elu")
            case "softplus":
                return _after_rounding(size, x.off + table_error("softplus"))
            case "atan":
                return x.off + routines.atan_error()
            case "sin" | "cos":
                self._above_zero(MOST_TURNS * TWO_PI - farthest)
                return x.off + routines.turn_error() * farthest + table_error(step.op)
            case "exp":
                self._above_zero(MOST_EXPONENT - high)
                return apply("exp", high) * (x.off + routines.exp_error())
            case "log":
                moved, (fixed, share) = (
                    x.off * self._above_zero(low - _UNDERFLOW) ** -1,
                    routines.log_errors(),
                )
                return moved + share * (size + moved) + fixed
            case "power":
                p, low = step.exact.data, self._above_zero(low - _UNDERFLOW)
                return p * power(high if p > 1 else low, p - 1) * x.off + _power_error(step, high**p)
            case "abs_power":
                p = step.exact.data
                slope, most = (apply("ramp_power", farthest, data=each) for each in (p - 1, p))
                return p * slope * x.off + _power_error(step, most)
        raise ValueError(f"the checker does not know the instruction {step.op!r}")


def _applied(step: Instruction, args: list[Node]) -> Node:
    """The instruction's operator, in primitives, on arguments that already are."""
    if step.op in ("take", "concat", "matmul"):
        return Node(step.op, (*step.exact.args[: -len(args)], *args), step.size, step.exact.data)
    blanks = {variable(f"operand {k}", arg.size): arg for k, arg in enumerate(args)}
    return substitute([in_primitives(Node(step.op, tuple(blanks), step.size, step.exact.data))], blanks)[0]


def _size(op: str, real: Node) -> Node:
    """Not below the absolute value, and without a kink where there is such a bound."""
    if op == "tanh":
        return 1 - 0.5 * apply("sech2", real.args[0])
    if op in ("erf", "sin", "cos"):
        return constant([1] * real.size)
    return real if op in ("abs", "relu", "softplus", "exp", "power", "abs_power") else absolute(real)


def _after_rounding(size: Node, off: Node) -> Node:
    return ROUNDOFF * size + (1 + ROUNDOFF) * off


def _layer(step: Instruction, x: Rounded) -> Node:
    """Before its last addition. The n - 1 sums lose growth(n) of the products, and that is added up again."""
    lost = growth(x.real.size) * growth(x.real.size + 1)
    off = matmul(np.abs(step.numbers), x.off + above(growth(1) + lost * (1 + growth(1))) * (x.size + x.off))
    changes = np.abs(as_matrix(step.exact, step.exact.args[0].data) - step.numbers)
    return off + matmul(np.nextafter(changes, np.inf), x.size) if changes.any() else off


def _power_error(step: Instruction, most: Node) -> Node:
    """Of y = exp(p log x) <= most, whose exponent errs by a + b |log y|. Where y matters, |log y| < 90."""
    p, (fixed, share) = step.exact.data, routines.log_errors()
    drift = abs(Fraction(step.numbers[0]) / p - 1) + Fraction(ROUNDOFF) * Fraction(step.numbers[0]) / p
    a, b = p * Fraction(fixed) * (1 + drift), Fraction(share) * (1 + drift) + drift
    relative = Fraction(routines.exp_error())
    # exp(d) - 1 <= d / (1 - d), and y |log y| <= max(1, 8 y^(9/8)) / e.
    require(a + 90 * b < Fraction(1, 100), "a power's exponent is too large for float32")
    factor = (1 + relative) / (1 - (a + 90 * b))
    entropy = 0.368 + 2.944 * apply("ramp_power", most, data=Fraction(9, 8))
    return (relative + factor * a) * most + factor * b * entropy


def _require_inward(low: Instruction, high: Instruction) -> None:
    for limit, side in ((low, 1), (high, -1)):
        for k, number in enumerate(limit.numbers.tolist() if limit.op == "constant" else []):
            gap = side * (number - in_primitives(entry_of(limit.exact, k)))
            inward = evaluate(gap)[0] >= 0 or vanishes(gap, variable("x", 1), [0])
            require(inward, "the float32 code clips to a limit outside the real one")
