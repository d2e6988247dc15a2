"""The record of what a backend has shown. Nothing is proved that is not in it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certkit.query import Backend, Clock, Outcome, Progress, Query, Subdivision


class Ledger:
    def __init__(self, backend: Backend, clock: Clock) -> None:
        self.backend, self.clock = backend, clock
        self.boxes, self.timed_out = 0, False
        self._shown: list[tuple[Query, Outcome]] = []

    def search(self, query: Query, floor: float, gap: float) -> Outcome:
        """As `Backend.search`, for one case after another."""
        lowest = Outcome(query.upper)
        for case in query.by_case():
            outcome = self._search(replace(case, upper=lowest.level), floor, gap)
            lowest = outcome if outcome.level < lowest.level or lowest.suspect is None else lowest
            if lowest.level < floor or lowest.level == -np.inf:
                break
        return lowest

    def _search(self, query: Query, floor: float, gap: float) -> Outcome:
        self.clock.report(Progress(query.name))
        outcome = self.backend.search(query, floor, gap, self.clock)
        if not outcome.level <= query.upper:
            raise RuntimeError(f"the {self.backend.name} backend answered {query.name} with {outcome.level}")
        self.boxes += outcome.boxes
        self.timed_out |= outcome.timed_out
        self._shown.append((query, outcome))
        return outcome

    def has_shown(self, query: Query) -> bool:
        return all(map(self._record_of, query.by_case()))

    def _record_of(self, query: Query) -> Outcome | None:
        for shown, outcome in reversed(self._shown):
            parts = ("variables", "goal", "band", "excluded")
            same = all(getattr(shown, part) == getattr(query, part) for part in parts)
            covers = shown.lower <= query.lower and outcome.level >= query.upper
            if same and covers and np.array_equal(shown.box.outer, query.box.outer):
                return outcome
        return None

    def subdivisions(self, queries: Sequence[Query]) -> dict[str, Subdivision] | None:
        """None unless every query has been shown. Empty if the backend keeps no subdivisions."""
        queries = [case for query in queries for case in query.by_case()]
        records = {query.name: self._record_of(query) for query in queries}
        if len(records) < len(queries) or None in records.values():
            return None
        trees = {name: each.subdivision for name, each in records.items() if each and each.subdivision}
        return trees if len(trees) == len(records) else {}
