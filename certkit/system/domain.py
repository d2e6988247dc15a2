"""Where a loop lives: the box of its states, and the ranges of its uncertain quantities."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.query import Box

# Uncertain values are drawn from a range this many times as wide, and clipped: the worst lie at the ends.
_OVERDRAW, _MEASURED_OVERDRAW = 9.0, 1.4
_ROUNDER = 1.5 * 2.0**52  # Adding this and taking it away again rounds a double to a whole number.


@dataclass(frozen=True)
class Axis:
    """A named quantity and its range. The ends are constant graphs, since few of them are doubles.

    `written` has them as the system file does.
    """

    name: str
    low: Node
    high: Node
    unit: str | None = None
    written: tuple[str, str] = field(default=("", ""), compare=False)
    saturates: bool = False  # Its next value is clipped to this range, so it cannot leave.
    periodic: bool = False  # The two ends are one point.

    @property
    def period(self) -> Node:
        return self.high - self.low


@dataclass(frozen=True)
class Uncertain(Axis):
    """A parameter, which is an unknown constant, or a disturbance, which varies in time."""

    nominal: Node = field(kw_only=True)
    varies: bool = field(kw_only=True)
    measured: bool = field(default=False, kw_only=True)


class Domain:
    """A *point* is a row with a state and then the uncertain values: an entry for each of `axes`.

    `ranges` has the states' rounded ends, and is for searches. Proofs use `box`. `shift` is how far the
    declared equilibrium is from its nominal place, as a graph of `w`, if it moves with the `measured` entries
    of that. `periodic` has the indices of the periodic states.
    """

    def __init__(
        self, states: tuple[Axis, ...], uncertain: tuple[Uncertain, ...], shift: Node | None = None
    ) -> None:
        self.shift, self.measured = shift, [k for k, axis in enumerate(uncertain) if axis.measured]
        self.states, self.uncertain, self.axes, self.n = states, uncertain, states + uncertain, len(states)
        self.x, self.w = graph.variable("x", self.n), graph.variable("w", len(uncertain))
        self.variables = (self.x, self.w) if uncertain else (self.x,)
        self.ranges, self.uncertain_ranges = rounded_ranges(states), rounded_ranges(uncertain)
        self.middle, self.widths = self.ranges.mean(axis=1), np.ptp(self.ranges, axis=1)
        self.half_widths, self.volume = self.widths / 2, float(self.widths.prod())
        self.periodic = tuple(k for k, axis in enumerate(states) if axis.periodic)

    @property
    def periods(self) -> dict[int, Node]:
        return {k: self.states[k].period for k in self.periodic}

    @property
    def room(self) -> float:
        """A distance that is nothing to the box, and much to its rounding."""
        return 1e-9 * float(self.widths.min())

    @property
    def is_disturbed(self) -> bool:
        return any(axis.varies for axis in self.uncertain)

    def follow(self, expression: Node) -> Node:
        """`expression` at the state x + `shift`."""
        return graph.substitute([expression], {self.x: self.x + self.shift})[0] if self.shift else expression

    def with_first(self, states: Node, expression: Node) -> Node:
        """`expression` with these in place of the first states."""
        whole = graph.concat([states, self.x[states.size :]]) if states.size < self.n else states
        return graph.substitute([expression], {self.x: whole})[0]

    @cached_property
    def limits(self) -> Array:
        """The ranges that a state could leave."""
        closed = [[axis.saturates or axis.periodic] for axis in self.states]
        return np.where(closed, [-np.inf, np.inf], self.ranges)

    def wrapping(self, indices: Sequence[int], centre: Array) -> Domain:
        """The same states, of which only these are periodic. Their ranges are the turn about `centre`."""
        if not self.periodic:
            return self
        states = [replace(axis, periodic=False) for axis in self.states]
        for k in indices:
            half = 0.5 * states[k].period
            states[k] = replace(self.states[k], low=centre[k] - half, high=centre[k] + half)
        return Domain(tuple(states), self.uncertain, self.shift)

    def wrap(self, states: Array) -> Array:
        """The same states or points, with each periodic entry in its range."""
        return self._within_a_turn(states, self.ranges[:, 0])

    def wrapped(self, state: Node, others: Sequence[int] = ()) -> Node:
        """`wrap` as a graph, for these `others` too. It is for simulations, and is no use to a proof."""
        return within_half_a_turn(state, self.middle, {k: self.widths[k] for k in (*self.periodic, *others)})

    def difference(self, states: Array, other: Array | float) -> Array:
        """The shorter way round."""
        return self._within_a_turn(states - other, -self.half_widths)

    def _within_a_turn(self, rows: Array, starts: Array) -> Array:
        rows = np.array(rows, dtype=np.float64) if self.periodic else rows
        for k in self.periodic:
            turns = np.floor((rows[..., k] - starts[k]) / self.widths[k])
            is_at_the_end = rows[..., k] == starts[k] + self.widths[k]
            rows[..., k] -= np.where(is_at_the_end, 0, turns) * self.widths[k]
        return rows

    @cached_property
    def model_input(self) -> Node:
        """What a controller or a V may read: the states, and then the measured parameters."""
        return graph.concat([self.x, *(self.w[k] for k in self.measured)])

    @property
    def model_columns(self) -> list[int]:
        """Where a point has the entries of `model_input`."""
        return [*range(self.n), *(self.n + k for k in self.measured)]

    @property
    def model_axes(self) -> tuple[Axis, ...]:
        return tuple(self.axes[k] for k in self.model_columns)

    @property
    def model_ranges(self) -> Array:
        return np.vstack([self.ranges, self.uncertain_ranges[self.measured]])

    @cached_property
    def scaled_measured(self) -> list[Node]:
        """Each measured parameter, from -1 to 1."""
        ranges = self.uncertain_ranges
        return [(self.w[k] - ranges[k].mean()) * (2 / np.ptp(ranges[k])) for k in self.measured]

    def of_model_input(self, outputs: Sequence[Node]) -> tuple[Node, list[Node]]:
        """A variable for the whole of `model_input`, and the outputs as graphs of that alone."""
        whole = graph.variable("x", self.model_input.size)
        if not self.measured:
            return whole, list(outputs)
        places = {self.w[k]: whole[self.n + place] for place, k in enumerate(self.measured)}
        return whole, graph.substitute(outputs, {self.model_input: whole, self.x: whole[: self.n], **places})

    @cached_property
    def box(self) -> Box:
        return box_of(self.axes)

    def with_states(self, states: Box) -> Box:
        """`box` with other ranges for the states."""
        outer, inner = self.box.outer[self.n :], self.box.inner[self.n :]
        return Box(np.vstack([states.outer, outer]), np.vstack([states.inner, inner]))

    def around(self, centre: Array, half_widths: Array) -> Box:
        ends = np.nextafter(np.stack([centre - half_widths, centre + half_widths], 1), [-np.inf, np.inf])
        return self.with_states(Box(ends, ends))

    def face(self, index: int, side: int) -> Box:
        outer, inner = self.box.outer.copy(), self.box.inner.copy()
        outer[index] = np.sort([outer[index, side], inner[index, side]])
        inner[index] = outer[index, ::-1]
        return Box(outer, inner)

    def name(self, point: Iterable[float], digits: int = 6) -> str:
        """A state or a point, for a message."""
        pairs = zip(self.axes, point, strict=False)
        return ", ".join(f"{axis.name} = {value + 0.0:.{digits}g}" for axis, value in pairs)

    def clip(self, states: Array) -> Array:
        return np.clip(self.wrap(states), *self.ranges.T)

    def contains(self, states: Array) -> Any:
        states = self.wrap(states)
        return ((self.ranges[:, 0] <= states) & (states <= self.ranges[:, 1])).all(axis=-1)

    def distance(self, states: Array, other: Array) -> Array:
        """The greatest along any axis, in half-widths."""
        return np.abs(self.difference(states, other) / self.half_widths).max(axis=-1)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """States, drawn evenly."""
        return uniform(self.ranges, count, rng)

    def sample_faces(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """States on the faces that could be crossed, and the outward normal of each one's face."""
        states, normals = self.sample(count, rng), np.zeros((count, self.n))
        open_axes = np.flatnonzero(np.isfinite(self.limits[:, 0]))
        if not len(open_axes):
            return states, normals
        rows, axes, sides = np.arange(count), rng.choice(open_axes, count), rng.integers(2, size=count)
        states[rows, axes], normals[rows, axes] = self.ranges[axes, sides], 2.0 * sides - 1
        return states, normals

    def with_uncertainty(self, states: Array, rng: np.random.Generator, *, follow: bool = False) -> Array:
        """Points: the states, moved into the box, beside uncertain values that are mostly extreme.

        With `follow`, the states first move as the equilibrium does with those values.
        """
        low, high = self.uncertain_ranges.T
        shares = rng.uniform(0.5 - _OVERDRAW / 2, 0.5 + _OVERDRAW / 2, (len(states), len(low)))
        # A network reads a measured value, so its worst case may lie anywhere.
        shares[:, self.measured] = 0.5 + (shares[:, self.measured] - 0.5) * (_MEASURED_OVERDRAW / _OVERDRAW)
        values = np.clip(low + shares * (high - low), low, high)
        return np.hstack([self.clip(states + self.shifts(values) if follow else states), values])

    def shifts(self, uncertain: Array) -> Array | float:
        return graph.evaluate([self.shift], {self.w: uncertain})[0] if self.shift else 0.0

    def offsets(self, points: Array, centre: Array) -> Array:
        """Of points from a state that moves as the equilibrium does."""
        return self.difference(points[:, : self.n] - centre, self.shifts(points[:, self.n :]))

    def with_nominal(self, states: Array) -> Array:
        values = np.ravel(graph.evaluate([axis.nominal for axis in self.uncertain]))
        return np.hstack([states, np.tile(values, (len(states), 1))])


def within_half_a_turn(state: Node, centre: Array, periods: Mapping[int, float]) -> Node:
    """Less whole periods in these entries, by the rounding of doubles."""
    if not periods:
        return state
    lengths = np.array([periods.get(k, 0.0) for k in range(state.size)])
    turns = (state - centre[: state.size]) * np.divide(1, lengths, out=0 * lengths, where=lengths > 0)
    return state - lengths * ((turns + _ROUNDER) - _ROUNDER)


def uniform(ranges: Array, count: int, rng: np.random.Generator) -> Array:
    return rng.uniform(ranges[:, 0], ranges[:, 1], (count, len(ranges)))


def rounded_ranges(axes: tuple[Axis, ...]) -> Array:
    ends = graph.evaluate([end for axis in axes for end in (axis.low, axis.high)])
    return np.array(ends, dtype=np.float64).reshape(-1, 2)


def box_of(axes: tuple[Axis, ...]) -> Box:
    from certkit.native.bounds import constant_bounds  # Only proofs should pay for numba.

    ends = constant_bounds(graph.concat(end for axis in axes for end in (axis.low, axis.high))).reshape(-1, 4)
    for axis, row in zip(axes, ends, strict=True):
        if not np.isfinite(row).all():
            raise InputError(
                f"the range of {axis.name!r} cannot be enclosed; write its ends as plain numbers"
            )
    return Box(outer=ends[:, [0, 3]], inner=ends[:, [1, 2]])
