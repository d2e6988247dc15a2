"""Figures 4.1 to 4.6, and the course of training in the ablations. All are drawn from samples."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from certkit.evaluation import initial_states, trajectories
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.model import Model
from certkit_controllers.reproduction.plan import EVALUATION_SEED
from certkit_controllers.reproduction.results import HEADLINE, Results, area
from certkit_controllers.reproduction.tables import ABLATION_LABELS, rounded_down

_EPISODES, _EVERY, _GRID = 500, 10, 241
_AXES = ("\u03b8 (rad)", "\u03c9 (rad/s)")
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = dict(
    zip(HEADLINE, ("#000000", "#cc79a7", "#e69f00", "#009e73", "#0072b2", "#56b4e9", "#d55e00"), strict=True)
)


@dataclass(frozen=True)
class Picture:
    """`thesis` says what the thesis reports of its own figure."""

    name: str
    title: str
    png: bytes
    caption: str
    thesis: str = ""


def certificates(results: Results) -> list[Picture]:
    said = {
        "LQR": "A quadratic bowl, with a small ellipse proved, at level 1.15.",
        "LAC": "A smooth surface, proved up to level 0.96, which nearly fills the box.",
        "LDP": "Hardly different from LAC's, with rounder contours near the origin; level 0.95.",
    }
    return [
        Picture(
            f"figure-4.{number}",
            f"Figure 4.{number}: the certificate of {label}",
            _png(_surface(results.models[label])),
            "The certificate over the box. The red line bounds the proved region.",
            said[label],
        )
        for number, label in enumerate(said, start=1)
        if label in results.models
    ]


def regions(results: Results) -> list[Picture]:
    figure, handles = Figure(figsize=(8, 4.8), layout="constrained"), {}
    axes = figure.add_subplot(xlabel=_AXES[0], ylabel=_AXES[1])
    for label, model in results.models.items():
        if model.claim:
            style: Any = "-" if label in ("LQR", "LAC", "LDP") else "--"
            axes.contour(*_on_grid(model), [model.claim.level], colors=_COLOURS[label], linestyles=style)
            name = f"{label}: {area(results.headline[label]):.1f}"
            handles[name] = Line2D([], [], color=_COLOURS[label], linestyle=style)
    if not handles:
        return []
    figure.legend(handles.values(), handles.keys(), loc="outside right center", frameon=False, title="Area")
    caption = "The edges of the proved regions. Where a line meets the box, the box's face closes the region."
    said = "LAC and LDP have very similar regions, both far larger than the LQR's."
    return [Picture("figure-4.4", "Figure 4.4: the proved regions", _png(figure), caption, said)]


def responses(results: Results) -> list[Picture]:
    protocol = results.protocol
    starts = initial_states(protocol.system, _EPISODES, EVALUATION_SEED + 1)
    paths = {
        label: trajectories(protocol, m.controller, starts, _EVERY) for label, m in results.models.items()
    }
    said = (
        "LDP reaches zero quickly, LQR and LAC slowly; LAS-TD3 overshoots, and TD3 rests near -0.21 rad.",
        "TD3 and LAS-TD3 overshoot widely at the start, and LDP hardly at all.",
    )
    caption = (
        f"Mean and standard deviation over {_EPISODES} new episodes. Starts on either side cancel in the "
        "mean, so the last panel shows the median size, on a logarithmic scale."
    )
    return [
        Picture(
            f"figure-4.{5 + state}",
            f"Figure 4.{5 + state}: the {name} over time",
            _png(_response({label: path[..., state] for label, path in paths.items()}, _AXES[state])),
            caption,
            said[state],
        )
        for state, name in enumerate(("angle", "angular velocity"))
        if paths
    ]


def ablations(results: Results) -> list[Picture]:
    figure = Figure(figsize=(9, 3), layout="constrained")
    panels = figure.subplots(1, len(ABLATION_LABELS), sharex=True, sharey=True)
    for axes, (name, label) in zip(panels, ABLATION_LABELS.items(), strict=True):
        for seed, outcome in enumerate(results.seeds(name)):
            if outcome:
                rounds = [(record.number, record.volume) for record in outcome.history]
                axes.plot(*zip(*rounds, strict=True), "o-", color=f"C{seed}", markersize=3, linewidth=1)
        axes.set(title=label, xlabel="round")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if not any(axes.lines for axes in panels):
        return []
    panels[0].set_ylabel("proved area")
    caption = "One line for each seed. A run keeps its best round."
    return [Picture("ablations", "The proved area after each round of training", _png(figure), caption)]


def _on_grid(model: Model) -> tuple[Array, Array, Array]:
    assert model.certificate is not None
    across, up = np.meshgrid(*(np.linspace(low, high, _GRID) for low, high in model.system.box))
    values = Function([model.system.x], [model.certificate.value])(np.column_stack([across.flat, up.flat]))
    return across, up, values.reshape(across.shape)


def _surface(model: Model) -> Figure:
    figure, grid = Figure(figsize=(9, 3.8), layout="constrained"), _on_grid(model)
    solid: Any = figure.add_subplot(1, 2, 1, projection="3d", xlabel=_AXES[0], ylabel=_AXES[1])
    solid.plot_surface(*grid, cmap="viridis", rcount=40, ccount=40, linewidth=0, antialiased=False)
    solid.view_init(elev=35, azim=-50)
    solid.set_box_aspect(None, zoom=0.9)
    flat = figure.add_subplot(1, 2, 2, xlabel=_AXES[0], ylabel=_AXES[1])
    figure.colorbar(flat.contourf(*grid, levels=12, cmap="viridis"))
    if model.claim:
        flat.contour(*grid, [model.claim.level], colors="#e8112d", linewidths=2)
    flat.set_title(f"proved level {rounded_down(model.claim.level, 4)}" if model.claim else "nothing proved")
    return figure


def _response(paths: dict[str, Array], name: str) -> Figure:
    figure = Figure(figsize=(10, 5), layout="constrained")
    panels = figure.subplots(2, 4, sharex=True).ravel()
    sizes = panels[-1]
    for axes, label in zip(panels, HEADLINE, strict=False):
        axes.set_title(label, fontsize=10)
        axes.sharey(panels[0])
        if label in paths:
            path = paths[label]
            mean, deviation, steps = path.mean(axis=0), path.std(axis=0), np.arange(path.shape[1]) * _EVERY
            axes.fill_between(
                steps, mean - deviation, mean + deviation, color=_COLOURS[label], alpha=0.25, lw=0
            )
            axes.plot(steps, mean, color=_COLOURS[label])
            sizes.semilogy(steps, np.median(np.abs(path), axis=0), color=_COLOURS[label], linewidth=1.2)
    sizes.set_title("median size", fontsize=10)
    sizes.set_ylim(1e-6, 10)
    figure.supxlabel("step", fontsize=10)
    figure.supylabel(name, fontsize=10)
    return figure


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100, pil_kwargs={"optimize": True})
    return content.getvalue()
