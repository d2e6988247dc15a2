"""Learns a certificate for a closed loop. The controller may be frozen, absent, or trained along with it.

The critic is first fitted to the Zubov function of the length of trajectories. It is then refined until the
conditions of the proof hold with a margin up to `LEVEL`, on as many of the states that converge as it can.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.native.function import Function
from certkit.system.system import System
from certkit.training import sampling
from certkit.training.blending import Blend
from certkit.training.least_squares import Batch, LeastSquares, Residual
from certkit.training.networks import Candidate
from certkit.training.points import HardExamples, PointSource
from certkit.training.rollouts import Rollouts, speed

LEVEL = 0.9  # The level that training aims to have proved.

_SLACK = 0.01  # The conditions are trained this far above it.
_ROLLOUTS = 6000
_POINTS, _FACE_POINTS = 5000, 1000
_STEPS_A_SEARCH = 6  # Between two searches for hard examples.
_REPAIRS, _CLEAN_SEARCHES = 30, 5
_LEAST_SHARE = 0.15  # A row with less than this share of its margin counts as failing.

Report = Callable[[int, int, Mapping[str, float]], None]


def features(system: System, blend: Blend) -> Node:
    """A network's input: the state scaled by the box, the same at the scale of the local set, and the sine
    and cosine of any angle of the dynamics that makes more than a turn in the box."""
    x, box = system.x, system.box
    local = 0.3 * np.linalg.cholesky(blend.matrix / blend.level).T
    parts = [(x - box.mean(axis=1)) * (1 / sampling.half_widths(box))]
    parts.append(graph.tanh(graph.matmul(local, x - blend.centre)))
    states = sampling.in_box(box, 200, np.random.default_rng(0))
    nodes = graph.topological([system.nominal(system.dynamics)])
    for angle in dict.fromkeys(node.args[0] for node in nodes if node.op in ("sin", "cos")):
        if system.u not in graph.topological([angle]):
            values = graph.evaluate([angle], {x: states})[0]
            if np.ptp(values, axis=0).max() > 2.5 * np.pi:
                parts += [graph.sin(angle), graph.cos(angle)]
    return graph.concat(parts)


class CriticTrainer:
    """Changes `candidate.weights` in place.

    `blend` gives the centre and the local set, and `fastest_rate` the size of the loop's fastest pole there.
    V need not decrease where the blend's local value is below `floor`, as under a disturbance it cannot.
    V should fall by `margin` over the length of a long trajectory. Above the level it may rise by `relief`
    times its excess.
    """

    def __init__(
        self,
        candidate: Candidate,
        blend: Blend,
        fastest_rate: float,
        floor: float = 0.0,
        source: PointSource | None = None,
        rollout_steps: int = 3000,
        margin: float = 0.05,
        relief: float = 30.0,
    ) -> None:
        self.candidate, system, weights = candidate, candidate.system, candidate.weights
        self.source = source = source or PointSource(system, blend, max(1e-3, 2 * floor / blend.level))
        self._rollout_steps = rollout_steps
        self._rollout_count = int(np.clip(_ROLLOUTS * 6000 // rollout_steps, _ROLLOUTS // 4, _ROLLOUTS))
        self._hard = HardExamples(source, source.width, 2500)
        self._hard_faces = HardExamples(source, source.width + source.n, 100 * source.n**2)
        self._length = graph.variable("critic.length", 1)
        weights.setdefault(self._length, np.ones(1))
        evolution = system.closed_loop(candidate.controller)
        # Distance counts in full outside the local set and less and less inside, as a quadratic's slope does.
        slope = graph.sqrt(blend.nu / (1 + blend.nu) + 1e-12)
        self._rollouts = Rollouts(
            system,
            candidate.controller,
            weights,
            integrand=speed(system, evolution) * slope,
            target=max(0.02, 2 * source.innermost) - blend.nu,
            bounds=system.box,
            fastest_rate=fastest_rate,
        )
        self._flow: Function | None = None
        if weights.keys().isdisjoint(graph.topological([evolution])):
            # A frozen loop is evaluated once a point, not at every step: its policy may be large.
            self._flow = Function(sampling.point_variables(system), [evolution])
            evolution = graph.variable("flow", source.n)
        self._make_residuals(evolution, slope, margin, relief)

    def _make_residuals(self, evolution: Node, slope: Node, margin: float, relief: float) -> None:
        system, value = self.candidate.system, self.candidate.certificate.value
        point, flow = sampling.point_variables(system), [evolution] if self._flow else []
        normal, goal = graph.variable("normal", system.x.size), graph.variable("goal", 1)
        share = graph.variable("share", 1)  # Of a condition's margin: how much is asked of this row.
        pace, above = speed(system, evolution), value - (LEVEL + _SLACK)

        def residual(name: str, node: Node, inputs: Sequence[Node], one_sided: bool = True) -> Residual:
            return Residual(name, node, inputs, self.candidate.weights, one_sided)

        # Measured along the trajectory and not in time, so that fast and slow parts of the box weigh alike.
        rise = sampling.value_change(system, value, evolution) * self._length / (pace * slope)
        excess = rise + margin * share - relief * graph.relu(above)
        self._decrease = residual("decrease", excess, [*point, *flow, share])
        scale = 1 / sampling.half_widths(system.box)
        if system.time.discrete:
            outward = (graph.dot(normal, (evolution - system.box.mean(axis=1)) * scale) - 1) / pace
        else:
            outward = graph.dot(normal, evolution * scale) / pace
        # Zero once the flow points inward by a margin, with a slope from which a controller can learn that.
        leaves = graph.clip(100 * outward + 2, 0, 2) + 3 * graph.tanh(3 * graph.relu(outward))
        self._boundary = residual(
            "boundary", leaves * (_SLACK * share - above), [*point, normal, *flow, share]
        )
        self._shape = residual("shape", value - goal, [system.x, goal], one_sided=False)
        self._inside = residual("region", graph.tanh((value - (LEVEL - 0.1)) * 5), [system.x])
        self._outside = residual("escape", 1 - value, [system.x])

    def fit(
        self, trained: Mapping[Node, float], steps: int, rng: np.random.Generator, report: Report
    ) -> None:
        """Regression on rollouts: the Zubov function where they converge, and at least 1 elsewhere."""
        home, lengths, away = self._simulate(rng)
        if lengths.size:
            self.candidate.weights[self._length] = np.quantile(lengths, [0.9])
        batches = [self._shape_batch(home, lengths, 1.0), Batch(self._outside, away, 1 / self._rollout_count)]
        solver = LeastSquares(self.candidate.weights, trained, rng)
        for step in range(0, steps, 10):
            report(step, steps, solver.minimise(batches, min(10, steps - step)))

    def refine(
        self,
        trained: Mapping[Node, float],
        steps: int,
        strictness: float,
        counterexamples: Array,
        rng: np.random.Generator,
        report: Report,
        also: Sequence[Batch] = (),
    ) -> None:
        """`strictness` weighs the conditions against the region's size. `also` are further losses."""
        home, lengths, away = self._simulate(rng)
        goals = [
            self._shape_batch(home[::3], lengths[::3], 0.3),
            Batch(self._inside, home, 1 / self._rollout_count),
            Batch(self._outside, away, 8 / self._rollout_count),
            *also,
        ]
        self._recall(counterexamples, rng)
        solver = LeastSquares(self.candidate.weights, trained, rng)
        for step in range(0, steps, _STEPS_A_SEARCH):
            conditions = self._conditions(strictness, rng)
            report(step, steps, solver.minimise([*conditions, *goals], min(_STEPS_A_SEARCH, steps - step)))
        self._repair(trained, rng, report)

    def _repair(self, trained: Mapping[Node, float], rng: np.random.Generator, report: Report) -> None:
        """With only the conditions left to meet, steps are small and open no new gaps between the samples."""
        critic = graph.topological([self.candidate.certificate.value])
        solver = LeastSquares(self.candidate.weights, {node: 0.0 for node in trained if node in critic}, rng)
        clean = 0
        for attempt in range(_REPAIRS):
            conditions = self._conditions(1.0, rng)
            clean = 0 if self._hard.failing or self._hard_faces.failing else clean + 1
            if clean == _CLEAN_SEARCHES:
                return
            if not clean:
                report(attempt, _REPAIRS, solver.minimise(conditions, 2))

    def state(self) -> dict[str, Array]:
        """The weights and the hard examples."""
        state = self.candidate.state()
        for name, hard in (("hard", self._hard), ("hard_faces", self._hard_faces)):
            state |= {f"{name}.rows": hard.rows, f"{name}.boosts": hard.boosts}
        return state

    def restore(self, state: Mapping[str, Array]) -> None:
        self.candidate.restore(state)
        for name, hard in (("hard", self._hard), ("hard_faces", self._hard_faces)):
            hard.rows, hard.boosts = state[f"{name}.rows"], state[f"{name}.boosts"]

    def _simulate(self, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """States that converge, the lengths of their trajectories, and states that do not."""
        points = self.source.spread(self._rollout_count, rng)
        endings = self._rollouts(self.candidate.weights, points, self._rollout_steps)
        states = points[:, : self.source.n]
        return states[endings.arrived], endings.integral[endings.arrived], states[~endings.arrived]

    def _shape_batch(self, states: Array, lengths: Array, importance: float) -> Batch:
        goals = (LEVEL - 0.1) * np.tanh(1.3 * lengths / self.candidate.weights[self._length])
        return Batch(self._shape, np.column_stack([states, goals]), importance / self._rollout_count)

    def _recall(self, counterexamples: Array, rng: np.random.Generator) -> None:
        system = self.candidate.system
        points = sampling.with_uncertainty(system, np.repeat(counterexamples[-50:], 4, axis=0), rng)
        self._hard.add(points, 30.0)
        gaps = np.abs(points[:, : self.source.n, None] - system.box) / np.ptp(system.box, axis=1)[:, None]
        for row, axis, side in np.argwhere(gaps < 1e-9):
            normal = np.eye(self.source.n)[axis] * (2 * side - 1)
            self._hard_faces.add(np.append(points[row], normal)[None], 30.0)

    def _conditions(self, strictness: float, rng: np.random.Generator) -> list[Batch]:
        return [
            self._condition(self._decrease, self._hard, self.source.spread, _POINTS, strictness, rng),
            self._condition(
                self._boundary, self._hard_faces, self.source.faces, _FACE_POINTS, strictness, rng
            ),
        ]

    def _condition(
        self,
        residual: Residual,
        hard: HardExamples,
        draw: Callable[[int, np.random.Generator], Array],
        count: int,
        strictness: float,
        rng: np.random.Generator,
    ) -> Batch:
        weights = self.candidate.weights
        hard.renew(
            lambda rows: residual(weights, self._inputs(rows, _LEAST_SHARE)), draw(4 * count, rng), rng
        )
        rows = np.vstack([hard.rows, draw(count, rng)])
        boosts = np.append(hard.boosts, np.ones(len(rows) - len(hard.rows)))
        # Where a condition is hard to meet at all, its full margin may be out of reach.
        shares = np.maximum(boosts**-0.5, 2 * _LEAST_SHARE)
        return Batch(residual, self._inputs(rows, shares), strictness * boosts / _POINTS)

    def _inputs(self, rows: Array, shares: Array | float) -> Array:
        flow = [self._flow(rows[:, : self.source.width])] if self._flow else []
        return np.column_stack([rows, *flow, np.broadcast_to(shares, len(rows))])
