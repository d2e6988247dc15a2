"""Finds bands of V that are free of sampled violations. The inner set's level must lie in one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from certkit.graph import Array

# Violations count as close to the equilibrium when they lie this many times lower than the next ones.
_CLEAR_RATIO = 4.0
_LEAST_RATIO = 1.5
_MOST_GAPS = 3


@dataclass(frozen=True)
class Gap:
    """Heights are values of V less its minimum."""

    below: float
    above: float


def find_gaps(heights: Array, ceiling: float) -> list[Gap]:
    """The gaps between violations at these heights, under `ceiling`, in the order in which to try them."""
    ends = np.append(np.sort(heights[heights < ceiling]), ceiling)
    wide = np.flatnonzero(ends[1:] > _LEAST_RATIO * ends[:-1])
    gaps = [Gap(float(ends[k]), float(ends[k + 1])) for k in wide[::-1]]
    clear = [gap for gap in gaps if gap.above > _CLEAR_RATIO * gap.below]
    if not gaps:
        return []
    # A narrower gap may also be the one that parts the inner violations from the outer ones: it is then
    # far higher than any clear gap, all of which are just sparse samples of the inner violations.
    widest = max(gaps, key=lambda gap: gap.above - gap.below)
    sparse = not clear or clear[0].above < 0.01 * widest.below
    return ([widest, *(gap for gap in clear if gap != widest)] if sparse else clear)[:_MOST_GAPS]
