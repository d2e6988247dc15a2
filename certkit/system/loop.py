"""The closed loop: what proving, training and simulating all ask about a plant under its controller."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from certkit import graph
from certkit.graph import Array, Node, Operand
from certkit.graph.jumps import Case, cases_of, jumps_in
from certkit.query import Box
from certkit.system.domain import Domain
from certkit.system.periodicity import repeats
from certkit.system.system import System
from certkit.system.time.bounds import LoopBounds
from certkit.system.time.flow import at_shares
from certkit.system.time.motion import LoopParts, Motion

# In the speed. A pending input may cross its whole range while the plant hardly moves.
_PENDING_WEIGHT = 0.02
_ALWAYS_ROOM = 1e-9


class ClosedLoop:
    """Its graphs read `variables`, and any weights of a controller that is being trained.

    `evolution` is the derivative of the state `x`, or the next state, as a simulation has it. With `bounds`,
    `motion` encloses the real loop. Without, it is that evolution.

    In `domain`, a periodic state stays so only if the loop repeats in it, and its range is then the turn
    about the declared equilibrium. The others are the `seams`. Those are read on their ranges as written, and
    the loop may jump at their ends.
    """

    def __init__(self, system: System, controller: Node | None, bounds: LoopBounds | None = None) -> None:
        self.system, self.controller, self.time = system, controller, system.time
        self.x, self.n, self.variables = system.x, system.domain.n, system.domain.variables
        self.bounds = bounds or LoopBounds()

    @cached_property
    def domain(self) -> Domain:
        whole = self.system.domain
        wrapped = [k for k in whole.periodic if all(repeats(each, whole, k) for each in self._must_repeat())]
        return whole.wrapping(wrapped, self.system.equilibrium_state)

    def _must_repeat(self) -> list[Node]:
        """The plant does, or its file would have been refused."""
        return self.switching

    @cached_property
    def cases(self) -> list[Case]:
        """Of a controller that jumps. In continuous time it could slide along a jump, so there are none."""
        if not self.jumps:
            return []
        # Equal graphs are one node, so a choice at a tie would bind the plant or a requirement too.
        system = self.system
        others = jumps_in(
            [system.dynamics, *(e for clause in system.require.always for e in clause.excesses)]
        )
        return cases_of(self.switching, [system.under(self.controller, system.applied(e)) for e in others])

    @cached_property
    def jumps(self) -> list[Node]:
        """Those of a controller that acts at samples."""
        return jumps_in(self.switching) if self.time.period else []

    @cached_property
    def switching(self) -> list[Node]:
        """All that the controller computes: its command, and its next memory."""
        system = self.system
        parts = (self.controller and system.u, system.next_memory)
        return [system.under(self.controller, part) for part in parts if part]

    @property
    def seams(self) -> list[int]:
        return [k for k in self.system.domain.periodic if k not in self.domain.periodic]

    @cached_property
    def evolution(self) -> Node:
        return self.system.closed_loop(self.controller)

    @cached_property
    def parts(self) -> LoopParts:
        system, command = self.system, {}
        memory = system.next_memory and system.under(self.controller, system.next_memory)
        if self.controller:
            command[system.u] = system.under(self.controller, system.u)
        if errors := self.bounds.rounding:
            count, noise = system.u.size, graph.free("rounding", len(errors)) * errors
            command[system.u] += noise[:count]
            memory = memory and memory + noise[count:]
        others = system.controller_states(memory)
        evolution, applied, *others = graph.substitute(
            [graph.concat([system.plant_evolution, *others]), system.applied(system.u), *others], command
        )
        return LoopParts(self.domain, evolution, system.dynamics, applied if command else None, tuple(others))

    @cached_property
    def motion(self) -> Motion:
        return self.time.motion(self.parts, self.bounds.flow)

    @property
    def is_enclosed(self) -> bool:
        """Whether `motion` holds all that the real loop may do."""
        flows = self.bounds.flow is not None or not self.time.is_enclosed
        return flows and (bool(self.bounds.rounding) or not self.system.rounds)

    @property
    def is_exact(self) -> bool:
        """Whether `motion` has no free values."""
        return self.bounds == LoopBounds()

    @cached_property
    def drift(self) -> Node:
        """Of a simulation: zero at an equilibrium."""
        return self.time.drift(self.x, self.evolution)

    @cached_property
    def rest(self) -> Node:
        """Zero exactly where the real loop is at rest."""
        return self.time.rest(self.parts)

    @cached_property
    def jacobian(self) -> Node:
        return graph.jacobian(self.evolution, self.x)

    @cached_property
    def speed(self) -> Node:
        """The drift's length in half-widths of the box. It is never quite zero."""
        weights = np.where(np.arange(self.n) < self.system.shown, 1.0, _PENDING_WEIGHT)
        scaled = self.drift * (weights / self.domain.half_widths)
        return graph.sqrt(graph.dot(scaled, scaled) + 1e-30)

    def change(self, function: Node) -> Node:
        """How a function of the state changes: its derivative along trajectories, or over one step."""
        return self.time.change(function, self.x, self.motion.end)

    def images(self, function: Node) -> list[Node]:
        """A function of the state after any jump that the loop makes."""
        return self.time.images(function, self.x, self.motion.end)

    def between_samples(self, convex: Node) -> list[Node]:
        """A convex function of the state stays negative until the next sample if these are negative."""
        on_the_way = [self.domain.with_first(passage, convex) for passage in self.motion.passages]
        return [graph.negative_if_all_are(on_the_way, self.domain.room, 1)] if on_the_way else []

    def exits(self, *, surely: bool = False) -> Iterator[tuple[str, Box, Node]]:
        """It stays inside from the states at which these graphs, on these boxes, are negative.

        With `surely` it is the other way round: it fails to from those at which they are not.
        """
        for index in self.seams:
            for side, name in enumerate(("low", "high")):
                yield f"{index}:{name} seam", self.domain.face(index, side), graph.constant(1.0)
        yield from self.crossings(np.flatnonzero(np.isfinite(self.domain.limits[:, 0])).tolist(), surely)
        for number, clause in enumerate(() if self.system.require.horizon else self.system.require.always):
            on_the_way = [self.required(clause.least_excess, way) for way in self.motion.ways or [self.x]]
            yield f"always:{number}", self.domain.box, graph.negative_if_all_are(on_the_way, _ALWAYS_ROOM)

    def required(self, excess: Node, plant: Node) -> Node:
        """A requirement's, when the plant has come to this state under the input that it got at `x`."""
        if self.motion.ways and self.domain.is_disturbed:
            excess = at_shares(self.domain, excess, graph.free("required", self.domain.w.size))
        excess, applied = self.domain.with_first(plant, excess), self.parts.applied
        return graph.substitute([excess], {self.system.u: applied})[0] if applied else excess

    def crossings(self, indices: Sequence[int], surely: bool = False) -> Iterator[tuple[str, Box, Node]]:
        """The same for the ends of these states' ranges alone."""
        motion = replace(self.motion, passages=self.motion.stops) if surely else self.motion
        for index in indices:
            for side, box, excess in self.time.exits(self.domain, motion, index):
                yield f"{index}:{side}", box, excess

    def leaves(self, states: Array, drifts: Array) -> np.ndarray:
        """The same for rows of samples, in floating point."""
        low, high = self.domain.ranges[self.seams].T
        on_a_seam = ((states[:, self.seams] <= low) | (states[:, self.seams] >= high)).any(axis=1)
        return self.time.leaves(self.domain.limits, states, drifts) | on_a_seam

    def step(self, length: Operand) -> tuple[Node, Node]:
        """Where it is after a step of a simulation, and how long that took. A flow takes `length`."""
        following, elapsed = self.system.step(length)
        return self.system.under(self.controller, self.domain.wrapped(following, self.seams)), elapsed
