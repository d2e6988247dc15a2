"""Runs the jobs that a folder still lacks, and writes the report."""

import contextlib
import fnmatch
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from certkit.errors import InputError
from certkit.files import PathLike
from certkit.system.names import suggestion
from certkit_controllers.reproduction.folder import Folder
from certkit_controllers.reproduction.plan import FULL, Budget, Experiment, plan
from certkit_controllers.reproduction.pool import as_they_finish
from certkit_controllers.reproduction.report import REPORT, report_files
from certkit_controllers.reproduction.results import Results
from certkit_controllers.reproduction.work import run_job


@dataclass(frozen=True)
class Reproduction:
    """`refusals` says, by job, why one could not be done."""

    results: Results
    report: Path
    refusals: dict[str, str]


def reproduce(
    out: PathLike,
    budget: Budget = FULL,
    *,
    only: Sequence[str] = (),
    force: bool = False,
    scheduler: str | None = None,
    progress: Callable[[str, int, int], None] = lambda news, done, total: None,
) -> Reproduction:
    """`only` are shell patterns for the names of the jobs to run. The report has every finished job.

    With more than one core, jobs run in new processes, so call this under `if __name__ == "__main__"`.
    """
    folder, jobs = Folder(out), plan(budget)
    chosen = _chosen(jobs, only)
    folder.open(budget, force)
    waiting = [job for job in chosen if folder.outcome(job) is None]
    done, refusals = len(chosen) - len(waiting), {}
    progress(f"{len(waiting)} of {len(chosen)} jobs to run, in {folder.path}", done, len(chosen))
    tasks = [job.model_dump_json() for job in waiting]
    with contextlib.closing(as_they_finish(run_job, tasks, scheduler)) as answers:
        for index, answer in answers:
            job, done = waiting[index], done + 1
            folder.save(job, answer.files)
            if answer.refusal:
                refusals[job.name] = answer.refusal
            progress(f"{job.name}: {answer.refusal or 'done'}", done, len(chosen))
    results = Results(folder, budget, jobs)
    folder.write(report_files(results))
    return Reproduction(results, folder.path / REPORT, refusals)


def _chosen(jobs: list[Experiment], patterns: Sequence[str]) -> list[Experiment]:
    names = [job.name for job in jobs]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            raise InputError(f"no job is named {pattern!r}; {suggestion(pattern, names)}")
    return [job for job in jobs if not patterns or any(fnmatch.fnmatch(job.name, each) for each in patterns)]
