"""Finds bounds on the error of the controller's C code: nearly the least that a few boxes can show."""

import numpy as np
from numpy.typing import ArrayLike

from certkit.claims import rounding
from certkit.claims.figures import rounded_up
from certkit.embedded.error_analysis import ErrorAnalysis
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.native.bounds import Bounds
from certkit.system.domain import Domain, uniform
from certkit.system.loop import ClosedLoop

_SAMPLES = 4096
_HEADROOM = 1.05  # For the checker, whose enclosures are other ones.
# The checker takes about 0.02 s a box. So a bound is pressed to near the greatest value at the samples with
# few boxes, with more if it is a noticeable share of its output's range, and with most if it is far off.
_FEW_BOXES, _MORE_BOXES, _MOST_BOXES = 100, 2000, 20_000
_NEAR, _NOTICEABLE, _FAR_OFF = 1.03, 8e-5, 8.0
_SHARE_SPLIT = 0.25  # Of the boxes, in one round.


def fit_rounding(loop: ClosedLoop) -> tuple[float, ...] | str:
    """For `LoopBounds.rounding`, or why there are none."""
    system = loop.system
    assert loop.controller
    ranges = [*np.ptp(system.input_box, axis=1), *loop.domain.widths[system.dynamics.size : system.shown]]
    return fit_errors(system.domain, rounding.analysis_of(system, loop.controller), ranges)


def fit_errors(domain: Domain, analysis: ErrorAnalysis, ranges: ArrayLike = 0.0) -> tuple[float, ...] | str:
    """A bound for each output. `ranges` are their widths, or zero for bounds as tight as is practical."""
    goals = [analysis.excess, *(analysis.errors[k] for k in range(analysis.errors.size))]
    points = uniform(domain.box.outer, _SAMPLES, np.random.default_rng(0))
    sampled = Function(domain.variables, goals)(points)
    fails = ~(np.isfinite(sampled).all(axis=1) & (sampled[:, 0] < 0))
    if fails.any():
        return _reason(domain, points[fails.argmax()])
    most, place = _upper_bound(domain, analysis.excess, {_MOST_BOXES: 0.0})
    if not most < 0:
        return _reason(domain, place)
    bounds, greatest = [], sampled.max(axis=0)[1:]
    for goal, seen, width in zip(goals[1:], greatest, np.broadcast_to(ranges, greatest.shape), strict=True):
        aims = np.maximum.accumulate([_NEAR * seen, _NOTICEABLE * width, _FAR_OFF * seen])
        most, place = _upper_bound(
            domain, goal, dict(zip((_FEW_BOXES, _MORE_BOXES, _MOST_BOXES), aims, strict=True))
        )
        if not np.isfinite(most):
            return _reason(domain, place)
        bounds.append(float(rounded_up(_HEADROOM * most, 3)))
    return tuple(bounds)


def _upper_bound(domain: Domain, goal: Node, aims: dict[int, float]) -> tuple[float, Array]:
    """With it comes the middle of the worst box.

    `aims` has, for up to so many boxes, a bound that will do.
    """
    enclose, whole = Bounds(domain.variables, [goal]), domain.box.outer.T
    boxes, bounds, axes, fresh = np.empty((0, *whole.shape)), np.empty(0), np.empty(0, int), whole[None]
    while True:
        found, widths = enclose(fresh[:, 0], fresh[:, 1]), np.ptp(fresh, axis=1) / np.ptp(whole, axis=0)
        scores = np.nan_to_num(found.scores[:, 0], posinf=0.0)
        useful = np.isfinite(found.high) & scores.any(axis=1, keepdims=True)
        boxes, bounds = np.concatenate([boxes, fresh]), np.append(bounds, found.high[:, 0])
        axes = np.append(axes, np.where(useful, scores, np.nan_to_num(widths)).argmax(axis=1))
        ranked = np.argsort(-bounds, kind="stable")
        enough = next((aim for count, aim in aims.items() if len(boxes) < count), None)
        if enough is None or bounds[ranked[0]] < enough:
            return float(bounds[ranked[0]]), boxes[ranked[0]].mean(axis=0)
        count = min(int(_SHARE_SPLIT * len(boxes)) + 1, int((bounds >= enough).sum()))
        worst, kept, rows = ranked[:count], ranked[count:], np.arange(count)
        lower, upper, cut = boxes[worst], boxes[worst], axes[worst]
        lower[rows, 1, cut] = upper[rows, 0, cut] = boxes[worst, :, cut].mean(axis=1)
        boxes, bounds, axes, fresh = boxes[kept], bounds[kept], axes[kept], np.concatenate([lower, upper])


def _reason(domain: Domain, point: Array) -> str:
    return (
        "the float32 code may overflow, or meet a pole, a jump or a root of zero, near "
        f"{domain.name(point)}; "
        "its error must be bounded on the whole box"
    )
