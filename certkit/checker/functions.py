"""Functions of one real number: their values, their domains, and parabolas that approximate them.

A comparison of Arb balls is true only if it holds for all their members, so NaN never passes a test.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from flint import arb

# python-flint's balls. With `p`, a function's exponent where it has one.
Ball: TypeAlias = Any
ZERO, HALF, ONE = arb(0), arb(0.5), arb(1)
_NEGLIGIBLE = arb(2.0**-56)


class UndefinedError(Exception):
    """A function may be at a pole, a jump or a root of zero, or its value is out of all bounds."""


@dataclass(frozen=True)
class Curve:
    """`third(low, high, p)` bounds the size of the third derivative from low to high, if there is one.

    `regular(low, high, p)` says that the function is defined and has no jump on and around that range.
    All but sin and cos are monotonic on either side of zero.
    """

    value: Callable[[Ball, Ball], Ball]
    third: Callable[[Ball, Ball, Ball], Ball | None]
    regular: Callable[[Ball, Ball, Ball], bool] = lambda low, high, p: True


def _nearest(low: Ball, high: Ball) -> Ball:
    """The least absolute value from low to high, which are exact."""
    return low if low > 0 else -high if high < 0 else ZERO


def _farthest(low: Ball, high: Ball) -> Ball:
    return abs(low).max(abs(high))


def _sech2(x: Ball, p: Ball = None) -> Ball:
    secant = x.sech()
    return secant * secant


def _tanh_third(low: Ball, high: Ball, p: Ball = None) -> Ball:
    """The third derivative is s (4 - 6 s), with s = sech^2."""
    most, least = _sech2(_nearest(low, high)), _sech2(_farthest(low, high))
    return most * abs(4 - 6 * most).max(abs(4 - 6 * least))


def _sech2_third(low: Ball, high: Ball, p: Ball) -> Ball:
    """The third derivative is 8 s (3 s - 1) tanh, with s = sech^2. It peaks at 4.086."""
    most, least = _sech2(_nearest(low, high)), _sech2(_farthest(low, high))
    return (8 * most * abs(3 * most - 1).max(abs(3 * least - 1)) * _farthest(low, high).tanh()).min(
        arb(4.125)
    )


def _power_third(low: Ball, high: Ball, p: Ball) -> Ball:
    return abs(p * (p - 1) * (p - 2)) * (_nearest(low, high) ** (p - 3)).max(_farthest(low, high) ** (p - 3))


def _power_regular(low: Ball, high: Ball, p: Ball) -> bool:
    return low > 0 or (p.is_integer() and (p > 0 or high < 0))


def _ramp(x: Ball, p: Ball) -> Ball:
    """max(x, 0)^p, for p > 0."""
    return x**p if x > 0 else ZERO if x <= 0 else ZERO.union(x.abs_upper() ** p)


def _asin_third(low: Ball, high: Ball, p: Ball) -> Ball:
    square = _farthest(low, high) ** 2
    return (1 + 2 * square) / (1 - square) ** 2.5


def _erf_third(low: Ball, high: Ball, p: Ball) -> Ball:
    """The third derivative is (4 x^2 - 2) exp(-x^2) 2 / sqrt(pi), and the last factor is below 1.25."""
    near, far = _nearest(low, high) ** 2, _farthest(low, high) ** 2
    return 1.25 * (-near).exp() * abs(4 * near - 2).max(abs(4 * far - 2))


def _softplus_third(low: Ball, high: Ball, p: Ball) -> Ball:
    return _sech2(_nearest(low, high) / 2) * (_farthest(low, high) / 2).tanh() / 4


def _no_third(low: Ball, high: Ball, p: Ball) -> None:
    return None


FUNCTIONS = {
    "power": Curve(lambda x, p: x**p, _power_third, _power_regular),
    "ramp_power": Curve(_ramp, lambda low, high, p: _power_third(low, high, p) if low > 0 else None),
    "exp": Curve(lambda x, p: x.exp(), lambda low, high, p: high.exp()),
    "log": Curve(lambda x, p: x.log(), lambda low, high, p: 2 / low**3, lambda low, high, p: low > 0),
    "sin": Curve(lambda x, p: x.sin(), lambda low, high, p: low.union(high).cos().abs_upper()),
    "cos": Curve(lambda x, p: x.cos(), lambda low, high, p: low.union(high).sin().abs_upper()),
    "asin": Curve(lambda x, p: x.asin(), _asin_third, lambda low, high, p: low > -1 and high < 1),
    "atan": Curve(lambda x, p: x.atan(), lambda low, high, p: 2 / (1 + _nearest(low, high) ** 2) ** 1.5),
    "tanh": Curve(lambda x, p: x.tanh(), _tanh_third),
    "sech2": Curve(_sech2, _sech2_third),
    "erf": Curve(lambda x, p: x.erf(), _erf_third),
    "softplus": Curve(lambda x, p: x.exp().log1p(), _softplus_third),
    "relu": Curve(lambda x, p: x.max(ZERO), _no_third),
    "step": Curve(lambda x, p: ONE if x > 0 else ZERO if x < 0 else ZERO.union(ONE), _no_third),
    "jump": Curve(
        lambda x, p: ONE if x > 0 else ZERO if x <= 0 else ZERO.union(ONE),
        _no_third,
        lambda low, high, p: low > 0 or high < 0,
    ),
}
_COS_30 = arb(3).sqrt() / 2


def parabola(name: str, p: Ball, middle: Ball, reach: Ball) -> tuple[Ball, Ball, Ball, Ball]:
    """(a, b, c, error) such that |g(middle + d) - (a + b d + c d^2)| <= error wherever |d| <= reach."""
    function = FUNCTIONS[name]
    reach = reach.abs_upper()
    span = middle + arb(0, reach)
    low, high = span.lower(), span.upper()
    if not (span.is_finite() and function.regular(low, high, p)):
        raise UndefinedError
    if name == "relu":
        return _relu_parabola(middle, low, high)
    value = function.value
    if name in ("sin", "cos"):
        hull = value(span, p)
    else:
        hull = value(low, p).union(value(high, p))
        if low < 0 < high:
            hull = hull.union(value(ZERO, p))
    if not hull.is_finite():
        raise UndefinedError
    third = function.third(low, high, p)
    if third is not None and reach > _NEGLIGIBLE * abs(middle):
        # Interpolation at the three Chebyshev nodes errs by at most max|g'''| reach^3 / (3! 2^2).
        error = third * reach * reach * reach / 24
        if error < hull.rad():
            h = reach * _COS_30
            left, centre, right = value(middle - h, p), value(middle, p), value(middle + h, p)
            return centre, (right - left) / (2 * h), ((right + left) / 2 - centre) / (h * h), error
    return hull.mid(), ZERO, ZERO, hull.rad()


def _relu_parabola(middle: Ball, low: Ball, high: Ball) -> tuple[Ball, Ball, Ball, Ball]:
    if low >= 0:
        return middle, ONE, ZERO, ZERO
    if high <= 0:
        return ZERO, ZERO, ZERO, ZERO
    width, shifted = high - low, middle - low
    # relu lies below its chord, by at most 2 chord, and above z (z - low) / width, by at most 2 curve.
    chord, curve = -low * high / (2 * width), _farthest(low, high) ** 2 / (8 * width)
    if chord < curve:
        return high * shifted / width - chord, high / width, ZERO, chord
    return middle * shifted / width + curve, (middle + shifted) / width, 1 / width, curve
