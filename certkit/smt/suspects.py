"""Floating-point looks at a solver's point. They steer the search, and no proof rests on them."""

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.query import Query

_SAMPLES = 192
_ROUNDS = 24
# The search keeps this share of the largest goal seen, so that rounding does not decide the sign.
_CLEARANCE = 1e-7


def band_value(query: Query, point: Array) -> float:
    return float(_evaluate(query, [query.band], point)[0])


def real_violation_near(query: Query, point: Array, level: float | None, delta: float) -> Array | None:
    """A violation up to `level`, as low in the band as a local search gets. None asks for an undefined band.

    A solver's point is usually on the edge of the violations, or just outside: there it cannot be confirmed.
    """
    outer, inner = query.box.outer, query.box.inner
    low, high = np.where((inner[:, 0] <= inner[:, 1])[:, None], inner, outer).T
    random = np.random.default_rng(0)
    radii = np.geomspace(max(delta, 1e-12), 0.1, _SAMPLES)[:, None] * (high - low)
    best, depth = None, 0.0
    for _ in range(_ROUNDS):
        centre = point if best is None else best
        points = np.clip(np.vstack([centre, centre + radii * random.normal(size=radii.shape)]), low, high)
        band, goal, excluded = _evaluate(query, [query.band, query.goal, query.excluded], points).T
        counts = ~(excluded < 0)
        if level is None:
            violated = counts & ~np.isfinite(band)
        else:
            counts &= (query.lower <= band) & (band <= level)
            depth = depth or goal[counts & np.isfinite(goal)].max(initial=0.0)
            violated = counts & ((goal >= _CLEARANCE * depth) | ~np.isfinite(goal))
        if not violated.any():
            break
        best = points[violated][np.argmin(band[violated])]
        radii = np.geomspace(1e-7, 0.1, _SAMPLES)[:, None] * (high - low)
    return best


def _evaluate(query: Query, outputs: list[Node | None], points: Array) -> Array:
    ends = np.cumsum([variable.size for variable in query.variables])
    values = dict(zip(query.variables, np.split(points, ends[:-1], axis=-1), strict=True))
    return graph.evaluate([graph.concat(output or 0.0 for output in outputs)], values)[0]
