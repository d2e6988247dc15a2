"""A closed loop as a course along which boxes are followed, as in docs/theorem.md."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from certkit import graph
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.clause import Clause, Moment, Window
from certkit.errors import InputError
from certkit.graph import Node
from certkit.graph.jumps import jumps_in
from certkit.native.course import Course, Stage, Switch, Turn
from certkit.system.conditions import TIME
from certkit.system.loop import ClosedLoop
from certkit.system.time.bounds import JourneyBounds
from certkit.system.time.flow import at_shares
from certkit.system.time.motion import LoopParts, Motion

Clauses = list[tuple[str, Clause]]


class Journey:
    """The registers are the state, the uncertain values, the input that is held, and the follower's own.

    Any `start` is the state from which a point of the box of starts sets out.
    """

    def __init__(self, loop: ClosedLoop, bounds: JourneyBounds, start: Node | None = None) -> None:
        self.loop, self.bounds, self._start, system = loop, bounds, start, loop.system
        self.is_held = loop.time.period is not None  # Or else the controller is part of the flow.
        self.held = [system.u] * bool(self.is_held and system.inputs)
        self.size = loop.parts.dynamics.size
        self._substeps = bounds.flow.substeps if bounds.flow else 1
        period = loop.time.sample_time or graph.rational(bounds.period)
        self._tick, self._duration = period / self._substeps, bounds.period / self._substeps
        horizon = system.require.horizon
        fits = not self.is_held or (horizon is None or bounds.period == loop.time.exact_period)
        if not (fits and bounds.period > 0 and (horizon or 0) % bounds.period == 0):
            raise InputError("the proof's step does not fit the horizon; run `certkit verify` again")
        # Sub-steps of a map would be whole steps, of a loop that holds its input for several.
        paddings = self.size if loop.time.is_enclosed or not self.is_held else None
        if (bounds.flow and len(bounds.flow.padding)) != paddings:
            raise InputError("the proof's bounds do not fit the time model; run `certkit verify` again")
        self._jumps = loop.jumps
        self._sides = [graph.variable(f"side {k}", jump.size) for k, jump in enumerate(self._jumps)]
        self._turns = {k: graph.variable(f"turns {k}", 1) for k in system.domain.periodic}
        self._clock = graph.variable("clock", 1)
        self._variables = (*loop.variables, *self.held, self._clock, *self._turns.values(), *self._sides)
        # Where the controller does not repeat, it reads a periodic state on its range as written.
        self._seams = ClosedLoop(system, loop.controller).seams

    def to_the_horizon(self) -> Course:
        """A set arrives if it stays in the box and meets `always` until then, and `finally` there."""
        asked = self.loop.system.require
        assert asked.horizon is not None
        last = Window.at(asked.horizon)
        duties = self._at_the_horizon(last)
        return self._course(Stage(), Stage(duties=duties, arrivals=[("horizon", Clause((), last))]))

    def into_the_region(self, level: float) -> Course:
        """A set arrives if it stays in the box and meets `always` until it lies where V <= level."""
        loop = self.loop
        assert isinstance(loop, LyapunovLoop)
        inside = (loop.v - loop.below(level), *self._beyond(loop.x, loop.seams))
        return self._course(Stage(arrivals=[("region", Clause(inside))]), Stage())

    def to_a_violation(self) -> Course:
        """A set arrives if, at one time up to any horizon, all of it breaks a requirement or is outside."""
        loop, asked = self.loop, self.loop.system.require
        outside = [("box", Clause((each,))) for each in self._beyond(loop.x, self._open(range(loop.n)))]
        always = self._read([("always", each) for each in asked.always], loop.x, self._time)
        final, probe = Stage(), Stage(arrivals=_broken([*outside, *always]))
        if asked.horizon is not None:
            final = Stage(arrivals=_broken(self._at_the_horizon(Window.at(asked.horizon))))
            probe = replace(probe, duties=[("horizon", Clause((), Window(first=Moment(asked.horizon))))])
        return self._course(Stage(arrivals=_broken(outside)), final, probe)

    @cached_property
    def open_parts(self) -> LoopParts:
        """The plant under the input in its register, or in continuous time the whole loop."""
        loop, parts = self.loop, self.loop.parts
        if not self.is_held:
            return parts
        field = graph.concat([parts.dynamics, *np.zeros(loop.n - self.size)])
        applied = self.held[0] if self.held else None
        return LoopParts(loop.domain, loop.time.evolution(loop.x, field), parts.dynamics, applied, ())

    @cached_property
    def motion(self) -> Motion:
        return self.loop.time.leg(self.open_parts, self._tick, self.bounds.flow)

    def _course(self, look: Stage, final: Stage, probe: Stage | None = None) -> Course:
        """A `probe` comes before each step of the plant.

        With one, only the enclosure's premises are asked.
        """
        loop, domain, motion, asks = self.loop, self.loop.domain, self.motion, probe is None
        on_a_turn = _each("seam", self._beyond(loop.x, self._seams))
        stages = [self._draw(), replace(look, duties=on_a_turn), *self._switching(), final]
        if self.is_held:
            values = self._decided([*filter(None, [loop.parts.applied]), *loop.parts.others])
            registers = [k for each in self.held for k in self._registers(each)] + [*range(self.size, loop.n)]
            writes = dict(zip(registers, _entries(values), strict=True))
            following = graph.concat(writes.get(k, loop.x[k]) for k in range(loop.n))
            kept = _each("box", self._beyond(following, self._open(range(self.size, loop.n))))
            stages.append(Stage(writes, kept * asks))
        (way,), (elapsed,) = motion.ways or [loop.x], motion.elapsed or [graph.constant(0.0)]
        duties = _each("flow", filter(None, [motion.excess]))
        duties += _each("seam", self._beyond(way, self._seams * (not self.is_held)))
        if asks:
            places = motion.passages or [motion.end]
            duties += _each(
                "box", (e for each in places for e in self._beyond(each, self._open(range(self.size))))
            )
            always = [("always", clause) for clause in loop.system.require.always]
            duties += self._read(always, way, self._time + elapsed)
        move = Stage(
            dict(enumerate(_entries([motion.end]))), duties, (), (), self._duration, bool(motion.ways)
        )
        turns = [
            Turn(self._registers(count)[0], k, float(domain.middle[k]), float(domain.widths[k]))
            for k, count in self._turns.items()
        ]
        states = loop.system.states
        return Course(
            self._variables,
            Stage(dict(enumerate(_entries([self._start]))) if self._start else {}),
            Stage({k: loop.x[k] - count * states[k].period for k, count in self._turns.items()}),
            [*stages, *[*filter(None, [probe]), move] * self._substeps],
            turns,
            self._registers(self._clock)[0],
            np.where([[axis.saturates] for axis in states], domain.box.outer[: loop.n], [-np.inf, np.inf]),
        )

    @property
    def _time(self) -> Node:
        return self._clock * self._tick

    def _draw(self) -> Stage:
        """Each disturbance takes any value anew."""
        domain = self.loop.domain
        varying = [k for k, axis in enumerate(domain.uncertain) if axis.varies]
        drawn = varying and at_shares(domain, domain.w, graph.free("drawn", domain.w.size))
        return Stage({domain.n + k: graph.entry_of(drawn, k) for k in varying} if drawn else {})

    def _switching(self) -> list[Stage]:
        """A stage for the jumps whose tests read no other, then one for those that read these, and so on."""
        levels: dict[Node, int] = {}
        stages: dict[int, list[Switch]] = {}
        for jump, sides in zip(self._jumps, self._sides, strict=True):
            levels[jump] = level = 1 + max((levels[each] for each in jumps_in(jump.args[:1])), default=0)
            tests = _entries(self._decided(jump.args[:1]))
            stages.setdefault(level, []).extend(
                Switch(register, test, jump.op == "sign")
                for register, test in zip(self._registers(sides), tests, strict=True)
            )
        # A test that is not defined has no side.
        return [
            Stage(duties=_each("defined", (0 * each.test - 1 for each in stages[k])), switches=stages[k])
            for k in sorted(stages)
        ]

    def _decided(self, outputs: Sequence[Node]) -> list[Node]:
        """With the registers' choices in place of the controller's jumps."""
        choices: dict[Node, Node] = {}
        for jump, side in zip(self._jumps, self._sides, strict=True):
            values = graph.substitute(jump.args[1:], choices)
            choices[jump] = side * values[0] + (1 - side) * values[1] if values else side
        return graph.substitute(outputs, choices)

    def _at_the_horizon(self, last: Window) -> Clauses:
        asked = self.loop.system.require
        named = [*(("always", c) for c in asked.always), *(("finally", c) for c in asked.at_the_horizon)]
        due = [(name, replace(clause, window=clause.window.within(last))) for name, clause in named]
        applied = self.loop.parts.applied
        return self._read(due, self.loop.x, self._time, applied and self._decided([applied])[0])

    def _read(self, clauses: Clauses, state: Node, time: Node, applied: Node | None = None) -> Clauses:
        """Requirements at this state and time, and by default with the input that acts there."""
        loop, domain = self.loop, self.loop.domain
        applied = applied or (None if self.is_held else loop.parts.applied)

        def read(excess: Node) -> Node:
            (excess,) = graph.substitute(
                [excess], {TIME: time, **({loop.system.u: applied} if applied else {})}
            )
            if self.bounds.flow and domain.is_disturbed:
                excess = at_shares(domain, excess, graph.free("required", domain.w.size))
            return domain.with_first(state, excess)

        return [(name, replace(each, excesses=tuple(map(read, each.excesses)))) for name, each in clauses]

    def _open(self, states: Iterable[int]) -> list[int]:
        axes = self.loop.system.states
        return [k for k in states if not (axes[k].saturates or axes[k].periodic)]

    def _beyond(self, state: Node, indices: Iterable[int]) -> list[Node]:
        """Negative where these entries lie inside their ranges as written."""
        pairs = ((graph.entry_of(state, k), self.loop.system.states[k]) for k in indices)
        return [excess for entry, axis in pairs for excess in (axis.low - entry, entry - axis.high)]

    def _registers(self, variable: Node) -> range:
        start = sum(each.size for each in self._variables[: self._variables.index(variable)])
        return range(start, start + variable.size)


def _entries(vectors: Iterable[Node]) -> list[Node]:
    return [graph.entry_of(vector, k) for vector in vectors for k in range(vector.size)]


def _each(name: str, excesses: Iterable[Node]) -> Clauses:
    return [(name, Clause((excess,))) for excess in excesses]


def _broken(clauses: Clauses) -> Clauses:
    """As arrivals: where every excess is positive."""
    return [(name, replace(each, excesses=tuple(-e for e in each.excesses))) for name, each in clauses]
