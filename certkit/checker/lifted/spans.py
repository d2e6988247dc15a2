"""Arrays of real numbers, each within a radius of a middle, in either arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from certkit.checker.arithmetic import TINY, Arithmetic
from certkit.checker.doubles import above
from certkit.checker.functions import Numbers
from certkit.graph.node import Array

_UP = 1 + 2.0**-30  # For the rounding in a radius, which is a sum of under 2**20 terms.


class Spans:
    """An operand that is not one is exact doubles. An entry that is exactly zero stays so."""

    __array_ufunc__ = None

    def __init__(self, arithmetic: Arithmetic, middle: Numbers, radius: Numbers | None = None) -> None:
        self.arithmetic, self.middle = arithmetic, middle
        self.radius = arithmetic.zeros(np.shape(middle)) if radius is None else radius

    def of(self, value: Any, radius: Any = None) -> Spans:
        if isinstance(value, Spans):
            return value
        exact = self.arithmetic.exact
        return Spans(self.arithmetic, exact(value), None if radius is None else exact(radius))

    def map(self, move: Any) -> Spans:
        """For a function that only moves entries, or adds zeros."""
        return Spans(self.arithmetic, move(self.middle), move(self.radius))

    def __getitem__(self, index: Any) -> Spans:
        return self.map(lambda each: each[index])

    def __neg__(self) -> Spans:
        return Spans(self.arithmetic, -self.middle, self.radius)

    def __add__(self, other: Any) -> Spans:
        other = self.of(other)
        middle = self.middle + other.middle
        return self._rounded(middle, self.radius + other.radius, np.abs(middle), 1, middle != 0)

    def __sub__(self, other: Any) -> Spans:
        return self + -self.of(other)

    def __mul__(self, other: Any) -> Spans:
        return self._product(self.of(other), np.multiply, 1)

    def __matmul__(self, other: Any) -> Spans:
        return self._product(self.of(other), np.matmul, self.middle.shape[-1])

    def _product(self, other: Spans, times: Any, steps: int) -> Spans:
        size, other_size = np.abs(self.middle), np.abs(other.middle)
        radius = times(self.radius, other_size + other.radius) + times(size, other.radius)
        reached = times(self.is_used.astype(float), other.is_used.astype(float)) > 0
        return self._rounded(
            times(self.middle, other.middle), radius, times(size, other_size), steps, reached
        )

    def _rounded(self, middle: Numbers, radius: Numbers, size: Numbers, steps: int, used: Any) -> Spans:
        rounding = size * (steps * self.arithmetic.unit) + TINY * np.asarray(used, float)
        return Spans(self.arithmetic, middle, (radius + rounding) * _UP)

    @property
    def is_used(self) -> Any:
        return ~((self.middle == 0) & (self.radius == 0))

    @property
    def doubles(self) -> Array:
        """For guesses."""
        return self.middle.astype(float)

    @property
    def above(self) -> Array:
        """Doubles, or NaN, that no member exceeds."""
        if (top := np.asarray(self.middle + self.radius)).dtype == object:
            return np.vectorize(above, [float])(top)
        return top + (np.abs(top) * (2 * self.arithmetic.unit) + TINY)

    @property
    def below(self) -> Array:
        return -(-self).above

    @property
    def sizes(self) -> Array:
        return np.maximum(self.above, (-self).above)

    def total(self) -> Spans:
        """Along the last axis."""
        size, steps = np.abs(self.middle).sum(-1), self.middle.shape[-1]
        return self._rounded(self.middle.sum(-1), self.radius.sum(-1), size, steps, True)

    def centred(self) -> tuple[Numbers, Array]:
        """Numbers with no width, and how far each row's members are from them in all, at most."""
        middle, spread = self.arithmetic.centred(self.middle, -1)
        radii = Spans(self.arithmetic, self.radius).total()
        return middle, Spans(self.arithmetic, radii.middle, (radii.radius + spread) * _UP).above


def joined(parts: Sequence[Spans], axis: int) -> Spans:
    middle, radius = (
        np.concatenate([getattr(p, name) for p in parts], axis) for name in ("middle", "radius")
    )
    return Spans(parts[0].arithmetic, middle, radius)
