"""The conditions of the proof as losses, on the points where they come closest to failing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.native.function import Function
from certkit.training import sampling
from certkit.training.least_squares import Batch, LeastSquares, Residual
from certkit.training.networks import Candidate
from certkit.training.points import HardExamples, PointSource
from certkit.training.rollouts import speed
from certkit.training.trainer import Report

LEVEL = 0.9  # The level that training aims to have proved.

_SLACK = 0.01  # The conditions are trained this far above it.
_POINTS, _FACE_POINTS = 5000, 1000
_REPAIRS, _CLEAN_SEARCHES = 30, 5
_LEAST_SHARE = 0.15  # A row with less than this share of its margin counts as failing.


class Conditions:
    """`rise` makes, from the closed loop's evolution, V's change in a unit that suits the whole region.

    It should be below `-margin` up to `LEVEL`. Above that it may be larger by `relief` times V's excess.
    """

    def __init__(
        self,
        candidate: Candidate,
        source: PointSource,
        rise: Callable[[Node], Node],
        margin: float,
        relief: float,
    ) -> None:
        self._candidate, self._source, system = candidate, source, candidate.system
        self._hard = HardExamples(source, source.width, 2500)
        self._hard_faces = HardExamples(source, source.width + source.n, 100 * source.n**2)
        evolution, inputs = system.closed_loop(candidate.controller), sampling.point_variables(system)
        self._flow: Function | None = None
        flow = []
        if candidate.weights.keys().isdisjoint(graph.topological([evolution])):
            # A frozen loop is evaluated once a point, not at every step: its policy may be large.
            self._flow = Function(inputs, [evolution])
            flow = [evolution := graph.variable("flow", source.n)]
        normal = graph.variable("normal", source.n)
        share = graph.variable("share", 1)  # Of a condition's margin: how much is asked of this row.
        above = candidate.certificate.value - (LEVEL + _SLACK)
        excess = rise(evolution) + margin * share - relief * graph.relu(above)
        self._decrease = Residual("decrease", excess, [*inputs, *flow, share], candidate.weights)
        scale, pace = 1 / sampling.half_widths(system.box), speed(system, evolution)
        if system.time.discrete:
            outward = (graph.dot(normal, (evolution - system.box.mean(axis=1)) * scale) - 1) / pace
        else:
            outward = graph.dot(normal, evolution * scale) / pace
        # Zero once the flow points inward by a margin, with a slope from which a controller can learn that.
        leaves = graph.clip(100 * outward + 2, 0, 2) + 3 * graph.tanh(3 * graph.relu(outward))
        excess = leaves * (_SLACK * share - above)
        self._boundary = Residual("boundary", excess, [*inputs, normal, *flow, share], candidate.weights)

    def batches(self, strictness: float, rng: np.random.Generator) -> list[Batch]:
        """Searches for hard examples, and gives them with fresh points."""
        return [
            self._batch(self._decrease, self._hard, self._source.spread, _POINTS, strictness, rng),
            self._batch(self._boundary, self._hard_faces, self._source.faces, _FACE_POINTS, strictness, rng),
        ]

    @property
    def failing(self) -> int:
        """How many hard examples failed in the last search."""
        return self._hard.failing + self._hard_faces.failing

    def recall(self, counterexamples: Array, rng: np.random.Generator) -> None:
        system, n = self._candidate.system, self._source.n
        points = sampling.with_uncertainty(system, np.repeat(counterexamples[-50:], 4, axis=0), rng)
        self._hard.add(points, 30.0)
        gaps = np.abs(points[:, :n, None] - system.box) / np.ptp(system.box, axis=1)[:, None]
        for row, axis, side in np.argwhere(gaps < 1e-9):
            self._hard_faces.add(np.append(points[row], np.eye(n)[axis] * (2 * side - 1))[None], 30.0)

    def repair(self, trained: Sequence[Node], rng: np.random.Generator, report: Report) -> None:
        """With only the conditions left to meet, steps are small and open no new gaps between the samples."""
        critic = graph.topological([self._candidate.certificate.value])
        solver = LeastSquares(self._candidate.weights, {node: 0.0 for node in trained if node in critic}, rng)
        clean = 0
        for attempt in range(_REPAIRS):
            batches = self.batches(1.0, rng)
            clean = 0 if self.failing else clean + 1
            if clean == _CLEAN_SEARCHES:
                return
            if not clean:
                report(attempt, _REPAIRS, solver.minimise(batches, 2))

    def state(self) -> dict[str, Array]:
        """The weights and the hard examples."""
        state = self._candidate.state()
        for name, hard in (("hard", self._hard), ("hard_faces", self._hard_faces)):
            state |= {f"{name}.rows": hard.rows, f"{name}.boosts": hard.boosts}
        return state

    def restore(self, state: Mapping[str, Array]) -> None:
        self._candidate.restore(state)
        for name, hard in (("hard", self._hard), ("hard_faces", self._hard_faces)):
            hard.rows, hard.boosts = state[f"{name}.rows"], state[f"{name}.boosts"]

    def _batch(
        self,
        residual: Residual,
        hard: HardExamples,
        draw: Callable[[int, np.random.Generator], Array],
        count: int,
        strictness: float,
        rng: np.random.Generator,
    ) -> Batch:
        weights = self._candidate.weights
        hard.renew(
            lambda rows: residual(weights, self._inputs(rows, _LEAST_SHARE)), draw(4 * count, rng), rng
        )
        rows = np.vstack([hard.rows, draw(count, rng)])
        boosts = np.append(hard.boosts, np.ones(len(rows) - len(hard.rows)))
        # Where a condition is hard to meet at all, its full margin may be out of reach.
        shares = np.maximum(boosts**-0.5, 2 * _LEAST_SHARE)
        return Batch(residual, self._inputs(rows, shares), strictness * boosts / _POINTS)

    def _inputs(self, rows: Array, shares: Array | float) -> Array:
        flow = [self._flow(rows[:, : self._source.width])] if self._flow else []
        return np.column_stack([rows, *flow, np.broadcast_to(shares, len(rows))])
