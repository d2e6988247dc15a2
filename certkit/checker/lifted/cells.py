"""Forms and ranges of all atoms, on a batch of cells; and the bound on a sum of products.

They hold at each point of the cell that meets the condition's limits. A quantity that is undefined at a point
counts as within any range, so its range is used only after all atoms before it are known to be defined.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from certkit.checker.lifted.atoms import Atoms, Kind
from certkit.checker.lifted.relations import Ranged, rules_for
from certkit.checker.lifted.spans import Spans, joined
from certkit.graph.node import Array
from certkit.multipliers.ball import Ball


def sum_bound(left: Spans, right: Spans) -> Array:
    """Of the sum over the rows of left * right."""
    matrix = left.map(lambda each: each.swapaxes(-1, -2)) @ right
    size = matrix.middle.shape[-1]
    rows, columns = np.triu_indices(size, 1)
    across = (matrix[..., rows, columns] + matrix[..., columns, rows]).sizes
    squares = np.maximum(matrix[..., range(size), range(size)].above, [-np.inf, *[0] * (size - 1)])
    return matrix.of(np.concatenate([squares, across], -1)).total().above


def form_bound(form: Spans) -> Spans:
    return joined([form[..., :1], form.of(form[..., 1:].sizes)], -1).total()


class AtomForms:
    """`basis` has the exact forms of 1, the variables and the atoms: each defines its own entry of e.

    With a `ball`, its rows are a vector of at most the length `radius`.
    """

    def __init__(self, atoms: Atoms, cells: Array, ball: Ball | None = None, radius: float = 0.0) -> None:
        self.atoms, self._ball, self._radius, n = atoms, ball, radius, atoms.n
        self.low, self.high = cells.transpose(0, 2, 1).copy()
        count, size, self._ar = cells.shape[2], 1 + n + len(atoms.kinds), atoms.quantities.arithmetic
        self.basis = Spans(self._ar, self._ar.zeros((count, size, size)))
        self.basis.middle[:, 0, 0], self.ends = self._ar.exact(1.0), np.zeros((2, count, size))
        self.ends[:, :, 0], self.is_empty = 1.0, np.zeros(count, bool)
        self.defined = np.ones((count, len(atoms.kinds)), bool)
        self._place_variables()
        for depth in range(atoms.depths.max(initial=0) + 1):
            self._narrow(np.flatnonzero(atoms.known_at == depth))
            if depth == 0:
                self._place_variables()
            for kind, own in self.by_kind(atoms.depths == depth):
                form, *ends = rules_for(self._ar, kind).enclose(*self.arguments(own))
                self.defined[:, own] = self._place(1 + n + own, form, np.array(ends))

    def by_kind(self, chosen: Any) -> Iterator[tuple[Kind, np.ndarray]]:
        """Squares apart from other products."""
        atoms, groups = self.atoms, dict[tuple[Kind, bool], list[int]]()
        for k in np.flatnonzero(chosen).tolist():
            groups.setdefault((atoms.kinds[k], atoms.first[k] == atoms.second[k]), []).append(k)
        return ((kind, np.array(own)) for (kind, _), own in groups.items())

    def arguments(self, own: np.ndarray, pivots: Array | None = None) -> tuple[Ranged, Ranged]:
        first, second = self.atoms.first[own], self.atoms.second[own]
        a = self.ranged(first, pivots)
        return a, a if (first == second).all() else self.ranged(second, pivots)

    def ranged(self, quantities: np.ndarray, pivots: Array | None = None) -> Ranged:
        low, high = self.low[:, quantities], self.high[:, quantities]
        pivot = 0.5 * low + 0.5 * high
        if pivots is not None:
            pivot = np.where(abs(pivots[quantities] - pivot) < 1.5 * (high - low), pivots[quantities], pivot)
        return Ranged(self.atoms.quantities[quantities] @ self.basis, low, high, np.clip(pivot, low, high))

    def highest(self, form: Spans) -> Array:
        """It is a mix of the quantities of depth 0, of the ball's rows, and of what is then left."""
        plain, n = form_bound(form).above, self.atoms.n
        if self._ball is None:
            return plain
        slabs = self.ranged(flat := np.flatnonzero(self.atoms.known_at == 0))
        scales = np.diagonal(self.basis.doubles, axis1=1, axis2=2)[:, None, 1 : n + 1]
        directions, rows = np.nan_to_num(form.doubles[..., 1 : n + 1] / scales), self.atoms.quantities.doubles
        guesses = self._ball.multipliers(self._radius, directions, rows[flat, : n + 1], *slabs[1:3])
        # In any other shape, they could mix the forms of different cells.
        mix, along = (
            np.broadcast_to(np.asarray(each, float), (*plain.shape, count))
            for each, count in zip(guesses, (len(flat), len(self._ball.rows)), strict=True)
        )
        rest = (
            form
            - form.of(mix) @ slabs.form
            - form.of(along) @ (form.of(self._ball.rows) @ self.basis[:, : n + 1])
        )
        ends = np.where(mix > 0, slabs.high[:, None], np.where(mix == 0, 0.0, slabs.low[:, None]))
        length = np.nextafter(np.sqrt((form.of(along) * along).total().above), np.inf)
        return np.fmin(
            plain, (form_bound(rest) + (form.of(mix) * ends).total() + form.of(length) * self._radius).above
        )

    def _narrow(self, quantities: np.ndarray) -> None:
        rows, count = self.atoms.quantities[quantities], len(quantities)
        form, (low, high) = rows @ self.basis, self.ends
        by_form = self.highest(joined([-form, form], 1))
        middle = 0.5 * low + 0.5 * high
        values = rows.of(middle, np.maximum((rows.of(high) - middle).above, (rows.of(middle) - low).above))
        by_ends = values @ rows.map(np.transpose)
        low = np.maximum(self.low[:, quantities], np.fmax(-by_form[:, :count], by_ends.below))
        high = np.minimum(self.high[:, quantities], np.fmin(by_form[:, count:], by_ends.above))
        self.is_empty |= (low > high).any(1) & self.defined.all(1)
        self.low[:, quantities], self.high[:, quantities] = np.minimum(low, high), np.maximum(low, high)

    def _place_variables(self) -> None:
        n, (count, size) = self.atoms.n, self.ends.shape[1:]
        low, high, middle = self.low[:, :n], self.high[:, :n], np.zeros((count, n, size))
        middle[..., 0], radius = 0.5 * low + 0.5 * high, np.zeros(middle.shape)
        exact = self.basis.of(middle[..., 0])
        radius[..., 0] = np.maximum((exact - low).above, (-exact + high).above)
        overflows = ~self._place(np.arange(1, n + 1), exact.of(middle, radius), np.array([low, high])).all(1)
        self.basis.middle[overflows], self.ends[:, overflows] = self._ar.exact(np.nan), np.nan

    def _place(self, own: np.ndarray, form: Spans, ends: Array) -> np.ndarray:
        """Which are defined. Any other stands at zero, and nothing is concluded after it."""
        middle, spread = form.centred()
        defined = np.isfinite(spread + np.abs(middle.astype(float)).sum(-1) + ends.sum(0))
        self.basis.middle[:, own] = np.where(defined[..., None], middle, self._ar.exact(0.0))
        self.basis.middle[:, own, own] = self._ar.exact(np.where(defined, spread, 0.0))
        self.ends[:, :, own] = np.where(defined, ends, 0.0)
        return defined
