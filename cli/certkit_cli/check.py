"""`certkit check`."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from certkit_cli import options
from certkit_cli.errors import ExitStatus
from certkit_cli.output import aligned, one_line, print_json
from certkit_cli.progress import ProgressDisplay

if TYPE_CHECKING:
    from certkit.checker.check import Verdict
    from certkit.result import Result

_STATUS = {"accepted": ExitStatus.PROVED, "rejected": ExitStatus.REFUTED, "unknown": ExitStatus.UNKNOWN}

_SECONDS_TO_LIFT = 3.0


@click.command(epilog="Exit status: 0 accepted, 1 rejected, 2 bad input, 3 out of time.")
@click.argument("path", metavar="CERT", type=options.FILE)
@click.option("--system", metavar="NAME|FILE", help="Reject a certificate that is about another plant.")
@click.option("--arb", is_flag=True, help="Do all arithmetic in Arb, which is hundreds of times slower.")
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
def command(
    path: Path, system: str | None, arb: bool, timeout: float, scheduler: str | None, as_json: bool
) -> ExitStatus:
    """Replay the proof in CERT, as JSON or ONNX, in arithmetic that is independent of the verifier."""
    from certkit.checker.check import check

    with ProgressDisplay() as progress:
        verdict = check(path, system=system, arb=arb, timeout=timeout, scheduler=scheduler, progress=progress)
    if as_json:
        print_json(verdict.to_dict())
    else:
        click.echo("\n".join(_lines(verdict)))
    return _STATUS[verdict.status]


def how_to_check(result: Result, folder: Path) -> str:
    from certkit.checker.duration import expected_seconds
    from certkit.training.folder import RunFolder

    assert result.proof
    trees, seconds = result.proof.subdivisions.values(), None
    if trees and all(tree.method == "lifted" for tree in trees):
        # A cell takes the checker about as long as the verifier. Asking it would take seconds.
        seconds = _SECONDS_TO_LIFT + result.seconds * sum(tree.boxes for tree in trees) / max(result.boxes, 1)
    seconds = seconds or expected_seconds(replace(result.model, claim=result.claim), result.proof)
    command = f"certkit check {shlex.quote(str(RunFolder(folder).certificate))}"
    if seconds is None:
        return f"To check this independently, with a search of its own: {command}"
    duration = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:,.0f} minutes"
    return f"To check this independently, in about {duration}: {command}"


def _lines(verdict: Verdict) -> list[str]:
    from certkit.claims.statement import state_claim

    if not (verdict.model and verdict.model.claim):
        return [one_line(f"{verdict.status.upper()}: {verdict.reason}")]
    system, claim = verdict.model.system, verdict.model.claim
    statement = state_claim(verdict.model.loop, claim, verdict.accepted)
    text = [line for line in system.text.split("\n") if line.strip()]
    rows = [
        ("claim" if verdict.accepted else "not shown", statement.sentence),
        *statement.terms.items(),
        *statement.assumptions,
        ("work", f"{verdict.boxes:,} boxes, {verdict.seconds:.2f} s"),
        *(("" if number else "system", line) for number, line in enumerate(text)),
    ]
    return [
        one_line(f"{verdict.status.upper()} for {system.name} ({claim.kind}): {verdict.reason}"),
        *aligned(rows),
    ]
