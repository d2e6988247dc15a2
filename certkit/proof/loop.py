"""A model's closed loop and certificate, in the form that the conditions speak of."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.model import Model
from certkit.native.bounds import constant_bounds
from certkit.proof.scale import Scale
from certkit.query import Box
from certkit.system.system import Axis

MAX_VARIABLES = 64


class Loop:
    """`evolution` is x', or the next state. `v` is V less its last layer, and `scale` converts levels."""

    def __init__(self, model: Model) -> None:
        system = model.system
        if model.certificate is None:
            raise InputError(
                "the model has no V; learn one with `certkit certify`, or give one with --lyapunov"
            )
        if len(system.states + system.uncertain) > MAX_VARIABLES:
            raise InputError(
                f"{system.name!r} has over {MAX_VARIABLES} states and uncertain values; reduce it"
            )
        self.system, self.x, self.n, self.discrete = (
            system,
            system.x,
            len(system.states),
            system.time.discrete,
        )
        self.variables = (system.x, system.w) if system.uncertain else (system.x,)
        self.evolution = system.closed_loop(model.controller)
        self.scale = Scale(model.certificate.value)
        self.v = self.scale.core
        self.box = box_of(system.states + system.uncertain)

    def after_step(self, function: Node) -> Node:
        return graph.substitute([function], {self.x: self.evolution})[0]

    def change(self, function: Node) -> Node:
        """A function's derivative along trajectories, or its change over one step."""
        if self.discrete:
            return self.after_step(function) - function
        return graph.dot(graph.gradient(function, self.x), self.evolution)

    @cached_property
    def v_change(self) -> Node:
        return self.change(self.v)

    @cached_property
    def drift(self) -> Node:
        """Zero at an equilibrium."""
        return self.evolution - self.x if self.discrete else self.evolution

    @cached_property
    def jacobian(self) -> Node:
        return graph.jacobian(self.evolution, self.x)

    def with_states(self, states: Box) -> Box:
        """The box with other ranges for the states."""
        n = self.n
        return Box(
            np.vstack([states.outer, self.box.outer[n:]]), np.vstack([states.inner, self.box.inner[n:]])
        )

    def around(self, centre: Array, half_widths: Array) -> Box:
        ends = np.stack(
            [np.nextafter(centre - half_widths, -np.inf), np.nextafter(centre + half_widths, np.inf)], 1
        )
        return self.with_states(Box(ends, ends))

    def face(self, index: int, side: int) -> Box:
        outer, inner = self.box.outer.copy(), self.box.inner.copy()
        outer[index] = np.sort([outer[index, side], inner[index, side]])
        inner[index] = outer[index, ::-1]
        return Box(outer, inner)


def box_of(axes: tuple[Axis, ...]) -> Box:
    ends = constant_bounds(graph.concat(end for axis in axes for end in (axis.low, axis.high))).reshape(-1, 4)
    for axis, row in zip(axes, ends, strict=True):
        if not np.isfinite(row).all():
            raise InputError(
                f"the range of {axis.name!r} cannot be enclosed; write its ends as plain numbers"
            )
    return Box(outer=ends[:, [0, 3]], inner=ends[:, [1, 2]])
