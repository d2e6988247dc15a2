"""Learns a certificate for a closed loop. The controller may be frozen, absent, or trained along with it.

The critic is first fitted to the Zubov function of the length of trajectories. It is then refined until the
conditions of the proof hold with a margin up to `LEVEL`, on as many of the states that converge as it can.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.system.system import System
from certkit.training import sampling
from certkit.training.blending import Blend
from certkit.training.conditions import LEVEL, Conditions
from certkit.training.least_squares import Batch, LeastSquares, Residual
from certkit.training.networks import Candidate
from certkit.training.points import PointSource
from certkit.training.rollouts import Rollouts, speed
from certkit.training.trainer import Report

_ROLLOUTS = 6000
_STEPS_A_SEARCH = 6  # Between two searches for hard examples.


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
        self._source = source = source or PointSource(system, blend, max(1e-3, 2 * floor / blend.level))
        self._rollout_steps = rollout_steps
        self._rollout_count = int(np.clip(_ROLLOUTS * 6000 // rollout_steps, _ROLLOUTS // 4, _ROLLOUTS))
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
        value, goal = candidate.certificate.value, graph.variable("goal", 1)

        def rise(flow: Node) -> Node:
            """Along the trajectory and not in time, so that fast and slow parts of the box weigh alike."""
            return sampling.value_change(system, value, flow) * self._length / (speed(system, flow) * slope)

        self.conditions = Conditions(candidate, source, rise, margin, relief)
        self._shape = Residual("shape", value - goal, [system.x, goal], weights, one_sided=False)
        self._inside = Residual("region", graph.tanh((value - (LEVEL - 0.1)) * 5), [system.x], weights)
        self._outside = Residual("escape", 1 - value, [system.x], weights)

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
        self.conditions.recall(counterexamples, rng)
        solver = LeastSquares(self.candidate.weights, trained, rng)
        for step in range(0, steps, _STEPS_A_SEARCH):
            conditions = self.conditions.batches(strictness, rng)
            report(step, steps, solver.minimise([*conditions, *goals], min(_STEPS_A_SEARCH, steps - step)))
        self.conditions.repair(list(trained), rng, report)

    def _simulate(self, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """States that converge, the lengths of their trajectories, and states that do not."""
        points = self._source.spread(self._rollout_count, rng)
        endings = self._rollouts(self.candidate.weights, points, self._rollout_steps)
        states = points[:, : self._source.n]
        return states[endings.arrived], endings.integral[endings.arrived], states[~endings.arrived]

    def _shape_batch(self, states: Array, lengths: Array, importance: float) -> Batch:
        goals = (LEVEL - 0.1) * np.tanh(1.3 * lengths / self.candidate.weights[self._length])
        return Batch(self._shape, np.column_stack([states, goals]), importance / self._rollout_count)
