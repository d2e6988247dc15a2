"""The loop that a claim is about, wired from the system's tables and the controller."""

from collections.abc import Sequence
from functools import cached_property

from certkit.checker.primitives import clip, in_primitives
from certkit.checker.rejection import require
from certkit.checker.time import TIME_RULES
from certkit.checker.time.rules import Plant, Step
from certkit.checker.turns import repeats
from certkit.graph.node import Node, concat, entry_of, free, substitute, variable
from certkit.system.domain import Axis
from certkit.system.system import System
from certkit.system.time.bounds import LoopBounds


class WiredLoop:
    """`f` is the derivative of `x`, or its next value: the plant's part, and then the `others`.

    `rest` is zero where nothing moves. The states in `confined` are clipped to their ranges.
    """

    def __init__(self, system: System, controller: Node | None, bounds: LoopBounds) -> None:
        self.time, self.x = TIME_RULES[system.time.kind](), variable("x", len(system.states))
        x, u, size = self.x, variable("u", len(system.inputs)), system.dynamics.size
        kept = system.memory.size if system.memory else 0
        pending = [x[k : k + u.size] for k in range(size + kept, x.size, u.size or 1)]
        reading = {x: in_primitives(system.sensors)} if system.sensors else {}
        command = controller and substitute([_clipped(controller, system.inputs)], reading)[0]
        ideal = {u: pending[0] if pending else command} if command else {}
        memory = substitute([in_primitives(system.memory)], reading | ideal) if system.memory else []
        if system.arithmetic != "real":
            errors = bounds.rounding or ()
            require(command and len(errors) == u.size + kept, "the proof does not bound each rounding error")
            assert command is not None
            error = free("rounding", len(errors)) * errors
            command, memory = command + error[: u.size], [each + error[u.size :] for each in memory]
        self.others = [*memory, *pending[1:], *([command] if pending and command else [])]

        y = variable("y", size)
        (field,) = substitute([in_primitives(system.dynamics)], {x: concat([y, *[0] * (x.size - size)])})
        h = system.time.sample_time and in_primitives(system.time.sample_time)
        held = {u: pending[0] if pending else command} if command else {}
        varying = [ends([axis]) if axis.varies else None for axis in system.uncertain]
        self.plant = Plant(y, field, x[:size], held, h, varying)
        self._flow = bounds.flow
        moves = [concat(self.others) - x[size:]] if self.others else []
        self.rest = concat([self.time.rest(self.plant), *moves])

        given = [None if self.time.has_derivatives else system.dynamics] * size + [system.memory] * kept
        self.confined = set(range(size + kept, x.size))
        for i, (table, axis) in enumerate(zip(given, system.states, strict=False)):
            entry = table and entry_of(table, i if i < size else i - size)
            if entry and entry.op == "clip" and entry.args[1:] == (axis.low, axis.high):
                self.confined.add(i)

    @cached_property
    def step(self) -> Step:
        return self.time.advance(self.plant, self._flow)

    @cached_property
    def f(self) -> Node:
        return concat([self.step.end, *self.others])


def wrapped_states(system: System, controller: Node | None, value: Node) -> set[int]:
    """The periodic states in which V, the command and the memory repeat. The plant must, in every one."""
    x, is_map = variable("x", len(system.states)), not TIME_RULES[system.time.kind].has_derivatives
    own = [each for each in (controller, system.memory) if each]
    parts, wrapped = [value, *substitute(own, {x: system.sensors or x})], set()
    for i, axis in enumerate(system.states):
        if axis.periodic:
            period = axis.high - axis.low
            require(
                repeats(system.dynamics, x, i, period, is_map), f"the plant does not repeat in {axis.name}"
            )
            wrapped |= {i} if all(repeats(part, x, i, period) for part in parts) else set()
    return wrapped


def ends(axes: Sequence[Axis]) -> tuple[Node, Node]:
    return in_primitives(concat(a.low for a in axes)), in_primitives(concat(a.high for a in axes))


def _clipped(controller: Node, inputs: Sequence[Axis]) -> Node:
    limits = ends(inputs)
    clipped = controller.op == "clip" and tuple(map(in_primitives, controller.args[1:])) == limits
    return in_primitives(controller) if clipped else clip(in_primitives(controller), *limits)
