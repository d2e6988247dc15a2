"""Peels strictly increasing last layers off V. The core has the same sublevel sets, and no flat gradient."""

from __future__ import annotations

import sys
from decimal import Decimal, localcontext

import numpy as np
from numpy.typing import ArrayLike

from certkit.graph import Array, Node

_LARGEST = sys.float_info.max


class Scale:
    """Converts between levels of V and levels of `core`."""

    def __init__(self, value: Node) -> None:
        self._layer = value.op if value.op in ("tanh", "sigmoid") else None
        self.core = value.args[0] if self._layer else value

    def value(self, core: ArrayLike) -> Array:
        """V where the core has this value, in floating point."""
        z = np.asarray(core, dtype=np.float64)
        if self._layer is None:
            return z
        return np.tanh(z) if self._layer == "tanh" else np.exp(-np.logaddexp(0, -z))

    def saturates(self, core: float) -> bool:
        """Whether V is then too close to its supremum, 1, for levels to be told apart."""
        return self._layer is not None and bool(self.value(core) > 1 - 1e-12)

    def core_above(self, level: float) -> float:
        """V <= level implies core <= this, wherever the core is within the range of doubles."""
        return self._inverse(level, np.inf)

    def core_below(self, level: float) -> float:
        """core < this implies V < level."""
        return self._inverse(level, -np.inf)

    def level_below(self, core: float) -> float:
        """About the largest level whose `core_above` is at most `core`."""
        level = float(self.value(core))
        step = np.spacing(abs(level))
        while self.core_above(level) > core > -_LARGEST:
            level, step = float(level - step), 2 * step
        return level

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
