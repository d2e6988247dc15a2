"""That the controller's C code is within `LoopBounds.rounding` of the controller in real numbers."""

from __future__ import annotations

from certkit.query import Query
from certkit.system.loop import ClosedLoop


def queries(loop: ClosedLoop) -> list[Query]:
    if loop.system.rounds:
        raise NotImplementedError
    return []
