"""Measures a sublevel set of V by paving the box: proved bounds on its volume and extent, and an estimate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from certkit.claim import Matrix
from certkit.graph import Array
from certkit.native.bounds import Bounds
from certkit.native.function import Function
from certkit.proof.loop import Loop
from certkit.result import Volume

_GOOD_ENOUGH = 0.01
_MOST_BOXES = 400_000
# No box is split below this share of its distance from zero, so this slack covers all rounding of shares.
_THINNEST, _SLACK = 1e-8, 1e-5


@dataclass(frozen=True)
class _Cells:
    """Boxes that may meet the set, with bounds on the share of each that lies in it, and on where."""

    low: Array
    high: Array
    least: Array
    most: Array
    hull: Array
    side: Array

    @property
    def volumes(self) -> Array:
        return np.prod(self.high - self.low, axis=1)


def measure(loop: Loop, level: float, budget: int) -> tuple[Volume, Matrix]:
    """The volume of {x in D : V(x) <= level} and a box around it, from about `budget` enclosures."""
    n, bounds, budget = loop.n, Bounds([loop.x], [loop.v]), min(budget, _MOST_BOXES)
    levels = loop.scale.core_below(level), loop.scale.core_above(level)
    low, high = loop.box.outer[:n].T
    cells, used = _examine(bounds, low[None], high[None], levels), 1
    while used < budget:
        doubt = cells.volumes * (cells.most - cells.least) * (cells.side >= 0)
        if doubt.sum() <= _GOOD_ENOUGH * (cells.volumes @ cells.least):
            break
        split = doubt >= min(doubt.max() / 8, doubt[doubt > 0].mean())
        low, high = np.repeat(cells.low[split], 2, axis=0), np.repeat(cells.high[split], 2, axis=0)
        firsts, sides = np.arange(0, len(low), 2), cells.side[split].astype(int)
        high[firsts, sides] = low[firsts + 1, sides] = 0.5 * low[firsts, sides] + 0.5 * high[firsts, sides]
        halves, used = _examine(bounds, low, high, levels), used + len(low)
        cells = _Cells(
            *(
                np.concatenate([a[~split], b])
                for a, b in zip(vars(cells).values(), vars(halves).values(), strict=True)
            )
        )
    lower = float(cells.volumes @ np.maximum(cells.least - _SLACK, 0))
    extent = zip(cells.hull[:, :n].min(axis=0).tolist(), cells.hull[:, n:].max(axis=0).tolist(), strict=True)
    return Volume(max(lower, _estimate(loop, cells, levels[0], 4 * budget)), lower), tuple(extent)


def _examine(bounds: Bounds, low: Array, high: Array, levels: tuple[float, float]) -> _Cells:
    found, n = bounds(low, high), low.shape[1]
    coefficients, scores = found.coefficients[:, 0], np.nan_to_num(found.scores[:, 0])
    middle, slopes = coefficients[:, 0], coefficients[:, 1 : n + 1]
    half, centre = 0.5 * (high - low), 0.5 * (low + high)
    with np.errstate(all="ignore"):
        rest = found.remainder[:, 0] + np.abs(coefficients[:, n + 1 :]).sum(axis=1)
        rest += 1e-12 * (np.abs(coefficients).sum(axis=1) + rest)
        surely, maybe = levels[0] - middle - rest, levels[1] - middle + rest
        least = np.where(found.high[:, 0] <= levels[0], 1.0, _share_below(np.abs(slopes), surely))
        most = np.where(least == 1, 1.0, 1 - _share_below(np.abs(slopes), -maybe))
        # slope_i t_i is at most what is left when every other term is at its least.
        reach = (maybe + np.abs(slopes).sum(axis=1))[:, None] / np.abs(slopes) - 1 + _SLACK
        reach = np.where(reach < 1, np.maximum(reach, -1), np.inf)
        hull_low = np.maximum(low, np.where(slopes < 0, centre - half * reach, -np.inf))
        hull_high = np.minimum(high, np.where(slopes > 0, centre + half * reach, np.inf))
    thick = half > _THINNEST * np.maximum(np.abs(centre), 1e-100)
    relative = np.where(scores.sum(axis=1, keepdims=True) > 0, scores, half)
    side = np.where(thick.any(axis=1), np.argmax(np.where(thick, relative, -1), axis=1), -1)
    meets = found.low[:, 0] <= levels[1]
    return _Cells(*(part[meets] for part in (low, high, least, most, np.hstack([hull_low, hull_high]), side)))


def _share_below(slopes: Array, room: Array) -> Array:
    """A lower bound on the share of the cube [-1, 1]^n where slopes @ t <= room.

    The sum's distribution is symmetric and unimodal, and its density is at most 1 / (2 max slope).
    """
    share = 0.5 + 0.5 * room / np.where(room > 0, slopes.sum(axis=1), slopes.max(axis=1))
    return np.clip(np.nan_to_num(share), 0, 1)


def _estimate(loop: Loop, cells: _Cells, level: float, count: int) -> float:
    """The full cells' volume, and stratified samples of the others."""
    volumes = np.where(cells.least < 1, cells.volumes, 0.0)
    full, doubtful, rng = cells.volumes.sum() - volumes.sum(), volumes.sum(), np.random.default_rng(0)
    chosen = np.searchsorted(np.cumsum(volumes), (np.arange(count) + 0.5) / count * doubtful)
    points = cells.low[chosen] + (cells.high - cells.low)[chosen] * rng.random((count, loop.n))
    return float(full + doubtful * np.mean(Function([loop.x], [loop.v])(points) <= level))
