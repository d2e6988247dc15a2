"""Follows boxes of starts along an itinerary, and halves those that do not end well."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certkit.checker import guesses, trees
from certkit.checker.arithmetic import Arithmetic
from certkit.checker.balls import evaluate
from certkit.checker.boxes import box_around, halves, together
from certkit.checker.bundle import Bundle
from certkit.checker.itinerary import Itinerary, Leg
from certkit.checker.loop import ends
from certkit.checker.ranked_cells import RankedCells
from certkit.checker.rejection import RejectedError
from certkit.checker.schedule import Schedule
from certkit.checker.size import boxes_a_batch, require_checkable
from certkit.clock import check_time
from certkit.graph.node import Array, concat, topological
from certkit.query import Subdivision

_THINNEST, _MOST_BRANCHES, _TRIED_POINTS = 2.0**-44, 1024, 2
_HOPELESS = 0.25  # Of the box, as the radius of a set that is to land.
_MOST_GENERATOR_NUMBERS = 1 << 22


class Route:
    """Boxes have a row for each state and uncertain value, and a last one for their rank."""

    def __init__(
        self, plan: Itinerary, cuts: Subdivision | RankedCells, arithmetic: Arithmetic, names: list[str]
    ) -> None:
        self.plan, self.name, self.arithmetic, self._names, self._cuts = (
            plan,
            plan.to.name,
            arithmetic,
            names,
            cuts,
        )
        self.cells = cuts if isinstance(cuts, RankedCells) else None
        self.stored = cuts.size if isinstance(cuts, RankedCells) else cuts.boxes
        self._root, system = box_around(plan.to.middle, plan.to.half), plan.system
        self.n, self._widths = len(system.states), np.diff(self._root, axis=0)[0]
        is_fixed = [True] * self.n + [not axis.varies for axis in system.uncertain]
        is_wide = self._widths[:, 0] > 16 * np.spacing(np.abs(self._root[..., 0]).max(0))
        self.axes = np.flatnonzero(is_wide & is_fixed).tolist() or [0]
        low, high = map(evaluate, ends(system.states))
        self.ranges = box_around((low + high) / 2, (high - low) / 2)
        self.limits = np.array([arithmetic.outwards(low, -1), arithmetic.outwards(high, 1)])[..., None]
        self.programs = {
            leg: _Program(leg, self) for leg in dict.fromkeys([plan.opening, plan.unwinding, *plan.legs])
        }
        schedules = [self.programs[leg].schedule for leg in plan.legs]
        self.work = sum(each.entries * each.terms for each in schedules) * (plan.bounds.samples + 1)
        generators = min(sum(len(leg.writes) for leg in plan.legs) * (plan.bounds.samples + 1), 2048) + 32
        self.batch = max(
            min(
                4 * min(map(boxes_a_batch, schedules)),
                arithmetic.most_boxes,
                _MOST_GENERATOR_NUMBERS // (generators * plan.clock),
            ),
            1,
        )

    def inspect(self) -> Iterator[object]:
        return (
            iter(())
            if isinstance(self._cuts, RankedCells)
            else trees.walk(self._cuts, len(self._names), self.name)
        )

    def leaves(self) -> Iterator[Array]:
        if isinstance(self._cuts, RankedCells):
            for states, ranks in self._cuts.leaves():
                uncertain = np.repeat(self._root[:, self.n :], len(ranks), axis=2)
                yield np.concatenate([states, uncertain, np.tile(ranks, (2, 1, 1))], axis=1)
        else:
            for boxes in trees.leaves(self._cuts, self._root, self.name):
                yield np.concatenate([boxes, 0 * boxes[:, :1]], axis=1)

    def refine(self, boxes: Array) -> tuple[Array, int]:
        """What remains to be shown of `boxes`, and how many ended well."""
        trip = _Trip(self, boxes)
        failed = np.flatnonzero(trip.causes != "")
        rest, each = boxes[..., failed], np.arange(len(failed))
        shares = ((rest[1] - rest[0])[:-1] / np.maximum(self._widths, 1e-300))[self.axes]
        sides = guesses.sides_to_cut(trip.blame[:, failed], shares, np.ones(len(failed), bool))
        if (thin := shares[sides, each] <= _THINNEST).any():
            box, cause = rest[..., thin.argmax()], trip.causes[failed[thin.argmax()]]
            place = ", ".join(f"{name} = {x:.12g}" for name, x in zip(self._names, box.mean(0), strict=False))
            raise RejectedError(f"{self.name}: the trajectory from {place} is not shown to meet {cause}")
        # A false claim soon fails at a single start.
        points = rest[..., -_TRIED_POINTS:].copy()
        points[:, self.axes] = points.mean(0)[self.axes]
        return together(*halves(rest, np.array(self.axes)[sides]), points), boxes.shape[2] - len(failed)


class _Program:
    """A leg's graphs as two vectors: what it writes, and its tests."""

    def __init__(self, leg: Leg, route: Route) -> None:
        plan, columns = route.plan, dict[Any, int]()
        self.duties = [
            (name, [columns.setdefault(each, len(columns)) for each in options], window)
            for name, options, window in leg.duties
        ]
        special = [leg.test, 0 - leg.test] if leg.test else [leg.goal] if leg.goal else []
        self.first_special = len(columns)
        self.tests = concat([*columns, *special]) if columns or special else None
        self.written = concat(leg.writes.values()) if leg.writes else None
        outputs = [each for each in (self.written, self.tests) if each]
        read, self.carried, start = set(topological(outputs)), list[int](), 0
        for variable in plan.registers:
            own = range(start, start := start + variable.size)
            self.carried += [i for i in own if i < plan.clock and variable in read]
        require_checkable(outputs, len(route.axes) + 1)
        self.schedule = Schedule(
            route.arithmetic, plan.registers, outputs, len(route.axes), len(self.carried)
        )


class _Trip:
    """Of one batch. A start has ended well unless it gets one of the `causes`."""

    def __init__(self, route: Route, boxes: Array) -> None:
        self._route, plan, count = route, route.plan, boxes.shape[2]
        registers = sum(variable.size for variable in plan.registers)
        self._sets = sets = Bundle(route.arithmetic, boxes[:, :-1], route.axes, registers, plan.clock)
        self.causes, self.blame = np.full(count, "", object), np.zeros((len(route.axes), count))
        self._now, self._ticks = Fraction(0), 0
        self._take(plan.opening)
        for sample in itertools.count():
            self._unwind()
            if route.cells and len(sets.owners):
                self._land(route.cells, boxes[0, -1, sets.owners])
            if plan.to.goal:
                too_wide = (
                    np.asarray(sets.radii[: route.n], float) > _HOPELESS * np.diff(route.ranges, axis=0)[0]
                )
                self._fail(too_wide.any(0) | (sample > plan.bounds.samples + 1), "the region")
            if not len(sets.owners):
                return
            for leg in plan.legs:
                self._take(leg)

    def _unwind(self) -> None:
        plan, sets, turned = self._route.plan, self._sets, False
        for register, i in enumerate(plan.turning, start=plan.clock + 1):
            offsets = np.asarray(sets.terms[0, i], float) - plan.to.centre[i]
            turns = np.rint(offsets / np.ptp(self._route.ranges[:, i]))
            sets.terms[0, register], turned = self._route.arithmetic.exact(turns), turned or bool(turns.any())
        if turned:
            self._take(plan.unwinding)

    def _land(self, cells: RankedCells, ranks: Array) -> None:
        route, (low, high) = self._route, self._sets.hull(self._route.n)
        for i in route.plan.loop.confined:
            low[i] = route.arithmetic.maximum(low[i], route.limits[0, i])
            high[i] = route.arithmetic.minimum(high[i], route.limits[1, i])
        self._drop(cells.hold(low, high, ranks))

    def _take(self, leg: Leg) -> None:
        sets, program, span = self._sets, self._route.programs[leg], leg.duration * leg.is_flow
        duties = [
            (name, options) for name, options, window in program.duties if window.meets(self._now, span)
        ]
        may_end = leg.goal and leg.window.meets(self._now)
        if not (len(sets.owners) and (leg.writes or duties or may_end or leg.test)):
            return
        check_time()
        enclosure, met = (
            sets.enclose(program.schedule, program.carried),
            np.zeros((0, len(sets.owners)), bool),
        )
        defined = np.ones(len(sets.owners), bool)
        if program.tests:
            bounds = sets.upper_bounds(enclosure.polynomials(program.tests), program.carried)
            met, defined = (
                np.asarray(bounds < 0, bool),
                np.asarray(bounds[-1] < np.inf, bool) | (not leg.test),
            )
        if program.written:
            sets.write([*leg.writes], enclosure.polynomials(program.written), program.carried)
            self.blame[:, sets.owners] += guesses.blame_of_sets(sets.terms[:, : self._route.n], sets.n)
        causes = np.where(sets.is_finite & defined, "", "the equations").astype(object)
        for name, options in duties[::-1]:
            causes[~met[options].any(0)] = name
        met = met[program.first_special :, self._fail(causes != "", causes)]
        if may_end:
            self._drop(met.all(0))
        if leg.test:
            below, above = met
            sets.keep(np.append(np.flatnonzero(~below), np.flatnonzero(~above)))
            steps = np.repeat([1.0, 0.0], [np.count_nonzero(~below), np.count_nonzero(~above)])
            sets.terms[0, leg.dial] = self._route.arithmetic.exact(steps)
            self._fail(np.bincount(sets.owners)[sets.owners] > _MOST_BRANCHES, "the controller's jumps")
        if leg.duration:
            self._now, self._ticks = self._now + leg.duration, self._ticks + 1
            sets.terms[0, self._route.plan.clock] = self._route.arithmetic.exact(float(self._ticks))

    def _fail(self, chosen: NDArray[np.bool_], causes: Any) -> NDArray[np.bool_]:
        """Ends all the sets of those sets' starts, and says which are kept."""
        self.causes[self._sets.owners[chosen]] = causes if isinstance(causes, str) else causes[chosen]
        self._drop(lost := self.causes[self._sets.owners] != "")
        return ~lost

    def _drop(self, chosen: Any) -> None:
        if chosen.any():
            self._sets.keep(~chosen)
