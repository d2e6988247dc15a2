"""Progress, on standard error: a live line on a terminal, and elsewhere only what explains a wait."""

from __future__ import annotations

import contextlib
import math
import sys
from typing import TYPE_CHECKING, Self

import click

from certkit_cli.output import one_line

if TYPE_CHECKING:
    import rich.progress

    from certkit.query import Progress


class ProgressDisplay:
    """Use as `with ProgressDisplay() as progress: verify(model, progress=progress)`."""

    def __init__(self) -> None:
        self._live: rich.progress.Progress | None = None
        self._announced = False

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._live = _live_line()
            self._live.add_task("starting", total=None, detail="")
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, progress: Progress) -> None:
        if progress.stage.startswith("compiling") and not self._announced:
            self._announced = True
            self.note(f"certkit: {progress.stage} (the result is cached, so later runs start at once)")
        if self._live:
            share = "" if progress.done is None else f"{progress.done:.1%}"
            boxes = f"{progress.boxes:,} boxes" if progress.boxes else ""
            detail = "  ".join(filter(None, (share, boxes, _time_left(progress.seconds_left))))
            self._live.update(self._live.task_ids[0], description=one_line(progress.stage), detail=detail)

    def note(self, line: str) -> None:
        """Print a line that stays."""
        if self._live:
            self._live.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            with contextlib.suppress(OSError):  # A full log is no reason to give up a proof.
                click.echo(line, err=True)


def _time_left(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return ""
    units = ((86_400, "days"), (3_600, "h"), (60, "min"))
    length, unit = next((each for each in units if seconds >= 2 * each[0]), (1, "s"))
    return f"about {seconds / length:,.0f} {unit} left"


def _live_line() -> rich.progress.Progress:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    return Progress(
        SpinnerColumn("line"),
        TextColumn("{task.description}  {task.fields[detail]}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
