"""What all time models that go from sample to sample have in common."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.graph.node import entry_of
from certkit.query import Box
from certkit.system.domain import Domain
from certkit.system.time.bounds import FlowBounds
from certkit.system.time.model import TimeModel
from certkit.system.time.motion import LoopParts, Motion

_DEADBEAT = 1e-3  # A smaller pole counts as this one, so that its logarithm is finite.


@dataclass(frozen=True)
class Discrete(TimeModel):
    unit = "a step"
    greatest_rate = 1.0
    exit_depth = 1.0

    def drift(self, x: Node, evolution: Node) -> Node:
        return evolution - x

    def change(self, function: Node, x: Node, evolution: Node) -> Node:
        return self.images(function, x, evolution)[0] - function

    def images(self, function: Node, x: Node, evolution: Node) -> list[Node]:
        return graph.substitute([function], {x: evolution})

    def exits(self, domain: Domain, motion: Motion, index: int) -> Iterator[tuple[str, Box, Node]]:
        places = [each[index] for each in motion.passages if index < each.size] or [
            entry_of(motion.end, index)
        ]
        axis, room = domain.states[index], domain.room
        yield "low", domain.box, graph.negative_if_all_are([axis.low - place for place in places], room)
        yield "high", domain.box, graph.negative_if_all_are([place - axis.high for place in places], room)

    def leg(self, loop: LoopParts, duration: Node, bounds: FlowBounds | None) -> Motion:
        return Motion(loop.evolution[: loop.dynamics.size])

    def contraction(self, x: Node, evolution: Node, metric: Array, rate: Node, direction: Node) -> Node:
        pushed = graph.matmul(metric, graph.push_forward(evolution, x, direction))
        return graph.pull_back(evolution, x, pushed) - (1 - rate) ** 2 * graph.matmul(metric, direction)

    def step(self, x: Node, evolution: Node, length: Node) -> tuple[Node, Node]:
        return evolution, graph.constant(1.0)

    @property
    def period(self) -> float:
        return float(graph.evaluate([self.sample_time])[0][0]) if self.sample_time else 1.0

    def leaves(self, box: Array, states: Array, drifts: Array) -> np.ndarray:
        return np.asarray(((states + drifts <= box[:, 0]) | (states + drifts >= box[:, 1])).any(axis=1))

    def sampled_change(self, function: Callable[[Array], Array], states: Array, drifts: Array) -> Array:
        return function(states + drifts) - function(states)

    def drift_jacobian(self, jacobian: Array) -> Array:
        return jacobian - np.eye(jacobian.shape[-1])

    def exponents(self, jacobian: Array) -> np.ndarray:
        poles = np.linalg.eigvals(jacobian).astype(complex)
        return np.log(np.where(np.abs(poles) < _DEADBEAT, _DEADBEAT, poles))

    def quadratic_decrease(self, jacobian: Array, matrix: Array) -> Array:
        return matrix - jacobian.T @ matrix @ jacobian

    def solve_lyapunov(self, jacobian: Array, decrease: Array) -> Array:
        from scipy.linalg import solve_discrete_lyapunov

        return solve_discrete_lyapunov(jacobian.T, decrease)

    def slowed(self, jacobian: Array, decay: float) -> Array:
        return jacobian * np.exp(decay)

    def solve_riccati(self, A: Array, B: Array, Q: Array, R: Array, decay: float) -> tuple[Array, Array]:
        from scipy.linalg import solve_discrete_are

        A, B = self.slowed(A, decay), self.slowed(B, decay)
        P = solve_discrete_are(A, B, Q, R)
        return P, np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)


@dataclass(frozen=True)
class Stepped(Discrete):
    """A differential equation, seen at samples."""

    sample_time: Node = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.sample_time is None:
            raise InputError(f"the model {self.kind!r} needs the length of its step; add sample_time")


class IntegratorStep(Stepped):
    """One step of an integrator stands for the flow between two samples."""

    disturbance_words = "held over each step, and changing arbitrarily between steps"

    def words(self) -> str:
        return (
            f"discrete, one {self.kind} step of {self.period:.12g} with the input held; "
            "that is not the exact flow, and there is no claim between samples"
        )
