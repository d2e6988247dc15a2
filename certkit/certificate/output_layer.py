"""Peels a strictly increasing last layer off V.

Its argument has the same sublevel sets, and no flat gradient.
"""

import sys
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal, localcontext

import numpy as np
from numpy.typing import ArrayLike

from certkit.graph import Array, Node

_LARGEST = sys.float_info.max


class OutputLayer:
    """Converts between levels of V and levels of `argument`."""

    def __init__(self, value: Node) -> None:
        self._layer = value.op if value.op in ("tanh", "sigmoid") else None
        self.argument = value.args[0] if self._layer else value

    def value(self, argument: ArrayLike) -> Array:
        """V where the argument has this value, in floating point."""
        z = np.asarray(argument, dtype=np.float64)
        if self._layer is None:
            return z
        return np.tanh(z) if self._layer == "tanh" else np.exp(-np.logaddexp(0, -z))

    def saturates(self, argument: float) -> bool:
        """Whether V is then too close to its supremum, 1, for levels to be told apart."""
        return self._layer is not None and bool(self.value(argument) > 1 - 1e-12)

    def argument_above(self, level: float) -> float:
        """V <= level implies argument <= this, wherever the argument is within the range of doubles."""
        return self._inverse(level, np.inf)

    def argument_below(self, level: float) -> float:
        """argument < this implies V < level."""
        return self._inverse(level, -np.inf)

    def level_below(self, argument: float) -> float:
        """About the largest level whose `argument_above` is at most `argument`."""
        level = float(self.value(argument))
        step = np.spacing(abs(level))
        while self.argument_above(level) > argument > -_LARGEST:
            level, step = float(level - step), 2 * step
        return level

    @staticmethod
    def short_level(best: float, worst: float) -> float:
        """The level with the fewest digits from `best` to `worst`, so that it can be printed in full."""
        side = ROUND_CEILING if worst > best else ROUND_FLOOR
        rounded = (float(Context(digits, side).create_decimal(repr(best))) for digits in range(1, 17))
        return next((level for level in rounded if min(best, worst) <= level <= max(best, worst)), best)

    def _inverse(self, level: float, direction: float) -> float:
        if self._layer is None:
            return level
        if level >= 1 or level <= (-1 if self._layer == "tanh" else 0):
            return _LARGEST if level >= 1 else -_LARGEST
        with localcontext(prec=400):
            c = Decimal(level)
            odds = (1 + c) / (1 - c) if self._layer == "tanh" else c / (1 - c)
        with localcontext(prec=40):
            exact = odds.ln() / (2 if self._layer == "tanh" else 1)
        return float(np.nextafter(float(exact), direction))
