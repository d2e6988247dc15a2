"""A function g on middle +- radius, as a parabola in s = (x - middle) / radius and as a constant."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from flint import arb, fmpq, fmpq_mat

from certkit.checker.arithmetic import TINY, Arithmetic
from certkit.checker.balls import precision, vector
from certkit.checker.functions import FUNCTIONS, Numbers, Stretch

# A quartic that meets g at these s, in eighths, errs by at most max|g^(5)| radius^5 / 1400: 5! times 11.9.
_EIGHTHS, _QUARTIC_DIVISOR = (-8, -5, 0, 5, 8), 1400
# From those five values to the quartic's Chebyshev coefficients. The sizes of the entries add up to under 8.
_TO_CHEBYSHEV = fmpq_mat(
    [[1, s, 2 * s**2 - 1, 4 * s**3 - 3 * s, 8 * s**4 - 8 * s**2 + 1] for s in (fmpq(k, 8) for k in _EIGHTHS)]
).inv()


class Fit(NamedTuple):
    """g is within `flat_error` of `flat`, and within `error` of c0 + c1 s + c2 (2 s^2 - 1), if it has `c`.

    Neither error is finite where g may be undefined. Each is right to within a few roundings of its own.
    """

    flat: Numbers
    flat_error: Numbers
    c: tuple[Numbers, ...] = ()
    error: Any = None


def peak(linear: Numbers, square: Numbers) -> Numbers:
    """The most of linear t + square (2 t^2 - 1), from t = -1 to 1. It is at an end, or at the vertex."""
    size = np.abs(linear)
    otherwise = np.where(square < 0, -square - size * (size / square * 0.125), size + np.abs(square))
    return np.where(size + 4 * square > 0, size + square, otherwise)


class Fitter:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self._arithmetic, self._nodes = arithmetic, arithmetic.exact(np.array(_EIGHTHS) / 8)[:, None, None]
        with precision(128):
            matrix = vector(map(arb, _TO_CHEBYSHEV.entries())).reshape(5, 5)
            self._to_chebyshev = arithmetic.matrix(arithmetic.nearest(matrix)[0])

    def fit(self, name: str, p: Fraction | None, middle: Numbers, radius: Numbers) -> Fit:
        """For a span that the arithmetic has made."""
        ar, curve = self._arithmetic, FUNCTIONS[name]
        low, high = middle - radius, middle + radius
        defined = (low > -math.inf) & (high < math.inf) & curve.regular(low, high, p)
        unknown = np.where(defined, ar.exact(0.0), ar.exact(math.nan))
        values, errors = ar.values(name, p, (middle + unknown) + self._nodes * radius, radius)
        least, most = ar.minimum(values[0], values[-1]), ar.maximum(values[0], values[-1])
        if curve.waves:
            least, most = unknown - 1, unknown + 1
        elif curve.at_zero is not None:
            turn = np.where((low > 0) | (high < 0), least, ar.exact(curve.at_zero))
            least, most = ar.minimum(least, turn), ar.maximum(most, turn)
        size = ar.maximum(-least, most)
        doubt = errors.sum(0) + size * (16 * ar.unit) + (unknown + TINY)
        flat, flat_error = 0.5 * least + 0.5 * most, (0.5 * most - 0.5 * least) + doubt
        if not curve.fifth and name != "relu":
            return Fit(flat, flat_error)
        c = ar.times(self._to_chebyshev, values.reshape(5, -1)).reshape(values.shape)
        if not curve.fifth:
            return Fit(flat, flat_error, *self._under_relu(middle + unknown, radius, c[1], np.abs(c[2])))
        near, far = ar.maximum(ar.maximum(low, -high), 0.0), ar.maximum(-low, high)
        smallest = ar.maximum(ar.maximum(least, -most) - doubt, 0.0)
        bound, scale = curve.fifth(Stretch(low, near, far, smallest, size + doubt), p)
        ratio = radius / scale
        fifth = (ratio * ratio) * (ratio * ratio) * ratio * bound / _QUARTIC_DIVISOR
        # The quartic is a sum of the five values, each times a polynomial that stays below 2.
        return Fit(flat, flat_error, (c[0], c[1], c[2]), np.abs(c[3]) + np.abs(c[4]) + fifth + 2 * doubt)

    def _under_relu(
        self, middle: Numbers, radius: Numbers, c1: Numbers, c2: Numbers
    ) -> tuple[tuple[Numbers, ...], Numbers]:
        """With c2 >= 0, relu less the parabola is the greater of two concave pieces."""
        ar = self._arithmetic

        def gap(s: Any) -> Numbers:
            return ar.maximum(middle + radius * s, 0.0) - c1 * s - c2 * (2 * s * s - 1)

        kink = ar.minimum(ar.maximum(-middle / radius, -1.0), 1.0)
        least = ar.minimum(ar.minimum(gap(-1.0), gap(1.0)), gap(kink))
        most = ar.maximum(peak(c1, -c2), middle + peak(radius - c1, -c2))
        rounding = (np.abs(middle) + radius + np.abs(c1) + 4 * c2) * (8 * ar.unit)
        return (0.5 * least + 0.5 * most, c1, c2), (0.5 * most - 0.5 * least) + rounding + TINY
