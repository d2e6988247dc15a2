"""`certkit check`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from certkit_cli import options
from certkit_cli.errors import ExitStatus
from certkit_cli.output import aligned, one_line, print_json
from certkit_cli.progress import ProgressDisplay

if TYPE_CHECKING:
    from certkit.checker.check import Verdict

_STATUS = {"accepted": ExitStatus.PROVED, "rejected": ExitStatus.REFUTED, "unknown": ExitStatus.UNKNOWN}


@click.command(epilog="Exit status: 0 accepted, 1 rejected, 2 bad input, 3 out of time.")
@click.argument("path", metavar="CERT.json", type=options.FILE)
@click.option(
    "--timeout",
    type=options.Number(positive=True),
    default=3600,
    show_default=True,
    metavar="SECONDS",
    help="Stop then, with no verdict.",
)
@options.scheduler
@options.as_json
def command(path: Path, timeout: float, scheduler: str | None, as_json: bool) -> ExitStatus:
    """Replay the proof in CERT.json in ball arithmetic, independently of the verifier that made it."""
    from certkit.checker.check import check
    from certkit.errors import InputError

    if path.suffix.lower() == ".onnx":
        raise InputError(
            f"{path}: an ONNX file holds no proof; write one with `certkit verify --out CERT.json`"
        )
    with ProgressDisplay() as progress:
        verdict = check(path, timeout=timeout, scheduler=scheduler, progress=progress)
    if as_json:
        print_json(verdict.to_dict())
    else:
        click.echo("\n".join(_lines(verdict)))
    return _STATUS[verdict.status]


def _lines(verdict: Verdict) -> list[str]:
    fields = verdict.to_dict()
    subject = f" for {fields['system']} ({fields['claim']})" if verdict.model else ""
    lines = [one_line(f"{verdict.status.upper()}{subject}: {verdict.reason}")]
    if verdict.model:
        system = [line for line in verdict.model.system.text.split("\n") if line.strip()]
        lines += aligned(
            [
                ("claim" if verdict.accepted else "not shown", fields["statement"]),
                ("work", f"{verdict.boxes:,} boxes, {verdict.seconds:.2f} s"),
                *(("" if number else "system", line) for number, line in enumerate(system)),
            ]
        )
    return lines
