"""Sound bounds on graphs over given boxes, with no subdivision."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.clock import check_time, deadline, until
from certkit.graph import Array, Node
from certkit.graph.compiled.program import boxes_a_task, lower
from certkit.graph.compiled.threads import run_all
from certkit.native.branch import enclose_boxes
from certkit.native.enclosure import allocate_memory

_BOXES_A_TASK = 256


@dataclass(frozen=True)
class Enclosures:
    """Indexed [box, output]. Where an output is undefined, `low` is -inf and `high` is inf.

    Each output is within `remainder` of the polynomial with these `coefficients`, as `enclosure` lays them
    out. `scores` says how much splitting each variable would help.
    """

    low: Array
    high: Array
    remainder: Array
    coefficients: Array
    scores: Array


class Bounds:
    """`thin` boxes, about points, need no polynomials, which would cost the square of the inputs."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], *, thin: bool = False) -> None:
        self._dimension = 1 if thin else sum(each.size for each in inputs)
        entries = [output[k] for output in outputs for k in range(output.size)]
        self._program = lower(inputs, entries, self._dimension)

    def __call__(self, low: Array, high: Array) -> Enclosures:
        """For boxes given by rows of low ends and rows of high ends."""
        program, boxes = self._program, np.ascontiguousarray(np.hstack([low, high]), dtype=np.float64)
        n, end, count = self._dimension, deadline(), min(_BOXES_A_TASK, boxes_a_task(program))
        if boxes.shape[1] != 2 * program.inputs:
            raise ValueError(f"expected boxes in {program.inputs} variables")
        results = np.empty((len(boxes), len(program.ends), 4 + n * (n + 3) // 2 + n))

        def run(begin: int) -> None:
            check_time(end)
            part = slice(begin, begin + count)
            enclose_boxes(program, allocate_memory(program, n), n, boxes[part], results[part])

        run_all(run, range(0, len(boxes), count))
        defined = np.isfinite(results[..., :3]).all(axis=-1)
        least, most = np.where(defined, results[..., 0], -np.inf), np.where(defined, results[..., 1], np.inf)
        return Enclosures(least, most, results[..., 2], results[..., 3:-n], results[..., -n:])


def constant_bounds(constant: Node) -> Array:
    """A row (low, high) for each entry of a constant graph: adjacent doubles, where it is rational."""
    exact = graph.exact_values(constant)
    origin = np.zeros((1, 1))
    with until(np.inf):
        enclosures = Bounds([graph.variable("unused", 1)], [constant])(origin, origin)
    rows = np.stack([enclosures.low[0], enclosures.high[0]], axis=1)
    for row, value in zip(rows, exact, strict=True):
        if value is not None and np.isfinite(row).all():
            row[:] = nearest = float(value)
            if nearest != value:
                row[int(nearest < value)] = np.nextafter(nearest, np.inf if nearest < value else -np.inf)
    return rows
