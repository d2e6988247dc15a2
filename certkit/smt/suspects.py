"""Floating-point looks at a solver's point. They steer the search, and no proof rests on them."""

from __future__ import annotations

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.query import Query

_SAMPLES = 192
_ROUNDS = 24


def band_value(query: Query, point: Array) -> float:
    return float(_evaluate(query, [query.band], point)[0][0])


def real_violation_near(query: Query, point: Array, level: float | None, delta: float) -> Array | None:
    """A violation up to `level`, as low in the band as a local search gets. None asks for an undefined band.

    A solver's point is usually on the edge of the violations, or just outside: there it cannot be confirmed.
    """
    outer, inner = query.box.outer, query.box.inner
    low, high = np.where((inner[:, 0] <= inner[:, 1])[:, None], inner, outer).T
    random = np.random.default_rng(0)
    radii = np.geomspace(max(delta, 1e-12), 0.1, _SAMPLES)[:, None] * (high - low)
    best, centre = None, point
    for _ in range(_ROUNDS):
        points = np.clip(np.vstack([centre, centre + radii * random.normal(size=radii.shape)]), low, high)
        band, goal, excluded = _evaluate(query, [query.band, query.goal, query.excluded], points)
        band = band[:, 0]
        if level is None:
            violated = ~np.isfinite(band)
        else:
            failing = ~((goal < 0) & np.isfinite(goal)).all(axis=1)
            violated = (query.lower <= band) & (band <= level) & failing
        violated &= ~(excluded[:, 0] < 0)
        if not violated.any():
            break
        best = centre = points[violated][np.argmin(band[violated])]
        # The least radius grows, so that the search stops short of the edge, where rounding decides.
        radii = np.geomspace(1e-7, 0.1, _SAMPLES)[:, None] * (high - low)
    return best


def _evaluate(query: Query, outputs: list[Node | None], points: Array) -> list[Array]:
    ends = np.cumsum([variable.size for variable in query.variables])
    values = dict(zip(query.variables, np.split(points, ends[:-1], axis=-1), strict=True))
    return graph.evaluate([output or graph.constant(0.0) for output in outputs], values)
