"""Guesses the numbers that enclose a sampled loop's flow: as few sub-steps as cost the proof little."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from certkit import graph
from certkit.claims import hypotheses
from certkit.graph import Array
from certkit.native.bounds import Bounds
from certkit.query import Query
from certkit.search.falsifier import Falsifier
from certkit.search.level_finder import LevelFinder
from certkit.search.value_samples import ValueSamples
from certkit.system.loop import ClosedLoop
from certkit.system.time.bounds import MOST_SUBSTEPS, FlowBounds, LoopBounds
from certkit.system.time.flow import STRAY_POWER
from certkit.system.time.motion import Motion

_POINTS, _MOST_FAILURES = 400, 3
_SPARE = 2.5  # The padding over what samples need, for states that they missed and for the proof's own slack.
_LEAST_PADDING, _LEAST_OF_MOST = 1e-10, 0.02  # As shares of a state's size, and of the greatest such share.
# The enclosure may take this share of V's change, at all but this share of the states.
_SLACK, _EXCEPTIONS = 0.08, 0.05
_WORTHWHILE = 0.85  # A disturbance has slack of its own. Twice the sub-steps must cut the whole to this.
_INNERMOST = 1e-3  # Of V's range over the region.


def padded(
    enclose: Callable[[FlowBounds], Motion], order: int, sizes: Array, loop: ClosedLoop, points: Array
) -> Iterator[FlowBounds]:
    """With ever more sub-steps, each with a padding that holds at the points. `sizes` are the states'."""
    substeps, failures = max(1, int(min(loop.system.stiffness * (loop.time.period or 0), MOST_SUBSTEPS))), 0
    while substeps <= MOST_SUBSTEPS and failures < _MOST_FAILURES:
        bounds = FlowBounds(order, substeps, tuple((_LEAST_PADDING * sizes).tolist()))
        for attempt in range(3):
            strays = enclose(bounds).strays
            found = Bounds(loop.variables, [graph.concat(strays)])(points, points)
            reach = np.maximum(-found.low, found.high).reshape(len(points), -1, len(sizes)) / sizes
            if (defined := np.isfinite(reach).all(axis=(1, 2))).mean() < 1 - _EXCEPTIONS:
                break
            shares = np.maximum(reach[defined].max(axis=(0, 1)), _LEAST_PADDING)
            shares = np.maximum(shares, _LEAST_OF_MOST * shares.max())
            powers = ((reach[defined] / shares) ** STRAY_POWER).sum(axis=(1, 2)).max()
            needed = shares * sizes * max(powers, 1.0) ** (1 / STRAY_POWER)
            if attempt and (needed * math.sqrt(_SPARE) <= bounds.padding).all():
                failures = -1
                yield bounds
                break
            bounds = replace(bounds, padding=tuple((_SPARE * needed).tolist()))
        substeps, failures = 2 * substeps, failures + 1


def fit_flow(finder: LevelFinder, level: float | None) -> Iterator[FlowBounds]:
    """For the region at `level`, or the largest that the box allows: the likeliest, and then finer ones."""
    loop, size = finder.loop.within(LoopBounds()), finder.loop.system.dynamics.size
    samples = ValueSamples(loop, loop.domain.clip(loop.system.equilibrium_state), finder.hints)
    top = samples.top if level is None else loop.above(level)
    edge = finder.sampled_limit(hypotheses.boundary(loop, top))
    top = min(top, max(edge.most if edge else top, np.quantile(samples.values, 0.1)))
    points = np.vstack([samples.points[:1], samples.below(top)])
    order, widths = loop.time.flow_orders(loop.parts)[0], loop.domain.widths[:size]
    enclose = partial(loop.time.motion, loop.parts)
    (stray,) = enclose(FlowBounds(order, 1, tuple(widths.tolist()))).strays
    region = Query(
        "", loop.variables, loop.domain.box, graph.constant(1.0), upper=1e300, excluded=top - loop.v
    )
    peaks = (
        Falsifier(replace(region, band=graph.absolute(stray[k]))).highest_violation(points)
        for k in range(size)
    )
    points = np.vstack(
        [points[samples.rng.integers(len(points), size=_POINTS)], *(each.point for each in peaks if each)]
    )
    outer = samples.v(points) - samples.bottom >= _INNERMOST * (top - samples.bottom)

    best, least = None, math.inf
    ladder = padded(enclose, order, widths, loop, points)
    for bounds in ladder:
        found = Bounds(loop.variables, [loop.within(LoopBounds(bounds)).v_change])(points, points)
        shares = np.nan_to_num(found.remainder[:, 0] / np.abs(found.coefficients[:, 0, 0]), nan=np.inf)
        slack = np.quantile(shares[outer] if outer.any() else shares, 1 - _EXCEPTIONS, method="lower")
        typical = np.median(found.remainder)
        if best and loop.domain.is_disturbed and typical > _WORTHWHILE * least:
            yield best
            best = bounds
            break
        best, least = bounds, typical
        if slack <= _SLACK:
            break
    yield from itertools.chain(filter(None, [best]), ladder)
