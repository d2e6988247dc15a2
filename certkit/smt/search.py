"""The thesis's binary search for the largest level, for solvers that only say yes or no."""

import logging
import math
import time
from abc import ABC, abstractmethod
from contextlib import closing
from typing import Any

import numpy as np

from certkit.graph import Array
from certkit.query import Clock, Outcome, Progress, Query
from certkit.smt.formula import Atom, Formula
from certkit.smt.process import SolverError, SolverProcess
from certkit.smt.suspects import band_value, real_violation_near
from certkit.smt.violation import Violations

_log = logging.getLogger(__name__)


class SmtBackend(ABC):
    """`module` has the solver's `solve`. `deltas` are the resolutions to try, as shares of the box."""

    name: str
    module: str
    deltas: tuple[float, ...] = (0.0,)

    @abstractmethod
    def request(self, formula: Formula, delta: float) -> dict[str, Any]:
        """What `solve` takes. It gives a "point", which is None if there is none, and a count of "boxes"."""

    def process(self) -> SolverProcess:
        return SolverProcess(self.module)

    def search(self, query: Query, floor: float, gap: float, clock: Clock) -> Outcome:
        with closing(self.process()) as process:
            search = _Bisection(self, process, query, clock)
            try:
                search.run(floor, gap)
            except TimeoutError:
                search.timed_out = True
            except SolverError as error:
                _log.warning("%s failed on the query %r: %s", self.name, query.name, error)
        return Outcome(search.proved, search.suspect, search.boxes, timed_out=search.timed_out)


class _Bisection:
    """`proved` only ever moves after an "unsat", so it is right whenever the search is cut short."""

    def __init__(self, backend: SmtBackend, process: SolverProcess, query: Query, clock: Clock) -> None:
        self.backend, self.process, self.query, self.clock = backend, process, query, clock
        self.proved = -math.inf
        self.suspect: Array | None = None
        self.boxes = 0
        self.timed_out = False
        self._deltas = list(backend.deltas)

    def run(self, floor: float, gap: float) -> None:
        query = self.query
        self._violations = Violations(query, self.clock.deadline)
        self.suspect = self._find(self._violations.of_band(), None, self.clock.deadline)
        if self.suspect is not None:
            return
        low, high = max(floor, query.lower), query.upper
        # A level at the very limit is the hardest, so it leaves time for lower ones to be proved.
        share = 0.5 if low < high < math.inf else 1.0
        try:
            high = self._attempt(high, time.monotonic() + share * self.clock.remaining)
        except TimeoutError:
            if share == 1.0:
                raise
        # A suspect is often the lowest violation, so the level just under it gets every other turn.
        hopeful, descent = self.suspect is not None, 1.0
        while (level := self._next_level(low, high, gap, hopeful, descent)) is not None:
            ceiling = self._attempt(level, self.clock.deadline)
            failed = self.proved < level
            high = ceiling if failed else high
            hopeful, descent = failed and not hopeful, 2 * descent

    def _next_level(self, low: float, high: float, gap: float, hopeful: bool, descent: float) -> float | None:
        """A level to try, where `high` is the lowest that failed or, if none has, the query's own."""
        start = max(low, self.proved)
        if self.proved >= high or high < low or (self.suspect is not None and high == low):
            return None
        if start == -math.inf and not (hopeful and gap > 0):
            level = high - max(abs(high), 1.0) * descent
            return level if math.isfinite(level) else None
        level = high - 0.9 * gap if hopeful and gap > 0 else start / 2 + high / 2
        if high - start > gap and start < level < high:
            return level
        if self.suspect is None:
            return high
        return low if self.proved < low else None

    def _attempt(self, level: float, deadline: float) -> float:
        """Proves the level, or finds a suspect. Returns the lowest level that is now not worth trying."""
        # What lies below a proved level needs no second look.
        cases = self._violations.of_goal(max(self.query.lower, self.proved), level)
        suspect = self._find(cases, level, deadline)
        if suspect is None:
            self.proved = level
            return level
        self.suspect = suspect
        value = band_value(self.query, suspect)
        return value if value < level else level

    def _find(self, cases: list[list[Atom]], level: float | None, deadline: float) -> Array | None:
        """A point of one of the cases, or None where the solver shows that all are empty."""
        for case in cases:
            formula = self._violations.formula.asking([case])
            while (point := self._ask(formula, deadline)) is not None:
                real = real_violation_near(self.query, point, level, self._deltas[0])
                if real is not None or len(self._deltas) == 1:
                    return point if real is None else real
                del self._deltas[0]
        return None

    def _ask(self, formula: Formula, deadline: float) -> Array | None:
        self.clock.report(Progress(self.query.name, self.boxes))
        reply = self.process.ask(self.backend.request(formula, self._deltas[0]), deadline)
        self.boxes += reply["boxes"]
        return None if reply["point"] is None else np.array(reply["point"], dtype=np.float64)
