"""Grows a region from an ellipsoid, for plants with too many states to cover the box with samples.

V is the squared length of learnt coordinates: a linear map plus one tanh layer. Such a V is positive, has a
bounded region and is cheap to enclose, and every sample is spent in or just around that region.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from certkit import graph
from certkit.certificate import Certificate
from certkit.graph import Array, Node
from certkit.native.function import Function
from certkit.training import sampling
from certkit.training.blending import Blend
from certkit.training.conditions import LEVEL, Conditions
from certkit.training.least_squares import Batch, LeastSquares, Residual
from certkit.training.networks import Candidate, Network, Weights
from certkit.training.points import PointSource
from certkit.training.trainer import Report

_WALKERS, _SWEEPS = 12_000, 3
_TOP = 1.25 * LEVEL  # The walkers fill the set where V is below this.
_EDGE_POINTS = 2000
_STEPS_A_SEARCH = 3
# How far steps between two searches would lower log V on the edge. Longer ones outrun the hard examples.
_STRIDES = (0.015, 0.05)
_FEW = 500  # While fewer hard examples fail, the stride lengthens.
_MOST_GROWTH = 4.0  # Of the volume in one round, so that cheap proofs come before costly ones.
_SETTLING = 0.25  # The share of a round in which the stride falls to nothing.
_STRICTNESS = 3.0


class WarpedQuadratic:
    """`signal` is zero at the centre, and of about unit length on the edge of the first region."""

    def __init__(self, signal: Node, hidden: list[int]) -> None:
        self.signal, self.network = signal, Network("critic", [signal.size, *hidden, signal.size])
        self.linear = graph.variable("critic.linear", signal.size**2)
        self.variables = [*self.network.variables[:-1], self.linear]
        self.coordinates = graph.matmul(self.linear, signal) + self.network.about_zero(signal)
        self.certificate = Certificate(graph.total(self.coordinates**2), "warped")

    def initial(self, rng: np.random.Generator) -> Weights:
        return self.network.nearly_zero(rng) | {self.linear: np.eye(self.signal.size).ravel()}


class RegionSource(PointSource):
    """Walkers that follow the region as it changes. They move by differences, so its shape costs nothing."""

    def __init__(self, candidate: Candidate, blend: Blend, innermost: float) -> None:
        super().__init__(candidate.system, blend, innermost)
        self._weights, value = candidate.weights, candidate.certificate.value
        self._reads = [node for node in graph.topological([value]) if node in self._weights]
        self._value = Function([self.system.x], [value], {node: self._weights[node] for node in self._reads})
        self.walkers = np.empty((0, self.n))

    @property
    def log_volume(self) -> float:
        """Up to a constant, and as if the region were an ellipsoid."""
        return float(np.linalg.slogdet(np.atleast_2d(np.cov(self.walkers.T)))[1] / 2)

    def start(self, matrix: Array, rng: np.random.Generator) -> None:
        offsets = sampling.from_ball(sampling.in_ball(self.n, _WALKERS, rng), matrix)
        self.walkers = (self.blend.centre + offsets).clip(*self.system.box.T)

    def walk(self, rng: np.random.Generator) -> Array:
        """Spreads the walkers evenly again, and returns V at each."""
        self._value.update({node: self._weights[node] for node in self._reads})
        values, (low, high) = self._value(self.walkers)[:, 0], self.system.box.T
        lost = ~(values <= max(_TOP, np.nanquantile(values, 0.1)))
        donors = rng.choice(np.flatnonzero(~lost), lost.sum())
        self.walkers[lost], values[lost] = self.walkers[donors], values[donors]
        for _ in range(_SWEEPS):
            trials = self.walkers + self._steps(_WALKERS, rng) * rng.uniform(0.05, 0.5, (_WALKERS, 1))
            found = self._value(trials)[:, 0]
            moved = (found <= np.maximum(_TOP, values)) & ((low < trials) & (trials < high)).all(axis=1)
            self.walkers[moved], values[moved] = trials[moved], found[moved]
        return values

    def fill(self, count: int, rng: np.random.Generator) -> Array:
        """A few stray far out, where another piece of the region could appear."""
        reach = 0.02 * 50 ** rng.random((count, 1)) ** 3
        return self.walkers[rng.integers(_WALKERS, size=count)] + reach * self._steps(count, rng)

    def room(self, directions: Array) -> Array:
        return np.minimum(super().room(directions), 4.0)

    def faces(self, count: int, rng: np.random.Generator) -> Array:
        """Walkers moved onto a face that is near them, along the region."""
        states, box, rows = self.fill(count, rng), self.system.box, np.arange(count)
        covariance = np.atleast_2d(np.cov(self.walkers.T))
        gaps = np.abs(box - states[..., None]) / np.sqrt(np.diag(covariance))[:, None]
        axes, sides = np.divmod((gaps + rng.gumbel(size=gaps.shape)).reshape(count, -1).argmin(axis=1), 2)
        if not self.system.time.discrete:
            shares = (box[axes, sides] - states[rows, axes]) / covariance[axes, axes]
            states += shares[:, None] * covariance[axes]
            states[rows, axes] = box[axes, sides]
        normals = np.eye(self.n)[axes] * (2 * sides - 1)[:, None]
        return np.hstack([sampling.with_uncertainty(self.system, states.clip(*box.T), rng), normals])

    def moves(self, states: Array, rng: np.random.Generator) -> Array:
        spread = self.walkers.std(axis=0)
        distance = np.abs((states - self.blend.centre) / spread).max(axis=1, keepdims=True)
        return self._steps(len(states), rng) * np.minimum(distance, 1.0) * 2

    def _steps(self, count: int, rng: np.random.Generator) -> Array:
        first, second = self.walkers[rng.integers(_WALKERS, size=(2, count))]
        return first - second


class Grower:
    """Changes `candidate.weights` in place. Its certificate must be that of `shape`.

    The flow must cross V's level sets at an angle whose sine is `margin`, which keeps the proof short.
    Motion slower than `slowest_rate` counts as less.
    """

    def __init__(
        self,
        candidate: Candidate,
        shape: WarpedQuadratic,
        blend: Blend,
        floor: float,
        slowest_rate: float,
        margin: float,
        relief: float,
    ) -> None:
        self.candidate, system, value = candidate, candidate.system, candidate.certificate.value
        self.source = RegionSource(candidate, blend, max(1e-3, 2 * floor / blend.level))

        def rise(evolution: Node) -> Node:
            moved = system.x + sampling.motion(system, evolution)
            velocity = graph.substitute([shape.signal], {system.x: moved})[0] - shape.signal
            pace = graph.total(graph.matmul(shape.linear, velocity) ** 2) + slowest_rate**2 * value
            return sampling.value_change(system, value, evolution) / graph.sqrt(4 * value * pace + 1e-30)

        self.conditions = Conditions(candidate, self.source, rise, margin, relief)
        goal = graph.variable("goal", 1)
        self._edge = Residual("region", graph.log(value) - goal, [system.x, goal], candidate.weights, False)

    def grow(
        self,
        trained: Mapping[Node, float],
        steps: int,
        counterexamples: Array,
        rng: np.random.Generator,
        report: Report,
    ) -> None:
        self.conditions.recall(counterexamples, rng)
        solver, longest = LeastSquares(self.candidate.weights, trained, rng), _STRIDES[0]
        enough = self.source.log_volume + np.log(_MOST_GROWTH)
        for step in range(0, steps, _STEPS_A_SEARCH):
            values = self.source.walk(rng)
            # Lowering V at even samples of the edge is the gradient of the region's volume.
            edge = np.argsort(np.abs(values - LEVEL))[:_EDGE_POINTS]
            conditions = self.conditions.batches(_STRICTNESS, rng)
            longest = np.clip(longest * (1.1 if self.conditions.failing < _FEW else 0.85), *_STRIDES)
            stride = longest * min(1.0, (1 - step / steps) / _SETTLING, 2 * (enough - self.source.log_volume))
            rows = np.column_stack([self.source.walkers[edge], np.log(values[edge]) - stride])
            batches = [*conditions, Batch(self._edge, rows, 1 / _EDGE_POINTS)]
            report(step, steps, solver.minimise(batches, _STEPS_A_SEARCH))
        self.source.walk(rng)
        self.conditions.repair(list(trained), rng, report)

    def state(self) -> dict[str, Array]:
        return self.conditions.state() | {"walkers": self.source.walkers}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.conditions.restore(state)
        self.source.walkers = state["walkers"]
