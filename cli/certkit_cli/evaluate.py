"""`certkit evaluate`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from certkit_cli import options
from certkit_cli.output import aligned, one_line, print_json
from certkit_cli.progress import ProgressDisplay

if TYPE_CHECKING:
    from certkit.evaluation import Evaluation

_COUNT = click.IntRange(min=1)
_TITLES = {"cost": "cost", "convergence_rate": "converged", "steps": "steps"}


@click.command()
@click.argument("paths", metavar="MODEL...", type=options.FILE, nargs=-1, required=True)
@options.system
@click.option(
    "--runs", type=_COUNT, default=50, show_default=True, metavar="N", help="Samples for the tests."
)
@click.option(
    "--episodes", type=_COUNT, default=500, show_default=True, metavar="N", help="Episodes in a run."
)
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seeds the initial states.")
@click.option("--csv", type=options.FILE, metavar="FILE", help="Write the means of every run.")
@options.force
@options.as_json
def command(
    paths: tuple[Path, ...],
    system: str | None,
    runs: int,
    episodes: int,
    seed: int,
    csv: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Simulate each MODEL from the same initial states, and compare cost, convergence rate and steps.

    MODEL is an ONNX file, a certificate in JSON, or the folder of a training run. It needs no V. These are
    measurements by simulation, not proofs.
    """
    from certkit.evaluation import evaluate
    from certkit.files import require_writable, write_atomically
    from certkit.graph.compiled.compiler import on_compilation
    from certkit.load import load_model
    from certkit.query import Progress
    from certkit.system.load import load_system

    if csv:
        require_writable(csv, overwrite=force)
    plant = None if system is None else load_system(system)
    files = [path / "model.onnx" if os.path.isfile(path / "model.onnx") else path for path in paths]
    models = {name: load_model(file, plant) for name, file in zip(_names(paths), files, strict=True)}
    with ProgressDisplay() as display, on_compilation(lambda: display(Progress("compiling the simulator"))):
        evaluation = evaluate(
            models,
            runs=runs,
            episodes=episodes,
            seed=seed,
            progress=lambda name, done: display(Progress(f"simulating {name}", done=done)),
        )
    if csv:
        write_atomically(csv, evaluation.to_csv().encode(errors="backslashreplace"), overwrite=force)
    if as_json:
        print_json(evaluation.to_dict())
    else:
        click.echo("\n".join([*_scores(evaluation), *_tests(evaluation)]))


def _names(paths: Sequence[Path]) -> list[str]:
    """The paths as they were given, with a number where one is repeated."""
    names: list[str] = []
    for position, path in enumerate(paths, start=1):
        names.append(f"{path} ({position})" if str(path) in names else str(path))
    return names


def _scores(evaluation: Evaluation) -> list[str]:
    from certkit.evaluation.wording import describe, percentage, spread

    rows = [["controller", *_TITLES.values(), "final distance"]]
    notes = describe(evaluation.protocol)
    for score in evaluation.scores:
        cost, steps = (spread(score, metric, "+-") for metric in ("cost", "steps"))
        rate = percentage(score.mean("convergence_rate"))
        rows.append([score.name, cost, rate, steps, f"{score.final_distance:.2g}"])
        if score.divergence_rate:
            share = percentage(score.divergence_rate)
            notes.append(("note", f"{share} of the episodes of {score.name} diverge or become undefined."))
    title = (
        f"{evaluation.protocol.system.name}: {evaluation.runs:,} runs of {evaluation.episodes:,} episodes, "
        f"seed {evaluation.seed}; mean +- standard deviation between runs"
    )
    return [one_line(title), *aligned(notes), "", *table(rows, 1)]


def _tests(evaluation: Evaluation) -> list[str]:
    if len(evaluation.scores) < 2 or evaluation.runs < 2:
        return []
    from certkit.evaluation.wording import p_value

    pairs = [["metric", "first", "second", "difference", "Welch p", "paired p"]]
    checks = [["metric", "least Shapiro-Wilk p", "Levene p"]]
    for metric, tests in evaluation.statistics.items():
        for pair in tests.pairs:
            if pair.difference is not None and (pair.welch is not None or pair.paired is not None):
                share = metric == "convergence_rate"
                difference = f"{pair.difference:+.2%}" if share else f"{pair.difference:+.4g}"
                p_values = map(p_value, (pair.welch_holm, pair.paired_holm))
                pairs.append([_TITLES[metric], pair.first, pair.second, difference, *p_values])
        if tests.least_shapiro is not None:
            checks.append([_TITLES[metric], p_value(tests.least_shapiro), p_value(tests.levene)])
    lines = ["", "Differences, first less second, with Holm's correction", *table(pairs, 3)]
    assumptions = ["", "Normality and equal variances of the runs", *table(checks, 1)]
    return lines * (len(pairs) > 1) + assumptions * (len(checks) > 1)


def table(rows: Sequence[Sequence[str]], labels: int) -> list[str]:
    """The first `labels` columns are set flush left, and the others flush right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    layout = "".join(f"  {{:{'<' if k < labels else '>'}{width}}}" for k, width in enumerate(widths))
    return [layout.format(*row) for row in cells]
