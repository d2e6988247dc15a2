"""Violations that no inner set excuses. V may rise anywhere in an inner set, so only these refute a level."""

from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.claims import hypotheses
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.native.bounds import Bounds
from certkit.search.attempt import is_real, sure_exit
from certkit.search.equilibria import enclose_equilibrium
from certkit.search.falsifier import Falsifier, Witness

_OVERSHOOTS = 1 + np.geomspace(1e-3, 1e3, 7)[:, None]


def violation_at_level(loop: LyapunovLoop, level: float, points: Array) -> Witness | None:
    """A violation from which V is seen not to fall on the region's very edge, or to jump over that edge."""
    inside, outside = loop.below(level), loop.above(level)
    falsifier = Falsifier(hypotheses.decrease_between(loop, -np.inf, inside), surely=True)
    witness = falsifier.highest_violation(points)
    if witness is None:
        return None
    point = witness.point[None]
    for image in loop.images(loop.v):
        jumps = Falsifier(replace(witness.query, goal=image - outside), surely=True)
        if jump := jumps.any_violation(np.vstack([points, jumps.around(point)])):
            return jump
    # Along V's gradient to just outside the region. V takes the level on the way, where the goal must fail
    # too.
    slope = Function(loop.variables, [graph.gradient(loop.v, loop.x)])(point)[0] * loop.domain.widths
    step = slope * loop.domain.widths * max(outside - witness.least, 1e-13 * abs(outside)) / (slope @ slope)
    beyond = np.clip(point + _OVERSHOOTS * np.pad(step, (0, point.size - loop.n)), *loop.domain.box.inner.T)
    passed = Bounds(loop.variables, [loop.v])(beyond, beyond).low[:, 0] >= outside
    outputs = [loop.v_change, -(loop.motion.excess or graph.constant(-1.0))]
    between = Bounds(loop.variables, outputs)(np.minimum(point, beyond), np.maximum(point, beyond))
    return witness if (passed & (between.low[:, 0] >= 0) & (between.low[:, 1] > 0)).any() else None


def exit_at_level(loop: LyapunovLoop, level: float, near: Witness) -> Witness | None:
    """A state of the region from which the loop itself leaves the box, given a violation of `boundary`."""
    if not near.most <= loop.below(level):
        return None
    if is_real(loop, near):
        return near
    falsifier = Falsifier(replace(sure_exit(loop, near.query), upper=loop.below(level)), surely=True)
    return falsifier.any_violation(falsifier.samples(falsifier.around(near.point)))


def second_equilibrium(loop: LyapunovLoop, centre: Array, near: Array) -> tuple[Array, float] | None:
    """An equilibrium other than the one at `centre`, and a value of `loop.v` that surely takes in both."""
    first = enclose_equilibrium(loop, np.append(centre, near[loop.n :]))
    second = first and enclose_equilibrium(loop, near)
    if not (first and second and ((first[1] < second[0]) | (second[1] < first[0])).any()):
        return None
    lows, highs = np.stack([first, second], axis=1)
    return 0.5 * (lows[1] + highs[1]), float(Bounds(loop.variables, [loop.v])(lows, highs).high.max())
