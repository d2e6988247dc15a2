"""Compiled rollouts that say where each trajectory ends, and integrate a quantity along it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.native.function import Function
from certkit.system.system import System
from certkit.training.networks import Weights
from certkit.training.sampling import half_widths, motion, point_variables

_ARC = 0.03  # The longest step, in half-widths of the box.


@dataclass(frozen=True)
class Endings:
    """Where trajectories ended. One that has neither `arrived` nor `escaped` was still under way."""

    states: Array
    integral: Array
    arrived: np.ndarray
    escaped: np.ndarray


def speed(system: System, evolution: Node) -> Node:
    """In half-widths of the box, a unit of time or a step. It is never quite zero."""
    scaled = motion(system, evolution) * (1 / half_widths(system.box))
    return graph.sqrt(graph.dot(scaled, scaled) + 1e-30)


class Rollouts:
    """Follows the closed loop until `target` is positive or the state leaves `bounds`.

    In continuous time each RK4 step is as long as the state's speed and `fastest_rate`, the size of the
    loop's fastest pole, allow. The controller may read the variables in `weights`.
    """

    def __init__(
        self,
        system: System,
        controller: Node | None,
        weights: Weights,
        *,
        integrand: Node,
        target: Node,
        bounds: Array,
        fastest_rate: float,
    ) -> None:
        x, evolution = system.x, system.closed_loop(controller)
        length, following = graph.constant(1.0), evolution
        if not system.time.discrete:
            length = 1 / (3 * fastest_rate + speed(system, evolution) * (1 / _ARC))
            held = {system.u: system.clip(controller)} if controller else {}
            (following,) = graph.substitute([system.step(length)], held)
        outside = graph.total(graph.relu(bounds[:, 0] - x) + graph.relu(x - bounds[:, 1]))
        (ends,) = graph.substitute([outside + graph.relu(target)], {x: following})
        variables, integral = point_variables(system), graph.variable("integral", 1)
        outputs = [following, *variables[1:], integral + length * integrand, ends]
        self._step = Function([*variables, integral], outputs, weights)
        self._ending = Function([x], [target, outside])
        self._states = x.size

    def __call__(self, weights: Weights, points: Array, steps: int) -> Endings:
        self._step.update(weights)
        rows = np.hstack([points, np.zeros((len(points), 1))])
        moving, done = np.arange(len(rows)), 0
        arrived, escaped = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        while moving.size and done < steps:
            # Gathering the rows that still move keeps a few slow ones from holding up whole batches.
            leg = min(max(100, done // 2), steps - done)
            rows[moving], done = self._step.iterate(rows[moving], leg, stop=True), done + leg
            target, outside = self._ending(rows[moving, : self._states]).T
            escaped[moving] = (outside != 0) | ~np.isfinite(rows[moving]).all(axis=1)
            arrived[moving] = (target > 0) & ~escaped[moving]
            moving = moving[~(arrived | escaped)[moving]]
        return Endings(rows[:, : self._states], rows[:, -1], arrived, escaped)
