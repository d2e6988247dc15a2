"""Establishes a condition box by box. A box is only ever discharged, or replaced by both its halves."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from certkit.checker import guesses, trees
from certkit.checker.arithmetic import Arithmetic
from certkit.checker.balls import evaluate, vector
from certkit.checker.boxes import box_around, halves, together
from certkit.checker.discharge import Finding, examine, lie_outside, limits_of
from certkit.checker.frames import in_frame
from certkit.checker.functions import ONE, UndefinedError
from certkit.checker.rejection import RejectedError
from certkit.checker.schedule import Schedule
from certkit.checker.size import boxes_a_batch, require_checkable
from certkit.checker.taylor import Enclosure
from certkit.checker.theorem import Condition
from certkit.clock import check_time
from certkit.errors import InputError
from certkit.graph.node import Array, concat, constant
from certkit.query import Subdivision

# A side is not cut below this share of the whole, or below this many doubles.
_THINNEST, _FEWEST_DOUBLES = 2.0**-64, 8
_FAIR_TURN = 6  # Every so many halvings a side that lags far behind is cut, and a box's middle is tried.
_SCREENING_SHARE = 0.25  # Limits that cost at most this share of the whole are tried alone first.


class Cover:
    def __init__(
        self, condition: Condition, subdivision: Subdivision, arithmetic: Arithmetic, names: list[str]
    ) -> None:
        check_time()
        given = condition = replace(condition, where=condition.where or (constant(-1.0),))
        self._point = concat(condition.variables)
        if subdivision.frame:
            condition, self._point = in_frame(condition, subdivision.frame)
        require_checkable([*condition.where, condition.goal], self._point.size)
        self.condition, self.subdivision, self._names = condition, subdivision, names
        self._dimension = self._point.size  # Any variables after those with names are not reported.
        self._root = box_around(condition.middle, condition.half)
        self._is_wide = np.array([[not half.is_zero()] for half in condition.half])
        self.schedule = Schedule(arithmetic, condition.variables, [*condition.where, condition.goal])
        self._limits = Schedule(arithmetic, condition.variables, condition.where)
        self.batch, self.work = boxes_a_batch(self.schedule), self.schedule.entries * self.schedule.terms
        self.name, self.stored = condition.name, subdivision.boxes
        self._stand_in: Cover | None = None
        if given.stand_in:
            with contextlib.suppress(InputError):  # Too large. The goal itself may still do.
                other = replace(given, goal=given.stand_in, stand_in=None)
                self._stand_in = Cover(other, subdivision, arithmetic, names)
                self.batch, self.work = min(self.batch, self._stand_in.batch), self.work + self._stand_in.work

    def inspect(self) -> Iterator[object]:
        """Reads the tree through, so that a damaged one is rejected before any long work."""
        return trees.walk(self.subdivision, self._dimension, self.condition.name)

    def leaves(self) -> Iterator[Array]:
        return trees.leaves(self.subdivision, self._root, self.condition.name)

    def refine(self, boxes: Array) -> tuple[Array, int]:
        """What remains to be shown of `boxes`, the most suspect last, and how many were discharged."""
        is_point = (boxes[0] == boxes[1]).all(0) & self._is_wide.any()  # Those are not counted.
        count, condition = int(np.count_nonzero(~is_point)), self.condition
        if self._limits.entries <= _SCREENING_SHARE * self.schedule.entries:
            limits = limits_of(condition, Enclosure(self._limits, *boxes))
            boxes = boxes[..., ~lie_outside(limits, self._dimension)]
        if (other := self._stand_in) and boxes.size:
            boxes = boxes[..., ~examine(other.condition, Enclosure(other.schedule, *boxes)).shown]
        if not boxes.size:
            return boxes, count
        enclosure = Enclosure(self.schedule, *boxes)
        finding = examine(condition, enclosure)
        rest = np.flatnonzero(~finding.shown)
        if not len(rest):
            return boxes[..., rest], count
        return self._cut(boxes[..., rest], enclosure, finding, rest), count - len(rest)

    def _cut(self, boxes: Array, enclosure: Enclosure, finding: Finding, rest: NDArray[np.intp]) -> Array:
        """Both halves of each box, and points of them as further boxes: a false claim soon fails at one."""
        (low, high), n = boxes, self._dimension
        goal, limits = (guesses.in_doubles(each, rest) for each in (finding.goal, finding.limits))
        t, suspicion = guesses.likely_violation(goal.terms, limits.terms, n)
        shares = np.where(self._is_wide, (high - low) / (self._root[1] - self._root[0]), 0)
        is_turn = np.rint(np.log2(np.where(self._is_wide, shares, 1))).sum(0) % _FAIR_TURN == 1
        blame = guesses.blame_by_variable(enclosure, rest, goal, limits, finding.multipliers[:, rest])
        axes, each = guesses.sides_to_cut(blame, shares, is_turn), np.arange(len(rest))
        thick = (shares > _THINNEST) & (high - low > _FEWEST_DOUBLES * np.spacing(np.maximum(-low, high)))
        if not (hopeful := thick[axes, each]).all():
            raise RejectedError(self._failure(boxes[..., hopeful.argmin()]))
        points = (0.5 * low + 0.5 * high) + (0.5 * high - 0.5 * low) * np.where(suspicion > 0, t, 0)
        trials = np.clip(points, low, high)[:, (suspicion > 0) | is_turn]
        order = np.argsort(np.tile(suspicion, 2), kind="stable")
        return together(together(*halves(boxes, axes))[..., order], np.stack([trials, trials]))

    def _failure(self, box: Array) -> str:
        condition = self.condition
        middle = vector(ONE * end for end in (0.5 * box[0] + 0.5 * box[1]).tolist())
        point = np.where(self._is_wide[:, 0], middle, condition.middle)
        parts = np.split(point, np.cumsum([each.size for each in condition.variables]))
        values = dict(zip(condition.variables, parts, strict=False))
        entries = zip(self._names, evaluate(self._point, values), strict=False)
        place = ", ".join(f"{name} = {float(x):.12g}" for name, x in entries)
        with contextlib.suppress(UndefinedError):
            inside = all(all(evaluate(limit, values) <= 0) for limit in condition.where)
            if inside and evaluate(condition.goal, values)[0] >= 0:
                return f"{condition.name} is violated at {place}"
        return f"{condition.name} cannot be shown at {place}, however small the box"
