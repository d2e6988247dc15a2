"""A query in the form that the kernel takes, and one task's worth of work on it, here or on a cluster."""

import contextlib
import hashlib
import math
import threading
from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.errors import TooLargeError
from certkit.graph import Array
from certkit.graph.compiled.program import Indices, Program, boxes_a_task, lower
from certkit.native import branch
from certkit.native.enclosure import allocate_memory
from certkit.query import Query
from certkit.source import SOURCE_DIGEST

_workspace = threading.local()


def _program_of(query: Query) -> Program:
    """With the goal's stand-in, if there is room for it."""
    outputs = [query.band, query.goal, query.excluded or graph.constant(1.0)]
    if bound := query.bound_on_goal:
        with contextlib.suppress(TooLargeError):
            return lower(query.variables, [*outputs, graph.tight(bound)])
    return lower(query.variables, outputs)


@dataclass(frozen=True)
class Task:
    """Rows of `branch`'s stack, with the most urgent last. Its boxes are numbered from `first_number`."""

    boxes: Array
    level: float
    budget: int
    order: int
    first_number: int = 0


@dataclass(frozen=True)
class Report:
    open_boxes: Array
    log: Indices
    level: float
    suspect: Array


@dataclass(frozen=True, eq=False)
class Job:
    """Plain data. Calling it with a task gives the same report on any thread or worker."""

    program: Program
    root: Array
    widths: Array
    lower: float
    floor: float
    gap: float

    @classmethod
    def of(cls, query: Query, floor: float, gap: float) -> Job:
        outer, inner = query.box.outer, query.box.inner
        if not (math.isfinite(query.upper) and np.isfinite(outer).all() and query.goal.size == 1):
            raise ValueError("a query needs a finite box and level, and a scalar goal")
        program = _program_of(query)
        root = np.zeros((1, branch.ENDS + outer.size))
        root[0, [branch.LEAST, branch.KEY]], root[0, branch.ENDS :] = -math.inf, outer.T.ravel()
        is_read = np.isin(np.arange(len(outer)), np.append(program.operands, program.outputs))
        widths = np.where((inner[:, 0] < inner[:, 1]) & is_read, outer[:, 1] - outer[:, 0], 0.0)
        return cls(program, root, widths, float(query.lower), float(floor), float(gap))

    @property
    def largest_budget(self) -> int:
        return min(boxes_a_task(self.program), 2**15)

    def fingerprint(self, level: float) -> str:
        """Differs between any two searches that could end differently, and between any two certkits."""
        parts = [np.asarray(part) for part in (*self.program, self.root, self.widths)]
        digest = hashlib.sha256(repr((SOURCE_DIGEST, level, self.lower, self.floor, self.gap)).encode())
        for part in parts:
            digest.update(repr(part.shape).encode() + part.tobytes())
        return digest.hexdigest()[:32]

    def __call__(self, task: Task) -> Report:
        if getattr(_workspace, "job", None) is not self:
            # Arrays that crossed a network are read-only, for which numba would compile all over again.
            arrays = {name: np.array(part) for name, part in self.program._asdict().items() if np.ndim(part)}
            own = self.program._replace(**arrays)  # type: ignore[arg-type]
            _workspace.program, _workspace.memory, _workspace.job = own, allocate_memory(own), self
        height = len(task.boxes)
        stack = np.empty((height + 2 * task.budget, task.boxes.shape[1]))
        stack[:height] = task.boxes
        log, suspect = np.empty((task.budget, 2), dtype=np.int64), np.empty(self.program.inputs)
        top, boxes, level = branch.search(
            _workspace.program,
            _workspace.memory,
            stack,
            height,
            np.array(self.widths),
            (self.lower, float(task.level), self.floor, self.gap),
            task.order,
            task.first_number,
            log,
            suspect,
        )
        bottom = height if task.order == branch.ONE_LEVEL else 0
        return Report(stack[bottom:top].copy(), log[:boxes].copy(), level, suspect)
