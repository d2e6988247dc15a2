"""Measures a sublevel set of V by paving the box: proved bounds on its volume and extent, and an estimate."""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.claims import Claim
from certkit.claims.cells import Cells
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import Matrix, frozen
from certkit.clock import OutOfTimeError, until
from certkit.cube_shares import share_below
from certkit.ellipsoid_volume import measure_between_ellipsoids
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.native.bounds import Bounds
from certkit.native.frame import balanced, middle_and_half, reach_of
from certkit.query import MOST_STATES_FOR_BOXES, Box
from certkit.result import Volume
from certkit.search.value_samples import ValueSamples
from certkit.system.domain import Domain

# The volume in doubt, as a share of the proved one. Above three states, 1% would take too long.
_GOOD_ENOUGH, _GOOD_ENOUGH_ABOVE_THREE = 0.01, 0.05
_LAST_SAMPLES = 10_000  # These are taken even after the deadline.
_MOST_ENDS, _MOST_SAMPLED_ENTRIES = 12_000_000, 6_000_000  # Boxes and samples, times the number of states.
# Enclosures stay in the cache, and are dropped before the next are made.
_BOXES_A_BATCH, _COEFFICIENTS_A_BATCH = 1024, 2_000_000
# No cell is split below this share of its distance from zero, so this slack covers all rounding of shares.
_THINNEST, _SLACK = 1e-8, 1e-5
# A set is paved along its own axes when it fills less than about this share of its bounding box.
_OBLIQUE = 0.6
_SWEEP_HALVINGS = 9
_CELL_SAMPLES = 100_000


class _Tiles(NamedTuple):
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


def measure(
    loop: LyapunovLoop, level: float, budget: int, centre: ArrayLike | None = None
) -> tuple[Volume, Matrix]:
    """The volume of {x in D : V(x) <= level} and a box around it, from about `budget` enclosures each.

    `centre` is a state deep inside the set: by default, the declared equilibrium. The volume is of the slice
    with its pending inputs, and nominal parameters. At the deadline the bounds are looser, and still true.
    """
    domain, centre = loop.domain, np.array(loop.system.equilibrium_state if centre is None else centre)
    if loop.n > MOST_STATES_FOR_BOXES and (found := measure_between_ellipsoids(loop, level, centre)):
        return found
    points, levels = np.empty((0, len(domain.axes))), (loop.below(level), loop.above(level))
    with contextlib.suppress(OutOfTimeError):
        points = ValueSamples(loop, centre).below(levels[1])[-1000:] if loop.n > 2 else points

    def pave(y: Node, v: Node, axes: list[int]) -> tuple[_Paving, _Tiles]:
        box = Box(domain.box.outer[axes], domain.box.inner[axes])
        with until(math.inf):
            paving = _Paving(y, v, box, levels, _frame(points[:, axes] / np.ptp(box.outer, axis=1)))
        return paving, paving.cover(min(budget, _MOST_ENDS // y.size))

    whole, (v,) = domain.of_model_input([loop.v])
    paving, cells = pave(whole, v, domain.model_columns)
    extent = paving.extent(cells)[: loop.n]
    if loop.system.shown < whole.size:
        paving, cells = pave(*loop.system.on_slice(loop.v, centre), list(range(loop.system.shown)))
    return paving.volume(cells, budget), extent


def with_cells(
    loop: LyapunovLoop, claim: Claim, cells: Cells, volume: Volume, extent: Matrix
) -> tuple[Volume, Matrix]:
    """The same for the union of the claim's sublevel set, which has this volume and extent, and the cells."""
    (low, high), shown, rest = cells.boxes, loop.system.shown, np.array(claim.centre)
    ends = np.vstack([low, high, np.transpose(extent)])
    whole = np.clip([ends.min(axis=0), ends.max(axis=0)], *loop.domain.box.outer[: loop.n].T)
    on_the_slice = ((low <= rest) & (rest < high))[:, shown:].all(axis=1)
    low, high = low[on_the_slice, :shown], high[on_the_slice, :shown]
    volumes, rng = (high - low).prod(axis=1), np.random.default_rng(0)
    total = float(volumes.sum())
    if not total:
        return volume, frozen(whole.T)
    chosen = np.searchsorted(np.cumsum(volumes), (np.arange(_CELL_SAMPLES) + 0.5) / _CELL_SAMPLES * total)
    y, v = loop.system.on_slice(loop.v, rest)
    beyond = Function([y], [v])(rng.uniform(low[chosen], high[chosen])) > loop.above(claim.level)
    lower = max(volume.lower, (1 - _SLACK) * total)
    return Volume(max(volume.estimate + total * float(beyond.mean()), lower), lower), frozen(whole.T)


def swept(domain: Domain, ends: Matrix) -> Matrix:
    """A box around all the places to which this one moves with the declared equilibrium."""
    if not domain.shift:
        return ends
    box = domain.with_states(Box(np.array(ends), np.array(ends))).outer
    low, high = box.T[:, None]
    for halving in range(_SWEEP_HALVINGS):
        column = domain.n + domain.measured[halving % len(domain.measured)]
        middle, count = 0.5 * (low[:, column] + high[:, column]), len(low)
        low, high = np.tile(low, (2, 1)), np.tile(high, (2, 1))
        high[:count, column] = low[count:, column] = middle
    with until(math.inf):
        found = Bounds(domain.variables, [domain.follow(domain.x)])(low, high)
    return frozen(zip(found.low.min(axis=0), found.high.max(axis=0), strict=True))


class _Paving:
    """Cells are boxes in y, where x = origin + axes @ y. The set is where no constraint passes its limit."""

    def __init__(self, y: Node, v: Node, box: Box, levels: tuple[float, float], frame: Array | None) -> None:
        n, self._box, self._solid = y.size, box.outer, box.inner
        self._surely, self._maybe = np.array(levels)[:, None]
        self.root, constraints = self._box.T[:, None], [v]
        self._origin, self._axes = np.zeros(n), np.eye(n)
        if frame is not None:
            self._solid = np.tile([-np.inf, np.inf], (n, 1))  # The faces become constraints.
            self._origin, half = middle_and_half(self._box)
            self._axes = half[:, None] * frame
            self.root = np.outer([-1, 1], np.full(n, reach_of(frame)))[:, None]
            state = self._origin + graph.matmul(self._axes, y)
            constraints = [*graph.substitute([v], {y: state}), -state, state]
            self._surely = np.append(self._surely, (box.inner * [-1, 1]).T)
            self._maybe = np.append(self._maybe, (self._box * [-1, 1]).T)
        self.batch = min(_BOXES_A_BATCH, 2 + _COEFFICIENTS_A_BATCH // (n * n * len(self._maybe)))
        self.unit_volume = abs(float(np.linalg.det(self._axes)))
        self._bounds, self._values = Bounds([y], constraints), Function([y], constraints)

    def cover(self, budget: int) -> _Tiles:
        with until(math.inf):
            cells, used = self.examine(*self.root), 1
        with contextlib.suppress(OutOfTimeError):
            while used < budget and (refined := self.refine(cells)):
                cells, used = refined[0], used + refined[1]
        return cells

    def volume(self, cells: _Tiles, budget: int) -> Volume:
        if not len(cells.low):
            return Volume(0.0, 0.0)
        lower = self.unit_volume * float(cells.volumes @ np.maximum(cells.least - _SLACK, 0))
        try:
            estimate = self.estimate(cells, min(4 * budget, _MOST_SAMPLED_ENTRIES // len(self._box)))
        except OutOfTimeError:
            with until(math.inf):
                estimate = self.estimate(cells, _LAST_SAMPLES)
        return Volume(max(lower, estimate), lower)

    def refine(self, cells: _Tiles) -> tuple[_Tiles, int] | None:
        """The cells with the most doubtful ones halved, and the number of halves. None if they will do."""
        doubt = cells.volumes * (cells.most - cells.least) * (cells.side >= 0)
        share = _GOOD_ENOUGH if len(self._box) <= 3 else _GOOD_ENOUGH_ABOVE_THREE
        if doubt.sum() <= share * (cells.volumes @ cells.least):
            return None
        split = doubt >= min(doubt.max() / 8, doubt[doubt > 0].mean())
        low, high = np.repeat(cells.low[split], 2, axis=0), np.repeat(cells.high[split], 2, axis=0)
        firsts, sides = np.arange(0, len(low), 2), cells.side[split].astype(int)
        high[firsts, sides] = low[firsts + 1, sides] = 0.5 * low[firsts, sides] + 0.5 * high[firsts, sides]
        batches = [slice(k, k + self.batch) for k in range(0, len(low), self.batch)]
        halves = [self.examine(low[batch], high[batch]) for batch in batches]
        parts = (np.concatenate([old[~split], *new]) for old, *new in zip(cells, *halves, strict=True))
        return _Tiles(*parts), len(low)

    def examine(self, low: Array, high: Array) -> _Tiles:
        found, n = self._bounds(low, high), low.shape[1]
        middle, slopes = found.coefficients[..., 0], found.coefficients[..., 1 : n + 1]
        half, centre, sizes = 0.5 * (high - low), 0.5 * (low + high), np.abs(slopes)
        with np.errstate(all="ignore"):
            rest = found.remainder + 1e-12 * (np.abs(found.coefficients).sum(axis=-1) + found.remainder)
            surely, maybe = self._surely - middle - rest, self._maybe - middle + rest
            least, most = np.ones((2, *middle.shape))
            terms = found.coefficients[(is_cut := ~(found.high <= self._surely))][:, 1:]
            least[is_cut] = share_below(terms, surely[is_cut])
            most[is_cut] = 1 - share_below(-terms, -maybe[is_cut])
            maybe += np.abs(found.coefficients[..., n + 1 :]).sum(axis=-1)
            # slope_i t_i is at most what is left when every other term is at its least.
            reach = (maybe + sizes.sum(axis=-1))[..., None] / sizes - 1 + _SLACK
            reach = np.where(reach < 1, np.maximum(reach, -1), np.inf)
            hull_low = np.maximum(low, centre - half * np.where(slopes < 0, reach, np.inf).min(axis=1))
            hull_high = np.minimum(high, centre + half * np.where(slopes > 0, reach, np.inf).min(axis=1))
        scores = np.nan_to_num(found.scores[np.arange(len(low)), np.argmax(most - least, axis=1)])
        scores = np.where(scores.sum(axis=1, keepdims=True) > 0, scores, half)
        thick = half > _THINNEST * np.maximum(np.abs(centre), 1e-100)
        side = np.where(thick.any(axis=1), np.argmax(np.where(thick, scores, -1), axis=1), -1)
        # The box's real ends lie somewhere in a rim, of which nothing counts as proved.
        rim = (np.maximum(self._solid[:, 0] - low, 0) + np.maximum(high - self._solid[:, 1], 0)) / (
            high - low
        )
        least, most = np.maximum(1 - (1 - least).sum(axis=1) - rim.sum(axis=1), 0), most.min(axis=1)
        meets = (found.low <= self._maybe).all(axis=1)
        return _Tiles(*(part[meets] for part in (low, high, least, most, hull_low, hull_high, side)))

    def extent(self, cells: _Tiles) -> Matrix:
        rising, falling = np.maximum(self._axes, 0).T, np.minimum(self._axes, 0).T
        low = self._origin + (cells.hull_low @ rising + cells.hull_high @ falling).min(axis=0)
        high = self._origin + (cells.hull_high @ rising + cells.hull_low @ falling).max(axis=0)
        size = np.abs(self._origin) + np.abs(self._axes) @ np.maximum(-cells.low, cells.high).max(axis=0)
        ends = np.clip([low - 1e-13 * size, high + 1e-13 * size], *self._box.T)
        return frozen(ends.T)

    def estimate(self, cells: _Tiles, count: int) -> float:
        """The full cells' volume, and stratified samples of the others."""
        volumes, rng = np.where(cells.least < 1, cells.volumes, 0.0), np.random.default_rng(0)
        full, doubtful = cells.volumes.sum() - volumes.sum(), volumes.sum()
        chosen = np.searchsorted(np.cumsum(volumes), (np.arange(count) + 0.5) / count * doubtful)
        low, high = cells.low[chosen], cells.high[chosen]
        inside = (self._values(low + (high - low) * rng.random(low.shape)) <= self._maybe).all(axis=1)
        return self.unit_volume * float(full + doubtful * inside.mean())


def _frame(states: Array) -> Array | None:
    """The principal axes of these samples of a set, if it is thin and oblique."""
    n = states.shape[1]
    if n < 3 or len(states) < 10 * n or not 1e-30 < np.linalg.det(np.corrcoef(states.T)) < _OBLIQUE**2:
        return None
    frame = balanced(np.linalg.eigh(np.cov(states.T))[1])
    return frame if np.linalg.cond(frame) < 1e4 else None
