"""Follows the initial set to a horizon, or into the region: halves what fails, and looks for a bad start."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from certkit import graph
from certkit.claims.following.arrivals import Arrivals
from certkit.claims.following.journey import Journey
from certkit.claims.requirements import initial_set
from certkit.graph import Array, Node
from certkit.graph.compiled.program import Indices
from certkit.native.follower import Fates, Follower, Starts
from certkit.query import MAX_DEPTH, Progress
from certkit.runner import Runner
from certkit.search.trajectories import Trajectories, as_states, period_of, refined, starts_in
from certkit.system.loop import ClosedLoop
from certkit.system.time.bounds import MOST_SUBSTEPS, JourneyBounds

_FULL_BATCH = 16  # Following this many sets costs hardly more than one.
_SIMULATED, _CONFIRMED, _MOST_A_ROUND, _PROBES = 64, 8, 2048, 2
_FLOW_ERROR = 0.03  # Of the trajectories' spread, over a whole journey, if errors only added up.
_FLOW_SHARE = 0.3  # If a single point has this share of a failed box's error, halving the box is no use.
_FIRST_SAMPLES, _MOST_SIMULATED = 64, 2**14  # Without a horizon, simulations last until all have arrived.
_THINNEST = 2.0**-40
_CAUSES = {
    "box": "leaves the box",
    "always": "breaks always",
    "finally": "breaks finally",
    "seam": "crosses the seam of a periodic state, where the controller jumps",
    "flow": "has no enclosure",
    "branches": "meets too many jumps of the controller",
    "limit": "does not reach the region",
}


@dataclass(frozen=True)
class Setback:
    """Why not all starts arrive.

    With a `condition`, the trajectory from `point` is confirmed to break that.
    """

    reason: str
    point: Array | None = None
    condition: str | None = None
    time: float | None = None


class Following:
    """Without a horizon, starts are to arrive where `arrived` is negative, and get `most_work` to do so."""

    def __init__(
        self,
        arrivals: Arrivals,
        runner: Runner,
        report: Callable[[Progress], None],
        arrived: Node | None = None,
        most_work: float = math.inf,
    ) -> None:
        self._arrivals, self._runner, self._report = arrivals, runner, report
        self._loop, self._arrived, self._work_left = arrivals.loop, arrived, most_work
        self._rng, self._widths = np.random.default_rng(0), np.ptp(arrivals.box, axis=1)
        self.trajectories = self._simulate(starts_in(arrivals.box, _SIMULATED, self._rng))

    def run(self) -> Setback | None:
        """None once every start has arrived."""
        runs, margins = self.trajectories, self.trajectories.margins()
        self._scales = runs.spreads()
        bounds = runs.bounds(_FLOW_ERROR * self._scales / max(runs.counts.sum(axis=1).mean(), 1))
        if bounds is None:
            return Setback("the flow from the initial set has no enclosure; it is not defined, or too stiff")
        worst = np.argsort(-margins)[:_CONFIRMED]
        if margins[worst[0]] > 0 and (violation := self._confirmed(runs.starts[worst], bounds)):
            return violation
        if self._arrived and (late := runs.counts[:, -1] | (margins > 0)).any():
            return self._doubt(runs.starts[late.argmax()], "limit")
        return self._cover(bounds)

    def _as_states(self, points: Array) -> Array:
        return as_states(self._loop, self._arrivals.start, points)

    def _simulate(self, starts: Array) -> Trajectories:
        loop, horizon, starts = self._loop, self._loop.system.require.horizon, self._as_states(starts)
        elsewhere = loop.domain.with_nominal(loop.domain.clip(loop.system.equilibrium_state[None]))
        period, samples = period_of(loop, np.vstack([starts, np.tile(elsewhere, (8, 1))])), _FIRST_SAMPLES
        if horizon:
            return Trajectories(loop, starts, period, int(horizon / period))
        while True:
            runs = Trajectories(loop, starts, period, samples)
            runs.end_where(runs.values(self._arrived or graph.constant(1.0))[..., 0] < 0)
            if samples >= _MOST_SIMULATED or not runs.counts[:, samples // 2].any():
                return runs
            samples *= 4

    def _cover(self, bounds: JourneyBounds) -> Setback | None:
        arrivals, tree, total = self._arrivals, self._arrivals.tree, len(self._widths)
        arrivals.prepare(bounds, self._scales)
        probes, ends, errors, coarser = np.empty((0, total)), np.empty(0, int), np.empty(0), math.inf
        while len(cells := tree.unproved):
            self._report(Progress("following", arrivals.followed, 1 - np.exp2(-tree.depths[cells]).sum()))
            # The deepest first, so that a start which fails is met early.
            cells = cells[np.argsort(-tree.depths[cells], kind="stable")[:_MOST_A_ROUND]]
            limits = np.append(np.full(len(cells) + len(probes), bounds.samples), ends)
            fates = arrivals.follow(cells, limits, self._runner, np.vstack([probes, probes]))
            self._work_left -= fates.samples.sum() * arrivals.follower.work
            lost = len(cells) + np.flatnonzero(~fates.arrived[len(cells) : len(cells) + len(probes)])
            if len(lost) and (
                violation := self._confirmed(self._disturbed(probes[lost - len(cells)]), bounds)
            ):
                return violation
            own = fates.errors[len(cells) + len(probes) :]
            hindered = len(lost) or (len(own) and (own > _FLOW_SHARE * errors).all())
            if (
                hindered
                and bounds.flow
                and bounds.flow.substeps < MOST_SUBSTEPS
                and not (self._loop.domain.is_disturbed and own.min() > 0.7 * coarser)
            ):
                finer = refined(bounds.flow, 2, self._loop.domain.is_disturbed)
                if "flow" in fates.causes[lost]:  # The simulations missed where the flow is fastest.
                    finer = replace(finer, padding=tuple(4 * each for each in bounds.flow.padding))
                bounds, coarser = replace(bounds, flow=finer), own.min() if len(lost) else math.inf
                arrivals.prepare(bounds, self._scales)
                probes, ends = probes[:0], ends[:0]
                continue
            if len(lost):
                return self._doubt(probes[lost[0] - len(cells)], fates.causes[lost[0]], fates.times[lost[0]])
            failed = np.flatnonzero(~fates.arrived[: len(cells)])
            chosen = self._rng.permutation(failed)[:_PROBES]
            probes, errors = tree.centres(cells[chosen]), fates.errors[chosen]
            ends = (fates.times[chosen] / float(bounds.period)).astype(int)
            if len(failed) and (self._work_left < 0 or not self._halve(cells[failed], fates, failed)):
                return self._doubt(probes[0], fates.causes[chosen[0]], fates.times[chosen[0]])
        return None

    def _halve(self, cells: Indices, fates: Fates, rows: Indices) -> bool:
        """Again and again while there are too few to fill the processor's lanes. False if one is too thin."""
        tree, axes = self._arrivals.tree, self._arrivals.axes
        blame = np.nan_to_num(fates.blame[rows][:, axes], posinf=0.0)
        while True:
            shares = (tree.high[cells] - tree.low[cells])[:, axes] / self._widths[axes]
            # A side that is never blamed still gets its turn.
            scores = (
                blame / np.maximum(blame.max(axis=1, keepdims=True), 1e-300)
                + shares / shares.max(axis=1)[:, None] / 64
            )
            sides, each = np.nan_to_num(scores).argmax(axis=1), np.arange(len(cells))
            if not (
                (shares[each, sides] > _THINNEST) & (tree.depths[cells] < min(MAX_DEPTH, 50 * len(axes)))
            ).all():
                return False
            blame[each, sides] /= 2
            cells, blame = tree.split(cells, axes[sides]), np.repeat(blame, 2, axis=0)
            if 2 * len(cells) + 2 * _PROBES > _FULL_BATCH:
                return True

    def _disturbed(self, points: Array) -> Array:
        """Each also with its disturbances at some of their extremes."""
        domain = self._loop.domain
        varying = [domain.n + k for k, axis in enumerate(domain.uncertain) if axis.varies]
        points = np.repeat(points, _CONFIRMED if varying else 1, axis=0)
        points[:, varying] = domain.with_uncertainty(points[:, : domain.n], self._rng)[:, varying]
        return self._as_states(points)

    def _confirmed(self, points: Array, bounds: JourneyBounds) -> Setback | None:
        """By following single starts in sound arithmetic, under disturbances that are constant."""
        system, (box, start) = self._loop.system, initial_set(self._loop)
        steady = replace(system, uncertain=tuple(replace(axis, varies=False) for axis in system.uncertain))
        loop = ClosedLoop(steady, self._loop.controller, replace(self._loop.bounds, flow=None))
        if start:
            unnamed = [k for k in range(loop.n) if k not in system.require.initial]
            points[:, unnamed] = box.outer[unnamed, 0]
        # No double lies in a range such as [0.1, 0.1], so there its whole enclosure must fail.
        solid, inside = box.inner[:, 0] <= box.inner[:, 1], np.clip(points, *box.inner.T)
        low, high = (np.where(solid, inside, end) for end in box.outer.T)
        for factor in (1, 8) if bounds.flow else (1,):
            flow = bounds.flow and replace(
                refined(bounds.flow, factor, True), padding=tuple(4 * p for p in bounds.flow.padding)
            )
            course = Journey(loop, replace(bounds, flow=flow), start).to_a_violation()
            limits = np.full(len(low), bounds.samples)
            fates = Follower.of(course, np.zeros(1, int), self._scales).follow(
                Starts(low, high, limits, limits)
            )
            for k in np.flatnonzero(fates.arrived):
                point, cause, time = (
                    self._as_states(0.5 * low + 0.5 * high)[k],
                    fates.causes[k],
                    float(fates.times[k]),
                )
                reason = f"the trajectory from {loop.domain.name(point)} {_CAUSES[cause]} at t = {time:.6g}"
                return Setback(reason, point, cause, time)
        return None

    def _doubt(self, point: Array, cause: str, time: float | None = None) -> Setback:
        when = "" if time is None or cause == "limit" else f" at t = {time:.6g}"
        what = _CAUSES.get(cause, "meets a pole, a jump or a root of zero")
        return Setback(
            f"as far as it can be enclosed, the trajectory from near {self._loop.domain.name(point)} "
            f"{what}{when}"
        )
