"""Sets on their way through a loop, each from one box of starts."""

import numpy as np

from certkit.graph import Array
from certkit.graph.compiled.elementary import TINY, UNIT
from certkit.graph.compiled.lanes import LANES
from certkit.graph.compiled.program import Indices, Program
from certkit.native.enclosure import UP
from certkit.native.transport import Sets, transport

# A loop that contracts slowly needs the directions of many old errors. Beyond these, the smaller half is
# boxed.
MOST_GENERATORS = 1024
_FIRST_GENERATORS = 32


class Tubes:
    """`rows` are the sets that are under way, and `owners` has the start of each set.

    The starts' `axes` are the variables of the polynomials. Any width along another is an error.
    """

    def __init__(self, low: Array, high: Array, axes: Indices, registers: int) -> None:
        count, size, n = *low.shape, len(axes)
        middle = 0.5 * low + 0.5 * high
        half = np.maximum(high - middle, middle - low) * (1 + 4 * UNIT)
        others = np.setdiff1d(np.flatnonzero(half.any(axis=0)), axes)
        shapes = (registers, (n + 1) * (n + 2) // 2), (registers, _room_for(len(others))), (registers,), (n,)
        self.sets = sets = Sets(*(np.zeros((count, *shape)) for shape in shapes))
        sets.polynomials[:, :size, 0], sets.polynomials[:, axes, 1 + np.arange(n)] = middle, half[:, axes]
        sets.generators[:, others, np.arange(len(others))] = sets.radii[:, others] = half[:, others]
        self.rows, self.owners, self._count = np.arange(count), np.arange(count), len(others)

    def run(
        self, program: Program, memory: Array, carried: Indices, targets: Indices, weights: Array
    ) -> Array:
        """As `transport`, for the rows."""
        if self._count + len(targets) > self.sets.generators.shape[2]:
            self._make_room(len(targets), targets, weights)
        highs = np.empty((len(self.rows), len(program.ends) - len(targets)))
        transport(program, memory, self.sets, self.rows, self._count, carried, targets, weights, highs)
        self._count += len(targets)
        return highs

    def set(self, register: int, values: Array | float) -> None:
        """Of a register that no program writes."""
        self.sets.polynomials[self.rows, register, 0] = values

    def copies(self, rows: Indices) -> Indices:
        """Of those sets, in places that are free. They are not yet under way."""
        free = np.setdiff1d(np.arange(len(self.owners)), self.rows)
        if (missing := len(rows) - len(free)) > 0:
            free = np.append(free, len(self.owners) + np.arange(missing))
            self.sets = Sets(*(np.concatenate([part, part[rows[:missing]]]) for part in self.sets))
            self.owners = np.append(self.owners, rows[:missing])
        for part in (*self.sets, self.owners):
            part[free[: len(rows)]] = part[rows]
        return free[: len(rows)]

    def hull(self, count: int) -> tuple[Array, Array]:
        """The ends of a box around the first registers of each row."""
        terms = self.sets.polynomials[self.rows, :count]
        half = (np.abs(terms[..., 1:]).sum(axis=-1) + self.sets.radii[self.rows, :count]) * UP
        half += 4 * UNIT * np.abs(terms[..., 0]) + TINY
        return terms[..., 0] - half, terms[..., 0] + half

    def _make_room(self, wanted: int, targets: Indices, weights: Array) -> None:
        kept, registers = self.sets.generators[self.rows, :, : self._count], self.sets.radii.shape[1]
        if self._count + wanted > MOST_GENERATORS:
            sizes = np.abs(kept)
            order = np.argsort(weights @ sizes[:, targets], axis=1)[:, None]
            small, large = np.split(order, [self._count // 2], axis=2)
            boxed = np.take_along_axis(sizes, small, axis=2).sum(axis=2) * UP
            kept = np.dstack([np.take_along_axis(kept, large, axis=2), boxed[..., None] * np.eye(registers)])
            self.sets.radii[self.rows] *= UP**2
        self._count = kept.shape[2]
        generators = np.zeros((*self.sets.radii.shape, _room_for(self._count + wanted)))
        generators[self.rows, :, : self._count] = kept
        self.sets = self.sets._replace(generators=generators)


def _room_for(count: int) -> int:
    return -(-max(_FIRST_GENERATORS, count, min(3 * count, MOST_GENERATORS)) // LANES) * LANES
