"""A quick estimate, by sampling, of the region that a regulator's quadratic would prove."""

import math
from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.search import sampling
from certkit.system.loop import ClosedLoop
from certkit.system.system import System

_CLIMBERS, _TRIALS = 64, 12
_CLEAR_RATIO = 3.0  # Violations that lie this many times lower than the next belong to a final set.
_NEARNESS_WEIGHT = 20.0  # A climber would rather come close to failing than get lower.


@dataclass(frozen=True)
class Band:
    """No sample with floor < V < level broke a condition. The floor is 0 unless the equilibrium moves."""

    floor: float
    level: float
    volume: float


class EllipsoidEstimator:
    """It keeps its samples, so that estimates for different matrices can be compared.

    The loop's controller may read the variables in `parameters`, which `band` then sets.
    """

    def __init__(
        self, loop: ClosedLoop, parameters: dict[Node, Array], centre: Array, rng: np.random.Generator
    ) -> None:
        n, offset = loop.n, loop.x - loop.system.following(centre)
        count = 1000 * min(n, 6) ** 2 // 2
        self.loop, self.centre, self._matrix = loop, centre, graph.variable("matrix", n * n)
        value = graph.dot(offset, graph.matmul(self._matrix, offset))
        initial = {**parameters, self._matrix: np.eye(n)}
        self._conditions = Function(loop.variables, [value, loop.change(value), loop.drift], initial)
        self._ball = sampling.in_ball(n, count, rng)
        # Most probes lie near the surface; the rest reach down to the centre.
        self._probes = sampling.on_sphere(n, count, rng) * 1e-3 ** rng.random((count, 1)) ** 4
        self._points = loop.domain.with_uncertainty(np.tile(centre, (count, 1)), rng, follow=True)
        self._centres = self._points[:, :n].copy()
        at_rest = self._conditions(self._points[:64])[:, 2:]
        self.drifts = bool((np.ptp(at_rest, axis=0) > 1e-9 * loop.domain.half_widths).any())

    def band(self, matrix: Array, parameters: dict[Node, Array], climb: bool = False) -> Band:
        """`climb` also follows the probes that come closest to failing, which finds thin violations."""
        self._conditions.update({**parameters, self._matrix: matrix})
        domain, n = self.loop.domain, len(matrix)
        probes = sampling.from_ball(self._probes, matrix)
        reach = np.abs(domain.ranges - self.centre[:, None]).max(axis=1)
        level, floor = float(reach @ np.abs(matrix) @ reach), 0.0
        violations = np.array([level])
        for _ in range(6):
            self._points[:, :n] = self._centres + probes * math.sqrt(level)
            values, closeness = self._examine(self._points, matrix)
            violations = np.sort(np.append(violations, values[closeness >= 0]))
            (floor, level), before = self._widest_gap(violations), level
            if level > 0.8 * before or level <= 0:
                break
        if not level > 0:
            return Band(0.0, 0.0, 0.0)
        if climb:
            level = self._climb(matrix, floor, level, values, closeness)
        states = self.centre + sampling.from_ball(self._ball, matrix / level)
        inside = domain.contains(states).mean()
        volume = np.exp(-math.lgamma(n / 2 + 1) - np.linalg.slogdet(matrix / (math.pi * level))[1] / 2)
        return Band(floor, level, min(float(inside * volume), domain.volume))

    def _examine(self, points: Array, matrix: Array) -> tuple[Array, Array]:
        """V, and a sine that is negative where the conditions hold. Moves the points into the box."""
        states = points[:, : len(matrix)]
        states[:] = self.loop.domain.clip(states)
        results = self._conditions(points)
        value, change, step = results[:, 0], results[:, 1], results[:, 2:]
        with np.errstate(all="ignore"):
            sine = change / np.sqrt(4 * value * np.einsum("ki,ki->k", step @ matrix, step))
        return value, np.where(self.loop.leaves(states, step) | ~(change < 0), 0.0, sine)

    def _climb(self, matrix: Array, floor: float, level: float, values: Array, closeness: Array) -> float:
        """The level, lowered to the least violation that a local search from the last probes reaches."""

        def cost(values: Array, closeness: Array) -> Array:
            return np.where(
                values > _CLEAR_RATIO * floor,
                np.maximum(values / level, 0.3) - _NEARNESS_WEIGHT * closeness,
                np.inf,
            )

        n, rows, rng = len(matrix), np.arange(_CLIMBERS), np.random.default_rng(0)
        chosen = np.argsort(cost(np.maximum(values, 0.7 * level), closeness))[:_CLIMBERS]
        best, least = self._points[chosen], cost(values, closeness)[chosen]
        steps, lowest = sampling.from_ball(self._ball, matrix / level), level
        for reach in np.geomspace(0.4, 0.02, 4 * n):
            trials = np.repeat(best, _TRIALS, axis=0)
            trials[:, :n] += reach * steps[rng.integers(len(steps), size=len(trials))]
            values, closeness = self._examine(trials, matrix)
            lowest = values[(closeness >= 0) & (values > _CLEAR_RATIO * floor)].min(initial=lowest)
            costs = cost(values, closeness)
            winners = rows * _TRIALS + costs.reshape(_CLIMBERS, -1).argmin(axis=1)
            better = costs[winners] < least
            best[better], least[better] = trials[winners[better]], costs[winners[better]]
        return float(lowest)

    def _widest_gap(self, violations: Array) -> tuple[float, float]:
        levels = np.append(0.0, violations)
        gaps = np.where(levels[1:] > _CLEAR_RATIO * levels[:-1], np.diff(levels), 0)
        index = int(gaps.argmax()) if self.drifts else 0
        return float(levels[index]), float(levels[index + 1])


class RegulatorEstimator:
    """The same for any clipped linear feedback about the declared equilibrium."""

    def __init__(self, system: System, rng: np.random.Generator) -> None:
        self._gain = graph.variable("gain", len(system.inputs) * len(system.states))
        centre = system.equilibrium_state
        controller = system.rest_input - graph.matmul(self._gain, system.x - system.rest_state)
        initial = {self._gain: np.zeros(self._gain.size)}
        self._estimator = EllipsoidEstimator(ClosedLoop(system, controller), initial, centre, rng)

    def band(self, gain: Array, matrix: Array, climb: bool = False) -> Band:
        return self._estimator.band(matrix, {self._gain: gain}, climb)
