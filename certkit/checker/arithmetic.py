"""The numbers in which the rules for boxes are carried out: numpy arrays of doubles, or of Arb balls.

The rules add `unit` times the magnitudes involved, for each operation that may round, and `TINY` for
underflow. A ball holds the result of exact arithmetic by itself, so Arb needs neither.
"""

from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from flint import arb, arb_mat

from certkit.checker.balls import Balls, ball, vector
from certkit.checker.functions import FUNCTIONS, Numbers

TINY = 2.0**-400


class Arithmetic(ABC):
    """Beyond these methods, the rules use only + - * /, `abs`, and comparisons that are false in doubt."""

    words: ClassVar[str]
    unit: ClassVar[float]
    most_boxes: ClassVar[int]  # In one batch.

    @abstractmethod
    def exact(self, doubles: Any) -> Numbers: ...

    @abstractmethod
    def nearest(self, balls: Balls) -> tuple[Numbers, Numbers | None]:
        """Numbers, and how far they are from the balls' members at most; None for not at all."""

    @abstractmethod
    def matrix(self, numbers: Numbers) -> Any:
        """Those rows, in the form that `times` takes."""

    @abstractmethod
    def times(self, matrix: Any, columns: Numbers) -> Numbers:
        """matrix @ columns, where any leading axes of `columns` count stacked matrices."""

    @abstractmethod
    def maximum(self, a: Any, b: Any) -> Numbers: ...

    @abstractmethod
    def span(self, centre: Numbers, reach: Numbers) -> tuple[Numbers, Numbers, Any]:
        """A middle, a radius, and a bound on |centre - middle|.

        The span is strictly wider than centre +- reach, and middle + radius k / 8 is exact for |k| <= 8.
        """

    @abstractmethod
    def values(self, name: str, p: Fraction | None, x: Numbers, radius: Numbers) -> tuple[Numbers, Numbers]:
        """A function's values, and bounds on the errors of finite ones.

        `radius` hints at the accuracy needed.
        """

    def centred(self, numbers: Numbers, axis: int) -> tuple[Numbers, Any]:
        """Numbers with no width of their own, and the sums along the axis of what they are off by."""
        return numbers, 0.0

    def rounded_up(self, numbers: Numbers) -> Numbers:
        """With no width of their own."""
        return numbers

    def outwards(self, balls: Balls, side: int) -> Numbers:
        """At or beyond each ball, on that side."""
        values, errors = self.nearest(balls)
        return (
            values
            if errors is None
            else values + side * (2 * errors + np.spacing(np.abs(values)) * (errors > 0))
        )

    def minimum(self, a: Any, b: Any) -> Numbers:
        return -self.maximum(-a, -b)

    def zeros(self, shape: tuple[int, ...]) -> Numbers:
        return np.full(shape, self.exact(0.0))


def _each(function: Any, arguments: int) -> Any:
    return np.frompyfunc(function, arguments, 1)


class ArbArithmetic(Arithmetic):
    words, unit, most_boxes = "Arb's balls", 0.0, 8

    def exact(self, doubles: Any) -> Numbers:
        return np.asarray(_each(arb, 1)(np.asarray(doubles, float).astype(object)), object)

    def nearest(self, balls: Balls) -> tuple[Numbers, None]:
        return balls, None

    def centred(self, numbers: Numbers, axis: int) -> tuple[Numbers, Any]:
        balls = _each(arb, 1)(numbers)
        return _each(arb.mid, 1)(balls), _each(arb.rad, 1)(balls).sum(axis)

    def rounded_up(self, numbers: Numbers) -> Numbers:
        return _each(lambda each: arb(each).upper(), 1)(numbers)

    def matrix(self, numbers: Numbers) -> Any:
        return arb_mat(numbers.tolist())

    def times(self, matrix: Any, columns: Numbers) -> Numbers:
        rows = np.moveaxis(columns, -2, 0)
        product = matrix * arb_mat(rows.reshape(len(rows), -1).tolist())
        return np.moveaxis(vector(product.entries()).reshape(-1, *rows.shape[1:]), 0, -2)

    def maximum(self, a: Any, b: Any) -> Numbers:
        return _each(lambda a, b: arb(a).max(b), 2)(a, b)

    def span(self, centre: Numbers, reach: Numbers) -> tuple[Numbers, Numbers, Any]:
        # Balls have a width of their own, which a smaller radius would magnify.
        widened = _each(lambda c, r: (r + 16 * c.rad() + abs(c) * 2.0**-56 + TINY).abs_upper(), 2)
        return centre, widened(centre, reach), 0

    def values(self, name: str, p: Fraction | None, x: Numbers, radius: Numbers) -> tuple[Numbers, Numbers]:
        return _each(FUNCTIONS[name].value, 2)(x, ball(p)), self.zeros(x.shape)
