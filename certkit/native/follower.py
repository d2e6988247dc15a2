"""Follows boxes of starts along a course, until each has arrived or failed. Every test fails on NaN."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from certkit.clause import FOR_EVER, Clause, Window
from certkit.clock import OutOfTimeError, deadline
from certkit.graph import Array, Node
from certkit.graph.compiled.lanes import LANES
from certkit.graph.compiled.program import Indices, Program, coefficients, lower, work_per_box
from certkit.graph.compiled.threads import run_each, thread_count
from certkit.native.cell_lookup import CellIndex, find_covered
from certkit.native.course import Course, Stage
from certkit.native.enclosure import allocate_memory
from certkit.native.tube import Tubes
from certkit.runner import Runner

_MOST_BRANCHES = 64  # Of one start, at one time. Beyond them, halves of it are cheaper.
_MOST_A_TASK, _WORK_A_STAGE = 256, 2_000_000  # Fewer multiplications than this would not outweigh Python.
_MOST_RADIUS = 2.0**300
_SPREAD_SHARE = 0.1  # A set's own width is blamed with this weight, beside its errors.


class Starts(NamedTuple):
    """Rows of boxes.

    Each is followed for at most its `limits` samples, and may land in cells of lower rank.
    """

    low: Array
    high: Array
    limits: Indices
    ranks: Indices


class Fates(NamedTuple):
    """For each start: whether all of it `arrived`, and else a guess at how much halving each variable helps.

    `times` and `causes` say when and by which clause it ended, `samples` how many its sets took in all, and
    `errors` how wide their remainders had grown.
    """

    arrived: np.ndarray
    blame: Array
    times: Array
    causes: np.ndarray
    samples: Indices
    errors: Array


class _Test(NamedTuple):
    name: str
    window: Window | None  # None is for ever.
    columns: list[int]


@dataclass(frozen=True)
class _Leg:
    """A stage as a program. `singles` are the duties with one excess and no window, which are most."""

    program: Program
    carried: Indices
    targets: Indices
    singles: list[_Test]
    duties: list[_Test]
    arrivals: list[_Test]
    switches: list[tuple[int, int, int, bool]]
    duration: Fraction
    span: Fraction

    @classmethod
    def of(cls, stage: Stage, variables: Sequence[Node], dimension: int, rough: Indices) -> _Leg:
        columns: dict[Node, int] = {}

        def column(excess: Node) -> int:
            return columns.setdefault(excess, len(columns))

        def tests(clauses: Sequence[tuple[str, Clause]]) -> list[_Test]:
            return [
                _Test(name, None if each.window == FOR_EVER else each.window, [*map(column, each.excesses)])
                for name, each in clauses
            ]

        duties, arrivals = tests(stage.duties), tests(stage.arrivals)
        switches = [(register, column(test), column(-test), sign) for register, test, sign in stage.switches]
        singles = [duty for duty in duties if not duty.window and len(duty.columns) == 1]
        program = lower(variables, [*stage.writes.values(), *columns], dimension)
        return cls(
            program,
            np.intersect1d(rough, np.append(program.operands, program.outputs)),
            np.array([*stage.writes], np.int64),
            singles,
            [duty for duty in duties if duty not in singles],
            arrivals,
            switches,
            stage.duration,
            stage.duration * stage.throughout,
        )


@dataclass(frozen=True)
class Follower:
    """Plain data, which gives the same fates on any thread or worker.

    `axes` are the variables along which starts are wide. `scales` are typical sizes of the registers, and a
    set is given up once its errors pass the `ceilings`. Neither can make a set arrive.
    """

    opening: _Leg
    unwinding: _Leg
    legs: Sequence[_Leg]
    turns: Sequence[tuple[int, int, float, float]]
    clock: int
    limits: Array
    axes: Indices
    scales: Array
    ceilings: Array
    cells: CellIndex | None = None
    seconds: float = math.inf

    @classmethod
    def of(cls, course: Course, axes: Indices, scales: Array, ceilings: Array | None = None) -> Follower:
        """Scales and ceilings that are not given are 1, and none."""
        stages = dict.fromkeys([course.opening, course.unwinding, *course.stages])
        written = [register for stage in stages for register in stage.writes]
        rough = np.union1d(np.setdiff1d(np.arange(course.clock), axes), written).astype(np.int64)
        legs = {stage: _Leg.of(stage, course.variables, len(axes), rough) for stage in stages}
        registers = sum(variable.size for variable in course.variables)

        def padded(values: Array, value: float) -> Array:
            return np.append(values, np.full(registers - len(values), value))

        return cls(
            opening=legs[course.opening],
            unwinding=legs[course.unwinding],
            legs=[legs[stage] for stage in course.stages],
            turns=course.turns,
            clock=course.clock,
            limits=course.limits,
            axes=axes,
            scales=padded(scales, 1.0),
            ceilings=padded(np.empty(0) if ceilings is None else ceilings, np.inf).clip(max=_MOST_RADIUS),
        )

    @property
    def work(self) -> int:
        """Roughly the multiplications of one set in one sample."""
        return sum(work_per_box(leg.program) for leg in self.legs) * coefficients(len(self.axes))

    def follow(self, starts: Starts, runner: Runner = run_each) -> Fates:
        count, end = len(starts.low), deadline()
        worthwhile = _WORK_A_STAGE * len(self.legs) // max(self.work, 1)
        size = min(max(math.ceil(count / (2 * thread_count())), worthwhile), _MOST_A_TASK, count)
        size = LANES * math.ceil(size / LANES)
        tasks = [Starts._make(part[k : k + size] for part in starts) for k in range(0, count, size)]
        answers = runner(replace(self, seconds=end - time.monotonic()), tasks, end)
        if answers is None or None in answers:
            raise OutOfTimeError
        return Fates(*map(np.concatenate, zip(*filter(None, answers), strict=True)))

    def __call__(self, starts: Starts) -> Fates | None:
        with np.errstate(all="ignore"):
            return _Passage(self, starts).complete()


class _Passage:
    """One task. A start has arrived if none of its sets failed."""

    def __init__(self, follower: Follower, starts: Starts) -> None:
        self._follower, self._starts, (count, size) = follower, starts, starts.low.shape
        self._tubes = Tubes(starts.low, starts.high, follower.axes, len(follower.scales))
        self._weights, self._now, self._ticks = 1 / follower.scales, Fraction(0), 0
        self._memories: dict[int, Array] = {}
        self._fates = Fates(
            *(np.ones(count, bool), np.zeros((count, size)), np.zeros(count)),
            *(np.full(count, "", object), np.zeros(count, np.int64), np.zeros(count)),
        )

    def complete(self) -> Fates | None:
        follower, tubes, end = self._follower, self._tubes, time.monotonic() + self._follower.seconds
        self._run(follower.opening)
        for sample in itertools.count():
            if time.monotonic() > end:
                return None
            self._unwind()
            self._land()
            self._fail(self._starts.limits[tubes.owners[tubes.rows]] < sample, "limit")
            if not len(tubes.rows):
                break
            np.add.at(self._fates.samples, tubes.owners[tubes.rows], 1)
            for leg in follower.legs:
                self._run(leg)
        return self._fates

    def _unwind(self) -> None:
        tubes, turned = self._tubes, False
        for register, state, middle, period in self._follower.turns:
            turns = np.rint((tubes.sets.polynomials[tubes.rows, state, 0] - middle) / period)
            tubes.set(register, turns)
            turned |= turns.any()
        if turned:
            self._run(self._follower.unwinding)

    def _land(self) -> None:
        tubes, (least, most) = self._tubes, self._follower.limits.T
        if self._follower.cells and len(tubes.rows):
            (low, high), covered = tubes.hull(len(least)), np.empty(len(tubes.rows), bool)
            ranks = self._starts.ranks[tubes.owners[tubes.rows]]
            find_covered(self._follower.cells, np.maximum(low, least), np.minimum(high, most), ranks, covered)
            self._arrive(covered, "cells")

    def _run(self, leg: _Leg) -> None:
        tubes, now = self._tubes, self._now
        duties, arrivals = (
            [test for test in tests if not test.window or test.window.meets(now, leg.span)]
            for tests in (leg.duties, leg.arrivals)
        )
        if not (len(tubes.rows) and (len(leg.targets) or leg.singles or duties or arrivals or leg.switches)):
            return
        if id(leg) not in self._memories:
            self._memories[id(leg)] = allocate_memory(leg.program, len(self._follower.axes), len(leg.carried))
        rows = tubes.rows
        met = (
            tubes.run(
                leg.program, self._memories[id(leg)], leg.carried, leg.targets, self._weights[leg.targets]
            )
            < 0
        )
        if not met[:, [duty.columns[0] for duty in leg.singles]].all():
            duties = leg.singles + duties
        for duty in duties:
            self._fail(~met[np.searchsorted(rows, tubes.rows)][:, duty.columns].any(axis=1), duty.name)
        self._fail(~(tubes.sets.radii[tubes.rows] <= self._follower.ceilings).all(axis=1), "errors")
        for arrival in arrivals:
            self._arrive(met[np.searchsorted(rows, tubes.rows)][:, arrival.columns].all(axis=1), arrival.name)
        if leg.switches:
            self._branch(leg, met[np.searchsorted(rows, tubes.rows)])
        if leg.duration:
            self._now, self._ticks = now + leg.duration, self._ticks + 1
            tubes.set(self._follower.clock, self._ticks)

    def _branch(self, leg: _Leg, met: np.ndarray) -> None:
        """A set that may lie on both sides of a switch goes on as a copy for each value."""
        tubes = self._tubes
        for register, below, above, is_sign in leg.switches:
            values = np.where(met[:, below], -1.0 * is_sign, 1.0)
            doubtful = np.flatnonzero(~(met[:, below] | met[:, above]))
            for other in (0.0, -1.0)[: (1 + is_sign) * bool(len(doubtful))]:
                copies = tubes.copies(tubes.rows[doubtful])
                tubes.rows, met = np.append(tubes.rows, copies), np.vstack([met, met[doubtful]])
                values = np.append(values, np.full(len(copies), other))
            tubes.set(register, values)
            kept = np.bincount(tubes.owners[tubes.rows])[tubes.owners[tubes.rows]] <= _MOST_BRANCHES
            self._fail(~kept, "branches")
            met = met[kept]
        tubes.rows = np.sort(tubes.rows)

    def _arrive(self, chosen: Any, cause: str) -> None:
        if chosen.any():
            self._note(chosen, cause)
            self._tubes.rows = self._tubes.rows[~chosen]

    def _fail(self, chosen: Any, cause: str) -> None:
        if chosen.any():
            tubes, rows, axes = self._tubes, self._tubes.rows[chosen], self._follower.axes
            self._note(chosen, cause)
            slopes = np.abs(tubes.sets.polynomials[rows, :, 1 : 1 + len(axes)])
            blame = tubes.sets.blame[rows] + _SPREAD_SHARE * self._weights @ slopes
            self._fates.blame[tubes.owners[rows][:, None], axes] = blame
            self._fates.arrived[tubes.owners[rows]] = False
            tubes.rows = tubes.rows[self._fates.arrived[tubes.owners[tubes.rows]]]

    def _note(self, chosen: np.ndarray, cause: str) -> None:
        tubes, fates, n = self._tubes, self._fates, len(self._follower.limits)
        rows = tubes.rows[chosen]
        owners = tubes.owners[rows]
        fates.times[owners], fates.causes[owners] = self._now, cause
        fates.errors[owners] = (tubes.sets.radii[rows, :n] * self._weights[:n]).max(axis=1)
