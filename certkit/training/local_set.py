"""The local set: an ellipsoid about the equilibrium, from which every certificate is grown."""

from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.certificate.blend import Blend
from certkit.certificate.family import Coordinates
from certkit.evaluation.basin import Basin, simulate_basin
from certkit.graph import Array, Node
from certkit.search.equilibria import Equilibrium
from certkit.search.rollouts import steps_a_time_constant
from certkit.system.loop import ClosedLoop
from certkit.training.ellipsoid_estimate import EllipsoidEstimator

_LEAST_NU = 1e-3  # Nearer the equilibrium than this, the verifier's local argument takes over from V.
_MOST_CLIMBED_STATES = 24  # With more, random steps find no thin violation.
_ARRIVED_NU = 0.02
_FLOORS_A_LEVEL = 9.0  # The local set is at least three times as long as the final set.
_LOCAL_GAIN = 0.3  # Of the features that resolve the local set.
_WAVY_ANGLE = 2.5 * np.pi  # An angle that varies this much in the box gets features of its own.
_ROLLOUT_STEPS = (3000, 30_000)
_TIME_CONSTANTS = 15  # That a rollout lasts, within those steps.


@dataclass(frozen=True)
class LocalSet:
    """The blend's quadratic need not decrease below `floor`, as under a disturbance it cannot.

    `largest` is the matrix of the largest ellipsoid d' largest d <= 1 that samples found no fault with.
    """

    blend: Blend
    floor: float
    largest: Array
    slowest_rate: float
    fastest_rate: float

    @classmethod
    def choose(
        cls,
        loop: ClosedLoop,
        equilibrium: Equilibrium,
        matrix: Array,
        share: float,
        most: float = np.inf,
        beta: float = 0.5,
    ) -> LocalSet | None:
        """The quadratic's sublevel set at this share of its largest level, but at `most` if there is room."""
        band = EllipsoidEstimator(loop, {}, equilibrium.state, np.random.default_rng(0)).band(
            matrix, {}, 2 < loop.n <= _MOST_CLIMBED_STATES
        )
        level = min(share * band.level, max(most, _FLOORS_A_LEVEL * band.floor) or np.inf)
        if not level > band.floor:
            return None
        blend = Blend(
            loop.x, equilibrium.state, matrix, level, beta, loop.domain.shift, loop.system.domain.periods
        )
        return cls(blend, band.floor, matrix / band.level, equilibrium.slowest_rate, equilibrium.fastest_rate)

    @property
    def innermost(self) -> float:
        """The blend's nu, above which V is trained."""
        return max(_LEAST_NU, 2 * self.floor / self.blend.level)

    @property
    def home(self) -> Node:
        """Positive where a trajectory counts as arrived."""
        return max(_ARRIVED_NU, 2 * self.innermost) - self.blend.nu

    @property
    def whitened(self) -> Node:
        return graph.matmul(np.linalg.cholesky(self.largest).T, self.blend.linear_offset)

    def basin(self, loop: ClosedLoop) -> Basin:
        return simulate_basin(
            loop, self.home, self.fastest_rate, self.rollout_steps(loop), self.blend.centre, self.largest
        )

    def rollout_steps(self, loop: ClosedLoop) -> int:
        slowest = (
            steps_a_time_constant(loop, self.slowest_rate, self.fastest_rate) if self.slowest_rate else 0
        )
        return int(np.clip(_TIME_CONSTANTS * slowest, *_ROLLOUT_STEPS))

    def coordinates(self, loop: ClosedLoop, scaled: Node | None = None) -> Coordinates:
        """The features are `scaled`, by default the state in half-widths, the same at the scale of this set,
        the measured parameters, and the sine and cosine of any periodic state, and of any angle of the
        dynamics
        that makes more than a turn in the box."""
        system, domain, blend, offset = loop.system, loop.domain, self.blend, self.blend.offset
        local = graph.matmul(_LOCAL_GAIN * np.linalg.cholesky(blend.matrix / blend.level).T, offset)
        plain = [k for k in range(loop.n) if k not in blend.periods]
        parts = [
            *[scaled or graph.take((loop.x - domain.middle) * (1 / domain.half_widths), plain or [0])]
            * bool(scaled or plain),
            *(wave(angle) for angle in blend.angles.values() for wave in (graph.sin, graph.cos)),
            graph.tanh(local),
            *domain.scaled_measured,
        ]
        states, nodes = (
            domain.sample(200, np.random.default_rng(0)),
            graph.topological([system.nominal(system.dynamics)]),
        )
        for angle in dict.fromkeys(node.args[0] for node in nodes if node.op in ("sin", "cos")):
            if system.u not in graph.topological([angle]):
                values = graph.evaluate([angle], {loop.x: states})[0]
                parts += [graph.sin(angle), graph.cos(angle)] * bool(
                    np.ptp(values, axis=0).max() > _WAVY_ANGLE
                )
        return Coordinates(graph.concat(parts), self.whitened, blend, domain.scaled_measured)
