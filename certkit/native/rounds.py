"""Rounds of branch and bound over a pool of open boxes.

Boxes with the lowest band values go first, so the level falls early and a search that runs out of time has
still proved the levels below its open boxes. Once the pool is large, children keep their parent's place in
that order and are finished depth first, which bounds the memory. Which boxes form a task never depends on
the number of threads or workers, and tasks share nothing within a round, so neither does the result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from certkit.graph import Array
from certkit.native.branch import DEPTH, DEPTH_FIRST, KEY, LEAST, LOWEST_FIRST
from certkit.native.job import Job, Report, Task

_LARGE_POOL = 100_000
_BOXES_A_TASK = 128
# A long search gets more tasks a round, for a cluster's sake, while a round stays a small part of the whole.
_USUAL_TASKS, _MOST_TASKS, _LEAST_ROUNDS = 32, 1024, 30


@dataclass(frozen=True)
class State:
    """A search between two rounds. Up to `level`, the query holds outside the boxes of `pool`."""

    pool: Array
    level: float
    suspect: Array | None = None
    boxes: int = 0
    next_number: int = 0
    depth_first: bool = False
    earlier_level: float = -math.inf  # Proved before the search started again in another frame.

    @property
    def proved_level(self) -> float:
        below_pool = math.nextafter(self.pool[:, LEAST].min(initial=math.inf), -math.inf)
        return min(self.level, max(below_pool, self.earlier_level))

    def is_finished(self, job: Job) -> bool:
        return not len(self.pool) or self.level < job.floor


def deal(job: Job, state: State) -> tuple[list[Task], State]:
    """Shares out the most urgent boxes. The state that is left is incomplete until `collect` has run."""
    pool, largest = state.pool, job.largest_budget
    depth_first = state.depth_first or len(pool) > _LARGE_POOL
    most = min(max(state.boxes // (_LEAST_ROUNDS * largest), _USUAL_TASKS), _MOST_TASKS)
    count = min(max(len(pool) // 16, 1), max(state.boxes // 2048, 2), most)
    ranked = np.lexsort((-pool[:, DEPTH], pool[:, KEY]))
    taken = count * (largest // 4 if depth_first else _BOXES_A_TASK)
    chosen, order = pool[ranked[:taken]], DEPTH_FIRST if depth_first else LOWEST_FIRST
    # Short tasks at first, since they cannot see each other's violations.
    budget = min(max(state.boxes // (4 * count), 128), largest)
    numbers = range(state.next_number, state.next_number + count * budget, budget)
    tasks = [
        Task(chosen[k::count][::-1], state.level, budget, order, first) for k, first in enumerate(numbers)
    ]
    return tasks, replace(state, pool=pool[ranked[taken:]], next_number=numbers.stop, depth_first=depth_first)


def collect(rest: State, reports: Sequence[Report]) -> State:
    """The state after a round, given the report of every task."""
    lowest = min(reports, key=lambda report: report.level)
    if lowest.level < rest.level:
        rest = replace(rest, level=lowest.level, suspect=lowest.suspect)
    pool = np.concatenate([rest.pool, *(report.open_boxes for report in reports)])
    boxes = rest.boxes + sum(len(report.log) for report in reports)
    return replace(rest, pool=pool[~(pool[:, LEAST] > rest.level)], boxes=boxes)
