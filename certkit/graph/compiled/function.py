"""Fast floating-point evaluation and iteration of graphs, for sampling and simulation."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from certkit.clock import check_time, deadline
from certkit.graph import Array, Node
from certkit.graph.compiled.dense import WIDTH
from certkit.graph.compiled.lanes import allocate
from certkit.graph.compiled.points import BATCH, run_points
from certkit.graph.compiled.program import Lowering, work_per_box
from certkit.graph.compiled.threads import run_all, thread_count

# In multiplications: enough to pay for a thread, and little enough for Ctrl-C to answer promptly.
_LEAST_WORK, _MOST_WORK = 4_000_000, 1_000_000_000


class Function:
    """`outputs` as a function of `inputs`. Each side is one row of numbers: its graphs, side by side."""

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        parameters: Mapping[Node, ArrayLike] | None = None,
    ) -> None:
        self._lowering = Lowering(inputs, outputs, parameters or {})
        self._program = self._lowering.program
        self._work = max(1, work_per_box(self._program))

    def update(self, parameters: Mapping[Node, ArrayLike]) -> None:
        self._lowering.update(parameters)

    def __call__(self, points: ArrayLike) -> Array:
        return self._run(points, -1, False, 0, (1, len(self._program.outputs)))[:, 0]

    def iterate(self, start: ArrayLike, steps: int, stop: bool = False, every: int = 0) -> Array:
        """The rows after `steps` applications of the map whose first outputs replace its inputs.

        With `stop`, a row keeps the value that it got in the first step whose next output was positive.
        With `every`, the answer is [row, time, entry] at the steps 0, every, 2 * every and so on.
        """
        size = self._program.inputs
        if len(self._program.outputs) < size + stop or steps < 0 or every < 0:
            raise ValueError("a map needs an output for each input, and steps that are not negative")
        results = self._run(start, steps, stop, every, (steps // every + 1 if every else 1, size))
        return results if every else results[:, 0]

    def _run(self, points: ArrayLike, steps: int, stop: bool, every: int, shape: tuple[int, int]) -> Array:
        program = self._program
        rows = np.require(points, np.float64, ["C", "W"])
        if rows.ndim != 2 or rows.shape[1] != program.inputs:
            raise ValueError(f"expected rows of {program.inputs} numbers, not the shape {rows.shape}")
        results = np.empty((len(rows), *shape))
        work = self._work * max(1, steps)
        share = min(max(len(rows) // (2 * thread_count()), _LEAST_WORK // work), _MOST_WORK // work)
        chunk, end = (share // BATCH + 1) * BATCH, deadline()

        def run(begin: int) -> None:
            check_time(end)
            memory, part = allocate((program.slots + program.inputs + 1) * WIDTH), slice(begin, begin + chunk)
            run_points(program, memory, rows[part], int(steps), bool(stop), int(every), results[part])

        run_all(run, range(0, len(rows), chunk))
        return results
