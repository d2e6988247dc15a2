"""The `[require]` table: what the user needs of a claim, beyond its being true."""

from collections.abc import Iterator
from functools import reduce

from certkit import graph
from certkit.claims.claim import Claim
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.graph import Node
from certkit.query import Box, Query
from certkit.system.domain import Axis, box_of
from certkit.system.loop import ClosedLoop


def _initial_axes(loop: ClosedLoop) -> tuple[Axis, ...]:
    system = loop.system
    at_rest = (Axis("", graph.constant(value), graph.constant(value)) for value in system.equilibrium_state)
    return tuple(system.require.initial.get(index, axis) for index, axis in enumerate(at_rest))


def _moving(loop: ClosedLoop) -> list[bool]:
    shift, named = loop.domain.shift, loop.system.require.initial
    return [
        bool(shift and k not in named and not graph.entry_of(shift, k).is_constant) for k in range(loop.n)
    ]


def initial_set(loop: ClosedLoop) -> tuple[Box, Node | None]:
    """A box, and the state that its points stand for if that is not their own.

    A state that is not named starts at the declared equilibrium, and moves with it.
    """
    shift = loop.domain.shift
    return loop.domain.with_states(box_of(_initial_axes(loop))), shift and loop.x + shift * _moving(loop)


def initial_in_the_box(loop: ClosedLoop) -> Iterator[Query]:
    (box, start), whole = initial_set(loop), loop.domain.box.inner
    state, axes = start or loop.x, zip(_initial_axes(loop), loop.system.states, _moving(loop), strict=True)
    for k, (asked, axis, moves) in enumerate(axes):
        if axis.periodic:  # It is in the box on any turn.
            continue
        if moves or not (asked.low is axis.low or box.outer[k, 0] >= whole[k, 0]):
            yield Query(f"range:{k}:low", loop.variables, box, axis.low - state[k])
        if moves or not (asked.high is axis.high or box.outer[k, 1] <= whole[k, 1]):
            yield Query(f"range:{k}:high", loop.variables, box, state[k] - axis.high)


def initial_states(loop: LyapunovLoop, claim: Claim) -> Iterator[Query]:
    """R contains the initial set. In place of the last query, that set may be followed into R."""
    if loop.system.require.initial:
        yield from initial_in_the_box(loop)
        box, start = initial_set(loop)
        # V describes a state with a seam only within its range.
        ends = ((loop.x[k], loop.system.states[k]) for k in loop.seams)
        beyond = (excess for x, axis in ends for excess in (axis.low - x, x - axis.high))
        excess = reduce(graph.maximum, beyond, loop.v - loop.below(claim.level))
        yield Query("initial", loop.variables, box, loop.domain.with_first(start or loop.x, excess))


def settling(loop: LyapunovLoop, claim: Claim) -> Iterator[Query]:
    """Trajectories end within the tolerances of the declared equilibrium."""
    for index, tolerance in loop.system.require.settle.items():
        distance = graph.absolute(loop.x[index] - loop.system.rest_state[index])
        yield from claim.at_the_end("settle", loop, distance - tolerance)
