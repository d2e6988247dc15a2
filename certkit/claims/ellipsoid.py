"""Facts about the ellipsoid d' P d <= r^2, in exact arithmetic."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.claims.proof import LocalArgument, Matrix, Vector
from certkit.clock import check_time
from certkit.graph import Array
from certkit.query import MOST_STATES_FOR_BOXES
from certkit.system.loop import ClosedLoop


@lru_cache(maxsize=8)
def _invariants(metric: Matrix) -> tuple[list[Fraction], float] | None:
    """The inverse's diagonal and the determinant's logarithm.

    None unless the matrix is symmetric and its leading minors, the pivots of Bareiss, are positive.
    """
    from flint import fmpz_mat

    n = len(metric)
    if not np.isfinite(metric).all() or metric != tuple(zip(*metric, strict=True)):
        return None
    unit = max(entry.as_integer_ratio()[1] for row in metric for entry in row)
    whole = [[int(Fraction(entry) * unit) for entry in row] for row in metric]
    order, _, _, upper = (matrix := fmpz_mat(whole)).fflu()
    if not (order.is_one() and all(upper[k, k] > 0 for k in range(n))):
        return None
    check_time()
    inverse = matrix.inv()
    diagonal = [Fraction(int(inverse[k, k].p) * unit, int(inverse[k, k].q)) for k in range(n)]
    return diagonal, math.log(int(upper[n - 1, n - 1])) - n * math.log(unit)


def is_positive_definite(metric: Matrix) -> bool:
    return _invariants(metric) is not None


def _of_positive_definite(metric: Matrix) -> tuple[list[Fraction], float]:
    if (found := _invariants(metric)) is None:
        raise ValueError("the metric is not positive definite")
    return found


def log_determinant(metric: Matrix) -> float:
    return _of_positive_definite(metric)[1]


def _root_above(square: Fraction) -> float:
    if square == 0:
        return 0.0
    if square > 2**1000:
        return math.inf
    return math.sqrt(max(float(square), 2.0**-1000)) * (1 + 2.0**-50)


def half_widths(metric: Matrix, radius: float) -> Array:
    """Of a box around the ellipsoid."""
    diagonal = _of_positive_definite(metric)[0]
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

    bounds = Bounds(loop.variables, [loop.drift], thin=loop.n > MOST_STATES_FOR_BOXES)
    drift = bounds(np.array([centre]), np.array([centre]))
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
