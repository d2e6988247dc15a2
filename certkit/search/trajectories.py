"""Simulated trajectories, from which the bounds of a journey are guessed and violations are picked."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from certkit import graph
from certkit.claims.following.journey import Journey
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.native.bounds import Bounds
from certkit.system.conditions import TIME
from certkit.system.domain import uniform
from certkit.system.loop import ClosedLoop
from certkit.system.require_table import MAX_SAMPLES
from certkit.system.time.bounds import MOST_SUBSTEPS, FlowBounds, JourneyBounds

# In continuous time, sets are looked at once a time constant of the fastest pole, which takes these steps.
_STEPS_A_PERIOD, _LEAST_PERIODS = 3, 8
_PADDING_POINTS, _RATE_POINTS, _LEAST_OF_MOST = 256, 64, 0.05
# By the flow's order: the padding over what the simulations need. The lower that order, the more it costs.
_SPARE = {1: 2.5, 2: 2.5, 3: 8.0}


def starts_in(box: Array, count: int, rng: np.random.Generator) -> Array:
    """The centre, and points of which half are corners."""
    corners = np.where(rng.random((count // 2, len(box))) < 0.5, *box.T)
    return np.vstack([box.mean(axis=1), corners, uniform(box, count // 2 - 1, rng)])


def as_states(loop: ClosedLoop, start: Node | None, points: Array) -> Array:
    """Points of a box of starts, with the states that they stand for."""
    given = dict(zip(loop.variables, np.hsplit(points, [loop.n]), strict=False))
    return np.hstack([graph.evaluate([start], given)[0], points[:, loop.n :]]) if start else points


def period_of(loop: ClosedLoop, points: Array) -> Fraction:
    """The sample time, or one that suits the loop at these points and divides any horizon."""
    if loop.time.period:
        return loop.time.exact_period or Fraction(loop.time.period)
    rate = _fastest_rate(Function(loop.variables, [loop.jacobian])(points).reshape(-1, loop.n, loop.n))
    rate = max(
        rate, np.nan_to_num(np.median(Function(loop.variables, [loop.speed])(points)), posinf=0), 1e-12
    )
    if horizon := loop.system.require.horizon:
        return horizon / max(math.ceil(min(horizon * rate, MAX_SAMPLES)), _LEAST_PERIODS)
    return Fraction(f"{1 / rate:.2g}")


def _fastest_rate(jacobians: Array) -> float:
    """The size of the fastest pole, at most of them."""
    poles = np.linalg.eigvals(np.nan_to_num(jacobians, posinf=0, neginf=0))
    return float(np.quantile(np.abs(poles).max(axis=1), 0.95))


class Trajectories:
    """`points` is indexed [start, sample, entry]. Each disturbance keeps the value that it starts with."""

    def __init__(self, loop: ClosedLoop, starts: Array, period: Fraction, samples: int) -> None:
        self.loop, self.period, steps = loop, period, 1 if loop.time.period else _STEPS_A_PERIOD
        step = Function(loop.variables, [loop.step(float(period) / steps)[0], *loop.variables[1:]])
        self.starts, whole = starts, loop.system.domain
        self.points = step.iterate(whole.wrap(starts), samples * steps, every=steps)
        self.counts = np.logical_and.accumulate(whole.contains(self.points[..., : loop.n]), axis=1)

    def values(self, output: Node) -> Array:
        """Of a graph of the loop's variables, the input and the time."""
        loop, (count, samples, _) = self.loop, self.points.shape
        times = np.broadcast_to(float(self.period) * np.arange(samples)[:, None], (count, samples, 1))
        applied = {loop.system.u: loop.parts.applied} if loop.parts.applied else {}
        function = Function([*loop.variables, TIME], graph.substitute([output], applied))
        return function(np.dstack([self.points, times]).reshape(count * samples, -1)).reshape(
            count, samples, -1
        )

    def end_where(self, arrived: np.ndarray) -> None:
        """Nothing counts after the first sample at which a trajectory has arrived."""
        self.counts[:, 1:] &= ~np.logical_or.accumulate(arrived, axis=1)[:, :-1]

    def margins(self) -> Array:
        """For each start, the most by which it breaks a requirement at a sample.

        Below zero, it breaks none.
        """
        asked, domain, samples = self.loop.system.require, self.loop.system.domain, self.points.shape[1]
        states, (low, high) = self.points[..., : domain.n], domain.limits.T
        worst = (np.maximum(low - states, states - high) / domain.widths).max(axis=2)
        for clause in (*asked.always, *asked.at_the_horizon):
            first = samples - 1 if clause in asked.at_the_horizon and clause not in asked.always else 0
            due = [k for k in range(first, samples) if clause.window.meets(k * self.period)]
            worst[:, due] = np.fmax(worst[:, due], self.values(clause.least_excess)[:, due, 0])
        until_it_leaves = np.roll(self.counts, 1, axis=1) | (np.arange(samples) == 0)
        return np.where(until_it_leaves & ~np.isnan(worst), worst, -np.inf).max(axis=1)

    @cached_property
    def registers(self) -> Array:
        """`points`, beside any input that is held."""
        is_held = self.loop.time.period and self.loop.system.inputs
        return np.dstack([self.points, self.values(self.loop.system.u)]) if is_held else self.points

    def spreads(self) -> Array:
        """Of each register: how far apart the trajectories get, or a little of how far they go."""
        rows = np.ma.masked_array(self.registers, ~self.counts[..., None] | ~np.isfinite(self.registers))
        apart, far = rows.ptp(axis=0).max(axis=0), rows.reshape(-1, rows.shape[2]).ptp(axis=0)
        spreads = np.maximum(apart, 1e-2 * far).filled(0.0)
        return np.where(spreads > 0, spreads, 1.0)

    def _plant_rate(self, rows: Array) -> float:
        loop, size = self.loop, self.loop.parts.dynamics.size
        variables = [*loop.variables, *[loop.system.u] * bool(loop.system.inputs)]
        slopes = Function(variables, [graph.jacobian(loop.parts.dynamics, loop.x)])(rows[:_RATE_POINTS])
        return _fastest_rate(slopes.reshape(-1, size, loop.n)[..., :size])

    def bounds(self, allowed: Array) -> JourneyBounds | None:
        """With a flow that adds about this much error to each state in a sample.

        None if it has no enclosure.
        """
        loop, plain = self.loop, JourneyBounds(self.period, self.points.shape[1] - 1)
        if not (orders := loop.time.flow_orders(loop.parts)):
            return plain
        size, order, widths = loop.parts.dynamics.size, orders[0], loop.domain.widths
        rows = self.registers[self.counts & np.isfinite(self.registers).all(axis=2)]
        if not len(rows):
            return None
        extremes = rows[np.append(rows.argmin(axis=0), rows.argmax(axis=0))]
        rows = np.vstack([extremes, rows[np.random.default_rng(0).integers(len(rows), size=_PADDING_POINTS)]])
        first = (
            math.ceil(_STEPS_A_PERIOD * self._plant_rate(rows) * self.period)
            if loop.time.period
            else _STEPS_A_PERIOD
        )
        coarse = FlowBounds(
            order, int(np.clip(first, 1, MOST_SUBSTEPS)), tuple((1e-12 * widths[:size]).tolist())
        )
        journey = Journey(loop, replace(plain, flow=coarse))
        found = Bounds([*loop.variables, *journey.held], journey.motion.strays)(rows, rows)
        if not (defined := np.isfinite(found.high).all(axis=1)).any():
            return None
        strays = np.maximum(-found.low, found.high)[defined].max(axis=0) / widths[:size]
        strays = np.maximum(strays, max(_LEAST_OF_MOST * strays.max(), 1e-12)) * widths[:size]
        error = coarse.substeps * (found.remainder[defined].mean(axis=0) / allowed[:size]).max()
        # A disturbance has an effect of its own, which no sub-step makes smaller.
        finer = min(error ** (1 / order), 4.0 if loop.domain.is_disturbed else math.inf)
        flow = replace(coarse, padding=tuple((_SPARE[order] * strays).tolist()))
        return replace(plain, flow=refined(flow, max(finer, 1.0), loop.domain.is_disturbed))


def refined(flow: FlowBounds, factor: float, is_disturbed: bool) -> FlowBounds:
    """With about that many times the sub-steps, and the padding that those then need."""
    substeps = min(math.ceil(flow.substeps * factor), MOST_SUBSTEPS)
    shrinkage = (flow.substeps / substeps) ** (1 if is_disturbed else flow.order)
    return FlowBounds(flow.order, substeps, tuple(shrinkage * each for each in flow.padding))
