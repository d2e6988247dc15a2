"""Finds bounds on the error of the controller's C code."""

from __future__ import annotations

from certkit.search.level_finder import LevelFinder


def fit_rounding(finder: LevelFinder) -> tuple[float, ...] | str:
    """For `LoopBounds.rounding`, or why there are none."""
    raise NotImplementedError
