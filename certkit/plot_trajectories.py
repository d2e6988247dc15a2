"""Simulated trajectories against time: from the initial set, and from a start that breaks a requirement."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from certkit.claims.following.arrivals import Arrivals
from certkit.graph import Array
from certkit.result import Result
from certkit.search.trajectories import Trajectories, as_states, period_of, starts_in

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

RUNS, FAILURE = "#5b9bd5", "#c1121f"
MOST_PANELS = 12
_STARTS, _AFTERWARDS = 32, 1.2


def panel_count(result: Result) -> int:
    system = result.model.system
    return min(system.shown + bool(system.require.always), MOST_PANELS)


def draw_trajectories(figure: SubFigure, result: Result, columns: int, legend: dict[str, Any]) -> None:
    system, example, count = result.model.system, result.counterexample, panel_count(result)
    runs = _simulated(result)
    times = float(runs.period) * np.arange(runs.points.shape[1])
    curves = [(axis.name, runs.points[..., k]) for k, axis in enumerate(system.states[: system.shown])]
    if system.require.always:
        curves.insert(0, ("always fails above 0", _worst_excess(runs)))
    for number, (name, values) in enumerate(curves[:count], start=1):
        axes = figure.add_subplot(math.ceil(count / columns), columns, number)
        legend["simulated from the initial set"] = axes.plot(times, values[:_STARTS].T, color=RUNS, lw=0.6)[0]
        if example and example.time is not None:
            legend["confirmed to fail"] = axes.plot(times, values[-1], color=FAILURE, lw=1.6)[0]
            legend[f"{example.condition} fails"] = axes.axvline(example.time, color=FAILURE, ls=":")
        limits = system.box[system.state_names.index(name)] if name in system.state_names else [0.0]
        view = axes.get_ylim()
        for limit in limits:
            legend["limit"] = axes.axhline(limit, color="0.3", ls="--", lw=0.8)
        axes.set(xlabel="t", xlim=(0, times[-1]), ylim=view)
        axes.set_ylabel(name, parse_math=False)


def _simulated(result: Result) -> Trajectories:
    loop, example, horizon = result.model.loop, result.counterexample, result.model.system.require.horizon
    initial = Arrivals.to_the_horizon(loop)
    starts = as_states(loop, initial.start, starts_in(initial.box, _STARTS, np.random.default_rng(0)))
    starts = np.vstack([starts, *([[*example.state, *example.uncertain]] if example else [])])
    period = period_of(loop, starts)
    duration = horizon or _AFTERWARDS * ((example and example.time) or 0) + period
    return Trajectories(loop, starts, period, math.ceil(duration / period))


def _worst_excess(runs: Trajectories) -> Array:
    """Of the clauses that are due at each sample."""
    samples = range(runs.points.shape[1])
    return reduce(
        np.fmax,
        (
            np.where(
                [clause.window.meets(k * runs.period) for k in samples],
                runs.values(clause.least_excess)[..., 0],
                np.nan,
            )
            for clause in runs.loop.system.require.always
        ),
    )
