"""Once a search has proved long, decides whether to start it again in a better frame."""

from dataclasses import dataclass, replace

import numpy as np

from certkit.errors import TooLargeError
from certkit.graph import Array
from certkit.native.forecast import Forecast, forecast
from certkit.native.frame import as_stored, free_states, from_frame, in_frame, propose
from certkit.native.job import Job
from certkit.native.rounds import State
from certkit.native.subdivision import Subtrees, whole_tree
from certkit.query import Query, Subdivision

BOXES_BEFORE_PLANNING = 60_000
_POPULATION, _REFINEMENTS = 1024, 2
# A new frame loses the work so far, and forecasts are rough.
_WORTHWHILE_GAIN, _WORTHWHILE_BOXES = 2.0, 300_000


@dataclass(frozen=True)
class Plan:
    """A search's state, in the coordinates of `frame`. Its suspect is always in the query's own.

    `grown` has each round's part of the tree, and `earlier` those of the search before the frame.
    """

    state: State
    frame: Array | None = None
    is_final: bool = False
    grown: tuple[Subtrees, ...] = ()
    earlier: tuple[Subtrees, ...] = ()

    def subdivision(self, query: Query) -> Subdivision:
        """The one that shows the state's proved level."""
        if self.frame is None:
            return Subdivision.of(whole_tree(self.grown))
        if self.state.proved_level <= self.state.earlier_level:
            return Subdivision.of(whole_tree(self.earlier))
        return Subdivision.of(whole_tree(self.grown), as_stored(query, self.frame))


def job_for(query: Query, frame: Array | None, floor: float, gap: float) -> Job:
    return Job.of(query if frame is None else in_frame(query, frame), floor, gap)


def make_plan(query: Query, job: Job, plan: Plan) -> Plan:
    state, plan = plan.state, replace(plan, is_final=True)
    if free_states(query).sum() < 3:
        return plan
    level, suspect, spent = state.level, state.suspect, state.boxes

    def sample(sampled: Job, pool: Array, frame: Array | None) -> Forecast:
        nonlocal level, suspect, spent
        found = forecast(sampled, pool, level, _POPULATION)
        spent += found.spent
        if found.suspect is not None:
            level, suspect = found.level, from_frame(query, frame, found.suspect)
        return found

    best, best_frame, best_job = sample(job, state.pool, None), None, job
    for _ in range(_REFINEMENTS):
        earlier, to_beat = best, best.boxes / _WORTHWHILE_GAIN
        for frame in propose(query, best_frame, best.typical) if best.boxes > _WORTHWHILE_BOXES else ():
            try:
                framed = job_for(query, frame, job.floor, job.gap)
            except np.linalg.LinAlgError, TooLargeError:
                continue
            if level >= job.floor and (found := sample(framed, framed.root, frame)).boxes < to_beat:
                best, best_frame, best_job, to_beat = found, frame, framed, found.boxes
        if best is earlier or level < job.floor:
            break
    if best_frame is None:
        return replace(plan, state=replace(state, level=level, suspect=suspect, boxes=spent))
    restart = State(best_job.root, level, suspect, spent, earlier_level=state.proved_level)
    return Plan(restart, best_frame, is_final=True, earlier=plan.grown)
