"""The fast arithmetic. It assumes this of numpy, and nothing more:

- +, -, *, /, `rint`, `ceil`, `sqrt`, `nextafter` and `spacing` are those of IEEE 754 doubles, rounded to
  nearest, with subnormals.
- Each entry of a sum or a matrix product adds up its terms in some order, fused or not. That rules out only
  methods such as Strassen's.

No library's elementary function is used. Their values come from Taylor polynomials that Arb makes and bounds.
"""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb, arb_series

from certkit.checker.arithmetic import TINY, Arithmetic
from certkit.checker.balls import Balls, ball, precision
from certkit.checker.functions import FUNCTIONS, Ball
from certkit.graph.node import Array

UNIT = 2.0**-52  # Twice the relative error of a rounding, which also pays for products of such errors.
_DEGREE, _CELL_BITS = 7, 46  # Doubles that differ only in their last 46 bits share a cell: 64 an octave.
_MOST_FACTORS, _LARGE_BLOCK = 64, 31 << 20
# A value is left to Arb if its cell errs by more than these shares of the value, and of the radius cubed.
_SHARE_OF_VALUE, _SHARE_OF_CUBE = 2.0**-40, 2.0**-16


def above(value: Ball) -> float:
    """A double that is not below the ball, or NaN."""
    guess = float(value.upper())
    for _ in range(2):
        if guess >= value:
            return guess
        guess = math.nextafter(guess, math.inf)
    return math.nan


def _rounded(value: Ball) -> tuple[float, float]:
    nearest = float(value)
    return nearest, above(abs(value - nearest))


class Doubles(Arithmetic):
    words, unit, most_boxes = "doubles with bounded rounding", UNIT, 2048

    def __init__(self) -> None:
        self._table = lru_cache(maxsize=32)(TaylorTable)
        # Once it has freed a block this large, glibc reuses smaller ones, and spares a third of the time.
        np.empty(_LARGE_BLOCK, np.uint8)

    def exact(self, doubles: Any) -> Array:
        return np.asarray(doubles, float)

    def nearest(self, balls: Balls) -> tuple[Array, Array | None]:
        values, errors = np.array([*map(_rounded, balls.flat)]).T.reshape(2, *balls.shape)
        return values, errors if errors.any() else None

    def matrix(self, numbers: Array) -> Array:
        return np.ascontiguousarray(numbers)

    def times(self, matrix: Array, columns: Array) -> Array:
        return matrix @ columns

    def maximum(self, a: Any, b: Any) -> Array:
        return np.maximum(a, b)

    def span(self, centre: Array, reach: Array) -> tuple[Array, Array, Array]:
        grid = 16 * np.spacing(np.abs(centre) + reach)
        middle = np.rint(centre / grid) * grid
        return middle, (np.ceil(reach / grid) + 1) * grid, np.abs(centre - middle)

    def values(self, name: str, p: Fraction | None, x: Array, radius: Array) -> tuple[Array, Array]:
        if not FUNCTIONS[name].fifth:
            return np.maximum(x, 0.0) if name == "relu" else (x > 0).astype(float), np.zeros((1, 1, 1))
        if p and name == "power" and p.denominator == 1 and abs(p) <= _MOST_FACTORS:
            values = math.prod([x if p > 0 else 1 / x] * int(abs(p)), start=np.ones(1))
            return values, np.abs(values) * float(2 * abs(p) * UNIT) + TINY
        values, errors = self._table(name, p).at(x)
        small = np.minimum(radius, 1.0)
        if not (fine := errors <= _SHARE_OF_CUBE * small * small * small).all():
            coarse = ~(fine | (errors <= _SHARE_OF_VALUE * np.abs(values))) & np.isfinite(x)
            found = [_rounded(FUNCTIONS[name].value(arb(each), ball(p))) for each in x[coarse].tolist()]
            values[coarse], errors[coarse] = np.reshape(found, (-1, 2)).T
        return values, errors


class TaylorTable:
    """A function's Taylor polynomial on each cell, in a t from -1 to 1, made when it is first needed."""

    def __init__(self, name: str, p: Fraction | None) -> None:
        self._series, self._p = FUNCTIONS[name].series or FUNCTIONS[name].value, p
        self._places = np.zeros(1 << (64 - _CELL_BITS), np.intp)
        self._columns = np.full((_DEGREE + 2, 1), np.nan)  # A cell's coefficients, and then its error.

    def at(self, x: Array) -> tuple[Array, Array]:
        bits = x.view(np.uint64)
        cells = (bits >> _CELL_BITS).view(np.int64)
        if not (places := self._places.take(cells)).all():
            new, count = np.unique(cells[places == 0]), self._columns.shape[1]
            with precision(128):
                columns = np.array([*map(self._column, new.tolist())]).T
            self._columns = np.ascontiguousarray(np.hstack([self._columns, columns]))
            self._places[new] = np.arange(count, count + len(new))
            places = self._places.take(cells)
        t = (bits & ((1 << _CELL_BITS) - 1)).view(np.int64) * 2.0 ** (1 - _CELL_BITS) - 1
        errors, values, *lower = (row.take(places, mode="wrap") for row in self._columns[::-1])
        for coefficients in lower:
            values *= t
            values += coefficients
        return values, errors

    def _column(self, cell: int) -> list[float]:
        bits = np.array([0, 1 << (_CELL_BITS - 1)], np.uint64) + np.uint64(cell << _CELL_BITS)
        start, middle = map(arb, bits.view(float).tolist())
        half, p = middle - start, ball(self._p)
        try:
            at_middle, anywhere = (
                self._series(arb_series([x, half], prec=_DEGREE + 2), p)
                for x in (middle, middle + half * arb(0, 1))
            )
        except ValueError, ZeroDivisionError:
            return [math.nan] * (_DEGREE + 2)
        terms = [at_middle[k] for k in range(_DEGREE + 1)]
        remainder = abs(anywhere[_DEGREE + 1]) if anywhere.prec > _DEGREE + 1 else math.nan
        # Term k is rounded once to be stored, and 2 k + 1 times by Horner's rule.
        rounding = sum(abs(term) * ((k + 2) * UNIT) + term.rad() for k, term in enumerate(terms))
        return [*map(float, terms), above(remainder + rounding + TINY)]
