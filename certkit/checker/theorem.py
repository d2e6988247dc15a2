"""The hypotheses of the theorem in docs/theorem.md, derived from the system, the networks and the claim."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import ClassVar

from flint import arb

from certkit.checker.balls import Balls, evaluate, vector
from certkit.checker.cases import Resolution, choices_in, resolutions
from certkit.checker.functions import ONE, ZERO
from certkit.checker.itinerary import Destination
from certkit.checker.loop import WiredLoop, ends, wrapped_states
from certkit.checker.primitives import absolute, all_clear, gradient, in_primitives, relu, worst
from certkit.checker.rejection import require
from certkit.checker.rounding import rounding_goals
from certkit.checker.time.held import with_shares
from certkit.claims import Claim
from certkit.claims.proof import LocalArgument
from certkit.graph.node import (
    Node,
    apply,
    concat,
    constant,
    dot,
    entry_of,
    free,
    matmul,
    substitute,
    topological,
    total,
    variable,
)
from certkit.system.domain import Axis
from certkit.system.system import System
from certkit.system.time.bounds import JourneyBounds, LoopBounds

_AS_READ = 2.0**-40  # About the last digit of a sample time that a claim's words have.
_OF_ONE_STEP = {"defined", "boundary", "decrease", "image", "inner"}


@dataclass(frozen=True)
class Condition:
    """Wherever in the box `middle` +- `half` all of `where` are <= 0, `goal` is defined and < 0.

    Each of `where` must be defined wherever in the box those before it are <= 0. On any part of the
    box, showing all this of `stand_in` in place of the goal is enough.
    """

    name: str
    variables: tuple[Node, ...]
    middle: Balls
    half: Balls
    where: tuple[Node, ...]
    goal: Node
    stand_in: Node | None = None


class Theorem(ABC):
    """`conditions` and `requirements` check the hypotheses about numbers, and yield those about boxes."""

    kind: ClassVar[str]
    may_narrow: ClassVar[bool] = False

    def __init__(
        self, system: System, controller: Node | None, value: Node, claim: Claim, bounds: LoopBounds
    ) -> None:
        self.loop = loop = WiredLoop(system, controller, bounds)
        self.system, self.claim, self.time = system, claim, loop.time
        self.switching = [*loop.plant.held.values(), *loop.others]
        self._repeating = wrapped_states(system, controller, constant(0.0))
        self._rounding = rounding_goals(system, controller, bounds.rounding)
        self.n, self.uncertain = len(system.states), len(system.uncertain)
        self.x = variable("x", self.n)
        self.variables = (self.x, variable("w", self.uncertain)) if self.uncertain else (self.x,)
        self.wrapped, axes = wrapped_states(system, controller, value), list(system.states)
        for i in self.wrapped:
            middle, half = system.equilibrium_state[i], (axes[i].high - axes[i].low) * 0.5
            axes[i] = Axis("", middle - half, middle + half)
        self.low, self.high = ends(axes)
        self.lows, self.highs = map(evaluate, ends([*axes, *system.uncertain]))
        shift = system.equilibrium_shift and concat(
            entry_of(system.equilibrium_shift, i) for i in range(self.n)
        )
        self.shift = in_primitives(shift) if shift and not shift.is_constant else None
        self._require_as_read()
        # A last tanh or sigmoid is strictly increasing, so its argument has the same sublevel sets.
        self.squash = value.op if value.op in ("tanh", "sigmoid") else None
        self.v = in_primitives(value.args[0] if self.squash else value)
        self.centre, self.declared = vector(map(arb, claim.centre)), system.equilibrium_state.tolist()
        self.offset = self.x - constant(claim.centre or self.declared)
        self.region, self.trap = self._excess(claim.level), self._excess(claim.trapping_level)

    @cached_property
    def cases(self) -> list[Resolution]:
        """A jump that the plant or `always` has too is not resolved, and so must be regular."""
        if self.time.exits_at_faces:
            return []
        plant, asked = self.loop.plant, self.system.require.always
        excesses = (in_primitives(each, with_lengths=True) for clause in asked for each in clause.excesses)
        return resolutions(self.switching, map(plant.at_start, choices_in([plant.field, *excesses])))

    def _require_as_read(self) -> None:
        """The system's reader judges constants in doubles, and prints them so. There 1e16 + 1 - 1e16 is 0."""
        system, remedy = self.system, "write it without terms that cancel"
        axes = system.states + system.uncertain + system.inputs
        for axis, low, high in zip(axes, *map(evaluate, ends(axes)), strict=True):
            require(low < high, f"the range of {axis.name} is empty")
        if h := self.loop.plant.h:
            (exact,) = evaluate(h)
            near = abs(exact - system.time.period) < exact * _AS_READ
            require(near, f"the sample time is not what it comes to in doubles; {remedy}")
        if self.shift:
            nominal = evaluate(in_primitives(concat(axis.nominal for axis in system.uncertain)))
            sizes = (abs(self.lows) + abs(self.highs))[: self.n]
            near = all(abs(evaluate(self.shift, {self.variables[-1]: nominal})) < sizes * _AS_READ)
            require(near, f"the declared equilibrium is not what it comes to in doubles; {remedy}")

    @abstractmethod
    def progress(self, local: LocalArgument | None) -> Iterator[Condition]:
        """What leads trajectories from the region to where the claim says."""

    def conditions(self, local: LocalArgument | None) -> Iterator[Condition]:
        require(self.claim.trapping_level < self.claim.level, "the trapping level is not below the level")
        require(self.may_narrow or not self.claim.final_ellipsoid, "this claim has no final ellipsoid")
        require(
            self.system.require.horizon is None, "the system has a horizon, of which this claim says nothing"
        )
        *near_target, decrease = self.progress(local)
        for condition in (*near_target, *self.rounding_conditions(), *self._staying(), decrease):
            yield from (
                self.by_case(condition) if condition.name.split(":")[0] in _OF_ONE_STEP else [condition]
            )

    def rounding_conditions(self) -> Iterator[Condition]:
        """The code reads a periodic state in its range as written."""
        low, high = map(evaluate, ends(self.system.states + self.system.uncertain))
        for name, goal in self._rounding:
            yield Condition(name, self.variables, (low + high) / 2, (high - low) / 2, (), goal)

    def _staying(self) -> Iterator[Condition]:
        step, plant = self.loop.step, self.loop.plant
        yield self.everywhere("defined", [self.region], total(0 * self.loop.f) + (step.premise or -1))
        for i in sorted(set(range(self.n)) - self.loop.confined - self.wrapped):
            yield from self._boundary("boundary", i, self.region)
            for side, face in (("low", self.lows), ("high", self.highs)) * self.system.states[i].periodic:
                clear = self.everywhere(f"boundary:{i}:{side} seam", [self.region], constant(1.0))
                clear.middle[i], clear.half[i] = face[i], ZERO
                yield clear
        for number, clause in enumerate(self.system.require.always):
            options = [in_primitives(each, with_lengths=True) for each in clause.excesses] or [constant(1.0)]
            excess = reduce(lambda a, b: a - relu(a - b), options)
            excess = with_shares(plant, excess, free("asked", self.uncertain)) if step.ways else excess
            places = [concat([way, *[0] * (self.n - way.size)]) for way, _ in step.ways] or [self.x]
            goals = [substitute([excess], {self.x: place, **plant.held})[0] for place in places]
            always = self.everywhere(f"boundary:always:{number}", [self.region], worst(goals, constant(1.0)))
            yield self._at_each_time(always) if step.ways else always

    def _at_each_time(self, condition: Condition) -> Condition:
        """With further variables, from -1 to 1: the time in a sub-step, and each disturbance just then.

        A level may be right at a requirement's limit, where only cutting those too can show it.
        """
        varying = [k for k, axis in enumerate(self.system.uncertain) if axis.varies]
        more, times = variable("later", 1 + len(varying)), (elapsed for _, elapsed in self.loop.step.ways)
        values = {node: more[0] for node in topological(times) if node.op == "free"}
        if varying:
            shares = (more[1 + varying.index(k)] if k in varying else 0 for k in range(self.uncertain))
            values[free("asked", self.uncertain)] = concat(shares)
        (goal,) = substitute([condition.goal], values)
        middle, half = (
            vector([*condition.middle, *[ZERO] * more.size]),
            vector([*condition.half, *[ONE] * more.size]),
        )
        return replace(condition, variables=(*self.variables, more), middle=middle, half=half, goal=goal)

    def by_case(self, condition: Condition) -> Iterator[Condition]:
        """For a condition on one step from each state, which needs no continuity."""
        goals = [substitute([condition.goal], choices)[0] for choices, _ in self.cases]
        if all(goal is condition.goal for goal in goals):
            yield condition
            return
        for number, (goal, (_, guards)) in enumerate(zip(goals, self.cases, strict=True)):
            name = f"{condition.name}:case {number}"
            yield replace(condition, name=name, where=(*condition.where, *guards), goal=goal, stand_in=None)

    def requirements(self, is_followed: bool) -> Iterator[Condition]:
        """The system's `[require]` table. An initial set that `is_followed` need only lie in the box."""
        asked = self.system.require
        if asked.initial:
            template, state = self._initial_set(self._of_states("[require] initial", [], self.region))
            goals = [] if is_followed else [self.at(state, self.region)]
            for i, _, goal in self.outside(state, self.low, self.high):
                if self.system.states[i].periodic:  # With a seam, V describes it only within its range.
                    goals += [goal] * (i not in self.wrapped and not is_followed)
                elif self.shift and i not in asked.initial:
                    goals.append(goal)
            yield from (replace(template, goal=goal) for goal in goals)
        for i, tolerance in asked.settle.items():
            name = f"[require] settle for {self.system.states[i].name}"
            for condition in self.settles(i, in_primitives(tolerance), name):
                yield from self.by_case(condition)

    def destinations(self, journeys: Mapping[str, JourneyBounds]) -> Iterator[Destination]:
        """What is followed into the region."""
        seams = sorted({i for i, axis in enumerate(self.system.states) if axis.periodic} - self.wrapped)
        within = (goal for i, _, goal in self.outside(self.x, self.low, self.high) if i in seams)
        arrived = concat([self.region, *within])
        if "initial" in journeys and self.system.require.initial:
            yield self.from_initial_set(arrived)
        if self.claim.cells:
            require("cells" in journeys, "the proof does not follow the claim's cells")
            box = self.everywhere("cells", [], arrived)
            for i, (low, high) in enumerate(self.claim.cells.root):
                inside = i in self._repeating or (self.lows[i] <= low and high <= self.highs[i])
                require(inside, "the claim's cells reach beyond the box")
                box.middle[i], box.half[i] = (arb(low) + high) / 2, (arb(high) - low) / 2
            yield self._destination(box, arrived, None)

    def from_initial_set(self, arrived: Node | None) -> Destination:
        box, state = self._initial_set(self.everywhere("initial", [], self.region))
        return self._destination(box, arrived, None if state is self.x else state)

    def _destination(self, box: Condition, arrived: Node | None, start: Node | None) -> Destination:
        centre = [float(each) for each in (self.lows + self.highs)[: self.n] / 2]
        seams = {i for i, axis in enumerate(self.system.states) if axis.periodic} - self._repeating
        return Destination(box.name, box.middle, box.half, centre, seams, arrived, start)

    def settles(self, i: int, tolerance: Node, name: str) -> Iterator[Condition]:
        declared = self.declared[i] + self.shift[i] if self.shift else self.declared[i]
        final = [self.trap, *self.final_excess()]
        yield self._of_states(name, final, absolute(self.x[i] - declared) - tolerance)
        if offsets := [each[i] - declared for each in self.loop.step.passages if i < each.size]:
            yield self.everywhere(
                name,
                final,
                all_clear([side * each - tolerance for each in offsets for side in (1, -1)], tolerance),
            )

    def final_excess(self) -> list[Node]:
        """At most zero in the final ellipsoid, if there is one."""
        matrix, offset = self.claim.final_ellipsoid, self.offset - self.shift if self.shift else self.offset
        return [dot(offset, matmul(matrix, offset)) - 1] if matrix else []

    def _initial_set(self, template: Condition) -> tuple[Condition, Node]:
        """That on its box, and the state for a point. One that is not named moves as the equilibrium does."""
        named = self.system.require.initial
        at_rest = (Axis("", constant(value), constant(value)) for value in self.declared)
        axes = [named.get(i, axis) for i, axis in enumerate(at_rest)]
        state = self.x + self.shift * [i not in named for i in range(self.n)] if self.shift else self.x
        lows, highs = map(evaluate, ends(axes))
        for i, (asked, axis) in enumerate(zip(axes, self.system.states, strict=True)):
            low, high = lows[i], highs[i]
            # Balls cannot tell that 0.1 <= 0.1.
            above = asked.low is axis.low or self.lows[i] <= low
            below = asked.high is axis.high or high <= self.highs[i]
            inside = axis.periodic or (above and below)
            require(inside, f"[require] initial for {axis.name} does not lie inside the box")
            extent = ((low + high) / 2, (high - low) / 2) if low < high else (low.union(high), ZERO)
            template.middle[i], template.half[i] = extent
        return template, state

    def at(self, state: Node, expression: Node) -> Node:
        return substitute([expression], {self.x: state})[0]

    def outside(self, state: Node, low: Node, high: Node) -> Iterator[tuple[int, str, Node]]:
        """For each entry and side, how far the state is past that end."""
        for i in range(self.n):
            yield from ((i, "low", low[i] - state[i]), (i, "high", state[i] - high[i]))

    def on_target(self, reach: Balls, shape: list[Node], shift: Node | None) -> Iterator[Condition]:
        """The target lies in the box and in the region. Its own box is of the state less the shift."""
        state = self.x + shift if shift else self.x
        for i, side, goal in self.outside(state, self.low, self.high) if shift else ():
            yield self.near_centre(f"inside:{i}:{side}", reach, shape, goal)
        yield self.near_centre("target", reach, shape, self.at(state, self.region))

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
        return self.time.images(scalar, self.x, self.loop.f)

    def change(self, scalar: Node) -> Node:
        return self.time.change(scalar, self.x, self.loop.f)

    def everywhere(self, name: str, where: Sequence[Node], goal: Node) -> Condition:
        middle, half = (self.lows + self.highs) / 2, (self.highs - self.lows) / 2
        return Condition(name, self.variables, middle, half, tuple(where), goal)

    def decrease(self, where: Sequence[Node]) -> Condition:
        """A step's change is the mean of V's slope along it. That has the tighter bound if V has kinks."""
        condition = self.everywhere("decrease", where, self.change(self.v))
        if not (self.images(self.v) and any(node.op == "relu" for node in topological([self.v]))):
            return condition
        step = self.loop.f - self.x
        place = self.loop.f - step * ((1 + free("way back", 1)) * 0.5)
        slope, value = substitute([gradient(self.v, self.x), self.v], {self.x: place})
        return replace(condition, stand_in=dot(slope, step) + 0 * value)

    def _of_states(self, name: str, where: Sequence[Node], goal: Node) -> Condition:
        """For graphs that read no uncertain quantity but the measured ones, so that no other is cut."""
        condition = self.everywhere(name, where, goal)
        condition.half[self.n :][[not axis.measured for axis in self.system.uncertain]] = ZERO
        return condition

    def near_centre(self, name: str, reach: Balls, where: Sequence[Node], goal: Node) -> Condition:
        inside = (self.lows[: self.n] <= self.centre - reach) & (self.centre + reach <= self.highs[: self.n])
        require(all(inside), "the target does not lie inside the box")
        condition = self.everywhere(name, where, goal)
        condition.middle[: self.n], condition.half[: self.n] = self.centre, reach
        return condition

    def within_one_turn(self) -> Iterator[Condition]:
        """What is written in `offset` does not repeat, so the inner set must not lead across the far side."""
        for i in sorted(self.wrapped):
            yield from self._boundary("inner", i, self.trap)

    def _boundary(self, name: str, i: int, where: Node) -> Iterator[Condition]:
        for side, outward, end, face in (
            ("low", -1, self.low, self.lows),
            ("high", 1, self.high, self.highs),
        ):
            places = [each[i] for each in self.loop.step.passages if i < each.size] or [self.loop.f[i]]
            goal = worst(
                [outward * self.time.beyond(place, end[i]) for place in places], self.high[i] - self.low[i]
            )
            condition = self.everywhere(f"{name}:{i}:{side}", [where], goal)
            if self.time.exits_at_faces:
                condition.middle[i], condition.half[i] = face[i], ZERO
            yield condition
