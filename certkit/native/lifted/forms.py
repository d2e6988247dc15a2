"""Affine and quadratic forms of a point e, whose first entry is 1 and whose others are in [-1, 1].

Arrays are indexed [cell, row], and then by the entries of e. Anything undefined is NaN or infinite, and so
is every bound that rests on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from certkit.graph import Array
from certkit.graph.compiled.elementary import TINY, UNIT

UP = 1 + 2.0**-30  # It makes a sum of fewer than 2**20 products of non-negative numbers safe.


def raised(values: Array) -> Array:
    """Above the real results of the last two operations, which gave these."""
    return values + (4 * UNIT * np.abs(values) + TINY)


@dataclass(frozen=True)
class Forms:
    """Real values within `error` of `terms` @ e. `size` bounds `error` plus the terms' magnitudes."""

    terms: Array
    error: Array
    size: Array

    __array_ufunc__ = None

    @classmethod
    def exact(cls, terms: Array) -> Forms:
        return cls(terms, np.zeros(terms.shape[:-1]), np.abs(terms).sum(axis=-1) * UP)

    @classmethod
    def joined(cls, parts: Sequence[Forms]) -> Forms:
        return cls(*(np.concatenate(each, axis=1) for each in zip(*map(Forms.parts, parts), strict=True)))

    def parts(self) -> tuple[Array, Array, Array]:
        return self.terms, self.error, self.size

    def __getitem__(self, rows: Any) -> Forms:
        return Forms(self.terms[:, rows], self.error[:, rows], self.size[:, rows])

    def of_cells(self, cells: Any) -> Forms:
        return Forms(self.terms[cells], self.error[cells], self.size[cells])

    def __neg__(self) -> Forms:
        return Forms(-self.terms, self.error, self.size)

    def __add__(self, other: Forms | Array | float) -> Forms:
        if isinstance(other, Forms):
            return _rounded(self.terms + other.terms, self.error + other.error, self.size + other.size, 1)
        terms = self.terms.copy()
        terms[..., 0] += other
        return _rounded(terms, self.error, self.size + np.abs(other), 1)

    def __sub__(self, other: Forms | Array | float) -> Forms:
        return self + -other

    def __rsub__(self, other: Array | float) -> Forms:
        return -self + other

    def __mul__(self, factor: Array) -> Forms:
        magnitude = np.abs(factor)
        return _rounded(self.terms * factor[..., None], self.error * magnitude, self.size * magnitude, 1)

    def widened(self, doubt: Array) -> Forms:
        return Forms(self.terms, (self.error + doubt) * UP, (self.size + doubt) * UP)

    def combined(self, matrix: Array, doubt: Array | None = None) -> Forms:
        """By a matrix whose real entries are within `doubt` of these."""
        magnitudes = np.abs(matrix)
        error, size = (magnitudes @ part[..., None] for part in (self.error, self.size))
        unknown = 0.0 if doubt is None else doubt @ self.size[..., None]
        error, size = (error + unknown)[..., 0], (size + unknown)[..., 0]
        return _rounded(matrix @ self.terms, error, size, matrix.shape[-1]).measured()

    def measured(self) -> Forms:
        """With the size that is left once terms have cancelled, as all but do near an equilibrium."""
        return Forms(self.terms, self.error, (np.abs(self.terms).sum(axis=-1) + self.error) * UP)

    @property
    def ones(self) -> Forms:
        terms = np.zeros(self.terms.shape)
        terms[..., 0] = 1.0
        return Forms(terms, np.zeros(self.error.shape), np.ones(self.size.shape))

    @property
    def highest(self) -> Array:
        return raised(self.terms[..., 0] + (np.abs(self.terms[..., 1:]).sum(axis=-1) + self.error) * UP)


def _rounded(terms: Array, error: Array, size: Array, steps: int) -> Forms:
    """Each term took this many roundings."""
    rounding = 2 * steps * UNIT * size + TINY
    return Forms(terms, (error + rounding) * UP, (size + 2 * rounding) * UP)


def product_errors(left: Forms, right: Forms) -> Array:
    return left.size * right.error + right.size * left.error


def highest_sum(left: Forms, right: Forms, weights: Array, factor: Array) -> Array:
    """For each cell, a bound on the sum of weights * left * right.

    Adding the squares of the columns of `factor` can only raise that sum. With a good factor, all that is
    left of its matrix is the diagonal.
    """
    weighted, count = left * weights, left.terms.shape[1] + 3 * left.terms.shape[2] + factor.shape[2]
    matrix = weighted.terms.mT @ right.terms + factor @ factor.mT
    diagonal = np.diagonal(matrix, axis1=1, axis2=2)
    rest = np.abs(np.triu(matrix + matrix.mT, 1)).sum(axis=2).sum(axis=1)
    rest += np.maximum(diagonal[:, 1:], 0).sum(axis=1)
    size = (weighted.size * right.size).sum(axis=1) + (np.abs(factor).sum(axis=1) ** 2).sum(axis=1)
    error = product_errors(weighted, right).sum(axis=1) + 2 * count * UNIT * size
    return raised(diagonal[:, 0] + (rest + error * UP))
