"""A plant: its states, inputs, uncertainty and dynamics, as graphs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from certkit import graph
from certkit.graph import Array, Node


@dataclass(frozen=True)
class Axis:
    """A named quantity and its range. The ends are constant graphs, since few of them are doubles."""

    name: str
    low: Node
    high: Node
    unit: str | None = None


@dataclass(frozen=True)
class Uncertain(Axis):
    """A parameter, which is an unknown constant, or a disturbance, which varies arbitrarily in time."""

    nominal: Node = field(kw_only=True)
    varies: bool = field(kw_only=True)


@dataclass(frozen=True)
class TimeModel:
    """`dynamics` is a derivative, a map, or a derivative stepped by an integrator with the input held."""

    kind: Literal["continuous", "map", "euler", "rk4"] = "continuous"
    sample_time: Node | None = None

    @property
    def discrete(self) -> bool:
        return self.kind != "continuous"


@dataclass(frozen=True)
class PolicyWiring:
    """How a network trained elsewhere meets the plant.

    `observation` is a graph of the state. `action` is a graph of the state and of `variable("y", k)`, the
    first k entries of the network's output.
    """

    observation: Node | None = None
    action: Node | None = None
    output: str | None = None


@dataclass(frozen=True)
class Requirements:
    """By state index: ranges that the region must contain, and how closely trajectories must settle."""

    initial: Mapping[int, Axis] = field(default_factory=dict)
    settle: Mapping[int, Node] = field(default_factory=dict)


@dataclass(frozen=True)
class Simulation:
    """How runs are simulated. No proof depends on it, and None means a default from the box and the poles.

    A run lasts `steps` steps or `horizon` units of time. After each step the states with an index in `wrap`
    are brought within pi of the equilibrium, and those in `clip` into their ranges. A run has converged after
    `dwell` steps in a row within the Euclidean distance `tolerance` of the equilibrium.
    """

    step: float | None = None
    steps: int | None = None
    horizon: float | None = None
    wrap: tuple[int, ...] = ()
    clip: tuple[int, ...] = ()
    tolerance: float | None = None
    dwell: int | None = None


@dataclass(frozen=True, eq=False)
class System:
    """`dynamics` is a graph of the variables `x`, `u` and `w`, and `cost` one of `x` and `u`.

    `text` is the system file, as TOML.
    """

    name: str
    text: str
    states: tuple[Axis, ...]
    inputs: tuple[Axis, ...]
    dynamics: Node
    equilibrium_state: Array
    equilibrium_input: Array
    uncertain: tuple[Uncertain, ...] = ()
    time: TimeModel = TimeModel()
    policy: PolicyWiring = PolicyWiring()
    require: Requirements = field(default_factory=Requirements)
    cost: Node | None = None
    simulation: Simulation = Simulation()
    description: str = ""

    @property
    def x(self) -> Node:
        return graph.variable("x", len(self.states))

    @property
    def u(self) -> Node:
        return graph.variable("u", len(self.inputs))

    @property
    def w(self) -> Node:
        return graph.variable("w", len(self.uncertain))

    @property
    def state_names(self) -> list[str]:
        return [axis.name for axis in self.states]

    @property
    def input_names(self) -> list[str]:
        return [axis.name for axis in self.inputs]

    @cached_property
    def box(self) -> Array:
        """The state box, rounded, with a row (low, high) for each state."""
        return rounded_ranges(self.states)

    @cached_property
    def input_box(self) -> Array:
        return rounded_ranges(self.inputs)

    def clip(self, action: Node) -> Node:
        """The input that the plant applies when it is given `action`."""
        low, high = graph.concat(a.low for a in self.inputs), graph.concat(a.high for a in self.inputs)
        if action.op == "clip" and action.args[1:] == (low, high):
            return action
        return graph.clip(action, low, high)

    def step(self, sample_time: graph.Operand, method: Literal["euler", "rk4"] = "rk4") -> Node:
        """The state after one integrator step of the differential equation, with `u` and `w` held."""
        h, first = graph.as_node(sample_time), self.dynamics
        if method == "euler":
            return self.x + h * first
        slopes = [first]
        for length in (h * 0.5, h * 0.5, h):
            slopes += graph.substitute([first], {self.x: self.x + length * slopes[-1]})
        return self.x + h / 6 * (slopes[0] + slopes[3] + 2 * (slopes[1] + slopes[2]))

    @cached_property
    def evolution(self) -> Node:
        """The derivative in continuous time, and the next state in discrete time."""
        if self.time.kind == "continuous" or self.time.kind == "map":
            return self.dynamics
        assert self.time.sample_time is not None
        return self.step(self.time.sample_time, self.time.kind)

    def closed_loop(self, controller: Node | None) -> Node:
        """`evolution` under the clipped controller: a graph of `x` and `w`."""
        if controller is None:
            return self.evolution
        return graph.substitute([self.evolution], {self.u: self.clip(controller)})[0]

    def nominal(self, expression: Node) -> Node:
        """`expression` with every uncertain quantity at its nominal value."""
        if not self.uncertain:
            return expression
        return graph.substitute([expression], {self.w: graph.concat(a.nominal for a in self.uncertain)})[0]


def rounded_ranges(axes: tuple[Axis, ...]) -> Array:
    ends = graph.evaluate([end for axis in axes for end in (axis.low, axis.high)])
    return np.array(ends, dtype=np.float64).reshape(-1, 2)
