"""Establishes a condition cell by cell. A cell is only ever discharged, or replaced by both its parts.

Where each of `where` is at most zero and each relation holds, the goal is at most itself, less multiples of
the former, plus multiples of the latter, plus any squares. The multipliers and the squares are guesses.
"""

import contextlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from certkit.checker.arithmetic import Arithmetic
from certkit.checker.balls import evaluate, vector
from certkit.checker.boxes import box_around, together
from certkit.checker.functions import ONE, UndefinedError
from certkit.checker.lifted import tree
from certkit.checker.lifted.atoms import Atoms, TooManyAtomsError
from certkit.checker.lifted.cells import AtomForms, sum_bound
from certkit.checker.lifted.relations import TOPS, in_range, rules_for
from certkit.checker.lifted.spans import Spans, joined
from certkit.checker.rejection import RejectedError
from certkit.checker.theorem import Condition
from certkit.graph.node import Array, constant
from certkit.multipliers.ball import Ball
from certkit.multipliers.cuts import Lineage, suspects
from certkit.multipliers.semidefinite import Guess, guess_multipliers, one_blas_thread
from certkit.query import Subdivision

_WORK_A_CUBE = 60  # Of the matrix's size, in the coefficients by which `duration` counts.
_NUMBERS_A_BATCH = 16_000


class LiftedCover:
    """Raises TooManyAtomsError where this method does not apply."""

    def __init__(
        self, condition: Condition, cuts: Subdivision, arithmetic: Arithmetic, names: list[str]
    ) -> None:
        self.condition, self.subdivision, self._names, self._arithmetic = condition, cuts, names, arithmetic
        self.name, self.stored = condition.name, cuts.boxes
        outputs = [*(condition.where or [constant(-1.0)]), condition.goal]
        self._atoms = atoms = Atoms(arithmetic, condition.variables, outputs)
        self._root = atoms.cell_of(*box_around(condition.middle, condition.half))
        self._ball: Ball | None = None
        self._radius = 0.0
        size = 1 + atoms.n + len(atoms.kinds)
        self.batch, self.work = int(np.clip(_NUMBERS_A_BATCH // size**2, 1, 8)), _WORK_A_CUBE * size**3
        with np.errstate(all="ignore"), one_blas_thread():
            whole = AtomForms(atoms, self._root)
            if not whole.defined[0, : atoms.before_goal].all():
                raise TooManyAtomsError
            self._find_ball(whole)

    @cached_property
    def _pivots(self) -> Array:
        ends = self._root[:, : self._atoms.n, 0]
        return self._values_at(np.clip(self._ball.centre if self._ball else ends.mean(0), *ends)[None])[0]

    def _find_ball(self, whole: AtomForms) -> None:
        """|rows|^2 is at most itself less a limit."""
        n, basis = self._atoms.n, whole.basis.doubles[0]
        for left, right in ((u @ whole.basis, v @ whole.basis) for u, v in self._atoms.outputs[:-1]):
            matrix = left.doubles[0].T @ right.doubles[0]
            ball = Ball(matrix[: n + 1, : n + 1], basis[1 : n + 1, 0], np.diagonal(basis)[1 : n + 1])
            if len(ball.rows) and not (matrix[n + 1 :].any() or matrix[:, n + 1 :].any()):
                rows = left.of(ball.rows) @ whole.basis[:, : n + 1]
                (square,) = sum_bound(joined([-left, rows], 1), joined([right, rows], 1))
                if np.isfinite(square):
                    self._ball, self._radius = ball, float(np.nextafter(np.sqrt(max(square, 0)), np.inf))
                    self._root = self._root[..., : int(square >= 0)]
                    return

    def inspect(self) -> Iterator[object]:
        yield tree.read(self.subdivision, self.name)

    def leaves(self) -> Iterator[Array]:
        if self._root.size:
            yield from tree.leaves(self.subdivision, self._root, self._values_at, self.name)

    def _values_at(self, points: Array) -> Array:
        """Of the quantities, roughly."""
        with np.errstate(all="ignore"):
            forms = AtomForms(self._atoms, self._atoms.cell_of(points.T, points.T))
        return 0.5 * forms.low + 0.5 * forms.high

    def refine(self, cells: Array) -> tuple[Array, int]:
        """What remains to be shown of `cells`, the most suspect last, and how many were discharged."""
        with one_blas_thread():
            forms = AtomForms(self._atoms, cells, self._ball, self._radius)
            goal, is_open = self._atoms.outputs[-1][0], ~forms.is_empty
            if len(goal.middle) == 1:
                is_open &= ~(forms.defined.all(1) & (forms.highest(goal @ forms.basis)[:, 0] < 0))
            parts = (
                sorted(self._parts(cells, forms, is_open), key=lambda each: each[0]) if is_open.any() else []
            )
        return together(cells[..., :0], *(halves for _, halves in parts)), cells.shape[2] - len(parts)

    def _parts(self, cells: Array, forms: AtomForms, is_open: np.ndarray) -> Iterator[tuple[float, Array]]:
        atoms, n = self._atoms, self._atoms.n
        left, right, owners, is_exact, blamed = self._products(forms)
        kinks = np.full((cells.shape[1], 2), np.nan)
        for (op, _), quantity in zip(atoms.kinds, atoms.first, strict=True):
            kinks[quantity] = (0.0, TOPS[op]) if op in TOPS else kinks[quantity]
        lineage = Lineage(atoms.quantities.doubles, atoms.first, atoms.second, kinks)
        for k in np.flatnonzero(is_open):
            bound, blame = np.inf, np.bincount(atoms.first, ~forms.defined[k], cells.shape[1])
            if forms.defined[k].all():
                bound, guess = _bound(left[k], right[k], owners, is_exact)
                if bound < 0:
                    continue
                blame = lineage.blame(guess, left.doubles[k], right.doubles[k], owners, blamed)
                basis = forms.basis.doubles[k, 1 : n + 1]
                self._require_no_failure(basis[:, 0] + suspects(guess.moments, n) * np.diagonal(basis[:, 1:]))
            widths = forms.ends[1, k, 1:] - forms.ends[0, k, 1:]
            quantity, value = lineage.cut(blame, forms.low[k], forms.high[k], widths, self._pivots)
            if quantity < 0 or not cells[0, quantity, k] < value < cells[1, quantity, k]:
                place = self._place(forms.ends[:, k, 1 : n + 1].mean(0))
                raise RejectedError(f"{self.name} cannot be shown at {place}, however small the cell")
            halves = np.repeat(cells[..., k : k + 1], 2, axis=2)
            halves[1, quantity, 0] = halves[0, quantity, 1] = value
            yield float(np.nan_to_num(bound)), halves

    def _products(self, forms: AtomForms) -> tuple[Spans, Spans, np.ndarray, np.ndarray, np.ndarray]:
        """Their sides and owners, the goal first; and whether each owner is exact, and what it blames."""
        atoms, basis = self._atoms, forms.basis
        *limits, goal = ((u @ basis, v @ basis) for u, v in atoms.outputs)
        products = [goal, *((-u, v) for u, v in limits)]
        owners = [np.full(u.middle.shape[1], k) for k, (u, _) in enumerate(products)]
        is_exact, blamed = [False] * len(products), [-1] * len(products)
        reads = atoms.quantities.is_used[:, 1:]
        mixed = np.flatnonzero((reads.sum(1) > 1) | reads[:, atoms.n :].any(1))
        found = [(in_range(forms.ranged(mixed)), [mixed])]
        for kind, own in forms.by_kind(atoms.depths >= 0):
            rules, arguments = rules_for(self._arithmetic, kind), forms.arguments(own, self._pivots)
            relations = rules.relations(basis[:, 1 + atoms.n + own], *arguments)
            found += ((each, [atoms.first[own], atoms.second[own]]) for each in relations)
        for relation, quantities in found:
            count = len(quantities[0])
            products += relation.products
            owners += [len(is_exact) + np.arange(count)] * len(relation.products)
            is_exact += [relation.is_exact] * count
            blamed += [-1] * count if relation.blames is None else quantities[relation.blames].tolist()
        order = np.argsort(np.concatenate(owners), kind="stable")
        left, right = (joined(side, 1)[:, order] for side in zip(*products, strict=True))
        return left, right, np.concatenate(owners)[order], np.array(is_exact), np.array(blamed)

    def _require_no_failure(self, points: Array) -> None:
        """A false claim soon fails at one of these, once they are drawn into the ball."""
        condition, (low, high) = self.condition, self._root[:, : self._atoms.n, 0]
        if ball := self._ball:
            lengths = np.linalg.norm(ball.rows[:, 0] + points @ ball.rows[:, 1:].T, axis=1, keepdims=True)
            points = ball.centre + (points - ball.centre) * np.minimum(0.999999 * self._radius / lengths, 1)
        for point in np.clip(points, low, high):
            exact = np.where(
                [half.is_zero() for half in condition.half],
                condition.middle,
                vector(ONE * x for x in point.tolist()),
            )
            parts = np.split(exact, np.cumsum([each.size for each in condition.variables]))
            values = dict(zip(condition.variables, parts, strict=False))
            with contextlib.suppress(UndefinedError):
                inside = all(all(evaluate(limit, values) <= 0) for limit in condition.where)
                if inside and evaluate(condition.goal, values)[0] >= 0:
                    raise RejectedError(f"{self.name} is violated at {self._place(point)}")

    def _place(self, point: Array) -> str:
        return ", ".join(f"{name} = {x:.12g}" for name, x in zip(self._names, point, strict=False))


def _bound(left: Spans, right: Spans, owners: np.ndarray, is_exact: np.ndarray) -> tuple[float, Guess]:
    u, v = left.doubles, right.doubles
    doubts = [side.radius.astype(float).sum(1) for side in (left, right)]
    errors = np.bincount(owners, doubts[0] * np.abs(v).sum(1) + doubts[1] * np.abs(u).sum(1))
    guess = guess_multipliers(u, v, owners, errors, is_exact)
    multipliers = np.asarray(guess.multipliers, float)
    weights = np.where(owners == 0, 1.0, np.where(is_exact, multipliers, abs(multipliers))[owners])
    used, squares = np.flatnonzero(weights), left.of(guess.factor.T)
    return float(
        sum_bound(joined([left[used] * weights[used, None], squares], 0), joined([right[used], squares], 0))
    ), guess
