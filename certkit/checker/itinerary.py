"""One sample of the loop as a list of legs, for following sets as docs/theorem.md describes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from certkit.checker.balls import Balls
from certkit.checker.loop import WiredLoop, ends
from certkit.checker.primitives import in_primitives
from certkit.checker.rejection import require
from certkit.checker.time.held import SampledRules, with_shares
from certkit.clause import FOR_EVER, Clause, Window
from certkit.graph.node import Node, concat, constant, free, rational, substitute, topological, variable
from certkit.system.system import System
from certkit.system.time.bounds import JourneyBounds

# By name: graphs of which one must be negative, at the times in the window.
Duty = tuple[str, Sequence[Node], Window]


@dataclass(frozen=True, eq=False)
class Leg:
    """`writes` replace registers. With a `test`, the register `dial` gets each value that its step may have.

    A set ends well where the whole of `goal` is negative, within `window`. The duties of a flow are about all
    of its `duration`.
    """

    writes: dict[int, Node] = field(default_factory=dict)
    duties: Sequence[Duty] = ()
    goal: Node | None = None
    window: Window = FOR_EVER
    test: Node | None = None
    dial: int = 0
    duration: Fraction = Fraction(0)
    is_flow: bool = False


@dataclass(frozen=True)
class Destination:
    """From the box `middle` +- `half`, moved to any `start`: to where `goal` is negative, or to the horizon.

    Periodic states are kept near `centre`. Those in `seams` must be in their ranges when the controller
    reads.
    """

    name: str
    middle: Balls
    half: Balls
    centre: Sequence[float]
    seams: set[int]
    goal: Node | None = None
    start: Node | None = None


class Itinerary:
    """The registers are x, w, the held input, the number of legs that took time, the turns, and the dials."""

    def __init__(self, system: System, loop: WiredLoop, bounds: JourneyBounds, to: Destination) -> None:
        self.system, self.loop, self.bounds, self.to = system, loop, bounds, to
        x, plant, horizon = loop.x, loop.plant, system.require.horizon
        self._is_held = not loop.time.exits_at_faces
        self._flows = loop.time.is_enclosed or not self._is_held
        require(bool(bounds.flow) == self._flows, "the journey's bounds do not fit the time model")
        count = bounds.flow.substeps if bounds.flow else 1
        self._tick = ((plant.h or constant(1)) if self._is_held else rational(bounds.period)) * Fraction(
            1, count
        )
        if horizon is not None:
            fits = not self._is_held or bounds.period == system.time.exact_period
            require(fits and horizon % bounds.period == 0, "the journey's period does not fit the horizon")

        self._own = [*plant.held.values(), *loop.others] if self._is_held else []
        jumps = [node for node in topological(self._own) if node.op == "jump" and not node.is_constant]
        self._dials = {jump: variable(f"dial {k}", jump.size) for k, jump in enumerate(jumps)}
        self.turning = [i for i, axis in enumerate(system.states) if axis.periodic]
        self._clock, turns = variable("clock", 1), variable("turns", len(self.turning))
        sizes = {"w": len(system.uncertain), "u": len(system.inputs) * self._is_held}
        parts = [x, *(variable(*each) for each in sizes.items()), self._clock, turns, *self._dials.values()]
        self.registers, self.clock = tuple(part for part in parts if part.size), x.size + sum(sizes.values())

        low, high = self._ends = ends(system.states)
        self.opening = Leg({i: to.start[i] for i in range(x.size)} if to.start else {})
        self.unwinding = Leg({i: x[i] - turns[k] * (high[i] - low[i]) for k, i in enumerate(self.turning)})
        look = Leg(duties=self._within("the seam", x, to.seams), goal=to.goal)
        move = replace(self._move(), duration=bounds.period / count, is_flow=self._flows)
        self.legs = [self._draw(), look, *self._switches(), *self._last(), *self._control(), *[move] * count]

    def _draw(self) -> Leg:
        plant, n = self.loop.plant, self.loop.x.size
        w = variable("w", len(plant.varying))
        drawn = with_shares(plant, w, free("drawn", w.size))
        return Leg({n + k: drawn[k] for k, varies in enumerate(plant.varying) if varies})

    def _switches(self) -> Iterable[Leg]:
        dial = self.clock + 1 + len(self.turning)
        for jump in self._dials:
            (test,) = substitute([jump.args[0]], self._dials)
            yield from (Leg(test=test[k], dial=dial + k) for k in range(jump.size))
            dial += jump.size

    def _last(self) -> Iterable[Leg]:
        asked = self.system.require
        if asked.horizon is not None:
            held = dict(
                zip(
                    self.loop.plant.held,
                    substitute([*self.loop.plant.held.values()], self._dials),
                    strict=True,
                )
            )
            duties = self._asked("always", asked.always, self.loop.x, constant(0), held)
            duties += self._asked("finally", asked.at_the_horizon, self.loop.x, constant(0), held)
            last = Window.at(asked.horizon)
            yield Leg(
                {}, [(name, each, window.within(last)) for name, each, window in duties], constant(-1), last
            )

    def _control(self) -> Iterable[Leg]:
        loop, size = self.loop, self.loop.plant.y.size
        if self._own:
            values = concat(substitute(self._own, self._dials))
            places = [*range(self.clock - len(self.system.inputs), self.clock), *range(size, loop.x.size)]
            writes = {place: values[k] for k, place in enumerate(places)}
            following = concat(writes.get(i, loop.x[i]) for i in range(loop.x.size))
            yield Leg(writes, self._within("the box", following, self._open(range(size, loop.x.size))))

    def _move(self) -> Leg:
        loop, plant, flow = self.loop, self.loop.plant, self.bounds.flow
        if self._is_held:
            plant = replace(plant, held={})  # The input is in its register.
        else:
            applied = {u: substitute([value], {loop.x: plant.y})[0] for u, value in plant.held.items()}
            plant = replace(plant, field=substitute([plant.field], applied)[0], held={})
        if flow:
            step = SampledRules().advance(replace(plant, h=self._tick), replace(flow, substeps=1))
        else:
            step = loop.time.advance(plant, None)
        duties: list[Duty] = [("the flow's enclosure", [step.premise], FOR_EVER)] if step.premise else []
        for place in step.passages or [step.end]:
            duties += self._within("the box", place, self._open(range(plant.y.size)))
            duties += self._within("the seam", place, () if self._is_held else self.to.seams)
        for state, elapsed in step.ways or [(loop.x, constant(0))]:
            held = {} if self._is_held else loop.plant.held
            duties += self._asked("always", self.system.require.always, state, elapsed, held)
        return Leg({i: step.end[i] for i in range(plant.y.size)}, duties)

    def _asked(
        self, name: str, clauses: Sequence[Clause], state: Node, elapsed: Node, held: dict[Node, Node]
    ) -> list[Duty]:
        """`held` has the input as a graph of the state, unless it is in its register."""
        x, time = self.loop.x, {variable("t", 1): self._clock * self._tick + elapsed}
        whole = concat([state, x[state.size :]]) if state.size < x.size else state

        def read(excess: Node) -> Node:
            (excess,) = substitute([in_primitives(excess, with_lengths=True)], held)
            if self._flows:
                excess = with_shares(self.loop.plant, excess, free("asked", len(self.system.uncertain)))
            return substitute([excess], {x: whole, **time})[0]

        return [(name, [*map(read, clause.excesses)], clause.window) for clause in clauses]

    def _open(self, states: Iterable[int]) -> list[int]:
        return [i for i in states if i not in self.loop.confined and i not in self.turning]

    def _within(self, name: str, state: Node, entries: Iterable[int]) -> list[Duty]:
        low, high = self._ends
        return [(name, [gap], FOR_EVER) for i in entries for gap in (low[i] - state[i], state[i] - high[i])]
