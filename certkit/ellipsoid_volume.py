"""Measures a sublevel set of many states, between an ellipsoid that is shown inside it and one around it."""

import math
import time
from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.claims import ellipsoid
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import Matrix, frozen
from certkit.clock import deadline, until
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.native.backend import NativeBackend
from certkit.native.lifted.ladder import is_lifted
from certkit.query import Box, Clock, Query
from certkit.result import Volume
from certkit.search import sampling
from certkit.search.many_states import curvature
from certkit.system.domain import uniform

_SLACK = 1e-6  # It covers the rounding of shares, and of the special functions.
_CELLS, _LEAST_SECONDS = 100, 1.0
_WIDER = (1 + 1e-7, 1.2, 2.0, 4.0, 16.0)  # Than V's curvature suggests, for the ellipsoid around the set.
_SAMPLED_ENTRIES = 2_000_000
_MOST_LOGARITHM = 700  # Of a double, with room to spare.
_SHRINKAGES = np.geomspace(1e-3, 1, 2000)


def measure_between_ellipsoids(
    loop: LyapunovLoop, level: float, centre: Array
) -> tuple[Volume, Matrix] | None:
    """As `volume.measure`. None if V is not curved upwards at the centre, or cannot be lifted."""
    shown, domain = loop.system.shown, loop.domain
    around = loop.on_region("extent", loop.v, loop.above(level))
    with until(math.inf):
        y, v = loop.system.on_slice(loop.v, centre)
        value = Function([y], [v])
        metric, height = (
            frozen(curvature(loop, centre)),
            loop.below(level) - value(centre[None, :shown])[0, 0],
        )
        if not (is_lifted(around) and height > 0 and ellipsoid.is_positive_definite(metric)):
            return None
    square = graph.quadratic_form(metric, loop.x - centre)
    outer, extent = math.inf, domain.box.outer[: loop.n]
    for bound in np.multiply(_WIDER, height).tolist():
        query = replace(around, goal=square - bound, most_cells=_CELLS, cases=())
        if _level_of(query, query.upper, 0.0) >= query.upper:
            reach, outer = ellipsoid.half_widths(metric, math.sqrt(bound) * (1 + _SLACK)), bound
            ends = np.nextafter([centre - reach, centre + reach], [[-np.inf], [np.inf]])
            extent = np.clip(ends, *extent.T).T
            break
    metric, centre = frozen(np.array(metric)[:shown, :shown]), centre[:shown]
    box = Box(domain.box.outer[:shown], domain.box.inner[:shown])
    square, top = graph.quadratic_form(metric, y - centre), height / _WIDER[0]
    within = Query("volume", (y,), box, v - loop.below(level), square, upper=top, most_cells=_CELLS)
    inner = _level_of(within, _SLACK * top, _SLACK * top)
    with until(math.inf):
        lower = _least_volume(metric, inner, box.inner - centre[:, None]) if inner > 0 else 0.0
        rng, count = np.random.default_rng(0), _SAMPLED_ENTRIES // shown
        whole, points = float(np.ptp(extent[:shown], axis=1).prod()), uniform(extent[:shown], count, rng)
        if outer < math.inf and _volume(metric, outer) < whole:
            offsets = sampling.from_ball(sampling.in_ball(shown, count, rng), np.array(metric) / outer)
            whole, points = _volume(metric, outer), centre + offsets
        in_box = ((box.outer[:, 0] <= points) & (points <= box.outer[:, 1])).all(axis=1)
        share = float(np.mean(in_box & (value(points)[:, 0] <= loop.above(level))))
    return Volume(max(lower, share * whole), lower), frozen(extent)


def _level_of(query: Query, floor: float, gap: float) -> float:
    """One cell is enough for a quadratic V, so there is time for that even after the deadline."""
    clock = Clock(max(deadline(), time.monotonic() + _LEAST_SECONDS))
    with until(math.inf):  # The search keeps to its clock, but lifting the query would raise at the deadline.
        return NativeBackend().search(query, floor, gap, clock).level


def _volume(metric: Matrix, square: float) -> float:
    return math.exp(min(_log_volume(metric, square), _MOST_LOGARITHM))


def _log_volume(metric: Matrix, square: float) -> float:
    n = len(metric)
    logarithm = n / 2 * math.log(math.pi * square) - math.lgamma(n / 2 + 1)
    return logarithm - ellipsoid.log_determinant(metric) / 2


def _best_part(logarithm: float, n: int, shares: Array) -> float:
    """Of a body's shrunken copies, of which these shares count. The body's own volume may overflow."""
    with np.errstate(divide="ignore"):
        best = logarithm + float((n * np.log(_SHRINKAGES) + np.log(np.fmax(shares, 0))).max())
    return math.exp(min(best, _MOST_LOGARITHM)) if best > -_MOST_LOGARITHM else 0.0


def _least_volume(metric: Matrix, square: float, box: Array) -> float:
    """Of the part of d' metric d <= square in a box around 0: the better of two bounds."""
    from scipy.special import betainc

    n, matrix = len(metric), np.array(metric)
    if not (box * [-1, 1] > 0).all():
        return 0.0
    # A smaller ellipsoid, less the caps that the faces cut off.
    reach = ellipsoid.half_widths(metric, math.sqrt(square))[:, None] * _SHRINKAGES[:, None, None]
    caps = 0.5 * betainc((n + 1) / 2, 0.5, np.maximum(1 - np.square(box / reach), 0)).sum(axis=(1, 2))
    of_ellipsoid = _best_part(_log_volume(metric, square), n, 1 - caps - _SLACK)
    # A smaller box, less what Cantelli's inequality allows beyond the ellipsoid.
    middle, half = box.mean(axis=1), 0.5 * np.ptp(box, axis=1)
    scaled, slopes = matrix * np.outer(half, half), 2 * half * (matrix @ middle)
    diagonal, at_middle = np.diag(scaled), middle @ matrix @ middle
    size = np.abs(scaled).sum() + np.abs(slopes).sum() + np.abs(middle) @ np.abs(matrix) @ np.abs(middle)
    variance = (
        slopes @ slopes / 3 + diagonal @ diagonal * 4 / 45 + np.square(np.triu(scaled, 1)).sum() * 4 / 9
    )
    limits = square / _SHRINKAGES**2 - _SLACK * size
    room = np.maximum(limits - at_middle - diagonal.sum() / 3, 0)
    shares = np.where(limits >= size, 1.0, room**2 / (room**2 + variance))
    of_box = _best_part(float(np.log(2 * half).sum()), n, shares)
    return (1 - _SLACK) * max(of_ellipsoid, of_box)
