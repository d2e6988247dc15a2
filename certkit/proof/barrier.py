"""Fits a polynomial B that decreases along given motions. Its change is linear in its coefficients."""

from __future__ import annotations

from itertools import combinations_with_replacement

import highspy
import numpy as np
from numpy.typing import NDArray

from certkit.graph import Array

_ROWS_A_ROUND, _ROUNDS = 100, 12
_LEAST_MARGIN = 1e-9


def exponents_up_to(n: int, degree: int) -> NDArray[np.int64]:
    """Of every monomial of degree 2 to `degree`, a row each."""
    factors = (c for d in range(2, degree + 1) for c in combinations_with_replacement(range(n), d))
    return np.array([np.bincount(chosen, minlength=n) for chosen in factors])


def fit(exponents: NDArray[np.int64], offsets: Array, drifts: Array, discrete: bool) -> Array | None:
    """The coefficients with the widest margin, if any. `drifts` are derivatives, or steps."""

    def monomials(points: Array) -> Array:
        powers = np.cumprod(np.stack([np.ones_like(points), *[points] * exponents.max()], axis=-1), axis=-1)
        return np.prod([powers[:, i, column] for i, column in enumerate(exponents.T)], axis=0)

    with np.errstate(all="ignore"):
        if discrete:
            rows = monomials(offsets + drifts) - monomials(offsets)
        else:  # A complex step gives derivatives without cancellation.
            rows = monomials(offsets + 1e-30j * drifts).imag
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return widest_margin(rows) if len(rows) and np.isfinite(rows).all() else None


def fit_quadratic(whitening: Array, offsets: Array, drifts: Array, discrete: bool) -> Array | None:
    """`fit` of degree 2, with the margin measured in the coordinates `whitening @ offset`.

    On a thin, oblique set, a margin in the states' own coordinates can leave B next to flat along the flow.
    """
    n = len(whitening)
    coefficients = fit(exponents_up_to(n, 2), offsets @ whitening.T, drifts @ whitening.T, discrete)
    if coefficients is None:
        return None
    matrix = whitening.T @ matrix_of(coefficients, n) @ whitening
    return (matrix * (2 - np.eye(n)))[np.triu_indices(n)] / np.abs(matrix).max()


def matrix_of(coefficients: Array, n: int) -> Array:
    """The symmetric matrix of a polynomial of degree 2."""
    upper = np.zeros((n, n))
    upper[np.triu_indices(n)] = coefficients
    return (upper + upper.T) / 2


def widest_margin(rows: Array) -> Array | None:
    """Maximises t subject to rows @ c + t <= 0 and |c| <= 1, adding the worst rows a round at a time."""
    size = rows.shape[1]
    solver = highspy.Highs()
    for option, value in (("output_flag", False), ("presolve", "off"), ("threads", 1)):
        solver.setOptionValue(option, value)
    solver.addVars(size + 1, -np.ones(size + 1), np.ones(size + 1))
    solver.changeColCost(size, -1.0)
    count = max(_ROWS_A_ROUND, 2 * size)
    worst = np.arange(0, len(rows), max(1, len(rows) // count))
    for _ in range(_ROUNDS):
        block = np.hstack([rows[worst], np.ones((len(worst), 1))])
        starts, columns = np.arange(len(worst)) * (size + 1), np.tile(np.arange(size + 1), len(worst))
        solver.addRows(
            len(worst),
            np.full(len(worst), -np.inf),
            np.zeros(len(worst)),
            block.size,
            starts,
            columns,
            block.ravel(),
        )
        solver.run()
        if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        *coefficients, margin = solver.getSolution().col_value
        changes = rows @ coefficients
        if margin < _LEAST_MARGIN or changes.max() <= -0.8 * margin:
            break
        worst = np.argsort(-changes)[:count]
    return np.array(coefficients) if changes.max() < -_LEAST_MARGIN else None
