"""`certkit certify`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from certkit_cli import options
from certkit_cli.errors import ExitStatus
from certkit_cli.output import one_line
from certkit_cli.summary import size_word
from certkit_cli.train import (
    TrainingDisplay,
    after_loading,
    check_plot,
    new_folder,
    parse_settings,
    report_run,
    with_run_options,
)

if TYPE_CHECKING:
    from certkit.training.certify import Certification


@click.command()
@click.argument("policy", required=False, type=options.FILE)
@options.system
@click.option(
    "--set", "changes", multiple=True, metavar="NAME=VALUE", help="A setting, such as hidden=32,32."
)
@with_run_options
def command(
    policy: Path | None,
    system: str | None,
    changes: tuple[str, ...],
    out: Path | None,
    plot: Path | None,
    force: bool,
    as_json: bool,
    **run_options: Any,
) -> ExitStatus:
    """Find where the loop under POLICY settles, learn a certificate, and prove the largest region.

    POLICY is an ONNX file, and is not changed. Leave it out for a system with no inputs, or with a formula
    for them under [policy]. The best round is written to DIR/model.onnx and DIR/certificate.json, and is kept
    on Ctrl-C.
    """
    started = time.monotonic()
    from certkit.training.certify import certify, frozen_model

    settings = parse_settings(changes)
    model = frozen_model(policy, system)
    check_plot(plot, out, force)
    if out is None and not run_options["resume"]:
        out = new_folder(f"{model.system.name}-certify")
    with TrainingDisplay() as display:
        found = certify(
            model, settings=settings, out=out, progress=display.show, **after_loading(run_options, started)
        )
    status = report_run(found, plot, force, as_json)
    for line in () if as_json else _closing_lines(found):
        click.echo(one_line(line))
    return status


def _closing_lines(found: Certification) -> list[str]:
    basin, volume, system = found.basin, found.result.volume, found.model.system
    size, lines = size_word(system.shown), []
    if basin:
        values = ", at each of the uncertain values tried" if system.uncertain else ""
        line = (
            f"Simulated {size}: {basin.volume:.4g} +- {basin.error:.2g} stays in the box and arrives{values}."
        )
        if basin.undecided > basin.error:
            line += f" Another {basin.undecided:.3g} stays in it, but settles elsewhere or too slowly."
        if basin.beyond:
            line += f" Another {basin.beyond:.3g} arrives after leaving the box, which no claim allows; "
            line += "widen the box, or mark an angle as periodic."
        lines.append(line)
    elif found.settling and found.settling.is_too_stiff:
        lines.append(f"The loop's poles are too far apart to simulate its {size}.")
    if volume and found.share:
        lines.append(
            f"The proved region's {size}, about {volume.estimate:.4g}, is {found.share:.1%} of all "
            "that arrives."
        )
    notice = found.settling and found.settling.notice
    if notice and notice not in found.result.reason:
        lines.append(f"Note: {notice}.")
    return lines
