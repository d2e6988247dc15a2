"""How far the C code's tables and constants are from the functions and numbers that they stand for."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from flint import arb, arb_series

from certkit.checker.balls import precision
from certkit.checker.functions import ONE, ZERO, Ball
from certkit.checker.rejection import require
from certkit.embedded.routines import EXP_FACTORS, HALF_PI, LOG_2, MOST_EXPONENT, TWO_PI
from certkit.embedded.tables import WIDTH, table

ROUNDOFF = 2.0**-24
_PIECES, _ORDER = 16, 6  # Of a row, and of the Taylor series on each piece.

# What each table stands for, as a function of a series. Those that run on for ever are monotonic, with a
# limit.
_MEANINGS: dict[str, tuple[Callable[[Any], Any], int | None]] = {
    "tanh": (lambda x: 1 - 2 / ((2 * x).exp() + 1), 1),
    "erf": (lambda x: x.erf(), 1),
    "elu": (lambda x: (-x).exp() - 1, -1),
    "softplus": (lambda x: (1 + (-x).exp()).log(), 0),
    "atan": (lambda x: x.atan(), None),
    "sin": (lambda x: x.sin(), None),
    "cos": (lambda x: x.cos(), None),
    "exp": (lambda x: x.exp(), None),
    "log": (lambda x: (1 + x).log(), None),
}
_NEEDED_UP_TO = {"atan": 1, "sin": TWO_PI, "cos": TWO_PI, "exp": 1, "log": 1}


def above(number: Ball) -> float:
    """A double that is not below a positive ball."""
    return float(number.abs_upper()) * (1 + 2.0**-40)


def growth(roundings: int) -> Ball:
    """The relative error of so many roundings."""
    return (1 + arb(ROUNDOFF)) ** roundings - 1


@cache
def table_error(name: str) -> float:
    """For any argument that the table is given, with the rounding in Horner's rule."""
    (function, limit), rows, radius = _MEANINGS[name], table(name).tolist(), WIDTH / _PIECES / 2
    require(_NEEDED_UP_TO.get(name, 0) <= len(rows) * WIDTH, f"the table of {name} is too short")
    with precision(128):
        worst = ZERO
        for k, row in enumerate(rows):
            for middle in (arb((2 * piece + 1) * radius) for piece in range(_PIECES)):
                piece = middle + arb(0, radius)
                at_middle, on_piece = (_misfit(function, k * WIDTH, row, t) for t in (middle, piece))
                terms = [*at_middle[:_ORDER], on_piece[_ORDER]]
                error = sum(abs(term) * radius**power for power, term in enumerate(terms))
                error += _horner_error(row, piece)
                worst = worst.max(error)
        if limit is not None:
            worst = worst.max(error + abs(function(arb_series([len(rows) * WIDTH], prec=1))[0] - limit))
        require(worst < 2.0**-16, f"the table of {name} is not that function")
        return above(worst)


def _misfit(function: Callable[[Any], Any], start: float, row: list[float], t: Ball) -> list[Ball]:
    """The Taylor coefficients, at t, of the row's polynomial less the function."""
    variable, polynomial = arb_series([t, 1], prec=_ORDER + 1), arb_series([], prec=_ORDER + 1)
    for coefficient in reversed(row):
        polynomial = polynomial * variable + arb(coefficient)
    difference = polynomial - function(variable + arb(start))
    require(difference.prec > _ORDER, "Arb's series are cut too short; raise flint.ctx.cap")
    return [difference[power] for power in range(_ORDER + 1)]


def _horner_error(row: list[float], t: Ball) -> Ball:
    value, error = arb(row[-1]), ZERO
    for coefficient in reversed(row[:-1]):
        error *= abs(t)
        for result in (value * t, value * t + coefficient):
            error += _half_ulp(abs(result) + error)
        value = result
    return error


def _half_ulp(size: Ball) -> float:
    return math.ldexp(ROUNDOFF, math.frexp(above(size))[1] - 1)


def turn_error() -> float:
    """Of the argument of sin or cos, relative to it, from taking whole turns off."""
    return above(abs(2 * arb.pi() / TWO_PI - 1))


def atan_error() -> float:
    """Above 1: a reciprocal, which the slope at least halves, the table, and a subtraction from pi / 2."""
    before = ROUNDOFF / 2 * (1 + growth(4)) + table_error("atan") + abs(arb.pi() / 2 - HALF_PI)
    return above(before + ROUNDOFF * (arb.pi() / 2 + before))


def exp_error() -> float:
    """Relative, for an argument or its negative. The table's function is at least 1."""
    factors = [abs(factor / arb(2**k).exp() - 1) for k, factor in enumerate(reversed(EXP_FACTORS))]
    worst = ZERO
    for whole in range(MOST_EXPONENT + 1):
        product = ONE + table_error("exp")
        for k in (k for k in range(len(factors)) if whole >> k & 1):
            product *= (1 + factors[k]) * (1 + arb(ROUNDOFF))
        worst = worst.max(product - 1)
    return above((1 + arb(ROUNDOFF)) / (1 - worst) - 1)


def log_errors() -> tuple[float, float]:
    """(a, b) such that it errs by a + b |log x|. Its power of two, n, has |n| log 2 <= |log x| + log 2."""
    of_product = (1 + abs(LOG_2 / arb(2).log() - 1)) * (1 + arb(ROUNDOFF)) - 1
    fixed = of_product * arb(2).log() + table_error("log")
    return above(fixed * (1 + ROUNDOFF)), above(of_product * (1 + ROUNDOFF) + ROUNDOFF)
