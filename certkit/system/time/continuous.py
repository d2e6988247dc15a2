"""The differential equation itself, with a controller that acts at every instant."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.graph.node import entry_of
from certkit.query import Box
from certkit.system.domain import Domain
from certkit.system.time.bounds import FlowBounds
from certkit.system.time.flow import Flow
from certkit.system.time.model import TimeModel, runge_kutta_step
from certkit.system.time.motion import LoopParts, Motion

_COMPLEX_STEP = 1e-30j  # It gives derivatives without cancellation.


@dataclass(frozen=True)
class Continuous(TimeModel):
    kind = "continuous"
    unit = "a unit of time"
    greatest_rate = math.inf
    exit_depth = 0.0
    disturbance_words = "varying arbitrarily in time"

    def __post_init__(self) -> None:
        if self.sample_time:
            raise InputError(
                'sample_time needs a discrete model; add model = "sampled" for a controller that holds '
                'its input, or "map" if [dynamics] gives the next state'
            )

    def words(self) -> str:
        return "continuous, with no sampling"

    def evolution(self, x: Node, dynamics: Node) -> Node:
        return dynamics

    def drift(self, x: Node, evolution: Node) -> Node:
        return evolution

    def change(self, function: Node, x: Node, evolution: Node) -> Node:
        return graph.dot(graph.gradient(function, x), evolution)

    def images(self, function: Node, x: Node, evolution: Node) -> list[Node]:
        return []

    def exits(self, domain: Domain, motion: Motion, index: int) -> Iterator[tuple[str, Box, Node]]:
        yield "low", domain.face(index, 0), -entry_of(motion.end, index)
        yield "high", domain.face(index, 1), entry_of(motion.end, index)

    def leg(self, loop: LoopParts, duration: Node, bounds: FlowBounds | None) -> Motion:
        assert bounds is not None
        return _closed(loop).enclose(duration, replace(bounds, substeps=1))

    def flow_orders(self, loop: LoopParts) -> tuple[int, ...]:
        return _closed(loop).orders

    def contraction(self, x: Node, evolution: Node, metric: Array, rate: Node, direction: Node) -> Node:
        pushed, weighted = graph.push_forward(evolution, x, direction), graph.matmul(metric, direction)
        return graph.matmul(metric, pushed) + graph.pull_back(evolution, x, weighted) + 2 * rate * weighted

    def step(self, x: Node, evolution: Node, length: Node) -> tuple[Node, Node]:
        return runge_kutta_step(x, evolution, length), length

    @property
    def period(self) -> None:
        return None

    def leaves(self, box: Array, states: Array, drifts: Array) -> np.ndarray:
        outward = ((states <= box[:, 0]) & (drifts <= 0)) | ((states >= box[:, 1]) & (drifts >= 0))
        return np.asarray(outward.any(axis=1))

    def sampled_change(self, function: Callable[[Array], Array], states: Array, drifts: Array) -> Array:
        return function(states + _COMPLEX_STEP * drifts).imag / _COMPLEX_STEP.imag

    def drift_jacobian(self, jacobian: Array) -> Array:
        return jacobian

    def exponents(self, jacobian: Array) -> np.ndarray:
        return np.linalg.eigvals(jacobian).astype(complex)

    def quadratic_decrease(self, jacobian: Array, matrix: Array) -> Array:
        return -matrix @ jacobian - jacobian.T @ matrix

    def solve_lyapunov(self, jacobian: Array, decrease: Array) -> Array:
        from scipy.linalg import solve_continuous_lyapunov

        return solve_continuous_lyapunov(jacobian.T, -decrease)

    def slowed(self, jacobian: Array, decay: float) -> Array:
        return jacobian + decay * np.eye(len(jacobian))

    def solve_riccati(self, A: Array, B: Array, Q: Array, R: Array, decay: float) -> tuple[Array, Array]:
        from scipy.linalg import solve_continuous_are

        P = solve_continuous_are(self.slowed(A, decay), B, Q, R)
        return P, np.linalg.solve(R, B.T @ P)


def _closed(loop: LoopParts) -> Flow:
    y = graph.variable("plant", loop.domain.n)
    return Flow(loop.domain, y, loop.domain.with_first(y, loop.evolution), loop.domain.x, {})
