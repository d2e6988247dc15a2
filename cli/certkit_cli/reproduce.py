"""`certkit reproduce`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from certkit_cli import options
from certkit_cli.errors import ExitStatus
from certkit_cli.evaluate import table
from certkit_cli.output import one_line, print_json
from certkit_cli.progress import ProgressDisplay


def _budget_option(name: str, most: int, text: str) -> Callable[[Any], Any]:
    return click.option(f"--{name}", type=click.IntRange(1, most), metavar="N", help=text)


@click.command()
@click.option("--out", type=options.FILE, metavar="DIR", help="[default: runs/reproduction, or ...-quick]")
@click.option("--quick", is_flag=True, help="A small budget, for a first look within ten minutes.")
@_budget_option("updates", 10**8, "Gradient steps of each TD3 and LAS-TD3.")
@_budget_option("rounds", 1000, "Most rounds of each of the thesis's LAC and LDP.")
@_budget_option("seeds", 100, "Training seeds of each ablation.")
@_budget_option("runs", 1000, "Runs of the evaluation.")
@_budget_option("episodes", 10_000, "Episodes in a run.")
@click.option(
    "--only", multiple=True, metavar="JOB", help="Run only these jobs, as in 'las-td3*'. Repeatable."
)
@options.scheduler
@click.option("--force", is_flag=True, help="Replace the report of another budget. Its jobs are kept.")
@options.as_json
def command(
    out: Path | None,
    quick: bool,
    only: tuple[str, ...],
    scheduler: str | None,
    force: bool,
    as_json: bool,
    **changes: int | None,
) -> ExitStatus | None:
    """Train and evaluate every controller of the thesis, and write its tables and figures to DIR/report.html.

    The default budget takes up to an hour of CPU time, shared over the cores. Each finished job is kept, so
    repeating the command goes on where it stopped.
    """
    from certkit.query import Progress
    from certkit_controllers.reproduction.plan import FULL, QUICK
    from certkit_controllers.reproduction.reproduce import reproduce
    from certkit_controllers.reproduction.tables import performance

    given = {name: value for name, value in changes.items() if value is not None}
    budget = (QUICK if quick else FULL).model_copy(update=given)
    out = out or Path("runs", "reproduction-quick" if quick else "reproduction")
    with ProgressDisplay() as display:

        def show(news: str, done: int, total: int) -> None:
            display.note(one_line(f"[{done}/{total}] {news}"))
            display(Progress("running jobs" if done < total else "writing the report", done=done / total))

        try:
            run = reproduce(out, budget, only=only, force=force, scheduler=scheduler, progress=show)
        except KeyboardInterrupt:
            display.note("certkit: the finished jobs are kept; repeat the command to go on")
            raise
    results = run.results
    if as_json:
        from certkit.evaluation.scores import summary

        print_json(
            {
                "format": 1,
                "report": str(run.report),
                "controllers": [summary(each.score, results.protocol) for each in results.outcomes.values()],
                "missing": results.missing,
                "refused": run.refusals,
                "budget": budget.model_dump(),
                "cpu_seconds": results.cpu_seconds,
            }
        )
    else:
        shown = performance(results)
        rows = [[cell.replace("\u00b1", "+-") for cell in row] for row in (shown.header, *shown.rows)]
        lacking = f", without {len(results.missing)} of its {len(results.jobs)} jobs" * bool(results.missing)
        click.echo("\n".join([shown.title, *table(rows, 1), one_line(f"wrote {run.report}{lacking}")]))
    return ExitStatus.BAD_INPUT if run.refusals else None
