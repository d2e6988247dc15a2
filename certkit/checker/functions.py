"""Functions of one real number: their values in Arb, their domains, and bounds on their fifth derivatives.

A comparison of Arb balls is true only if it holds for all their members, so NaN never passes a test.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from flint import arb
from numpy.typing import NDArray

# python-flint's balls. With `p`, a function's exponent where it has one.
type Ball = Any
type Numbers = NDArray[Any]  # Doubles, or balls.
ZERO, ONE = arb(0), arb(1)


class UndefinedError(Exception):
    """A function may be at a pole, a jump or a root of zero, or its value is out of all bounds."""


class Stretch(NamedTuple):
    """A range of arguments, in which near <= |x| <= far, and least <= |g(x)| <= most."""

    low: Numbers
    near: Numbers
    far: Numbers
    least: Numbers
    most: Numbers


@dataclass(frozen=True)
class Curve:
    """A function g, which is monotonic unless it `waves` from -1 to 1, or turns at zero with `at_zero`.

    `fifth(stretch, p)` is (k, scale) such that the fifth derivative is at most k / scale^5 in size.
    `regular(low, high, p)` says that g is defined and has no jump on and around that range.
    `series` is `value` for a power series, where that needs other words.
    """

    value: Callable[[Ball, Ball], Ball]
    fifth: Callable[[Stretch, Any], tuple[Any, Any]] | None = None
    regular: Callable[[Numbers, Numbers, Any], Any] = lambda low, high, p: True
    series: Callable[[Any, Ball], Any] | None = None
    at_zero: float | None = None
    waves: bool = False


def _power_fifth(x: Stretch, p: Fraction) -> tuple[Any, Any]:
    exact = abs(p * (p - 1) * (p - 2) * (p - 3) * (p - 4))
    factor = float(exact) * (1 + 2.0**-40) + 2.0**-40 if exact else 0.0
    return factor * x.most, x.far if p >= 5 or not factor else x.near


def _ramp_fifth(x: Stretch, p: Fraction) -> tuple[Any, Any]:
    """A scale of zero gives no bound, which is right across zero."""
    bound, scale = _power_fifth(x, p)
    return bound, scale * (x.low > 0)


def _power_regular(low: Numbers, high: Numbers, p: Fraction) -> Any:
    return (low > 0) | ((p.denominator == 1) & ((p > 0) | (high < 0)))


def _ramp(x: Ball, p: Ball) -> Ball:
    """max(x, 0)^p, for p > 0."""
    return x**p if x > 0 else ZERO if x <= 0 else ZERO.union(x.abs_upper() ** p)


def _sech2(x: Ball, p: Ball) -> Ball:
    secant = x.sech()
    return secant * secant


def _side(series: Any) -> int:
    """The identities below hold with either sign. With this one, nothing in them is huge."""
    return 1 if series[0].mid() > 0 else -1


def _tanh_series(x: Any, p: Ball) -> Any:
    return _side(x) * (2 / (1 + (-2 * _side(x) * x).exp()) - 1)


def _sech2_series(x: Any, p: Ball) -> Any:
    decay = (-2 * _side(x) * x).exp()
    return 4 * decay / ((1 + decay) * (1 + decay))


def _softplus_series(x: Any, p: Ball) -> Any:
    return x * (_side(x) > 0) + (1 + (-_side(x) * x).exp()).log()


FUNCTIONS = {
    "power": Curve(lambda x, p: x**p, _power_fifth, _power_regular, at_zero=0.0),
    "ramp_power": Curve(_ramp, _ramp_fifth, series=lambda x, p: x**p if _side(x) > 0 else 0 * x),
    "exp": Curve(lambda x, p: x.exp(), lambda x, p: (x.most, 1)),
    "log": Curve(lambda x, p: x.log(), lambda x, p: (24, x.near), lambda low, high, p: low > 0),
    "sin": Curve(lambda x, p: x.sin(), lambda x, p: (1, 1), waves=True),
    "cos": Curve(lambda x, p: x.cos(), lambda x, p: (1, 1), waves=True),
    # (9 + 72 x^2 + 24 x^4) / (1 - x^2)^4.5
    "asin": Curve(
        lambda x, p: x.asin(), lambda x, p: (9, 1 - x.far), lambda low, high, p: (low > -1) & (high < 1)
    ),
    # The scale is at most the distance from the poles at i and -i.
    "atan": Curve(lambda x, p: x.atan(), lambda x, p: (24, 1 + x.near * (x.near / (2 + x.near)))),
    # (1 - t^2) (16 - 120 t^2 + 120 t^4), with t = tanh x
    "tanh": Curve(
        lambda x, p: x.tanh(), lambda x, p: (16 * (1 - x.least) * (1 + x.least), 1), series=_tanh_series
    ),
    # (1 - t^2) (960 t^3 - 272 t - 720 t^5)
    "sech2": Curve(_sech2, lambda x, p: (59 * x.most, 1), series=_sech2_series, at_zero=1.0),
    "erf": Curve(lambda x, p: x.erf(), lambda x, p: (14, 1)),
    "softplus": Curve(lambda x, p: x.exp().log1p(), lambda x, p: (0.13, 1), series=_softplus_series),
    "relu": Curve(lambda x, p: x.max(ZERO)),
    "step": Curve(lambda x, p: ONE if x > 0 else ZERO if x < 0 else ZERO.union(ONE)),
    "jump": Curve(
        lambda x, p: ONE if x > 0 else ZERO if x <= 0 else ZERO.union(ONE),
        regular=lambda low, high, p: (low > 0) | (high < 0),
    ),
}
