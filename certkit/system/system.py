"""A plant: its states, inputs, uncertainty and dynamics, as graphs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.clause import Clause
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.system.domain import Axis, Domain, Uncertain, rounded_ranges, uniform
from certkit.system.time import TimeModel
from certkit.system.time.continuous import Continuous

CONTROLLER = "the controller"  # As a place in `System.nominal_uses`.


@dataclass(frozen=True)
class PolicyWiring:
    """How a network trained elsewhere meets the plant.

    `observation` is a graph of the state. `action` is a graph of the state and of `variable("y", k)`, the
    first k entries of the network's output.
    """

    observation: Node | None = None
    action: Node | None = None
    output: str | None = None
    output_size: int | None = None

    @property
    def is_given(self) -> bool:
        return self != PolicyWiring()

    @property
    def formula(self) -> Node | None:
        """The action, if that is a whole controller which needs no network."""
        reads = graph.topological([self.action] if self.action else [])
        return None if any(node.op == "variable" and node.data == "y" for node in reads) else self.action


@dataclass(frozen=True)
class Requirements:
    """By state index: the ranges of the `initial` set, and how closely trajectories must `settle`.

    The clauses read `x`, `w`, the time, and as `u` the input that the plant gets. `written` has their texts.
    """

    initial: Mapping[int, Axis] = field(default_factory=dict)
    settle: Mapping[int, Node] = field(default_factory=dict)
    always: tuple[Clause, ...] = ()
    at_the_horizon: tuple[Clause, ...] = ()
    horizon: Fraction | None = None
    written: Mapping[str, str] = field(default_factory=dict)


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

    `states` are the plant's own, then the controller's `memory`, then the inputs that are pending under a
    `delay`, from the oldest. `sensors` is the state as the controller reads it. `equilibrium_shift` moves the
    equilibrium's state and input with the measured parameters.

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
    equilibrium_shift: Node | None = None
    delay: int = 0
    sensors: Node | None = None
    memory: Node | None = None
    arithmetic: str = "real"
    nominal_uses: Mapping[str, list[str]] = field(default_factory=dict)

    @cached_property
    def domain(self) -> Domain:
        return Domain(self.states, self.uncertain, self._shift(0, len(self.states)))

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
    def model_input(self) -> Node:
        """`x`, and then the measured parameters."""
        return self.domain.model_input

    @property
    def model_input_names(self) -> list[str]:
        return [axis.name for axis in self.domain.model_axes]

    @property
    def shown(self) -> int:
        """How many states volumes and plots are of: all but the pending inputs."""
        return len(self.states) - self.delay * len(self.inputs)

    @cached_property
    def shown_domain(self) -> Domain:
        return Domain(self.states[: self.shown], ())

    @property
    def rounds(self) -> bool:
        return self.arithmetic != "real"

    @property
    def rest_state(self) -> Node:
        """The declared equilibrium, as a graph of the measured parameters."""
        return self.following(self.equilibrium_state)

    @property
    def rest_input(self) -> Node:
        shift = self._shift(len(self.states), len(self.inputs))
        return self.equilibrium_input + shift if shift else graph.constant(self.equilibrium_input)

    def following(self, state: ArrayLike) -> Node:
        """A state that moves as the declared equilibrium does."""
        return graph.constant(state) + self.domain.shift if self.domain.shift else graph.constant(state)

    def _shift(self, start: int, count: int) -> Node | None:
        if self.equilibrium_shift is None:
            return None
        shift = graph.concat(graph.entry_of(self.equilibrium_shift, start + k) for k in range(count))
        return None if shift.is_constant else shift

    def on_slice(self, expression: Node, rest: ArrayLike) -> tuple[Node, Node]:
        """A variable for the `shown` states, and the expression with the rest at `rest`, and w nominal."""
        shown = graph.variable("x", self.shown)
        state = graph.concat([shown, *np.array(rest)[self.shown :]])
        return shown, graph.substitute([self.nominal(expression)], {self.x: state})[0]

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

    def applied(self, expression: Node) -> Node:
        """`expression` of the input that acts until the next sample, where `u` is the one just computed."""
        oldest = slice(self.shown, self.shown + len(self.inputs))
        return graph.substitute([expression], {self.u: self.x[oldest]})[0] if self.delay else expression

    def sensed(self, expression: Node) -> Node:
        return graph.substitute([expression], {self.x: self.sensors})[0] if self.sensors else expression

    @cached_property
    def next_memory(self) -> Node | None:
        return self.memory and self.sensed(self.applied(self.memory))

    def controller_states(self, memory: Node | None) -> list[Node]:
        """The next values of the states after the plant's. The command `u` joins the pending inputs."""
        waiting = [self.x[self.shown + len(self.inputs) :]] if self.delay > 1 else []
        return [*filter(None, [memory]), *waiting, *[self.u] * bool(self.delay)]

    @cached_property
    def plant_evolution(self) -> Node:
        size = self.dynamics.size
        held = graph.concat([self.applied(self.dynamics), *np.zeros(len(self.states) - size)])
        return self.time.evolution(self.x, held)[:size]

    @cached_property
    def evolution(self) -> Node:
        """The derivative in continuous time, and the next state in discrete time. `u` is the command."""
        return graph.concat([self.plant_evolution, *self.controller_states(self.next_memory)])

    @cached_property
    def stiffness(self) -> float:
        """The size of the plant's fastest pole, in most of the box."""
        rng, size = np.random.default_rng(0), self.dynamics.size
        rows = {self.x: self.domain.sample(64, rng), self.u: uniform(self.input_box, 64, rng)}
        (slopes,) = graph.evaluate([self.nominal(graph.jacobian(self.dynamics, self.x))], rows)
        matrices = np.nan_to_num(slopes, posinf=0, neginf=0).reshape(64, size, -1)[..., :size]
        return float(np.quantile(np.abs(np.linalg.eigvals(matrices)).max(axis=1), 0.9))

    @cached_property
    def drift(self) -> Node:
        return self.time.drift(self.x, self.evolution)

    def step(self, length: graph.Operand) -> tuple[Node, Node]:
        """The state after a step of a simulation with `u` and `w` held, and how long that took."""
        return self.time.step(self.x, self.evolution, graph.as_node(length))

    def under(self, controller: Node | None, expression: Node) -> Node:
        """`expression` with the clipped controller in place of `u`."""
        return (
            graph.substitute([expression], {self.u: self.sensed(self.clip(controller))})[0]
            if controller
            else expression
        )

    def closed_loop(self, controller: Node | None) -> Node:
        """`evolution` under the clipped controller: a graph of `x` and `w`."""
        return self.under(controller, self.evolution)

    def rewired(self, other: System, origin: str) -> dict[Node, Node]:
        """What a model of this system reads, by name, in another.

        It holds its `[policy]`, and takes no other.
        """
        ours, theirs = self.model_input_names, other.model_input_names
        if missing := [name for name in ours if name not in theirs] or set(self.input_names) ^ set(
            other.input_names
        ):
            raise InputError(
                f"{origin} is for the states {ours} and inputs {self.input_names}, but {other.name!r} has "
                f"{theirs} and {other.input_names}; give {sorted(missing)[0]!r} the same name in both"
            )
        self._require_nothing_lost(other, origin)
        entries = [graph.entry_of(other.model_input, theirs.index(name)) for name in ours]
        reads = {
            self.w[k]: entry
            for k, entry in zip(self.domain.measured, entries[len(self.states) :], strict=True)
        }
        reads[self.x] = (
            other.x if self.state_names == other.state_names else graph.concat(entries[: len(self.states)])
        )
        if other.policy.is_given and other._wiring({}, other.input_names) != self._wiring(
            reads, other.input_names
        ):
            raise InputError(
                f"{origin} is already wired to its plant, but [policy] of {other.name!r} asks for other "
                "wiring; remove that table, or give the network as it was first exported"
            )
        return reads

    def _require_nothing_lost(self, other: System, origin: str) -> None:
        limits = dict(zip(other.input_names, other.input_box, strict=True))
        for name, (low, high) in zip(self.input_names, self.input_box, strict=True):
            if limits[name][0] < low or limits[name][1] > high:
                raise InputError(
                    f"{origin} holds {name} within [{low:g}, {high:g}], so the wider range in {other.name!r} "
                    "would have no effect; give the network as it was first exported, or train again"
                )
        frozen = set(self.nominal_uses.get(CONTROLLER, ())) - set(other.nominal_uses.get(CONTROLLER, ()))
        if names := sorted(frozen & {axis.name for axis in other.uncertain}):
            raise InputError(
                f"{origin} sees only the nominal value of {names[0]}, which {other.name!r} does not say; "
                f"give that its [policy] table, with nominal({names[0]})"
            )

    def _wiring(self, reads: dict[Node, Node], inputs: list[str]) -> list[object]:
        """Equal for equal wiring, however the states and the inputs are ordered."""
        by_entry = (
            {self.x[k]: graph.entry_of(reads[self.x], k) for k in range(self.x.size)} | reads if reads else {}
        )
        observation, action = self.policy.observation or self.model_input, self.policy.action
        size = 0 if self.policy.formula else observation.size  # A formula has no network to observe anything.
        rows = [graph.entry_of(observation, k) for k in range(size)]
        rows += [graph.entry_of(action, self.input_names.index(name)) for name in inputs] if action else []
        return [*graph.substitute(rows, by_entry), self.policy.output]

    def nominal(self, expression: Node) -> Node:
        """`expression` with every uncertain quantity at its nominal value."""
        if not self.uncertain:
            return expression
        return graph.substitute([expression], {self.w: graph.concat(a.nominal for a in self.uncertain)})[0]
