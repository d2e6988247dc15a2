"""The queries that claims are made of. Levels here are those of `loop.v`, unless they are named otherwise."""

from collections.abc import Iterable
from dataclasses import replace

from certkit import graph
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.target import Target
from certkit.graph import Node
from certkit.query import Box, Query


def defined(loop: LyapunovLoop, level: float) -> Query:
    """V is defined on D, and the loop on R, where its enclosure holds. A query's goal must be defined."""
    return loop.on_region("defined", graph.total(0 * loop.motion.end) + (loop.motion.excess or -1), level)


def decrease_outside(loop: LyapunovLoop, ball: Target, level: float) -> Query:
    return loop.on_region("decrease", loop.v_change, level, excluded=ball.excess, stand_in=loop.v_slope)


def decrease_between(loop: LyapunovLoop, trap: float, level: float) -> Query:
    return loop.on_region("decrease", loop.v_change, level, lower=trap, stand_in=loop.v_slope)


def within_one_turn(loop: LyapunovLoop, trap: float) -> list[Query]:
    """From S, no periodic state passes the far side. A polynomial of the state would jump there."""
    return _on_faces("inner", loop, loop.crossings(loop.domain.periodic), trap)


def boundary(loop: LyapunovLoop, level: float) -> list[Query]:
    """From R, the loop stays strictly inside the box, and meets `always`."""
    return _on_faces("boundary", loop, loop.exits(), level)


def _on_faces(
    condition: str, loop: LyapunovLoop, exits: Iterable[tuple[str, Box, Node]], level: float
) -> list[Query]:
    return [
        Query(f"{condition}:{name}", loop.variables, box, excess, loop.v, upper=level, cases=loop.cases)
        for name, box, excess in exits
    ]


def below_on_target(loop: LyapunovLoop, target: Target, trap: float) -> Query:
    return target.query("target", loop.v - trap)


def images_of_target(loop: LyapunovLoop, target: Target, trap: float) -> list[Query]:
    return [replace(target.query("image", v - trap), cases=loop.cases) for v in loop.images(loop.v)]


def images_of_inner_set(loop: LyapunovLoop, trapping_level: float) -> list[Query]:
    """`trapping_level` is a level of V itself."""
    below, above = loop.below(trapping_level), loop.above(trapping_level)
    return [loop.on_region("image", v - below, above) for v in loop.images(loop.v)]
