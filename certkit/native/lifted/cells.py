"""Encloses every input and atom over a batch of cells. A cell is a range for each quantity.

Each input and atom has an entry of e, defined so that its form is exact. What is found holds at every point
of the query's set that lies in the cell. A point at which a quantity is undefined counts as within its range.
"""

from typing import NamedTuple

import numpy as np

from certkit.graph import Array
from certkit.graph.compiled.elementary import UNIT
from certkit.graph.compiled.program import Indices
from certkit.multipliers.ball import Ball
from certkit.native.lifted.atoms import Argument, atom_of
from certkit.native.lifted.forms import UP, Forms, raised
from certkit.native.lifted.lifting import Lifting, Rows

# An anchor this share of a range beyond its end counts as at that end, where a goal has the least margin.
_AT_THE_END = 1.0


class Sphere(NamedTuple):
    """On the query's set, the ball's rows are a vector no longer than `radius`."""

    ball: Ball
    radius: float


class LiftedCells:
    """`low` and `high` are [cell, quantity], and finite for the inputs. They are narrowed, layer by layer.

    `is_empty` cells hold no point of the set. On those that are `defined`, so is every atom.
    """

    def __init__(self, lifting: Lifting, low: Array, high: Array, sphere: Sphere | None = None) -> None:
        self.lifting, self.low, self.high, self._sphere = lifting, low.copy(), high.copy(), sphere
        count, n, size = len(low), lifting.inputs, lifting.size
        self.basis = Forms(np.zeros((count, size, size)), np.zeros((count, size)), np.zeros((count, size)))
        self.ends = np.zeros((2, count, size))  # Of each input and atom.
        self.basis.terms[:, 0, 0] = self.basis.size[:, 0] = self.ends[:, :, 0] = 1.0
        self.is_empty, self.defined = np.zeros(count, bool), np.ones((count, size - 1 - n), bool)
        self._affine = lifting.layers[0].quantities
        self._set_inputs()
        for depth, layer in enumerate(lifting.layers):
            self._narrow(layer.quantities)
            if depth == 0 and sphere:
                self._set_inputs()
            for op, exponent, atoms in layer.groups:
                form, *ends = atom_of(op, exponent).enclose(*self.arguments(atoms))
                self._set_atoms(atoms, form, np.array(ends))

    def forms(self, rows: Rows) -> Forms:
        return self.basis.combined(*rows)

    def arguments(self, atoms: Indices, anchor: Array | None = None) -> tuple[Argument, Argument]:
        first, second = self.lifting.first[atoms], self.lifting.second[atoms]
        a = self.argument(first, anchor)
        return a, a if np.array_equal(first, second) else self.argument(second, anchor)

    def argument(self, quantities: Indices, anchor: Array | None = None) -> Argument:
        low, high = self.low[:, quantities], self.high[:, quantities]
        centre = 0.5 * low + 0.5 * high
        if anchor is not None:
            is_near = np.abs(anchor[quantities] - centre) <= (0.5 + _AT_THE_END) * (high - low)
            centre = np.where(is_near, anchor[quantities], centre)
        value = self.forms(self.lifting.quantities.pick(quantities))
        return Argument(value, low, high, np.clip(centre, low, high))

    def highest(self, forms: Forms) -> Array:
        """On the sphere, and within the ranges of the quantities that are affine in the inputs."""
        if self._sphere is None:
            return forms.highest
        (ball, radius), n, affine = self._sphere, self.lifting.inputs, self._affine
        low, high, slabs = self.low[:, affine], self.high[:, affine], self.lifting.quantities.pick(affine)
        half = np.diagonal(self.basis.terms, axis1=1, axis2=2)[:, None, 1 : n + 1]
        directions = np.nan_to_num(forms.terms[..., 1 : n + 1] / half)
        guesses = ball.multipliers(radius, directions, slabs.middle[:, : n + 1], low, high)
        # In any other shape, they could mix the forms of different cells.
        on_slabs, on_ball = (
            np.broadcast_to(np.asarray(each, float), (*forms.size.shape, count))
            for each, count in zip(guesses, (len(affine), len(ball.rows)), strict=True)
        )
        rest = forms - self.forms(slabs).combined(on_slabs)
        rest -= self.basis[: n + 1].combined(ball.rows).combined(on_ball)
        parts = on_slabs * np.where(on_slabs > 0, high[:, None], np.where(on_slabs == 0, 0.0, low[:, None]))
        reach = (np.sqrt(raised(np.square(on_ball).sum(axis=-1))) * radius) * UP
        rounding = 2 * (len(affine) + 2) * UNIT * (np.abs(parts).sum(axis=-1) + reach + rest.size)
        return np.fmin(raised(parts.sum(axis=-1) + reach + rest.highest + rounding), forms.highest)

    def _set_inputs(self) -> None:
        """An empty cell keeps some range, so that no number after it is out of the ordinary."""
        own = np.arange(1, 1 + self.lifting.inputs)
        low, high = self.low[:, own - 1], self.high[:, own - 1]
        middle = 0.5 * low + 0.5 * high
        half = raised(np.maximum(high - middle, middle - low))
        self.basis.terms[:, own, 0], self.basis.terms[:, own, own] = middle, half
        self.basis.size[:, own], self.ends[:, :, own] = (np.abs(middle) + half) * UP, (low, high)

    def _narrow(self, quantities: Indices) -> None:
        rows = self.lifting.quantities.pick(quantities)
        forms, count = self.forms(rows), len(quantities)
        bounds = self.highest(Forms.joined([-forms, forms]))
        middle, half = self.ends.mean(axis=0), raised(0.5 * (self.ends[1] - self.ends[0]))
        sizes = (np.abs(middle) + half) * UP
        reach = (
            half @ np.abs(rows.middle).T
            + sizes @ (rows.doubt + 4 * (len(half.T) + 2) * UNIT * abs(rows.middle)).T
        )
        centre = middle @ rows.middle.T
        least = -np.fmin(bounds[:, :count], raised(reach * UP - centre))
        most = np.fmin(bounds[:, count:], raised(reach * UP + centre))
        low, high = np.maximum(self.low[:, quantities], least), np.minimum(self.high[:, quantities], most)
        self.is_empty |= (low > high).any(axis=1) & self.defined.all(axis=1)
        self.low[:, quantities], self.high[:, quantities] = np.minimum(low, high), np.maximum(low, high)

    def _set_atoms(self, atoms: Indices, form: Forms, ends: Array) -> None:
        """One that may be undefined is put at zero, so that it spoils only what is asked about it."""
        defined = np.isfinite(form.size) & np.isfinite(form.error) & np.isfinite(ends).all(axis=0)
        own = 1 + self.lifting.inputs + atoms
        self.basis.terms[:, own] = np.where(defined[..., None], form.terms, 0.0)
        self.basis.terms[:, own, own] = np.where(defined, form.error, 0.0)
        self.basis.size[:, own], self.ends[:, :, own] = (
            np.where(defined, form.size, 0),
            np.where(defined, ends, 0),
        )
        self.defined[:, atoms] = defined
