"""Compiled rollouts that say where each trajectory ends, and integrate a quantity along it."""

from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.certificate.network import Weights
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.system.loop import ClosedLoop

_ARC = 0.03  # The longest step, in half-widths of the box.
_STEPS_A_TIME_CONSTANT = 3
_LEGS = (100, 2000)  # The fewest and most steps between two looks at which rows still move, and at the clock.


@dataclass(frozen=True)
class Endings:
    """Where trajectories ended. One that has neither `arrived` nor `escaped` was still under way."""

    states: Array
    integral: Array
    arrived: np.ndarray
    escaped: np.ndarray


class Rollouts:
    """Follows the closed loop until `target` is positive or the state leaves `bounds`, by default the box.

    Breaking `always` counts as leaving. In continuous time each RK4 step is as long as the state's speed and
    `fastest_rate`, the size of the loop's fastest pole, allow. The controller may read the variables in
    `weights`.
    """

    def __init__(
        self,
        loop: ClosedLoop,
        weights: Weights,
        *,
        integrand: Node,
        target: Node,
        fastest_rate: float,
        bounds: Array | None = None,
    ) -> None:
        x, variables, bounds = loop.x, loop.variables, loop.domain.ranges if bounds is None else bounds
        can_leave = np.isfinite(loop.system.domain.limits[:, 0])
        following, length = loop.step(1 / (_STEPS_A_TIME_CONSTANT * fastest_rate + loop.speed * (1 / _ARC)))
        outside = graph.dot(can_leave, graph.relu(bounds[:, 0] - x) + graph.relu(x - bounds[:, 1]))
        for clause in () if loop.system.require.horizon else loop.system.require.always:
            outside += graph.relu(loop.required(clause.least_excess, x))
        (ends,) = graph.substitute([outside + graph.relu(target)], {x: following})
        integral = graph.variable("integral", 1)
        outputs = [following, *variables[1:], integral + length * integrand, ends]
        self._step = Function([*variables, integral], outputs, weights)
        self._ending = Function(variables, [target, outside])
        self._states = x.size

    def has_arrived(self, points: Array) -> np.ndarray:
        return self._ending(points)[:, 0] > 0

    def __call__(self, weights: Weights, points: Array, steps: int) -> Endings:
        self._step.update(weights)
        rows = np.hstack([points, np.zeros((len(points), 1))])
        moving, done = np.arange(len(rows)), 0
        arrived, escaped = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        while moving.size and done < steps:
            # Gathering the rows that still move keeps a few slow ones from holding up whole batches.
            leg = min(max(_LEGS[0], done // 2), _LEGS[1], steps - done)
            rows[moving], done = self._step.iterate(rows[moving], leg, stop=True), done + leg
            target, outside = self._ending(rows[moving, :-1]).T
            escaped[moving] = (outside != 0) | ~np.isfinite(rows[moving]).all(axis=1)
            arrived[moving] = (target > 0) & ~escaped[moving]
            moving = moving[~(arrived | escaped)[moving]]
        return Endings(rows[:, : self._states], rows[:, -1], arrived, escaped)


def steps_a_time_constant(loop: ClosedLoop, slowest_rate: float, fastest_rate: float) -> float:
    """How many steps of a rollout the slowest pole takes."""
    return (1 if loop.time.period else _STEPS_A_TIME_CONSTANT * fastest_rate) / slowest_rate
