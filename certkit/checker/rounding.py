"""That the controller's C code is within the proof's bounds of the controller in real numbers."""

from __future__ import annotations

from collections.abc import Iterator

from certkit.graph.node import Node
from certkit.system.system import System


def rounding_goals(
    system: System, controller: Node | None, errors: tuple[float, ...] | None
) -> Iterator[tuple[str, Node]]:
    """By name: graphs of x and w, in primitives, that must be negative all over the box."""
    if system.rounds:
        raise NotImplementedError
    yield from ()
