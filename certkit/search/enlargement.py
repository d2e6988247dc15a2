"""Grows a region by cells, in passes of ever smaller ones, for as long as that pays.

Within a pass, cells go in the order in which simulation brings their centres home. So each has only to be
followed until it lands in those before it.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.claims.following.arrivals import Enlargement
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.clock import OutOfTimeError
from certkit.graph import Array
from certkit.graph.compiled.program import Indices
from certkit.query import Progress
from certkit.runner import Runner
from certkit.search.rollouts import Rollouts
from certkit.search.trajectories import Trajectories, period_of, refined
from certkit.system.time.bounds import MOST_SUBSTEPS

_FIRST_DEPTH, _MOST_CELLS = 8, 4_000_000
_SURVEYED, _LONGEST = 2048, 3000  # Starts, and the steps of their simulations.
_WAVES, _LEAST_WAVE, _MOST_WAVE = 150, 128, 8192  # A pass has about so many waves, each of so many cells.
_SPARE_SAMPLES = 3
_FLOW_ERROR, _HOPELESS_ERROR = 2e-3, 0.03  # Of the box: in one sample, and in all.
# Sub-steps get finer until this share of some single starts arrive with less than this error.
_PROBES, _MOST_POINTS, _POINT_ERROR = 24, 0.7, 0.01
# Work is counted in multiplications, so that a run repeats. A core does about this many in a second.
WORK_A_SECOND, _WORK_A_SET = 3e10, 1e4
_FREE_SECONDS, _LEAST_SECONDS = 0.3, 8.0
_PATIENCE = (
    15.0  # A pass that adds a share s to the region may add this times s to the work of the whole run.
)
LEAST_GAIN = 0.01  # Of the region. Less is not worth a longer certificate.


class CellGrowth:
    """`volume` is that of the sublevel set, as a share of the box. `earlier_work` went into proving it."""

    def __init__(
        self, loop: LyapunovLoop, level: float, runner: Runner, report: Callable[[Progress], None]
    ) -> None:
        self.record, self._loop, self._runner, self._report = Enlargement(loop, level), loop, runner, report
        self._tree, self._rng = self.record.tree, np.random.default_rng(0)
        self._excess = loop.v - loop.below(level)
        starts = loop.domain.with_uncertainty(loop.domain.sample(_SURVEYED, self._rng), self._rng)
        self._period = period_of(loop, starts[:256])
        self._rollouts = Rollouts(
            loop,
            {},
            integrand=graph.constant(1.0),
            target=-self._excess,
            fastest_rate=1 / float(self._period),
        )
        self._steps, self._starts, self._work, self._gained = _LONGEST, starts, 0.0, 0.0
        self._times = np.empty(0)  # By node: samples until its centre arrives, or infinity.

    def grow(self, volume: float, earlier_work: float) -> None:
        """At the deadline, it keeps what it has."""
        times = self._arrival_times(self._starts)
        beyond = np.isfinite(times) & (times > 0)
        if beyond.mean() < LEAST_GAIN * volume or not self._prepare(beyond, times):
            return
        cells, depth = self._tree.cells, _FIRST_DEPTH
        for _ in range(depth):
            cells = self._tree.split(cells, self._widest(cells))
        cells, stride = self._hopeful(cells), min(self._loop.n, 2)
        with contextlib.suppress(OutOfTimeError):
            while len(cells) and self._tree.size < _MOST_CELLS:
                work, gained = self._work, self._gained
                cells = self._pass(cells, depth)
                left = self._shares(cells[np.isfinite(self._times[cells]) & (self._times[cells] > 0)]).sum()
                hoped = min(left / 2, 4 * (self._gained - gained)) / (volume + self._gained)
                whole = max(earlier_work + self._work, _LEAST_SECONDS * WORK_A_SECOND)
                if 3 * (self._work - work) > max(_PATIENCE * hoped * whole, _FREE_SECONDS * WORK_A_SECOND):
                    return
                if left < LEAST_GAIN / 2 * (volume + self._gained):
                    return
                depth += stride
                cells = self._hopeful(self._tree.split(cells, self._widest(cells)))

    def _prepare(self, beyond: np.ndarray, times: Array) -> bool:
        longest = int(np.quantile(times[beyond], 0.98)) + _SPARE_SAMPLES
        self._steps = min(2 * longest * (1 if self._loop.time.period else 8), _LONGEST)
        runs = Trajectories(self._loop, self._starts[beyond][:128], self._period, longest)
        runs.end_where(runs.values(self._excess)[..., 0] < 0)
        widths, scales = self._loop.domain.widths, runs.spreads()
        bounds, points = runs.bounds(_FLOW_ERROR * widths), runs.starts[:_PROBES]
        while bounds:
            self.record.prepare(bounds, np.append(widths, scales[len(widths) :]), _HOPELESS_ERROR * widths)
            if not bounds.flow or bounds.flow.substeps == MOST_SUBSTEPS or self._loop.domain.is_disturbed:
                break
            fates = self.record.follow(
                self._tree.cells[:0], np.full(len(points), longest), self._runner, points
            )
            if np.mean(fates.arrived & (fates.errors < _POINT_ERROR)) >= _MOST_POINTS:
                break
            bounds = replace(bounds, flow=refined(bounds.flow, 1.5, False))
        return bounds is not None

    def _pass(self, cells: Indices, depth: int) -> Indices:
        """Follows the cells, and halves any that fail down to this depth. Returns those that are left."""
        tree, left = self._tree, [cells[:0]]
        while len(cells):
            size = np.clip(self._shares(cells).sum() * 2.0**depth // (2 * _WAVES), _LEAST_WAVE, _MOST_WAVE)
            order = np.argsort(self._times[cells], kind="stable")
            wave, cells = cells[order[: int(size)]], cells[order[int(size) :]]
            lost, wave = wave[np.isinf(self._times[wave])], wave[np.isfinite(self._times[wave])]
            failed, axes = self._follow(wave) if len(wave) else (wave, wave)
            failed, axes = np.append(failed, lost), np.append(axes, self._widest(lost))
            is_wide = tree.depths[failed] < depth
            left.append(failed[~is_wide])
            cells = np.append(self._hopeful(tree.split(failed[is_wide], axes[is_wide])), cells)
        return np.concatenate(left)

    def _follow(self, cells: Indices) -> tuple[Indices, Indices]:
        """Those that fail, and the side along which to halve each."""
        self._report(Progress("enlarging", self.record.followed))
        limits = (1.1 * self._times[cells]).astype(np.int64) + _SPARE_SAMPLES
        fates = self.record.follow(cells, limits, self._runner)
        self._work += float(fates.samples.sum()) * (self.record.follower.work + _WORK_A_SET)
        self._gained += self._shares(cells[fates.arrived & (self._times[cells] > 0)]).sum()
        failed = cells[~fates.arrived]
        blame = np.nan_to_num(fates.blame[~fates.arrived, : self._loop.n], posinf=0.0)
        sides = self._sides(failed)
        scores = (
            blame / np.maximum(blame.max(axis=1, keepdims=True), 1e-300)
            + sides / sides.max(axis=1, keepdims=True) / 2
        )
        return failed, scores.argmax(axis=1)

    def _hopeful(self, cells: Indices) -> Indices:
        """Of new cells, those in which simulation finds a state that arrives."""
        tree, domain = self._tree, self._loop.domain
        self._times = (
            np.resize(self._times, len(tree.depths)) if len(self._times) < tree.size else self._times
        )
        self._times[cells] = self._arrival_times(domain.with_nominal(tree.centres(cells)))
        doubtful = cells[np.isinf(self._times[cells])]
        flips = self._rng.random((len(doubtful), domain.n)) < 0.5
        corners = [np.where(side, tree.low[doubtful], tree.high[doubtful]) for side in (flips, ~flips)]
        times = self._arrival_times(domain.with_nominal(np.vstack(corners))).reshape(2, -1)
        return np.setdiff1d(cells, doubtful[np.isinf(times).all(axis=0)])

    def _arrival_times(self, points: Array) -> Array:
        """In samples. It is 0 within the sublevel set."""
        inside = self._rollouts.has_arrived(points)
        endings, times = self._rollouts({}, points[~inside], self._steps), np.zeros(len(points))
        unit = 1.0 if self._loop.time.period else float(self._period)
        times[~inside] = np.where(endings.arrived, endings.integral / unit, np.inf)
        return times

    def _sides(self, cells: Indices) -> Array:
        return (self._tree.high[cells] - self._tree.low[cells]) / self._loop.domain.widths

    def _widest(self, cells: Indices) -> Indices:
        return self._sides(cells).argmax(axis=1)

    def _shares(self, cells: Indices) -> Array:
        return np.exp2(-self._tree.depths[cells])
