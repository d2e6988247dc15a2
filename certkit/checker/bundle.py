"""Sets that move through the loop.

A register is a polynomial in t, plus generators times e, with |e| <= 1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certkit.checker.arithmetic import TINY, Arithmetic
from certkit.checker.functions import Numbers
from certkit.checker.schedule import Schedule
from certkit.checker.taylor import Enclosure, Polynomials, TaylorModel
from certkit.graph.node import Array

MOST_GENERATORS = 1024
_LARGEST = 2.0**300  # Of a radius, so that TINY pays for a slope's underflow.


class Bundle:
    """`terms` is indexed [term, register, set], and `generators` [set, register, generator].

    The starts' `axes` are the entries of t. `owners` has the start of each set, and `radii` [register, set]
    bound the sums of the generators' sizes. Only the first `rough` registers have any.
    """

    def __init__(
        self, arithmetic: Arithmetic, boxes: Array, axes: list[int], registers: int, rough: int
    ) -> None:
        self._arithmetic, self.n, (low, high) = arithmetic, len(axes), boxes
        ar, size, count = arithmetic, len(low), low.shape[1]
        middle = ar.exact(0.5 * low + 0.5 * high)
        half = ar.maximum(ar.exact(high) - middle, middle - ar.exact(low)) * (1 + 2 * ar.unit)
        self.terms = ar.zeros(((self.n + 1) * (self.n + 2) // 2, registers, count))
        self.terms[0, :size], self.terms[range(1, self.n + 1), axes] = middle, half[axes]
        self.radii, self.generators = ar.zeros((rough, count)), ar.zeros((count, rough, max(32, size)))
        others = [i for i in range(size) if i not in axes]
        self.radii[others], self.generators[:, others, range(len(others))] = half[others], half[others].T
        self.owners, self._used = np.arange(count), len(others)

    def keep(self, chosen: NDArray[Any]) -> None:
        """By a mask, or by indices, which may repeat."""
        self.terms, self.radii = self.terms[..., chosen], self.radii[:, chosen]
        self.generators, self.owners = self.generators[chosen], self.owners[chosen]

    def enclose(self, schedule: Schedule, carried: list[int]) -> Enclosure:
        """The remainder of each register in `carried`, over its radius, is a further term.

        No other is read.
        """
        ar, (_, registers, count), start = self._arithmetic, self.terms.shape, 0
        further = ar.zeros((len(carried), registers, count))
        further[range(len(carried)), carried] = self.radii[carried]
        parts, models = (*np.split(self.terms, [1, self.n + 1]), further), {}
        magnitude = np.abs(self.terms).sum(0) + further.sum(0)
        for variable in schedule.variables:
            own = slice(start, start := start + variable.size)
            exact = ar.zeros((variable.size, 1))
            models[variable] = TaylorModel(tuple(part[:, own] for part in parts), magnitude[own], exact)
        return Enclosure.of_models(schedule, models, count)

    def upper_bounds(self, found: Polynomials, carried: list[int]) -> Numbers:
        """Indexed [entry, set]. The generators are only worked out where they could make one negative."""
        bounds, own = found.upper_bound(self.n), len(self.terms)
        plain = Polynomials(found.terms[:own], found.margin).upper_bound(self.n)
        if (entries := np.flatnonzero((~(bounds < 0) & (plain < 0)).any(1))).size:
            generators, error = self._mapped(found.terms[own:, entries], carried)
            radius = np.abs(generators).sum(2).T + error
            bounds[entries] = plain[entries] + (radius + np.abs(plain[entries])) * self._slack + radius
        return bounds

    def write(self, targets: list[int], found: Polynomials, carried: list[int]) -> None:
        ar, own = self._arithmetic, len(self.terms)
        generators, error = self._mapped(found.terms[own:], carried)
        (terms, off), (generators, lost) = ar.centred(found.terms[:own], 0), ar.centred(generators, 2)
        error = ar.rounded_up((found.margin + error + off + np.transpose(lost)) * (1 + self._slack))
        self.terms[:, targets], self.generators[:, targets, : self._used] = terms, generators
        self._append(targets, error)
        self.radii[targets] = ar.rounded_up((np.abs(generators).sum(2).T + error) * (1 + self._slack))

    @property
    def is_finite(self) -> NDArray[np.bool_]:
        return np.asarray((self.radii < _LARGEST).all(0), bool)

    def hull(self, count: int) -> tuple[Numbers, Numbers]:
        """Indexed [register, set], for the first ones."""
        centre, spread = self.terms[0, :count], np.abs(self.terms[1:, :count]).sum(0) + self.radii[:count]
        spread = spread + (spread + np.abs(centre)) * self._slack + TINY
        return centre - spread, centre + spread

    @property
    def _slack(self) -> float:
        return 2 * self._arithmetic.unit * (self._used + len(self.terms) + len(self.radii) + 8)

    def _mapped(self, coefficients: Numbers, carried: list[int]) -> tuple[Numbers, Numbers]:
        """The generators of further terms, indexed [set, entry, generator], and a bound on their rounding."""
        ar, radii = self._arithmetic, self.radii[carried]
        slopes = ar.zeros((len(self.owners), coefficients.shape[1], len(self.radii)))
        # A radius of zero has no generators.
        slopes[..., carried] = (coefficients / np.where(radii > 0, radii, ar.exact(1.0))[:, None]).T
        error = np.abs(coefficients).sum(0) * ((len(self.radii) + 3) * ar.unit) + TINY
        return slopes @ self.generators[..., : self._used], error

    def _append(self, targets: list[int], errors: Numbers) -> None:
        ar, (count, rough, room) = self._arithmetic, self.generators.shape
        if self._used + len(targets) > room:
            kept = self.generators[..., : self._used]
            if self._used >= MOST_GENERATORS:  # The smaller half become a box.
                sizes = np.abs(kept)
                shares = np.asarray(sizes, float) / (np.asarray(self.radii, float).T[..., None] + TINY)
                small, large = np.array_split(np.argsort(shares.sum(1))[:, None], 2, axis=2)
                box = ar.rounded_up(np.take_along_axis(sizes, small, 2).sum(2) * (1 + self._slack))
                self.radii = ar.rounded_up(self.radii * (1 + 3 * self._slack))
                kept = np.dstack(
                    [np.take_along_axis(kept, large, 2), box[..., None] * ar.exact(np.eye(rough))]
                )
            self._used = kept.shape[2]
            self.generators = np.dstack([kept, ar.zeros((count, rough, max(self._used, len(targets))))])
        self.generators[:, targets, range(self._used, self._used + len(targets))] = errors.T
        self._used += len(targets)
