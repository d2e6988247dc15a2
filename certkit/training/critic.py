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

import os, json

T = dict(
    margin=0.05,
    decay=1e-6,
    inner=6,
    anchor=1.0,
    s0=0.2,
    sg=2.0,
    smax=30,
    shape=0.3,
    relief=30,
    ad=1e-6,
    ad0=1e-5,
    rep=15,
    keep=0,
    rs=10,
    soft=0.03,
    rj=0,
)
T.update(json.loads(os.environ.get("TUNE", "{}")))

LEVEL = 0.9  # The level that training aims to have proved.

_SLACK = 0.01  # The conditions are trained this far above it.
_ROLLOUTS = 6000
_POINTS, _FACE_POINTS = 5000, 1000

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
    """

    def __init__(
        self,
        candidate: Candidate,
        blend: Blend,
        fastest_rate: float,
        floor: float = 0.0,
        source: PointSource | None = None,
        rollout_steps: int = 3000,
    ) -> None:
        self.candidate, system, weights = candidate, candidate.system, candidate.weights
        self._source = source = source or PointSource(system, blend, max(1e-3, 2 * floor / blend.level))
        self._rollout_steps = rollout_steps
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
        self._make_residuals(evolution, slope)

    def _make_residuals(self, evolution: Node, slope: Node) -> None:
        system, value = self.candidate.system, self.candidate.certificate.value
        point, flow = sampling.point_variables(system), [evolution] if self._flow else []
        normal, goal = graph.variable("normal", system.x.size), graph.variable("goal", 1)
        pace, above = speed(system, evolution), value - (LEVEL + _SLACK)

        def residual(name: str, node: Node, inputs: Sequence[Node], one_sided: bool = True) -> Residual:
            return Residual(name, node, inputs, self.candidate.weights, one_sided)

        # Measured along the trajectory and not in time, so that fast and slow parts of the box weigh alike.
        rise = sampling.value_change(system, value, evolution) * self._length / (pace * slope)
        self._decrease = residual(
            "decrease", rise + T["margin"] - T["relief"] * graph.relu(above), [*point, *flow]
        )
        scale = 1 / sampling.half_widths(system.box)
        if system.time.discrete:
            outward = (graph.dot(normal, (evolution - system.box.mean(axis=1)) * scale) - 1) / pace
        else:
            outward = graph.dot(normal, evolution * scale) / pace
        # Zero once the flow points inward by a margin, with a slope from which a controller can learn that.
        leaves = graph.clip(100 * outward + 2, 0, 2) + 3 * graph.tanh(3 * graph.relu(outward))
        self._boundary = residual("boundary", leaves * (_SLACK - above), [*point, normal, *flow])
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
        batches = [self._shape_batch(home, lengths, 1.0), Batch(self._outside, away, 1 / _ROLLOUTS)]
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
        """`strictness` weighs the conditions against the region's size. `also` are the caller's own losses."""
        home, lengths, away = self._simulate(rng)
        goals = [
            self._shape_batch(home[::3], lengths[::3], T["shape"]),
            Batch(self._inside, home, 1 / _ROLLOUTS),
            Batch(self._outside, away, 8 / _ROLLOUTS),
            *also,
        ]
        self._recall(counterexamples, rng)
        solver = LeastSquares(self.candidate.weights, trained, rng)
        for step in range(0, steps, T["inner"]):
            conditions = self._conditions(strictness, rng)
            report(step, steps, solver.minimise([*conditions, *goals], min(T["inner"], steps - step)))
        # With only the conditions left to meet, steps are small and open no new gaps between the samples.
        critic = graph.topological([self.candidate.certificate.value])
        solver = LeastSquares(self.candidate.weights, {node: 0.0 for node in trained if node in critic}, rng)
        for _ in range(T["rep"]):
            solver.minimise(self._conditions(1.0, rng), 2)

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
        points = self._source.spread(_ROLLOUTS, rng)
        endings = self._rollouts(self.candidate.weights, points, self._rollout_steps)
        states = points[:, : self._source.n]
        return states[endings.arrived], endings.integral[endings.arrived], states[~endings.arrived]

    def _shape_batch(self, states: Array, lengths: Array, importance: float) -> Batch:
        goals = (LEVEL - 0.1) * np.tanh(1.3 * lengths / self.candidate.weights[self._length])
        return Batch(self._shape, np.column_stack([states, goals]), importance / _ROLLOUTS)

    def _recall(self, counterexamples: Array, rng: np.random.Generator) -> None:
        system = self.candidate.system
        points = sampling.with_uncertainty(system, np.repeat(counterexamples[-50:], 4, axis=0), rng)
        self._hard.add(points, 30.0)
        gaps = np.abs(points[:, : self._source.n, None] - system.box) / np.ptp(system.box, axis=1)[:, None]
        for row, axis, side in np.argwhere(gaps < 1e-9):
            normal = np.eye(self._source.n)[axis] * (2 * side - 1)
            self._hard_faces.add(np.append(points[row], normal)[None], 30.0)

    def _conditions(self, strictness: float, rng: np.random.Generator) -> list[Batch]:
        batches = []
        for residual, hard, draw, count, fails in (
            (self._decrease, self._hard, self._source.spread, _POINTS, T["margin"] * 0.7),
            (self._boundary, self._hard_faces, self._source.faces, _FACE_POINTS, 3 * _SLACK),
        ):

            def score(rows: Array, residual: Residual = residual) -> Array:
                return residual(self.candidate.weights, self._with_flow(rows))

            hard.renew(score, fails, draw(4 * count, rng), rng)
            rows = np.vstack([hard.rows, draw(count, rng)])
            boosts = np.append(hard.boosts, np.ones(len(rows) - len(hard.rows)))
            batches.append(Batch(residual, self._with_flow(rows), strictness * boosts / _POINTS))
        return batches

    def _with_flow(self, rows: Array) -> Array:
        return np.hstack([rows, self._flow(rows[:, : self._source.width])]) if self._flow else rows
