"""A picture of a result: the region, V, the closed loop's flow, the target and the counter-example.

Everything is drawn from samples, with uncertain quantities at their nominal values.
"""

from __future__ import annotations

import io
import itertools
import math
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from certkit import graph
from certkit.claims.figures import in_full
from certkit.claims.statement import state_claim
from certkit.errors import InputError, require_type
from certkit.files import PathLike, require_writable, write_atomically
from certkit.graph import Array
from certkit.plot_trajectories import draw_trajectories, panel_count
from certkit.result import Result
from certkit.system.domain import Axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

FORMATS = (".png", ".svg", ".pdf")

_GRID, _CELL_GRID = 241, 720
_CELLS = "#d9efdc"
_MAX_PANELS = 6
_LETTERS_AN_INCH = 18
_REGION, _FILL, _TARGET, _FAILURE, _FLOW, _LEVELS = (
    "#0b5cad",
    "#cfe3f7",
    "#d97706",
    "#c1121f",
    "0.6",
    "#5b9bd5",
)


def require_plot_path(path: PathLike, *, overwrite: bool = False) -> None:
    """Refuse now what `write_plot` would refuse after the work."""
    require_type(path, str | os.PathLike, "a plot's file", "give its path")
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"{path}: not a format for a plot; end the name with {', '.join(FORMATS)}")
    require_writable(path, overwrite=overwrite)


def write_plot(result: Result, path: PathLike, *, overwrite: bool = False) -> None:
    """Draws `result` at `path`, as PNG, SVG or PDF. The file must be new unless `overwrite`.

    >>> certkit.write_plot(result, "region.png")
    """
    require_type(result, Result, "what is plotted", "give the result of verify, or run.result")
    require_plot_path(path, overwrite=overwrite)
    content = io.BytesIO()
    plot(result).savefig(content, format=Path(path).suffix[1:].lower(), dpi=150)
    write_atomically(path, content.getvalue(), overwrite=overwrite)


def plot(result: Result, planes: Sequence[tuple[int, int]] | None = None) -> Figure:
    """Above two states, a slice through the equilibrium for each pair of state indices in `planes`.

    A horizon, or a trajectory that fails, is drawn against time instead.
    """
    from matplotlib.figure import Figure

    system, claim = result.model.system, result.claim
    n = system.shown
    example = result.counterexample
    in_time = system.require.horizon is not None or bool(example and example.time is not None)
    planes = [] if in_time else planes or _default_planes(n)
    count = panel_count(result) if in_time else len(planes)
    columns = min(count, 3) or 1
    rows = math.ceil(count / columns) or 1
    size = (7.0, 6.2) if count < 2 else (4.2 * columns, (2.6 if in_time else 3.7) * rows + 1.5)
    figure = Figure(figsize=size, layout="constrained")
    panels, legend = figure.add_subfigure(figure.add_gridspec()[0]), dict[str, Any]()
    if in_time:
        draw_trajectories(panels, result, columns, legend)
    elif n == 1:
        _draw_line(panels, result, legend)
    for number, plane in enumerate(planes, start=1):
        _draw_plane(panels.add_subplot(rows, columns, number), result, plane, legend)
    title = f"{system.name}: {result.status}" + (f", {claim.kind}" if claim and result.proved else "")
    notes = ["slices through the equilibrium"] * (n > 2) + ["nominal flow"] * bool(system.uncertain)
    notes += ["nominal V"] * bool(system.domain.measured) + ["pending inputs at rest"] * bool(system.delay)
    notes = ["any disturbance is constant"] * system.domain.is_disturbed if in_time else notes
    figure.suptitle(title + (f" ({'; '.join(notes)})" if notes else ""), parse_math=False)
    if claim:
        words = textwrap.fill(
            str(state_claim(result.model.loop, claim, result.proved)), int(_LETTERS_AN_INCH * size[0])
        )
        figure.supxlabel(words, fontsize=7, color="0.25", parse_math=False)
    panels.legend(
        legend.values(), legend.keys(), loc="outside lower center", ncols=3, frameon=False, fontsize="small"
    )
    return figure


def _default_planes(n: int) -> list[tuple[int, int]]:
    if math.comb(n, 2) <= _MAX_PANELS:
        return list(itertools.combinations(range(n), 2))
    return [(min(first, n - 2), min(first + 1, n - 1)) for first in range(0, n, 2)][:_MAX_PANELS]


def _centre(result: Result) -> Array:
    return np.array(result.claim.centre if result.claim else result.model.system.equilibrium_state)


def _centre_name(result: Result) -> str:
    return "centre of the target" if result.claim and not result.claim.enclosure else "equilibrium"


def _view(result: Result) -> Array:
    """The box, or where the region is a small part of it, the region's surroundings."""
    box = result.model.system.box
    if result.extent is None:
        return box
    low, high = np.array(result.extent).T
    margin = np.where(high > low, 0.6 * (high - low), np.inf)
    return np.stack([np.maximum(low - margin, box[:, 0]), np.minimum(high + margin, box[:, 1])], axis=1)


def _sample(result: Result, states: Array) -> tuple[Array, Array]:
    """V and the motion: the derivative, or in discrete time the step. Undefined entries are NaN."""
    model, system = result.model, result.model.system
    value = model.certificate.value if model.certificate else math.nan
    both = system.nominal(graph.concat([value, model.loop.drift]))
    chunks = np.array_split(states.reshape(-1, len(system.states)), 32)
    values = np.concatenate([graph.evaluate([both], {system.x: chunk})[0] for chunk in chunks])
    values = np.where(np.isfinite(values), values, np.nan).reshape(*states.shape[:-1], -1)
    return values[..., 0], values[..., 1:]


def _in_cells(result: Result, states: Array) -> np.ndarray:
    assert result.claim
    assert result.claim.cells
    rows = result.model.lyapunov_loop.domain.wrap(states.reshape(-1, states.shape[-1]))
    return result.claim.cells.contain(rows).reshape(states.shape[:-1])


def _label(axis: Axis) -> str:
    return f"{axis.name} ({axis.unit})" if axis.unit else axis.name


def _draw_plane(axes: Axes, result: Result, plane: tuple[int, int], legend: dict[str, Any]) -> None:
    from matplotlib.colors import to_rgba
    from matplotlib.lines import Line2D
    from matplotlib.patches import Ellipse, Patch

    system, claim, chosen = result.model.system, result.claim, list(plane)
    centre, view = _centre(result), _view(result)[chosen]
    across, up = (np.linspace(low, high, _GRID) for low, high in view)
    states = np.tile(centre, (_GRID, _GRID, 1))
    states[..., chosen] = np.stack(np.meshgrid(across, up), axis=-1)
    value, motion = _sample(result, states)
    finite = value[np.isfinite(value)]

    if claim and claim.cells:
        ends = (np.linspace(low, high, _CELL_GRID + 1) for low, high in view)
        pixels = np.tile(centre, (_CELL_GRID, _CELL_GRID, 1))
        pixels[..., chosen] = np.stack(np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in ends)), axis=-1)
        image = _in_cells(result, pixels)[..., None] * np.array(to_rgba(_CELLS))
        axes.imshow(
            image, extent=(*view[0], *view[1]), origin="lower", aspect="auto", interpolation="nearest"
        )
        legend["proved cells"] = Patch(facecolor=_CELLS)
    if claim and finite.size and finite.min() < claim.level:
        axes.contourf(across, up, value, [finite.min() - 1, claim.level], colors=_FILL)
        axes.contour(across, up, value, [claim.level], colors=_REGION, linewidths=2, linestyles="-", zorder=3)
        legend[f"proved region, V <= {in_full(claim.level)}"] = Patch(facecolor=_FILL, edgecolor=_REGION)
    if finite.size and finite.min() < finite.max():
        lines = axes.contour(
            across, up, value, _levels(finite, result.level), colors=_LEVELS, linewidths=0.7, linestyles="-"
        )
        axes.clabel(lines, fmt="%.3g", fontsize=7)
        legend["levels of V"] = Line2D([], [], color=_LEVELS, linewidth=0.7)
    # A curve would suggest a trajectory, and those neither stay in a slice nor join the steps of a map.
    _draw_flow(axes, across, up, motion[..., chosen], arrows=bool(system.time.period) or len(centre) > 2)
    projected = " (projected)" if system.shown > 2 else ""
    legend[f"direction of motion{projected}"] = Line2D([], [], color=_FLOW, lw=0.7)

    if result.eps:
        width, height = 2 * np.array(result.eps)[chosen]
        ball = Ellipse(tuple(centre[chosen]), width, height, fill=False, color=_TARGET, lw=1.5, zorder=4)
        legend["target ball"] = axes.add_patch(ball)
    if claim and claim.final_level is not None and finite.size and finite.min() < claim.trapping_level:
        axes.contour(across, up, value, [claim.trapping_level], colors=_TARGET, linestyles="--", zorder=4)
        legend["final set"] = Line2D([], [], color=_TARGET, linestyle="--")
    (legend[_centre_name(result)],) = axes.plot(*centre[chosen], "k+", markersize=8, zorder=5)
    if example := result.counterexample:
        name = f"counter-example: {example.condition}{projected}"
        place = np.array(example.state)[chosen]
        inside = bool(((view[:, 0] <= place) & (place <= view[:, 1])).all())
        (legend[name],) = axes.plot(*place, "X", color=_FAILURE, ms=9, mec="w", zorder=6, clip_on=not inside)
    axes.set(xlim=view[0], ylim=view[1])
    axes.set_xlabel(_label(system.states[plane[0]]), parse_math=False)
    axes.set_ylabel(_label(system.states[plane[1]]), parse_math=False)


def _levels(values: Array, level: float | None) -> Array:
    """A few levels of V inside the region and a few outside, however small a part of the view it is."""
    parts = [values] if level is None else [values[values <= level], values[values > level]]
    return np.unique([np.quantile(part, [0.15, 0.4, 0.7]) for part in parts if part.size])


def _draw_flow(axes: Axes, across: Array, up: Array, motion: Array, *, arrows: bool) -> None:
    widths = np.array([np.ptp(across), np.ptp(up)])
    with np.errstate(all="ignore"):
        direction = np.ma.masked_invalid(motion / np.hypot(*(motion / widths).T).T[..., None])
    if arrows:
        few = slice(8, None, 16)
        steps = (0.04 * direction[few, few, k] for k in range(2))
        axes.quiver(across[few], up[few], *steps, color=_FLOW, angles="xy", scale_units="xy", scale=1)
    elif direction.count():
        components = direction[..., 0], direction[..., 1]
        axes.streamplot(across, up, *components, color=_FLOW, linewidth=0.6, density=0.9, arrowsize=0.7)


def _draw_line(figure: SubFigure, result: Result, legend: dict[str, Any]) -> None:
    system, claim = result.model.system, result.claim
    (centre, *pending), view = _centre(result), _view(result)[0]
    states = np.linspace(view[0], view[1], 2001)
    whole = np.column_stack([states, np.tile(pending, (len(states), 1))])
    value, motion = _sample(result, whole)
    top, bottom = figure.subplots(2, sharex=True)
    top.plot(states, value, color=_REGION)
    bottom.plot(states, motion[:, 0], color="0.3")
    bottom.axhline(0, color=_FLOW, linewidth=0.7)
    if claim and claim.final_level is not None:
        legend["level of the final set"] = top.axhline(claim.trapping_level, color=_TARGET, linestyle="--")
    for axes in (top, bottom):
        if claim and claim.cells:
            legend["proved cells"] = axes.fill_between(
                states,
                0,
                1,
                where=_in_cells(result, whole).tolist(),
                color=_CELLS,
                transform=axes.get_xaxis_transform(),
            )
        if claim:
            legend[f"proved region, V <= {in_full(claim.level)}"] = axes.fill_between(
                states, 0, 1, where=value <= claim.level, color=_FILL, transform=axes.get_xaxis_transform()
            )
        if result.eps:
            ends = centre - result.eps[0], centre + result.eps[0]
            legend["target ball"] = axes.axvspan(*ends, color=_TARGET, alpha=0.3, linewidth=0)
        legend[_centre_name(result)] = axes.axvline(centre, color="k", linewidth=0.8, linestyle=":")
        if example := result.counterexample:
            legend[f"counter-example: {example.condition}"] = axes.axvline(example.state[0], color=_FAILURE)
    top.set(ylabel="V", xlim=view)
    bottom.set_ylabel(f"change in {system.time.unit}")
    bottom.set_xlabel(_label(system.states[0]), parse_math=False)
