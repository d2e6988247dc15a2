"""Moves a violation along a query's band by sequential quadratic programming, which scales to many states."""

import warnings
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from certkit.clock import check_time
from certkit.graph import Array
from certkit.query import Query

_STEPS, _DIFFERENCE = 100, 1e-6
_MARGIN = 1e-6  # It aims this far inside each constraint, as a share of that one's slope across the box.


def descend(query: Query, values: Callable[[Array], Array], start: Array, sign: float) -> Array:
    """A point near which sign * band is least, among those that fail. `values` are band, goal and outside."""
    from scipy.optimize import minimize

    low, high = query.box.outer.T
    wide = np.flatnonzero(high - low > 1e-12 * np.abs(high))
    axes = np.eye(len(start))[wide] * (high - low)
    steps = _DIFFERENCE * np.vstack([0 * axes[:1], axes, -axes])

    @lru_cache(maxsize=1)
    def at(key: bytes) -> tuple[Array, Array]:
        check_time()
        found = np.nan_to_num(values(start + np.frombuffer(key) @ axes + steps))
        return found[0], (found[1 : len(wide) + 1] - found[len(wide) + 1 :]).T / (2 * _DIFFERENCE)

    origin = np.zeros(len(wide))
    scales = np.linalg.norm(at(origin.tobytes())[1], axis=1) + 1e-300
    limits = [(1, 1.0, 0.0), (0, -1.0, query.upper), *[(2, 1.0, 0.0)] * bool(query.excluded)]
    limits += [(0, 1.0, query.lower)] * (query.lower > -np.inf)
    rows, signs, ends = map(np.array, zip(*limits, strict=True))
    weights = signs / scales[rows]
    with warnings.catch_warnings(action="ignore"):
        found = minimize(
            lambda y: sign * at(y.tobytes())[0][0] / scales[0],
            origin,
            jac=lambda y: sign * at(y.tobytes())[1][0] / scales[0],
            method="SLSQP",
            bounds=np.column_stack([low - start, high - start])[wide] / (high - low)[wide, None],
            constraints={
                "type": "ineq",
                "fun": lambda y: weights * (at(y.tobytes())[0][rows] - ends) - _MARGIN,
                "jac": lambda y: weights[:, None] * at(y.tobytes())[1][rows],
            },
            options={"maxiter": _STEPS, "ftol": 1e-9},
        )
    return np.clip(start + np.nan_to_num(found.x) @ axes, low, high)
