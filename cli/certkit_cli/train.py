"""`certkit train`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from certkit_cli import options
from certkit_cli.check import how_to_check
from certkit_cli.errors import ExitStatus
from certkit_cli.output import aligned, one_line, print_json
from certkit_cli.progress import ProgressDisplay
from certkit_cli.summary import report

if TYPE_CHECKING:
    from certkit.training.loop import Run, TrainingProgress
    from certkit.training.trainer import Settings

_ENDINGS = {
    "finished": "there was nothing more to gain or to try",
    "stalled": "the last ones gained nothing (--set patience)",
    "rounds": "that is the most allowed (--set rounds)",
    "boxes": "proofs had become too long (--set boxes, --timeout)",
}
_RUN_OPTIONS = (
    click.option(
        "--certificate",
        metavar="FAMILY",
        type=str.lower,
        help="The family of V: quadratic, zubov, blended or warped.  [default: by the number of states]",
    ),
    click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, metavar="N"),
    click.option(
        "--out", type=options.FILE, metavar="DIR", help="The run's folder.  [default: new, in runs/]"
    ),
    click.option("--resume", is_flag=True, help="Continue the run in --out. Repeat its other options."),
    options.eps,
    options.backend,
    options.counterexamples,
    click.option(
        "--timeout",
        type=options.Number(positive=True),
        metavar="SECONDS",
        help="End the run then, and keep its best round.  [default: none, but 600 for each proof]",
    ),
    options.plot,
    click.option("--force", is_flag=True, help="Replace the plot if it exists. A run is never replaced."),
    options.as_json,
)


def after_loading(run_options: dict[str, Any], started: float) -> dict[str, Any]:
    """The options, with what has been spent since `started` taken off the timeout: torch is slow to load."""
    timeout = run_options["timeout"]
    return run_options | {"timeout": timeout and max(timeout - (time.monotonic() - started), 1e-3)}


def with_run_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_RUN_OPTIONS):
        function = option(function)
    return function


@click.command()
@click.argument("method")
@click.option(
    "--system", default="pendulum", show_default=True, metavar="NAME|FILE", help="The plant to control."
)
@click.option("--preset", metavar="NAME", help="`paper` is the thesis's method and settings.")
@click.option("--settings", "settings_file", type=options.FILE, metavar="FILE", help="Settings, as TOML.")
@click.option("--set", "changes", multiple=True, metavar="NAME=VALUE", help="One setting. Repeat for more.")
@click.option("--list-settings", is_flag=True, help="Print the settings in effect, and do not train.")
@with_run_options
def command(
    method: str,
    system: str,
    preset: str | None,
    settings_file: Path | None,
    changes: tuple[str, ...],
    list_settings: bool,
    out: Path | None,
    plot: Path | None,
    force: bool,
    as_json: bool,
    **run_options: Any,
) -> ExitStatus | None:
    """Train a controller and its certificate, and prove the largest region.

    METHOD is ldp, lac, nlc, lqr or any other installed trainer. The best round is written to DIR/model.onnx
    and DIR/certificate.json, and is kept on Ctrl-C.
    """
    started = time.monotonic()
    from certkit.system.load import load_system
    from certkit.training.plugins import find_trainer, make_settings, read_settings, with_family

    given = (read_settings(settings_file) if settings_file else {}) | parse_settings(changes)
    plant = load_system(system)
    check_plot(plot, out, force)
    trainer = find_trainer(method)
    settings = make_settings(trainer, plant, preset, with_family(given, run_options["certificate"]))
    if list_settings:
        _print_settings(settings, trainer.unread(plant, settings), as_json)
        return None
    if out is None and not run_options["resume"]:
        out = new_folder(f"{plant.name}-{method}")

    from certkit.training.loop import train

    with TrainingDisplay() as display:
        run = train(
            trainer,
            plant,
            preset=preset,
            settings=given,
            out=out,
            progress=display.show,
            **after_loading(run_options, started),
        )
    if plant.policy.is_given:
        click.echo(
            "certkit: [policy] is for a controller of your own; the trained one does not use it", err=True
        )
    return report_run(run, plot, force, as_json)


class TrainingDisplay(ProgressDisplay):
    """A live line with the losses, and a line that stays for each round."""

    def show(self, event: TrainingProgress) -> None:
        from certkit.query import Progress

        if event.proof:
            self(event.proof)
        elif event.stage == "done":
            last = event.history[-1]
            found = (
                f"level {last.level!r}, volume about {last.volume:.5g}"
                if last.level is not None
                else last.status
                if last.status != "unknown"
                else "nothing proved"
                if last.boxes or not any(each.claim for each in event.history)
                else "no better than the best"
            )
            self.note(f"round {last.number}: {found} ({last.boxes:,} boxes, {last.seconds:.1f} s)")
        else:
            losses = "".join(f"  {name} {value:.2g}" for name, value in event.losses.items())
            done = event.step / event.steps if event.steps else None
            self(Progress(f"round {event.round}: {event.stage}{losses}", done=done))


def check_plot(plot: Path | None, out: Path | None, force: bool) -> None:
    from certkit.plot import require_plot_path

    if plot:
        if out and out.resolve().is_relative_to(plot.resolve()):
            raise click.UsageError("--out is a folder, so --plot needs another name.")
        require_plot_path(plot, overwrite=force)


def new_folder(name: str) -> Path:
    """A folder in runs/ that is this command's alone."""
    from certkit.training import folder

    return click.get_current_context().with_resource(folder.new_folder(name))


def report_run(run: Run, plot: Path | None, force: bool, as_json: bool) -> ExitStatus:
    written = list(run.files)
    if plot and run.model.certificate and run.ending != "interrupted":
        from certkit.plot import write_plot

        write_plot(run.result, plot, overwrite=force)
        written.append(plot)
    elif plot:
        click.echo(f"certkit: {plot} is not drawn, since the run gave no final certificate", err=True)
    status = report(run.result, as_json=as_json, written=written, extra=run.to_dict(), rows=_method_rows(run))
    if not as_json and run.folder and run.result.proof:
        click.echo(one_line(how_to_check(run.result, run.folder)))
    if run.ending in ("interrupted", "timeout") and run.history:
        cause = "interrupted" if run.ending == "interrupted" else "out of time"
        longer = " and a longer --timeout" if run.ending == "timeout" else ""
        advice = f"continue with --resume --out {run.folder}{longer}"
        click.echo(f"certkit: {cause}; this is the best round so far; {advice}", err=True)
    return ExitStatus.INTERRUPTED if run.ending == "interrupted" else status


def _method_rows(run: Run) -> list[tuple[str, str]]:
    from certkit.certificate import FAMILIES

    certificate, rows = run.model.certificate, [("algorithm", run.algorithm)] if run.algorithm else []
    if certificate and certificate.kind in FAMILIES.classes:
        rows.append(("V", f"{certificate.kind}: {FAMILIES[certificate.kind].words}"))
    if run.ending in _ENDINGS:
        rows.append(("stopped", f"after {len(run.history)} round(s): {_ENDINGS[run.ending]}"))
    return rows


def parse_settings(changes: tuple[str, ...]) -> dict[str, Any]:
    settings = dict(map(_parse_setting, changes))
    if len(settings) < len(changes):
        raise click.BadParameter("a setting is given twice; keep one.", param_hint="--set")
    return settings


def _parse_setting(text: str) -> tuple[str, Any]:
    """The value is TOML, and may also be a bare word or a list without its brackets."""
    from certkit.errors import InputError
    from certkit.system.document import read_document

    name, equals, value = (part.strip() for part in text.partition("="))
    if not name or not equals:
        raise click.BadParameter(f"{text!r} is not NAME=VALUE, as in beta=0.9.", param_hint="--set")
    for spelling in (value, f"[{value}]"):
        with contextlib.suppress(InputError):
            return name, read_document(f"value = {spelling}")["value"]
    return name, value


def _print_settings(settings: Settings, unread: set[str], as_json: bool) -> None:
    import json

    values = settings.model_dump(mode="json", exclude=unread)
    if as_json:
        print_json(values)
        return
    fields = type(settings).model_fields
    rows = [
        (
            f"# {name} =" if value is None else f"{name} = {json.dumps(value)}",
            f"# {fields[name].description or ''}",
        )
        for name, value in values.items()
    ]
    click.echo("\n".join(aligned(rows)))
