"""Encloses a function g of one variable on [m - h, m + h] by a parabola in s = (x - m) / h.

The parabola q interpolates g at the Chebyshev points s = 0 and s = +-sqrt(3)/2. Then g - q is T3(s) h^3 / 4
times a third divided difference of g. That difference is known at s = +-1, where |T3| = 1, and strays from
the line between those values by at most (1 - s^2) h^2 max|g^(5)| / 120. As |T3(s)| (1 - s^2) < 0.8,

    |g - q| <= max(|g - q| at the two ends) + h^5 max|g^(5)| / 600.
"""

import math

from certkit.graph.compiled import program as op
from certkit.graph.compiled.compiler import kernel
from certkit.graph.compiled.elementary import TINY, UNIT, VALUE_ERROR
from certkit.graph.compiled.lanes import Mask, Vec, Vecs, fma, select, splat, sqrt

SAMPLES = 5
_NODE = float.fromhex("0x1.bb67ae8584caap-1")  # sqrt(3) / 2, in whatever mode this is imported.


@kernel
def write_abscissae(middle: Vec, half: Vec, samples: Vecs) -> None:
    samples[0] = middle - half
    samples[1] = middle - _NODE * half
    samples[2] = middle
    samples[3] = middle + _NODE * half
    samples[4] = middle + half


@kernel
def fit(
    opcode: int, exponent: float, middle: Vec, half: Vec, samples: Vecs, bend: Mask
) -> tuple[Vec, Vec, Vec, Vec, Vec, Vec]:
    """(b0, b1, b2, error, c, c_error): g is within `error` of b0 + b1 s + b2 s^2 and `c_error` of c.

    `samples` holds g at the abscissae. b2 is zero outside `bend`. c_error is NaN where g is undefined.
    """
    low, high = middle - half, middle + half
    b0 = samples[2]
    b1 = (samples[3] - samples[1]) * (0.5 / _NODE)
    b2 = ((samples[3] - b0) + (samples[1] - b0)) * (2 / 3)
    least, most, shift, fifth = _bounds(opcode, exponent, low, high, half, samples[0], samples[4])
    value_error = fma(max(abs(least), abs(most)), VALUE_ERROR, TINY)
    if opcode == op.RELU or opcode == op.SATURATE:
        b2 = select(bend, b2, 0.0)
        floor, ceiling = (0.0, math.inf) if opcode == op.RELU else (-1.0, 1.0)
        b0, error = _centre_on_ramp(floor, ceiling, middle, half, b1, b2)
    else:
        ends = max(abs(samples[0] - (b0 - b1 + b2)), abs(samples[4] - (b0 + b1 + b2)))
        # s^2 is within 1/2 of 1/2.
        dropped = select(bend, 0.0, 0.5 * b2)
        error = fma(fifth, 1 / 600, ends) + abs(dropped)
        b0, b2 = b0 + dropped, select(bend, b2, 0.0)
    # Abscissae are rounded too. Errors in the samples reach q, and the ends, less than eightfold in all.
    error += 8.0 * fma(shift, 4 * UNIT, value_error)
    return b0, b1, b2, error, 0.5 * (least + most), 0.5 * (most - least) + 2.0 * value_error


@kernel
def _bounds(
    opcode: int, exponent: float, low: Vec, high: Vec, half: Vec, at_low: Vec, at_high: Vec
) -> tuple[Vec, Vec, Vec, Vec]:
    """min g (NaN if g is undefined), max g, max|x| max|g'| and h^5 max|g^(5)|."""
    least, most = min(at_low, at_high), max(at_low, at_high)
    far = max(abs(low), abs(high))
    holds_zero = (low <= 0.0) & (high >= 0.0)
    if opcode == op.TANH:
        nearest = select(holds_zero, 0.0, min(abs(at_low), abs(at_high)))
        slope = (1.0 - nearest * nearest) + 4 * VALUE_ERROR
        return least, most, far * slope, 16.0 * slope * _fifth(half)  # |16 - 120 t^2 + 120 t^4| <= 16
    if opcode == op.TANH_SLOPE:
        most = select(holds_zero, 1.0, most)
        return least, most, 2.0 * far * most, 59.0 * most * _fifth(half)  # |272 t - 960 t^3 + 720 t^5| < 59
    if opcode == op.RELU or opcode == op.SATURATE:
        return least, most, far, splat(0.0)
    if opcode == op.SIN or opcode == op.COS:
        return splat(-1.0), splat(1.0), far, _fifth(half)
    if opcode == op.EXP:
        return least, most, far * most, most * _fifth(half)
    if opcode == op.ERF:
        return least, most, 1.2 * far, 14.0 * _fifth(half)
    if opcode == op.SOFTPLUS:
        return least, most, far, 0.13 * _fifth(half)
    if opcode == op.STEP:
        return least, most, far, splat(math.inf)
    if opcode == op.SIGN:
        return select(holds_zero, math.nan, least), most, far, splat(math.inf)
    if opcode == op.SQUARE:
        return select(holds_zero, 0.0, least), most, 2.0 * most, splat(0.0)
    near = select(holds_zero, 0.0, min(abs(low), abs(high)))
    if opcode == op.ATAN:
        distance = sqrt(fma(near, near, 1.0))  # From the poles at +-i.
        return least, most, far / (distance * distance), 24.0 * _fifth(half / distance)
    if opcode == op.LOG:
        return select(low > 0.0, least, math.nan), most, far / near, 24.0 * _fifth(half / near)
    if opcode == op.RECIPROCAL:
        least = select(holds_zero, math.nan, least)
    elif opcode == op.SQRT:
        least = select(low > 0.0, least, math.nan)
    elif opcode == op.ABS_POWER:
        least = select(holds_zero, 0.0, least)
    # Away from zero, each derivative of a power is monotone, so largest at an end.
    p, left, right = exponent, abs(at_low) + TINY, abs(at_high) + TINY
    steepest = abs(p) * max(left / abs(low), right / abs(high))
    factor = abs(p * (p - 1) * (p - 2) * (p - 3) * (p - 4))
    fifth = factor * max(left * _fifth(half / abs(low)), right * _fifth(half / abs(high)))
    return least, most, far * steepest, select(holds_zero, math.inf, fifth)


@kernel
def _fifth(x: Vec) -> Vec:
    return (x * x) * (x * x) * x


@kernel
def _centre_on_ramp(
    floor: float, ceiling: float, middle: Vec, half: Vec, b1: Vec, b2: Vec
) -> tuple[Vec, Vec]:
    """The middle and radius of the range of clip(x, floor, ceiling) - b1 s - b2 s^2.

    Its extremes are at the ends, at the corners, or where a piece is level.
    """
    per_half, per_curvature = 1.0 / half, 0.5 / b2
    least, most = splat(math.inf), splat(-math.inf)
    for candidate in (
        splat(-1.0),
        splat(1.0),
        (floor - middle) * per_half,
        (ceiling - middle) * per_half,
        -b1 * per_curvature,
        (half - b1) * per_curvature,
    ):
        s = min(max(-1.0, candidate), 1.0)
        gap = min(max(fma(half, s, middle), floor), ceiling) - s * fma(b2, s, b1)
        least, most = min(least, gap), max(most, gap)
    return 0.5 * (least + most), 0.5 * (most - least)
