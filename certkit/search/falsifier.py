"""Looks for violations of a query by sampling and local descent, and confirms them in sound arithmetic."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.native.bounds import Bounds
from certkit.query import MOST_STATES_FOR_BOXES, Query
from certkit.search import sampling
from certkit.search.local_descent import descend
from certkit.system.domain import uniform

_STARTS, _TRIALS, _STEPS = 3, 32, 24
_MOST_DESCENTS, _DESCENT_WORK = 8, 2000  # The latter is shared out by the square of the variables.


@dataclass(frozen=True)
class Witness:
    """A point at which a query's goal cannot be shown to be negative. Its band value is in [least, most].

    It `is_certain` if the goal is not negative there, whatever its free values.
    """

    query: Query
    point: Array
    least: float
    most: float
    is_certain: bool = True


class Falsifier:
    """It takes any free values at their worst, or with `surely` at their best."""

    def __init__(self, query: Query, *, surely: bool = False) -> None:
        self.query, self._rng = query, np.random.default_rng(0)
        self._outputs = query.band, query.goal, query.excluded or graph.constant(1.0)
        self._function, has_free_values = _evaluator(query.variables, *self._outputs, -1.0 if surely else 1.0)
        self._takes_doubts = has_free_values and not surely

    def values(self, points: Array) -> tuple[Array, Array]:
        """The band and the goal. The goal is -inf at points outside the query's set."""
        band, goal, outside = self._function(points).T
        counts = (band >= self.query.lower) & (band <= self.query.upper) & (outside >= 0)
        return band, np.where(counts, goal, -np.inf)

    def samples(self, hints: Array | None = None) -> Array:
        """Uniform samples, and the `hints` moved into the box."""
        box = self.query.box
        points = uniform(box.outer, sampling.sample_count(box), self._rng)
        if hints is None or hints.shape[1] != points.shape[1]:
            return points
        return np.vstack([points, np.clip(hints, *box.outer.T)])

    def around(self, point: Array) -> Array:
        """The point, and others at every distance from it."""
        low, high = self.query.box.outer.T
        reach = np.append(0, np.geomspace(1e-10, 0.1, 511))[:, None]
        return np.clip(point + reach * (high - low) * self._rng.standard_normal((512, len(low))), low, high)

    def lowest_violation(self, points: Array) -> Witness | None:
        return self.confirm(self._descend(points, 1.0))

    def highest_violation(self, points: Array) -> Witness | None:
        return self.confirm(self._descend(points, -1.0))

    def any_violation(self, points: Array) -> Witness | None:
        goal = self.values(points)[1]
        return self.confirm(points[np.argsort(-goal)[: min(8, np.count_nonzero(goal >= 0))]])

    def doubt(self, point: Array) -> Witness | None:
        """A place at which a backend gave up on free values stands for a violation."""
        (value,), _ = self.values(point[None])
        return (
            Witness(self.query, point, value, value, False)
            if self._takes_doubts and np.isfinite(value)
            else None
        )

    def confirm(self, points: Array) -> Witness | None:
        """The first of the points, moved into the box, at which sound arithmetic shows a violation."""
        if not len(points):
            return None
        query, (inner_low, inner_high), (outer_low, outer_high) = (
            self.query,
            self.query.box.inner.T,
            self.query.box.outer.T,
        )
        # No double lies on a face at, say, pi. There the violation must hold across the face's enclosure.
        solid, inside = inner_low <= inner_high, np.clip(points, inner_low, inner_high)
        low, high = np.where(solid, inside, outer_low), np.where(solid, inside, outer_high)
        found = Bounds(query.variables, self._outputs, thin=True)(low, high)
        band_least, band_most = found.low[:, 0], found.high[:, 0]
        certain = found.low[:, 1] >= 0
        fails = np.isfinite(found.high[:, 1]) & (found.high[:, 1] >= 0) if self._takes_doubts else certain
        counts = (found.low[:, 2] >= 0) & (band_least >= query.lower) & (band_most <= query.upper)
        for k in np.flatnonzero(fails & counts):
            point = 0.5 * low[k] + 0.5 * high[k]
            return Witness(query, point, float(band_least[k]), float(band_most[k]), bool(certain[k]))
        return None

    def _descend(self, points: Array, sign: float) -> Array:
        """Violating points with low values of sign * band, the best first."""

        def cost(candidates: Array) -> Array:
            band, goal = self.values(candidates)
            return np.where(goal >= 0, sign * band, np.inf)

        costs = cost(points)
        ranked = np.argsort(costs)[: np.count_nonzero(costs < np.inf)]
        if not len(ranked):
            return points[:0]
        low, high = self.query.box.outer.T
        chosen = ranked[: 2 * _STARTS : 2]
        best, least, rows = points[chosen], costs[chosen], np.arange(len(chosen))
        reach, trail, steps = np.full(len(chosen), 0.05), [best], _STEPS * max(1, len(low) - 1)
        if self.query.variables[0].size > MOST_STATES_FOR_BOXES:  # Random steps would seldom gain.
            starts = points[ranked[: max(_DESCENT_WORK // len(low) ** 2, 1)][:_MOST_DESCENTS]]
            ends = np.vstack([best, *(descend(self.query, self._function, each, sign) for each in starts)])
            trail, steps = [ends[np.argsort(cost(ends))]], 0
        for step in range(steps):
            moves = self._rng.standard_normal((len(best), _TRIALS, len(low))) * (high - low)
            trials = np.clip(best[:, None] + reach[:, None, None] * moves, low, high)
            costs = cost(trials.reshape(-1, len(low))).reshape(len(best), -1)
            winner = costs.argmin(axis=1)
            better = costs[rows, winner] < least
            best = np.where(better[:, None], trials[rows, winner], best)
            least = np.minimum(least, costs[rows, winner])
            reach = np.maximum(reach * np.where(better, 0.9, 0.45), 1e-7)
            if step % 8 == 7:
                trail.append(best[np.argsort(least)])
        # The best point may be too near an edge to confirm, so points ever further back follow it.
        leader = trail[-1][:1]
        behind = points[ranked[:: max(1, len(ranked) // 3)]][:, None]
        retreats = leader + np.geomspace(1e-9, 1e-3, 3)[:, None] * (behind - leader)
        return np.vstack([leader, *retreats.swapaxes(0, 1), *trail[::-1], *behind])


@lru_cache(maxsize=32)
def _evaluator(
    variables: tuple[Node, ...], band: Node, goal: Node, outside: Node, sign: float
) -> tuple[Function, bool]:
    """With the goal at an extreme, to first order in its free values; and whether it has any."""
    if free := [node for node in graph.topological([goal]) if node.op == "free"]:
        goal += sign * graph.total(graph.absolute(graph.concat(graph.gradients(goal, free))))
    return Function(variables, [band, goal, outside]), bool(free)
