"""The `[require]` table: what the user needs of a claim, beyond its being true."""

from __future__ import annotations

from collections.abc import Iterator

from certkit import graph
from certkit.claims.claim import Claim
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.query import Query
from certkit.system.domain import Axis, box_of


def initial_states(loop: LyapunovLoop, claim: Claim) -> Iterator[Query]:
    """R contains the required box. A state that is not named starts at the declared equilibrium."""
    system, whole = loop.system, loop.domain.box.inner
    if not system.require.initial:
        return
    at_rest = (Axis("", graph.constant(value), graph.constant(value)) for value in system.equilibrium_state)
    axes = tuple(system.require.initial.get(index, axis) for index, axis in enumerate(at_rest))
    box, state, shift = loop.domain.with_states(box_of(axes)), loop.x, loop.domain.shift
    moves = [
        bool(shift and index not in system.require.initial and not graph.entry_of(shift, index).is_constant)
        for index in range(loop.n)
    ]
    if shift:
        state += shift * moves
    for index, (asked, axis) in enumerate(zip(axes, system.states, strict=True)):
        if moves[index] or not (asked.low is axis.low or box.outer[index, 0] >= whole[index, 0]):
            yield Query("range", loop.variables, box, axis.low - state[index])
        if moves[index] or not (asked.high is axis.high or box.outer[index, 1] <= whole[index, 1]):
            yield Query("range", loop.variables, box, state[index] - axis.high)
    yield Query(
        "initial", loop.variables, box, loop.domain.with_first(state, loop.v) - loop.below(claim.level)
    )


def settling(loop: LyapunovLoop, claim: Claim) -> Iterator[Query]:
    """Trajectories end within the tolerances of the declared equilibrium."""
    for index, tolerance in loop.system.require.settle.items():
        distance = graph.absolute(loop.x[index] - loop.system.rest_state[index])
        yield from claim.at_the_end("settle", loop, distance - tolerance)
