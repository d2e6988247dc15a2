"""Puts queries to a backend, finds the largest level, and keeps the record of what has been shown."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from certkit.graph import Array
from certkit.native.backend import NativeBackend
from certkit.proof.falsifier import Falsifier, Witness
from certkit.query import Backend, Clock, Outcome, Progress, Query

# The level is found to this share of its height above V's minimum.
TOLERANCE = 2e-5
_CROSS_CHECK_SECONDS = 5.0


@dataclass(frozen=True)
class Obstacle:
    """What stopped a query, or kept its level down."""

    query: Query
    witness: Witness | None = None
    suspect: Array | None = None
    timed_out: bool = False


class DisagreementError(RuntimeError):
    """A backend said that a query holds, and sound arithmetic shows a point at which it does not."""


class Prover:
    """`hints` are points worth trying as counter-examples."""

    def __init__(self, backend: Backend, clock: Clock, hints: Array) -> None:
        self.backend, self.clock, self.hints = backend, clock, hints
        self.boxes, self.timed_out = 0, False
        self._shown: list[tuple[Query, Outcome]] = []

    def obstacle(self, query: Query) -> Obstacle | None:
        """None if the query holds."""
        if self._record_of(query):
            return None
        falsifier = Falsifier(query)
        if witness := falsifier.any_violation(falsifier.samples(self.hints)):
            return Obstacle(query, witness)
        outcome = self._search(query, query.upper, 0.0)
        return None if outcome.level >= query.upper else self._explain(query, outcome)

    def sampled_limit(self, queries: Sequence[Query]) -> Witness | None:
        """The lowest violation of any of the queries that the falsifier finds."""
        lowest = None
        for query in queries:
            falsifier = Falsifier(replace(query, upper=min(query.upper, lowest.least)) if lowest else query)
            lowest = falsifier.lowest_violation(falsifier.samples(self.hints)) or lowest
        return lowest

    def largest_level(
        self, queries: Sequence[Query], cap: Witness | None, floor: float, bottom: float
    ) -> tuple[float, Obstacle | None]:
        """The largest level, up to their own, at which all the queries hold, and what limits it.

        Unless that level reaches `floor`, it means nothing. `bottom` is about the band's minimum. The most
        costly query should come last, so that running out of time in it still leaves a level.
        """
        level, limit = min(query.upper for query in queries), None
        gap = TOLERANCE * max(min(level, cap.least if cap else math.inf) - bottom, 0.0)
        if cap and cap.least <= level:
            level, limit = math.nextafter(cap.least - gap, -math.inf), Obstacle(cap.query, cap)
        for query in queries:
            if level < floor:
                break
            capped = replace(query, upper=level)
            outcome = self._search(capped, floor, gap)
            if outcome.level < level:
                level, found = outcome.level, self._explain(capped, outcome)
                # A violation just above says more than a doubt does.
                nearby = limit and limit.witness and limit.witness.least < level + 50 * gap
                limit = limit if nearby and not (found.witness or found.timed_out) else found
        finer = (
            limit and limit.witness and not self.timed_out and floor < min(query.upper for query in queries)
        )
        if finer and limit and limit.witness and 0 < 10 * TOLERANCE * (limit.witness.least - bottom) < gap:
            again = self.largest_level(queries, limit.witness, floor, bottom)
            return again if again[0] > level else (level, limit)
        return level, limit

    def subdivisions(self, queries: Sequence[Query]) -> dict[str, bytes] | None:
        """None unless every query has been shown. Empty unless all their subdivisions were kept."""
        records = {query.name: self._record_of(query) for query in queries}
        if len(records) < len(queries) or None in records.values():
            return None
        trees = {
            name: record.subdivision for name, record in records.items() if record and record.subdivision
        }
        return trees if len(trees) == len(records) else {}

    def _record_of(self, query: Query) -> Outcome | None:
        for shown, outcome in reversed(self._shown):
            same = all(
                getattr(shown, part) == getattr(query, part)
                for part in ("variables", "goal", "band", "excluded")
            )
            covers = shown.lower <= query.lower and outcome.level >= query.upper
            if same and covers and np.array_equal(shown.box.outer, query.box.outer):
                return outcome
        return None

    def _search(self, query: Query, floor: float, gap: float) -> Outcome:
        self.clock.report(Progress(query.name))
        outcome = self.backend.search(query, floor, gap, self.clock)
        if not outcome.level <= query.upper:
            raise RuntimeError(f"the {self.backend.name} backend answered {query.name} with {outcome.level}")
        if not isinstance(self.backend, NativeBackend) and outcome.level > -math.inf:
            self._cross_check(replace(query, upper=outcome.level))
        self.boxes += outcome.boxes
        self.timed_out |= outcome.timed_out
        self._shown.append((query, outcome))
        return outcome

    def _cross_check(self, query: Query) -> None:
        """Hunts for a violation with the native search, which finds far narrower ones than sampling."""
        clock = Clock(time.monotonic() + _CROSS_CHECK_SECONDS)
        witness = self._explain(query, NativeBackend().search(query, query.upper, 0.0, clock)).witness
        if witness:
            raise DisagreementError(
                f"{self.backend.name} said that {query.name} holds, but it fails at {witness.point.tolist()}"
            )

    @staticmethod
    def _explain(query: Query, outcome: Outcome) -> Obstacle:
        witness = None
        if outcome.suspect is not None:
            falsifier, suspect = Falsifier(query), outcome.suspect[None]
            witness = falsifier.lowest_violation(falsifier.around(suspect)) or falsifier.confirm(suspect)
        return Obstacle(query, witness, outcome.suspect, outcome.timed_out)
