"""Facts about the ellipsoid d' P d <= r^2, in exact arithmetic."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.claims.proof import LocalArgument, Matrix, Vector
from certkit.clock import check_time
from certkit.graph import Array
from certkit.system.loop import ClosedLoop


@lru_cache(maxsize=8)
def _inverse_diagonal(metric: Matrix) -> list[Fraction] | None:
    """None unless the matrix is symmetric and its leading minors, the pivots of Bareiss, are positive."""
    n = len(metric)
    if not np.isfinite(metric).all() or metric != tuple(zip(*metric, strict=True)):
        return None
    unit = max(entry.as_integer_ratio()[1] for row in metric for entry in row)
    whole = [[int(Fraction(entry) * unit) for entry in row] for row in metric]
    rows, minor = np.hstack([np.array(whole, dtype=object), np.eye(n, dtype=int).astype(object)]), 1
    for k in range(n):
        pivot = rows[k].copy()
        if pivot[k] <= 0:
            return None
        for i in np.delete(range(n), k):
            check_time()
            rows[i] = (rows[i] * pivot[k] - rows[i, k] * pivot) // minor
        minor = pivot[k]
    return [Fraction(rows[k, n + k] * unit, minor) for k in range(n)]


def is_positive_definite(metric: Matrix) -> bool:
    return _inverse_diagonal(metric) is not None


def _root_above(square: Fraction) -> float:
    if square == 0:
        return 0.0
    if square > 2**1000:
        return math.inf
    return math.sqrt(max(float(square), 2.0**-1000)) * (1 + 2.0**-50)


def half_widths(metric: Matrix, radius: float) -> Array:
    """Of a box around the ellipsoid."""
    diagonal = _inverse_diagonal(metric)
    if diagonal is None:
        raise ValueError("the metric is not positive definite")
    return np.array([_root_above(entry * Fraction(radius) ** 2) for entry in diagonal])


def is_exact_equilibrium(loop: ClosedLoop, centre: ArrayLike) -> bool:
    """Whether the loop is exactly at rest there, whatever the uncertain values, provided it is defined."""
    drift = graph.substitute([loop.time.rest_between_samples(loop.parts)], {loop.x: graph.constant(centre)})[
        0
    ]
    return all(entry == 0 for entry in graph.exact_values(drift))


def distance_to_equilibrium(loop: ClosedLoop, centre: Vector, local: LocalArgument) -> float:
    """|drift(centre)|_P / rate, rounded up.

    Where the drift is not one known vector, it must be exactly zero.
    """
    if loop.system.uncertain or loop.time.is_enclosed:
        return 0.0 if is_exact_equilibrium(loop, centre) else math.inf
    from certkit.native.bounds import Bounds  # Reading a claim should not pay for numba.

    drift = Bounds(loop.variables, [loop.drift])(np.array([centre]), np.array([centre]))
    sizes = np.maximum(-drift.low[0], drift.high[0])
    if not np.isfinite(sizes).all():
        return math.inf
    square = sum(
        Fraction(abs(entry)) * Fraction(sizes[i]) * Fraction(sizes[j])
        for i, row in enumerate(local.metric)
        for j, entry in enumerate(row)
    )
    return _root_above(square / Fraction(local.rate) ** 2)


def enclosure(centre: Vector, metric: Matrix, distance: float) -> Matrix:
    """A box around the points within `distance` of the centre."""
    return tuple(
        (math.nextafter(middle - half, -math.inf), math.nextafter(middle + half, math.inf))
        for middle, half in zip(centre, half_widths(metric, distance).tolist(), strict=True)
    )
