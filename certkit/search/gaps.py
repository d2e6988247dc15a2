"""Finds bands of V that are free of sampled violations. The inner set's level must lie in one."""

import itertools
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

    @property
    def is_narrow(self) -> bool:
        return self.above <= _LEAST_RATIO * self.below


def gap_below(heights: Array, top: float) -> Gap | None:
    """From the highest violation under `top`."""
    return Gap(float(heights[heights < top].max()), top) if (heights < top).any() else None


def find_gaps(heights: Array, ceiling: float) -> list[Gap]:
    """The gaps between violations at these heights, under `ceiling`, in the order in which to try them."""
    ends = np.append(np.sort(heights[heights < ceiling]), ceiling)
    every = [Gap(*pair) for pair in itertools.pairwise(ends.tolist()) if pair[0] < pair[1]][::-1]
    if not every:
        return []
    gaps = [gap for gap in every if not gap.is_narrow]
    clear = [gap for gap in gaps if gap.above > _CLEAR_RATIO * gap.below]
    # A narrower gap may also be the one that parts the inner violations from the outer ones: it is then
    # far higher than any clear gap, all of which are just sparse samples of the inner violations.
    widest = max(gaps or every, key=lambda gap: gap.above - gap.below)
    sparse = not clear or clear[0].above < 0.01 * widest.below
    likely = ([widest, *clear] if sparse else clear)[:_MOST_GAPS]
    # A large disturbance leaves only a narrow gap, near the top.
    return list(dict.fromkeys([*likely, max(every, key=lambda gap: gap.above - gap.below)]))
