"""Fits a polynomial B that decreases along given motions. Its change is linear in its coefficients."""

import numpy as np
from numpy.typing import NDArray

from certkit.clock import check_time
from certkit.graph import Array
from certkit.graph.polynomial import exponents_up_to
from certkit.search.linear_program import widest_margin
from certkit.system.time import TimeModel

_MOST_ENTRIES = 4_000_000  # Of the matrix of samples by monomials. Further samples are thinned out.


def fit(time: TimeModel, exponents: NDArray[np.int64], offsets: Array, drifts: Array) -> Array | None:
    """The coefficients with the widest margin, if any."""

    def monomials(points: Array) -> Array:
        products = np.ones((len(points), len(exponents)), points.dtype)
        for entry, column in zip(points.T, exponents.T, strict=True):
            check_time()
            products[:, column > 0] *= np.vander(entry, column.max() + 1, increasing=True)[
                :, column[column > 0]
            ]
        return products

    kept = slice(None, None, -(1 + len(offsets) * len(exponents) // _MOST_ENTRIES))
    rows = time.sampled_change(monomials, offsets[kept], drifts[kept])
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return widest_margin(rows[::-1])


def fit_quadratic(time: TimeModel, whitening: Array, offsets: Array, drifts: Array) -> Array | None:
    """`fit` of degree 2, with the margin measured in the coordinates `whitening @ offset`.

    On a thin, oblique set, a margin in the states' own coordinates can leave B next to flat along the flow.
    """
    n = len(whitening)
    coefficients = fit(time, exponents_up_to(n, 2, 2), offsets @ whitening.T, drifts @ whitening.T)
    return (
        None
        if coefficients is None
        else coefficients_of(whitening.T @ matrix_of(coefficients, n) @ whitening)
    )


def coefficients_of(matrix: Array) -> Array:
    """Of a multiple of the quadratic form."""
    return (matrix * (2 - np.eye(len(matrix))))[np.triu_indices(len(matrix))] / np.abs(matrix).max()


def matrix_of(coefficients: Array, n: int) -> Array:
    """The symmetric matrix of a polynomial of degree 2."""
    upper = np.zeros((n, n))
    upper[np.triu_indices(n)] = coefficients
    return (upper + upper.T) / 2
