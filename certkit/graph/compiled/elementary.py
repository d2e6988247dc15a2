"""Values of the functions of one variable.

Each is within VALUE_ERROR, relatively, plus TINY. exp and tanh use the polynomial below. The others use the
C library, whose errors are a few ulps at most. The tests hold them all against Arb.
"""

import math

from certkit.float_mode import standard_floats
from certkit.graph.compiled import program as op
from certkit.graph.compiled.compiler import kernel
from certkit.graph.compiled.lanes import LANES, Vec, Vecs, as_doubles, fma, select, shift_to_exponent, sqrt

UNIT = 2.0**-53
VALUE_ERROR = 32 * UNIT
# Exceeds any error from underflow, with room to spare so that its square is still a normal number.
TINY = 2.0**-400

# These need every bit. Python rounds decimals and powers in the mode of whoever first imports a file.
# The high part ends in 21 zero bits, so that its product with a small integer is exact.
_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
_ROUNDER = float(3 * 2**51 + 1023)
_inverse_factorial = standard_floats(lambda order: 1 / math.factorial(order))
_TAYLOR = tuple(map(_inverse_factorial, range(12, 1, -1)))
_LAST_TAYLOR = _inverse_factorial(13)


@kernel
def _exp_parts(x: Vec) -> tuple[Vec, Vec]:
    """(s, m) with exp(x) = s (1 + m), for x <= 709. Truncation costs under 2e-17 of m."""
    x = max(x, -300.0)
    biased = fma(x, 1 / math.log(2.0), _ROUNDER)
    doublings = biased - _ROUNDER
    rest = fma(doublings, -_LN2_LOW, fma(doublings, -_LN2_HIGH, x))
    series = fma(rest, _LAST_TAYLOR, _TAYLOR[0])
    for index in range(1, len(_TAYLOR)):
        series = fma(series, rest, _TAYLOR[index])
    return shift_to_exponent(biased), fma(rest * rest, series, rest)


@kernel
def apply_in_place(opcode: int, exponent: float, values: Vecs, count: int) -> None:
    if opcode == op.TANH:
        for i in range(count):
            scale, excess = _exp_parts(-2.0 * abs(values[i]))
            less_one = fma(scale, excess, scale - 1.0)
            values[i] = select(values[i] < 0.0, less_one, -less_one) / (2.0 + less_one)
    elif opcode == op.TANH_SLOPE:
        for i in range(count):
            scale, excess = _exp_parts(-2.0 * abs(values[i]))
            decay = fma(scale, excess, scale)
            values[i] = 4.0 * decay / ((1.0 + decay) * (1.0 + decay))
    elif opcode == op.EXP:
        for i in range(count):
            scale, excess = _exp_parts(values[i])
            values[i] = select(values[i] > 709.0, math.inf, fma(scale, excess, scale))
    elif opcode in (op.RELU, op.SATURATE, op.STEP, op.SIGN, op.SQUARE, op.RECIPROCAL, op.SQRT):
        for i in range(count):
            values[i] = _algebraic(opcode, values[i])
    else:
        doubles = as_doubles(values)
        for i in range(count * LANES):
            doubles[i] = _from_library(opcode, exponent, doubles[i])


@kernel
def _algebraic(opcode: int, x: Vec) -> Vec:
    if opcode == op.RELU:
        return max(x, 0.0)
    if opcode == op.SATURATE:
        return min(max(x, -1.0), 1.0)
    if opcode == op.SQUARE:
        return x * x
    if opcode == op.RECIPROCAL:
        return 1.0 / x
    if opcode == op.SQRT:
        return sqrt(x)
    sign = select(x > 0.0, 1.0, select(x < 0.0, -1.0, x))
    return sign if opcode == op.SIGN else fma(sign, 0.5, 0.5)


@kernel
def _from_library(opcode: int, exponent: float, x: float) -> float:
    if opcode == op.SIN:
        return math.sin(x)
    if opcode == op.COS:
        return math.cos(x)
    if opcode == op.LOG:
        return math.log(x)
    if opcode == op.ATAN:
        return math.atan(x)
    if opcode == op.ERF:
        return math.erf(x)
    if opcode == op.SOFTPLUS:
        return (x if x > 0.0 else 0.0) + math.log1p(math.exp(-abs(x)))
    power = math.pow(abs(x), exponent)
    return power if opcode == op.ABS_POWER else math.copysign(power, x)
