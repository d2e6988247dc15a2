"""The native backend: runs a search's rounds until it ends, time runs out or it is interrupted."""

import contextlib
import time
from dataclasses import replace

import numpy as np

from certkit.clock import OutOfTimeError, until
from certkit.graph.compiled.threads import run_each
from certkit.native import rounds
from certkit.native.branch import DEPTH
from certkit.native.checkpoint import SECONDS_WORTH_SAVING, Checkpoints, fields_of, plan_of
from certkit.native.forecast import forecast
from certkit.native.frame import from_frame
from certkit.native.job import Job
from certkit.native.lifted.ladder import climb, is_lifted
from certkit.native.plan import BOXES_BEFORE_PLANNING, Plan, job_for, make_plan
from certkit.native.subdivision import subtrees_of
from certkit.query import Clock, Outcome, Progress, Query
from certkit.runner import Runner

_BOXES_BETWEEN_FORECASTS = 500_000


class NativeBackend:
    """`runner` does the tasks: by default on this machine's cores."""

    name = "native"

    def __init__(self, runner: Runner = run_each, checkpoints: Checkpoints | None = None) -> None:
        self.runner, self._checkpoints = runner, checkpoints

    def search(self, query: Query, floor: float, gap: float, clock: Clock) -> Outcome:
        if is_lifted(query):
            return climb(query, floor, gap, clock, self.runner, self._checkpoints)
        job, files, started = Job.of(query, floor, gap), self._checkpoints, time.monotonic()
        fingerprint = job.fingerprint(query.upper) if files else ""
        plan = (files and files.load(fingerprint, plan_of)) or Plan(
            rounds.State(job.root, float(query.upper))
        )
        gauge = _Gauge(query.name, plan.state.boxes)
        job = job if plan.frame is None else job_for(query, plan.frame, floor, gap)
        try:
            with contextlib.suppress(OutOfTimeError), until(clock.deadline):
                while not plan.state.is_finished(job) and clock.remaining > 0:
                    if plan.is_final or plan.state.boxes < BOXES_BEFORE_PLANNING:
                        plan = self._after_round(query, job, plan, clock)
                    elif (planned := make_plan(query, job, plan)).frame is None:
                        plan = planned
                    else:
                        job, plan = job_for(query, planned.frame, floor, gap), planned
                    clock.report(gauge.read(job, plan.state))
                    if files and files.is_due() and time.monotonic() - started > SECONDS_WORTH_SAVING:
                        files.save(fingerprint, fields_of(plan))
        finally:
            if files and time.monotonic() - started > SECONDS_WORTH_SAVING:
                files.save(fingerprint, fields_of(plan))
        state, subdivision = plan.state, plan.subdivision(query)
        return Outcome(
            state.proved_level, state.suspect, state.boxes, subdivision, not state.is_finished(job)
        )

    def _after_round(self, query: Query, job: Job, plan: Plan, clock: Clock) -> Plan:
        """A round counts only if every one of its tasks has reported."""
        tasks, rest = rounds.deal(job, plan.state)
        reports = self.runner(job, tasks, clock.deadline)
        if reports is None:
            return plan
        state = rounds.collect(rest, reports)
        if state.suspect is not None and state.level < rest.level:
            state = replace(state, suspect=from_frame(query, plan.frame, state.suspect))
        return replace(plan, state=state, grown=(*plan.grown, subtrees_of(tasks, reports)))


class _Gauge:
    """Turns states into progress. It only watches, so it cannot change a result."""

    def __init__(self, stage: str, boxes: int) -> None:
        self._stage, self._started, self._first = stage, time.monotonic(), boxes
        self._forecast_at, self._total = boxes, 0.0

    def read(self, job: Job, state: rounds.State) -> Progress:
        boxes = state.boxes
        if boxes > max(self._forecast_at + _BOXES_BETWEEN_FORECASTS, 1.1 * self._forecast_at):
            left = 0.0 if state.is_finished(job) else forecast(job, state.pool, state.level, 512).boxes
            self._forecast_at, self._total = boxes, boxes + left
        if not self._total:
            return Progress(self._stage, boxes, float(1 - np.exp2(-state.pool[:, DEPTH]).sum()))
        left = max(self._total - boxes, len(state.pool))
        seconds_a_box = (time.monotonic() - self._started) / (boxes - self._first)
        return Progress(self._stage, boxes, boxes / (boxes + left), left * seconds_a_box)
