"""The hypotheses of the theorem in docs/theorem.md, derived from the system, the networks and the claim."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from flint import arb

from certkit.checker.balls import Balls, evaluate, vector
from certkit.checker.functions import ZERO
from certkit.checker.primitives import absolute, clip, in_primitives
from certkit.checker.time import TIME_RULES
from certkit.claims import Claim
from certkit.claims.proof import LocalArgument
from certkit.graph.node import Node, apply, concat, constant, substitute, total, variable
from certkit.system.domain import Axis
from certkit.system.system import System


class RejectedError(Exception):
    """The proof does not establish its claim. The message says why."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise RejectedError(otherwise)


@dataclass(frozen=True)
class Condition:
    """Wherever in the box `middle` +- `half` all of `where` are <= 0, `goal` is defined and < 0.

    The first of `where` must be defined all over the box.
    """

    name: str
    variables: tuple[Node, ...]
    middle: Balls
    half: Balls
    where: tuple[Node, ...]
    goal: Node


class Theorem(ABC):
    """`conditions` and `requirements` check the hypotheses about numbers, and yield those about boxes."""

    kind: ClassVar[str]

    def __init__(self, system: System, controller: Node | None, value: Node, claim: Claim) -> None:
        self.system, self.claim, self.time = system, claim, TIME_RULES[system.time.kind]()
        self.n, self.uncertain = len(system.states), len(system.uncertain)
        self.x = variable("x", self.n)
        self.variables = (self.x, variable("w", self.uncertain)) if self.uncertain else (self.x,)
        self.low, self.high = _ends(system.states)
        self.lows, self.highs = map(evaluate, _ends(system.states + system.uncertain))
        require(all(self.lows[: self.n] < self.highs[: self.n]), "the box is empty")
        h = system.time.sample_time and in_primitives(system.time.sample_time)
        self.f = _closed_loop(
            system, controller, self.time.evolution(self.x, in_primitives(system.dynamics), h)
        )
        # A last tanh or sigmoid is strictly increasing, so its argument has the same sublevel sets.
        self.squash = value.op if value.op in ("tanh", "sigmoid") else None
        self.v = in_primitives(value.args[0] if self.squash else value)
        self.offset = self.x - constant(claim.centre)
        self.centre, self.declared = vector(map(arb, claim.centre)), system.equilibrium_state.tolist()
        self.region, self.trap = self._excess(claim.level), self._excess(claim.trapping_level)

    @abstractmethod
    def progress(self, local: LocalArgument | None) -> Iterator[Condition]:
        """What leads trajectories from the region to where the claim says."""

    def conditions(self, local: LocalArgument | None) -> Iterator[Condition]:
        require(self.claim.trapping_level < self.claim.level, "the trapping level is not below the level")
        *near_target, decrease = self.progress(local)
        yield from near_target
        yield self.everywhere("defined", [self.region], total(0 * self.f) - 1)
        for i in range(self.n):
            yield from self._boundary(i)
        yield decrease

    def requirements(self) -> Iterator[Condition]:
        """The system's `[require]` table."""
        asked = self.system.require
        if asked.initial:
            at_rest = (Axis("", constant(value), constant(value)) for value in self.declared)
            yield self._initial([asked.initial.get(i, axis) for i, axis in enumerate(at_rest)])
        for i, tolerance in asked.settle.items():
            name = f"[require] settle for {self.system.states[i].name}"
            yield from self.settles(i, in_primitives(tolerance), name)

    def settles(self, i: int, tolerance: Node, name: str) -> Iterator[Condition]:
        yield self._of_states(name, [self.trap], absolute(self.x[i] - self.declared[i]) - tolerance)

    def _initial(self, axes: Sequence[Axis]) -> Condition:
        condition = self._of_states("[require] initial", [], self.region)
        lows, highs = map(evaluate, _ends(axes))
        for i, (asked, state) in enumerate(zip(axes, self.system.states, strict=True)):
            low, high = lows[i], highs[i]
            # Balls cannot tell that 0.1 <= 0.1.
            above = asked.low is state.low or self.lows[i] <= low
            below = asked.high is state.high or high <= self.highs[i]
            require(above and below, f"[require] initial for {state.name} does not lie inside the box")
            extent = ((low + high) / 2, (high - low) / 2) if low < high else (low.union(high), ZERO)
            condition.middle[i], condition.half[i] = extent
        return condition

    def _excess(self, level: float) -> Node:
        """Has the sign of V - level."""
        if self.squash is None:
            return self.v - level
        floor, c = (0 if self.squash == "sigmoid" else -1), constant(level)
        if not floor < level < 1:
            return 0 * self.v + (-1 if level >= 1 else 1)
        if self.squash == "sigmoid":
            return self.v - (apply("log", c) - apply("log", 1 - c))
        return self.v - 0.5 * (apply("log", 1 + c) - apply("log", 1 - c))

    def images(self, scalar: Node) -> list[Node]:
        return self.time.images(scalar, self.x, self.f)

    def change(self, scalar: Node) -> Node:
        return self.time.change(scalar, self.x, self.f)

    def everywhere(self, name: str, where: Sequence[Node], goal: Node) -> Condition:
        middle, half = (self.lows + self.highs) / 2, (self.highs - self.lows) / 2
        return Condition(name, self.variables, middle, half, tuple(where), goal)

    def _of_states(self, name: str, where: Sequence[Node], goal: Node) -> Condition:
        """For graphs that read no uncertain quantity, so that none is cut."""
        condition = self.everywhere(name, where, goal)
        condition.half[self.n :] = ZERO
        return condition

    def near_centre(self, name: str, reach: Balls, where: Sequence[Node], goal: Node) -> Condition:
        inside = (self.lows[: self.n] <= self.centre - reach) & (self.centre + reach <= self.highs[: self.n])
        require(all(inside), "the target does not lie inside the box")
        condition = self.everywhere(name, where, goal)
        condition.middle[: self.n], condition.half[: self.n] = self.centre, reach
        return condition

    def _boundary(self, i: int) -> Iterator[Condition]:
        for side, outward, end, face in (
            ("low", -1, self.low, self.lows),
            ("high", 1, self.high, self.highs),
        ):
            goal = outward * self.time.beyond(self.f[i], end[i])
            condition = self.everywhere(f"boundary:{i}:{side}", [self.region], goal)
            if self.time.exits_at_faces:
                condition.middle[i], condition.half[i] = face[i], ZERO
            yield condition


def _ends(axes: Sequence[Axis]) -> tuple[Node, Node]:
    return in_primitives(concat(a.low for a in axes)), in_primitives(concat(a.high for a in axes))


def _closed_loop(system: System, controller: Node | None, f: Node) -> Node:
    """The derivative or the next state, under the clipped input, which an integrator step holds."""
    if controller is None:
        return f
    limits = _ends(system.inputs)
    clipped = controller.op == "clip" and tuple(map(in_primitives, controller.args[1:])) == limits
    action = in_primitives(controller) if clipped else clip(in_primitives(controller), *limits)
    return substitute([f], {variable("u", action.size): action})[0]
