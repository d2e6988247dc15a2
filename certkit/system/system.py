"""A plant: its states, inputs, uncertainty and dynamics, as graphs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.system.domain import Axis, Domain, Uncertain, rounded_ranges
from certkit.system.time import TimeModel
from certkit.system.time.continuous import Continuous


@dataclass(frozen=True)
class PolicyWiring:
    """How a network trained elsewhere meets the plant.

    `observation` is a graph of the state. `action` is a graph of the state and of `variable("y", k)`, the
    first k entries of the network's output.
    """

    observation: Node | None = None
    action: Node | None = None
    output: str | None = None

    @property
    def is_given(self) -> bool:
        return self != PolicyWiring()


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
    """A plant, as `load_system` reads it from the TOML in `text`.

    `dynamics` is a graph of the variables `x`, `u` and `w`, and `cost` one of `x` and `u`. `nominal_uses` has
    the places in the file that see only the nominal values of uncertain quantities, with their names.

    >>> system.closed_loop(-2 * system.x[0]).size, system.input_box.tolist()
    (2, [[-1.0, 1.0]])
    """

    name: str
    text: str
    states: tuple[Axis, ...]
    inputs: tuple[Axis, ...]
    dynamics: Node
    equilibrium_state: Array
    equilibrium_input: Array
    uncertain: tuple[Uncertain, ...] = ()
    time: TimeModel = field(default_factory=Continuous)
    policy: PolicyWiring = PolicyWiring()
    require: Requirements = field(default_factory=Requirements)
    cost: Node | None = None
    simulation: Simulation = Simulation()
    description: str = ""
    nominal_uses: Mapping[str, list[str]] = field(default_factory=dict)

    @cached_property
    def domain(self) -> Domain:
        return Domain(self.states, self.uncertain)

    @property
    def x(self) -> Node:
        return self.domain.x

    @property
    def u(self) -> Node:
        return graph.variable("u", len(self.inputs))

    @property
    def w(self) -> Node:
        return self.domain.w

    @property
    def state_names(self) -> list[str]:
        return [axis.name for axis in self.states]

    @property
    def input_names(self) -> list[str]:
        return [axis.name for axis in self.inputs]

    @property
    def box(self) -> Array:
        """The state box, rounded, with a row (low, high) for each state."""
        return self.domain.ranges

    @cached_property
    def input_box(self) -> Array:
        return rounded_ranges(self.inputs)

    @property
    def input_half_widths(self) -> Array:
        return (self.input_box[:, 1] - self.input_box[:, 0]) / 2

    def clip(self, action: Node) -> Node:
        """The input that the plant applies when it is given `action`."""
        low, high = graph.concat(a.low for a in self.inputs), graph.concat(a.high for a in self.inputs)
        if action.op == "clip" and action.args[1:] == (low, high):
            return action
        return graph.clip(action, low, high)

    @cached_property
    def evolution(self) -> Node:
        """The derivative in continuous time, and the next state in discrete time."""
        return self.time.evolution(self.x, self.dynamics)

    @cached_property
    def drift(self) -> Node:
        return self.time.drift(self.x, self.evolution)

    def step(self, length: graph.Operand) -> tuple[Node, Node]:
        """The state after a step of a simulation with `u` and `w` held, and how long that took."""
        return self.time.step(self.x, self.evolution, graph.as_node(length))

    def under(self, controller: Node | None, expression: Node) -> Node:
        """`expression` with the clipped controller in place of `u`."""
        return (
            graph.substitute([expression], {self.u: self.clip(controller)})[0] if controller else expression
        )

    def closed_loop(self, controller: Node | None) -> Node:
        """`evolution` under the clipped controller: a graph of `x` and `w`."""
        return self.under(controller, self.evolution)

    def require_same_wiring(self, other: System, origin: str) -> None:
        """A controller that was made for this system already holds its `[policy]`, and takes no other."""
        if (self.state_names, self.input_names) != (other.state_names, other.input_names):
            raise InputError(
                f"{origin} is for the states {self.state_names} and inputs {self.input_names}, but "
                f"{other.name!r} "
                f"has {other.state_names} and {other.input_names}; use the same names, in the same order"
            )
        if other.policy.is_given and other._wiring() != self._wiring():
            raise InputError(
                f"{origin} is already wired to its plant, but [policy] of {other.name!r} asks for "
                "other wiring; "
                "remove that table, or give the network as it was first exported"
            )

    def _wiring(self) -> tuple[object, ...]:
        states = graph.concat(self.x[index] for index in range(self.x.size))
        return self.policy.observation or states, self.policy.action, self.policy.output

    def nominal(self, expression: Node) -> Node:
        """`expression` with every uncertain quantity at its nominal value."""
        if not self.uncertain:
            return expression
        return graph.substitute([expression], {self.w: graph.concat(a.nominal for a in self.uncertain)})[0]
