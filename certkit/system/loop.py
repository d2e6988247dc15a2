"""The closed loop: what proving, training and simulating all ask about a plant under its controller."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from certkit import graph
from certkit.graph import Array, Node, Operand
from certkit.query import Box
from certkit.system.system import System


class ClosedLoop:
    """Its graphs read `variables`, and any weights of a controller that is being trained.

    `evolution` is the derivative of the state `x`, or the next state.
    """

    def __init__(self, system: System, controller: Node | None) -> None:
        self.system, self.controller, self.domain, self.time = system, controller, system.domain, system.time
        self.x, self.n, self.variables = system.x, system.domain.n, system.domain.variables
        self.evolution = system.closed_loop(controller)

    @cached_property
    def drift(self) -> Node:
        """Zero at an equilibrium."""
        return self.time.drift(self.x, self.evolution)

    @cached_property
    def jacobian(self) -> Node:
        return graph.jacobian(self.evolution, self.x)

    @cached_property
    def speed(self) -> Node:
        """The drift's length in half-widths of the box. It is never quite zero."""
        scaled = self.drift * (1 / self.domain.half_widths)
        return graph.sqrt(graph.dot(scaled, scaled) + 1e-30)

    def change(self, function: Node) -> Node:
        """How a function of the state changes: its derivative along trajectories, or over one step."""
        return self.time.change(function, self.x, self.evolution)

    def images(self, function: Node) -> list[Node]:
        """A function of the state after any jump that the loop makes."""
        return self.time.images(function, self.x, self.evolution)

    def exits(self) -> Iterator[tuple[str, Box, Node]]:
        """It stays inside from the states at which these graphs, on these boxes, are negative."""
        for index in range(self.n):
            for side, box, excess in self.time.exits(self.domain, self.evolution, index):
                yield f"{index}:{side}", box, excess

    def leaves(self, states: Array, drifts: Array) -> np.ndarray:
        """The same for rows of samples, in floating point."""
        return self.time.leaves(self.domain.ranges, states, drifts)

    def step(self, length: Operand) -> tuple[Node, Node]:
        """Where it is after a step of a simulation, and how long that took. A flow takes `length`."""
        following, elapsed = self.system.step(length)
        return self.system.under(self.controller, following), elapsed
