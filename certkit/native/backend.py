"""The native backend: rounds of branch and bound over a pool of open boxes.

Boxes with the lowest band values go first, so the level falls early and a search that runs out of time has
still proved the levels below its open boxes. Once the pool is large, children keep their parent's place in
that order and are finished depth first, which bounds the memory. Which boxes form a task never depends on
the number of threads, and tasks share nothing within a round, so neither does the result.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from queue import Empty, SimpleQueue

import numpy as np

from certkit import graph
from certkit.graph import Array
from certkit.native import branch
from certkit.native.branch import DEPTH, KEY, LEAST
from certkit.native.enclosure import allocate_memory
from certkit.native.program import Indices, lower, work_per_box
from certkit.native.subdivision import Recorder
from certkit.native.threads import run_all
from certkit.query import Clock, Outcome, Progress, Query

_LARGE_POOL = 100_000
_BOXES_A_TASK, _MOST_TASKS = 128, 64
# In multiplications: about a tenth of a second.
_WORK_A_TASK = 2_000_000_000


@dataclass(frozen=True)
class _Task:
    boxes: Array
    budget: int
    first_number: int


@dataclass(frozen=True)
class _Report:
    open_boxes: Array
    log: Indices
    level: float
    suspect: Array


class NativeBackend:
    name = "native"

    def search(self, query: Query, floor: float, gap: float, clock: Clock) -> Outcome:
        return _Search(query, floor, gap, clock).run()


class _Search:
    def __init__(self, query: Query, floor: float, gap: float, clock: Clock) -> None:
        if not (math.isfinite(query.upper) and np.isfinite(query.box.outer).all() and query.goal.size == 1):
            raise ValueError("a query needs a finite box and level, and a scalar goal")
        self._query, self._floor, self._gap, self._clock = query, float(floor), float(gap), clock
        self._program = lower(
            query.variables, [query.band, query.goal, query.excluded or graph.constant(1.0)]
        )
        self._memories: SimpleQueue[Array] = SimpleQueue()
        outer, inner = query.box.outer, query.box.inner
        self._widths = np.where(inner[:, 0] < inner[:, 1], outer[:, 1] - outer[:, 0], 0.0)
        self._pool = np.array([[-math.inf, -math.inf, 0, -1, *outer[:, 0], *outer[:, 1]]])
        self._level, self._depth_first, self._next_number = float(query.upper), False, 0
        coefficients = (len(outer) + 1) * (len(outer) + 2) // 2 + 4
        self._largest_budget = min(
            max(_WORK_A_TASK // (work_per_box(self._program) * coefficients), 64), 2**15
        )

    def run(self) -> Outcome:
        recorder, suspect, boxes = Recorder(), None, 0
        while len(self._pool) and self._level >= self._floor and self._clock.remaining > 0:
            tasks = self._deal(boxes)
            reports = run_all(self._work, tasks)
            for task, report in zip(tasks, reports, strict=True):
                recorder.add(task.first_number, report.log)
                boxes += len(report.log)
                if report.level < self._level:
                    self._level, suspect = report.level, report.suspect
            pool = np.concatenate([self._pool, *(report.open_boxes for report in reports)])
            self._pool = pool[~(pool[:, LEAST] > self._level)]
            self._clock.report(Progress(self._query.name, boxes, 1 - np.exp2(-self._pool[:, DEPTH]).sum()))
        timed_out = len(self._pool) > 0 and self._level >= self._floor
        level = min(self._level, math.nextafter(self._pool[:, LEAST].min(initial=math.inf), -math.inf))
        return Outcome(level, suspect, boxes, recorder.subdivision(), timed_out)

    def _deal(self, boxes_so_far: int) -> list[_Task]:
        """Takes the most urgent boxes out of the pool, and shares them out with the most urgent on top."""
        self._depth_first = self._depth_first or len(self._pool) > _LARGE_POOL
        count = min(max(len(self._pool) // 16, 1), max(boxes_so_far // 2048, 2), _MOST_TASKS)
        order = np.lexsort((-self._pool[:, DEPTH], self._pool[:, KEY]))
        taken = count * (self._largest_budget if self._depth_first else _BOXES_A_TASK)
        chosen, self._pool = self._pool[order[:taken]], self._pool[order[taken:]]
        # Short tasks at first, since they cannot see each other's violations.
        budget = min(max(boxes_so_far // (4 * count), 128), self._largest_budget)
        tasks = [_Task(chosen[k::count][::-1], budget, self._next_number + k * budget) for k in range(count)]
        self._next_number += count * budget
        return tasks

    def _work(self, task: _Task) -> _Report:
        try:
            memory = self._memories.get_nowait()
        except Empty:
            memory = allocate_memory(self._program)
        stack = np.empty((len(task.boxes) + task.budget, task.boxes.shape[1]))
        stack[: len(task.boxes)] = task.boxes
        log = np.empty((task.budget if self._clock.remaining > 0 else 0, 2), dtype=np.int64)
        suspect = np.empty(self._program.inputs)
        levels = (float(self._query.lower), self._level, self._floor, self._gap)
        height, boxes, level = branch.search(
            self._program,
            memory,
            stack,
            len(task.boxes),
            self._widths,
            levels,
            self._depth_first,
            task.first_number,
            log,
            suspect,
        )
        self._memories.put(memory)
        return _Report(stack[:height], log[:boxes], level, suspect)
