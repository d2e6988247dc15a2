"""Measures a sublevel set of V by paving the box: proved bounds on its volume and extent, and an estimate."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.claim import Matrix
from certkit.graph import Array
from certkit.native.bounds import Bounds
from certkit.native.frame import balanced, middle_and_half, reach_of
from certkit.native.function import Function
from certkit.proof.loop import Loop
from certkit.proof.survey import Survey
from certkit.result import Volume

_GOOD_ENOUGH = 0.01
_MOST_BOXES, _MOST_SAMPLES = 2_000_000, 1_000_000
_BOXES_A_BATCH = 1024  # Their enclosures stay in the cache, and are dropped before the next are made.
# No cell is split below this share of its distance from zero, so this slack covers all rounding of shares.
_THINNEST, _SLACK = 1e-8, 1e-5
# A set is paved along its own axes when it fills less than about this share of its bounding box.
_OBLIQUE = 0.6


class _Cells(NamedTuple):
    """Cells that may meet the set: bounds on the share of each that lies in it, and on where that part is."""

    low: Array
    high: Array
    least: Array
    most: Array
    hull_low: Array
    hull_high: Array
    side: Array

    @property
    def volumes(self) -> Array:
        return np.prod(self.high - self.low, axis=1)


def measure(loop: Loop, level: float, budget: int, centre: ArrayLike | None = None) -> tuple[Volume, Matrix]:
    """The volume of {x in D : V(x) <= level} and a box around it, from about `budget` enclosures.

    `centre` is a state deep inside the set: by default, the declared equilibrium.
    """
    paving, budget = _Paving(loop, level, centre), min(budget, _MOST_BOXES)
    cells, used = paving.examine(*paving.root), 1
    while used < budget:
        doubt = cells.volumes * (cells.most - cells.least) * (cells.side >= 0)
        if doubt.sum() <= _GOOD_ENOUGH * (cells.volumes @ cells.least):
            break
        split = doubt >= min(doubt.max() / 8, doubt[doubt > 0].mean())
        low, high = np.repeat(cells.low[split], 2, axis=0), np.repeat(cells.high[split], 2, axis=0)
        firsts, sides = np.arange(0, len(low), 2), cells.side[split].astype(int)
        high[firsts, sides] = low[firsts + 1, sides] = 0.5 * low[firsts, sides] + 0.5 * high[firsts, sides]
        batches = [slice(k, k + _BOXES_A_BATCH) for k in range(0, len(low), _BOXES_A_BATCH)]
        halves = [paving.examine(low[batch], high[batch]) for batch in batches]
        cells = _Cells(
            *(np.concatenate([old[~split], *new]) for old, *new in zip(cells, *halves, strict=True))
        )
        used += len(low)
    lower = paving.unit_volume * float(cells.volumes @ np.maximum(cells.least - _SLACK, 0))
    return Volume(max(lower, paving.estimate(cells, min(4 * budget, _MOST_SAMPLES))), lower), paving.extent(
        cells
    )


class _Paving:
    """Cells are boxes in y, where x = origin + axes @ y. The set is where no constraint passes its limit."""

    def __init__(self, loop: Loop, level: float, centre: ArrayLike | None) -> None:
        n, y = loop.n, loop.x
        self._box = loop.box.outer[:n]
        self._surely = np.array([loop.scale.core_below(level)])
        self._maybe = np.array([loop.scale.core_above(level)])
        self.root, constraints = self._box.T[:, None], [loop.v]
        self._origin, self._axes = np.zeros(n), np.eye(n)
        frame = _frame(loop, self._maybe[0], loop.system.equilibrium_state if centre is None else centre)
        if frame is not None:
            self._origin, half = middle_and_half(self._box)
            self._axes = half[:, None] * frame
            self.root = np.outer([-1, 1], np.full(n, reach_of(frame)))[:, None]
            state = self._origin + graph.matmul(self._axes, y)
            constraints = [*graph.substitute([loop.v], {y: state}), -state, state]
            self._surely = np.append(self._surely, (loop.box.inner[:n] * [-1, 1]).T)
            self._maybe = np.append(self._maybe, (self._box * [-1, 1]).T)
        self.unit_volume = abs(float(np.linalg.det(self._axes)))
        self._bounds, self._values = Bounds([y], constraints), Function([y], constraints)

    def examine(self, low: Array, high: Array) -> _Cells:
        found, n = self._bounds(low, high), low.shape[1]
        middle, slopes = found.coefficients[..., 0], found.coefficients[..., 1 : n + 1]
        half, centre, sizes = 0.5 * (high - low), 0.5 * (low + high), np.abs(slopes)
        with np.errstate(all="ignore"):
            rest = found.remainder + np.abs(found.coefficients[..., n + 1 :]).sum(axis=-1)
            rest += 1e-12 * (np.abs(found.coefficients).sum(axis=-1) + rest)
            surely, maybe = self._surely - middle - rest, self._maybe - middle + rest
            least = np.where(found.high <= self._surely, 1.0, _share_below(sizes, surely))
            most = np.where(least == 1, 1.0, 1 - _share_below(sizes, -maybe))
            # slope_i t_i is at most what is left when every other term is at its least.
            reach = (maybe + sizes.sum(axis=-1))[..., None] / sizes - 1 + _SLACK
            reach = np.where(reach < 1, np.maximum(reach, -1), np.inf)
            hull_low = np.maximum(low, centre - half * np.where(slopes < 0, reach, np.inf).min(axis=1))
            hull_high = np.minimum(high, centre + half * np.where(slopes > 0, reach, np.inf).min(axis=1))
        scores = np.nan_to_num(found.scores[np.arange(len(low)), np.argmax(most - least, axis=1)])
        scores = np.where(scores.sum(axis=1, keepdims=True) > 0, scores, half)
        thick = half > _THINNEST * np.maximum(np.abs(centre), 1e-100)
        side = np.where(thick.any(axis=1), np.argmax(np.where(thick, scores, -1), axis=1), -1)
        least, most = np.maximum(1 - (1 - least).sum(axis=1), 0), most.min(axis=1)
        meets = (found.low <= self._maybe).all(axis=1)
        return _Cells(*(part[meets] for part in (low, high, least, most, hull_low, hull_high, side)))

    def extent(self, cells: _Cells) -> Matrix:
        rising, falling = np.maximum(self._axes, 0).T, np.minimum(self._axes, 0).T
        low = self._origin + (cells.hull_low @ rising + cells.hull_high @ falling).min(axis=0)
        high = self._origin + (cells.hull_high @ rising + cells.hull_low @ falling).max(axis=0)
        size = np.abs(self._origin) + np.abs(self._axes) @ np.maximum(-cells.low, cells.high).max(axis=0)
        ends = np.clip([low - 1e-13 * size, high + 1e-13 * size], *self._box.T)
        return tuple(map(tuple, ends.T.tolist()))

    def estimate(self, cells: _Cells, count: int) -> float:
        """The full cells' volume, and stratified samples of the others."""
        volumes, rng = np.where(cells.least < 1, cells.volumes, 0.0), np.random.default_rng(0)
        full, doubtful = cells.volumes.sum() - volumes.sum(), volumes.sum()
        chosen = np.searchsorted(np.cumsum(volumes), (np.arange(count) + 0.5) / count * doubtful)
        low, high = cells.low[chosen], cells.high[chosen]
        inside = (self._values(low + (high - low) * rng.random(low.shape)) <= self._maybe).all(axis=1)
        return self.unit_volume * float(full + doubtful * inside.mean())


def _frame(loop: Loop, level: float, centre: ArrayLike) -> Array | None:
    """The set's principal axes in units of the box, if it is thin and oblique."""
    if loop.n < 3:
        return None
    survey = Survey(loop, np.array(centre), np.empty((0, len(loop.box.outer))))
    states = survey.below(level)[-1000:, : loop.n] / np.ptp(loop.box.outer[: loop.n], axis=1)
    if len(states) < 10 * loop.n or not 1e-30 < np.linalg.det(np.corrcoef(states.T)) < _OBLIQUE**2:
        return None
    frame = balanced(np.linalg.eigh(np.cov(states.T))[1])
    return frame if np.linalg.cond(frame) < 1e4 else None


def _share_below(slopes: Array, room: Array) -> Array:
    """A lower bound on the share of the cube [-1, 1]^n where slopes @ t <= room.

    The sum is symmetric and unimodal, its density is at most 1 / (2 max slope), and its tail is no heavier
    than that of a normal distribution by Chernoff's bound.
    """
    share = 0.5 + 0.5 * room / np.where(room > 0, slopes.sum(axis=-1), slopes.max(axis=-1))
    tail = np.exp(-1.5 / np.square(slopes / np.maximum(room, 0)[..., None]).sum(axis=-1))
    return np.clip(np.nan_to_num(np.fmax(share, 1 - tail)), 0, 1)
