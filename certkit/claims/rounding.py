"""That the controller's C code is within `LoopBounds.rounding` of the controller in real numbers."""

from collections.abc import Sequence
from functools import lru_cache

from certkit.embedded.error_analysis import ErrorAnalysis
from certkit.embedded.program import control_step
from certkit.errors import InputError
from certkit.graph import Node
from certkit.query import Query
from certkit.system.domain import Domain
from certkit.system.loop import ClosedLoop
from certkit.system.system import System


def queries(loop: ClosedLoop) -> list[Query]:
    if not (loop.system.rounds and loop.controller and loop.bounds.rounding):
        return []  # A loop that rounds, and has no bounds, is not enclosed.
    # The code reads a periodic state in its range as written.
    return within(loop.system.domain, analysis_of(loop.system, loop.controller), loop.bounds.rounding)


@lru_cache(maxsize=4)
def analysis_of(system: System, controller: Node) -> ErrorAnalysis:
    return ErrorAnalysis(control_step(system, controller), {system.x: system.sensed(system.x)})


def within(domain: Domain, analysis: ErrorAnalysis, bounds: Sequence[float]) -> list[Query]:
    """All over the box, nothing overflows or is undefined, and each output errs by less than its bound."""
    if len(bounds) != analysis.errors.size:
        raise InputError("the proof does not bound each rounding error; run `certkit verify` again")
    goals = {"range": analysis.excess} | {str(k): analysis.errors[k] - each for k, each in enumerate(bounds)}
    return [Query(f"rounding:{name}", domain.variables, domain.box, goal) for name, goal in goals.items()]
