"""A lifted query at one level, and one task's worth of its cells, here or on a cluster."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from certkit import graph
from certkit.graph import Array
from certkit.graph.compiled.program import Indices
from certkit.multipliers.ball import Ball
from certkit.multipliers.cuts import Lineage, suspects
from certkit.multipliers.semidefinite import Guess, guess_multipliers
from certkit.native.lifted.atoms import Fact, atom_of
from certkit.native.lifted.cells import LiftedCells, Sphere
from certkit.native.lifted.forms import Forms, highest_sum, product_errors, raised
from certkit.native.lifted.lifting import Lifting, lift
from certkit.query import Query

BAND, OUTSIDE, GOAL = range(3)
SHOWN, STUCK = -1, -2  # In place of the quantity that is cut.


class CellReport(NamedTuple):
    """Each cell's cut; and any `suspect`, a point that fails the goal or is stuck, with its band's value."""

    quantities: Indices
    values: Array
    suspect: Array | None
    band: float


class Inequalities(NamedTuple):
    """Each is the sum of left * right over the terms that it `owns`. The first is the goal."""

    left: Forms
    right: Forms
    owners: Indices
    is_equation: Array
    blames: Indices  # A quantity, or -1.


def lifting_of(query: Query) -> Lifting | None:
    return lift(query.variables, (query.band, query.excluded or graph.constant(1.0), query.goal))


class LiftedJob:
    """Plain data. Calling it with the lows and highs of some cells gives the same report anywhere."""

    def __init__(self, lifting: Lifting, query: Query) -> None:
        self.lifting, self._box = lifting, query.box.outer
        self._limits = [(BAND, -1.0, query.upper)]
        self._limits += [(BAND, 1.0, query.lower)] * (query.lower > -math.inf)
        self._limits += [(OUTSIDE, 1.0, 0.0)] * (query.excluded is not None)
        self._lower = query.lower
        self.root = self.cells_of(*self._box.T[:, None])
        whole = LiftedCells(lifting, *self.root)
        self.has_set = bool(whole.defined[0, : lifting.needs[OUTSIDE]].all())
        self._sphere = self._find_sphere(whole) if self.has_set else None
        self._centre = self._sphere.ball.centre if self._sphere else self._box.mean(axis=1)

    @cached_property
    def _anchor(self) -> Array:
        """Sectors about the set's centre stay exact there, where a goal may have next to no margin."""
        return self.quantities_at(np.clip(self._centre, *self._box.T)[None])[0]

    @cached_property
    def _lineage(self) -> Lineage:
        lifting, kinks = self.lifting, np.full((self.root.shape[2], 2), np.nan)
        for op, exponent, atoms in lifting.groups:
            own = atom_of(op, exponent).kinks
            kinks[lifting.first[atoms], : len(own)] = own
        return Lineage(lifting.quantities.middle, lifting.first, lifting.second, kinks)

    def probes(self, count: int) -> Array:
        """Points spread over the set, at which to tell one quantity from another."""
        rng, (low, high) = np.random.default_rng(0), self._box.T
        points = rng.uniform(low, high, (count, len(low)))
        if self._sphere:
            rows = self._sphere.ball.rows
            lengths = np.linalg.norm(rows[:, 0] + points @ rows[:, 1:].T, axis=1, keepdims=True)
            points = self._centre + (points - self._centre) * np.minimum(self._sphere.radius / lengths, 1)
        return np.clip(points, low, high)

    @property
    def least_band(self) -> float:
        """About."""
        points = np.clip([self._centre, *self.probes(8)], *self._box.T)
        return float(np.nanmin(self._outputs_at(points)[BAND], initial=math.inf))

    def cells_of(self, low: Array, high: Array) -> Array:
        """Of these boxes of inputs."""
        cells = np.full((2, len(low), len(self.lifting.quantities.middle)), np.inf) * [[[-1]], [[1]]]
        cells[:, :, : self.lifting.inputs] = low, high
        return cells

    def quantities_at(self, points: Array) -> Array:
        cells = LiftedCells(self.lifting, *self.cells_of(points, points))
        return 0.5 * cells.low + 0.5 * cells.high

    def _find_sphere(self, whole: LiftedCells) -> Sphere | None:
        """From the last limit that is a convex quadratic of the inputs."""
        n, basis = self.lifting.inputs, whole.basis
        for left, right in reversed(list(self._limit_terms(whole))):
            matrix, inputs = -(left.terms.mT @ right.terms)[0], basis.terms[0, 1 : n + 1]
            ball = Ball(matrix[: n + 1, : n + 1], inputs[:, 0], np.diagonal(inputs[:, 1:]))
            ball.rows = np.asarray(ball.rows, float)
            if len(ball.rows) and not (matrix[n + 1 :].any() or matrix[:, n + 1 :].any()):
                rows = basis[: n + 1].combined(ball.rows)
                left, right = Forms.joined([left, rows]), Forms.joined([right, rows])
                square = highest_sum(left, right, np.ones(left.size.shape), np.zeros((1, len(matrix), 0)))
                if np.isfinite(square[0]):
                    return Sphere(ball, float(raised(np.sqrt(np.maximum(square[0], 0)))) * np.sign(square[0]))
        return None

    def _limit_terms(self, cells: LiftedCells) -> Iterator[tuple[Forms, Forms]]:
        """Quadratics that are not negative on the set. An output's first term is its affine part."""
        for output, sign, end in self._limits:
            left, right = map(cells.forms, self.lifting.outputs[output])
            left -= np.where(np.arange(left.size.shape[1]) == 0, end, 0.0)
            yield (left if sign > 0 else -left), right

    def __call__(self, ends: Array) -> CellReport:
        with np.errstate(all="ignore"):
            return self._examine(ends)

    def _examine(self, ends: Array) -> CellReport:
        count, n = ends.shape[1], self.lifting.inputs
        cuts, values = np.full(count, SHOWN), np.zeros(count)
        if self._sphere and self._sphere.radius < 0:
            return CellReport(cuts, values, None, math.inf)
        cells = LiftedCells(self.lifting, ends[0], ends[1], self._sphere)
        defined, goal = cells.defined.all(axis=1), tuple(map(cells.forms, self.lifting.outputs[GOAL]))
        is_open = ~cells.is_empty
        if goal[0].size.shape[1] == 1:
            is_open &= ~(defined & (cells.highest(goal[0])[:, 0] < 0))
        if not is_open.any():
            return CellReport(cuts, values, None, math.inf)
        system, points, stuck = self._inequalities(cells, goal), [], None
        for k in np.flatnonzero(is_open).tolist():
            if defined[k]:
                bound, guess = self._bound(system, k)
                if bound < 0:
                    continue
                inputs, sides = cells.basis.terms[k, 1 : n + 1], (system.left.terms[k], system.right.terms[k])
                points.append(inputs[:, 0] + suspects(guess.moments, n) * np.diagonal(inputs[:, 1:]))
                blame = self._lineage.blame(guess, *sides, system.owners, system.blames)
            else:
                blame = np.bincount(self.lifting.first, ~cells.defined[k], ends.shape[2])
            widths = np.diff(cells.ends[:, k, 1:], axis=0)[0]
            cut, values[k] = self._lineage.cut(blame, cells.low[k], cells.high[k], widths, self._anchor)
            # A guess that names no quantity could wrap round to SHOWN as it is stored.
            cuts[k] = cut if 0 <= cut < ends.shape[2] else STUCK
            stuck = cells.ends[:, k, 1 : n + 1].mean(axis=0) if cuts[k] == STUCK else stuck
        suspect, band = self._lowest_failure(np.vstack(points)) if points else (None, math.inf)
        return CellReport(cuts, values, stuck if suspect is None else suspect, band)

    def _inequalities(self, cells: LiftedCells, goal: tuple[Forms, ...]) -> Inequalities:
        whole = [goal, *self._limit_terms(cells)]
        pairs, owners = list(whole), [np.full(left.size.shape[1], k) for k, (left, _) in enumerate(whole)]
        is_equation, blames = [False] * len(whole), [-1] * len(whole)
        for fact, arguments in self._facts(cells):
            numbers = len(is_equation) + np.arange(len(arguments[0]))
            pairs, owners = pairs + fact.pairs, owners + [numbers] * len(fact.pairs)
            is_equation += [fact.is_equation] * len(numbers)
            blames += [-1] * len(numbers) if fact.blames is None else arguments[fact.blames].tolist()
        order = np.argsort(np.concatenate(owners), kind="stable")
        left, right = (Forms.joined(side)[order].measured() for side in zip(*pairs, strict=True))
        return Inequalities(
            left, right, np.concatenate(owners)[order], np.array(is_equation), np.array(blames)
        )

    def _facts(self, cells: LiftedCells) -> Iterator[tuple[Fact, tuple[Indices, ...]]]:
        lifting = self.lifting
        reads = lifting.quantities.reads[:, 1:]
        mixed = np.flatnonzero((reads.sum(axis=1) > 1) | reads[:, lifting.inputs :].any(axis=1))
        a = cells.argument(mixed)
        yield Fact([(a.value - a.low, a.high - a.value)], 0), (mixed,)
        kinds: dict[tuple[str, Fraction | None], list[int]] = {}
        for op, exponent, atoms in lifting.groups:
            kinds.setdefault((op, exponent), []).extend(atoms)
        for kind, members in kinds.items():
            atoms = np.array(members)
            y, arguments = cells.basis[1 + lifting.inputs + atoms], cells.arguments(atoms, self._anchor)
            for fact in atom_of(*kind).facts(y, *arguments):
                yield fact, (lifting.first[atoms], lifting.second[atoms])

    def _bound(self, system: Inequalities, k: int) -> tuple[float, Guess]:
        """On the goal in cell k. Adding a multiple of what is not negative can only raise it."""
        left, right, owners = system.left.of_cells([k]), system.right.of_cells([k]), system.owners
        errors = np.bincount(owners, product_errors(left, right)[0])
        guess = guess_multipliers(left.terms[0], right.terms[0], owners, errors, system.is_equation)
        # The bound's rounding errors are those of doubles. A whole number's square could even be negative.
        multipliers, factor = (np.asarray(each, float) for each in (guess.multipliers, guess.factor))
        multipliers = np.where(system.is_equation, multipliers, np.maximum(multipliers, 0))
        multipliers[0] = 1.0
        used = np.flatnonzero(multipliers[owners])
        weights = multipliers[owners[used]]
        bound = highest_sum(left[used], right[used], weights[None], factor[None])[0]
        return bound, guess

    def _outputs_at(self, points: Array) -> list[Array]:
        """In plain floating point."""
        cells = LiftedCells(self.lifting, *self.cells_of(points, points))
        values = np.where(cells.defined.all(axis=1, keepdims=True), cells.ends.mean(axis=0), np.nan)
        return [((values @ u.middle.T) * (values @ v.middle.T)).sum(axis=1) for u, v in self.lifting.outputs]

    def _lowest_failure(self, points: Array) -> tuple[Array | None, float]:
        """It only ends a search early."""
        band, outside, goal = self._outputs_at(points := np.clip(points, *self._box.T))
        bands = np.where((goal >= 0) & (outside >= 0) & (band >= self._lower), band, math.inf)
        return (points[bands.argmin()], float(bands.min())) if bands.min() < math.inf else (None, math.inf)
