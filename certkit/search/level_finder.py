"""The level finder: puts queries to any backend, and finds the largest level at which they all hold."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from certkit.claims import Claim, hypotheses
from certkit.claims.ledger import Ledger
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import LocalArgument
from certkit.clock import OutOfTimeError, deadline
from certkit.graph import Array
from certkit.native.backend import NativeBackend
from certkit.native.lifted.ladder import is_lifted
from certkit.query import Clock, Outcome, Query
from certkit.search.attempt import Attempt, Obstacle, describe
from certkit.search.falsifier import Falsifier, Witness

# The level is found to this share of its height above V's minimum.
TOLERANCE = 2e-5
_ENCLOSED_TOLERANCE = 5e-4  # An enclosure of the loop gives away more than this, and is slow to narrow.
_ROUNDING = 0.1  # The share of that tolerance again which a level may lose to be short in print.
_CROSS_CHECK_SECONDS = 5.0


class DisagreementError(RuntimeError):
    """A backend said that a query holds, and sound arithmetic shows a point at which it does not."""


class LevelFinder:
    """`hints` are points worth trying as counter-examples. `best` outlives a search that is cut short."""

    def __init__(self, loop: LyapunovLoop, ledger: Ledger, hints: Array) -> None:
        self.loop, self.ledger, self.hints = loop, ledger, hints
        self.best: Attempt | None = None
        self.initial_set_failed = False  # It would fail again for any other inner set.

    @property
    def timed_out(self) -> bool:
        return self.ledger.timed_out

    @property
    def _tolerance(self) -> float:
        return TOLERANCE if self.loop.is_exact else _ENCLOSED_TOLERANCE

    def obstacle(self, query: Query) -> Obstacle | None:
        """None if the query holds."""
        return find_obstacle(self.ledger, query, self.hints)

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
        gap = self._tolerance * max(min(level, cap.least if cap else math.inf) - bottom, 0.0)
        if cap and cap.least <= level:
            level, limit = math.nextafter(cap.least - gap, -math.inf), Obstacle(cap.query, cap)
        for query in queries:
            if level < floor:
                break
            capped = replace(query, upper=level)
            outcome = _search(self.ledger, capped, floor, gap)
            if outcome.level < level:
                level, found = outcome.level, _explain(capped, outcome)
                # A violation just above says more than a doubt does.
                nearby = limit and limit.witness and limit.witness.least < level + 50 * gap
                if limit and outcome.suspect is None and not outcome.timed_out:  # It stopped short of that.
                    found = replace(limit, is_costly=outcome.is_costly)
                limit = limit if nearby and not (found.witness or found.timed_out) else found
        finer = (
            limit and limit.witness and not self.timed_out and floor < min(query.upper for query in queries)
        )
        if (
            finer
            and limit
            and limit.witness
            and 0 < 10 * self._tolerance * (limit.witness.least - bottom) < gap
            and not is_lifted(queries[-1])
        ):
            again = self.largest_level(queries, limit.witness, floor, bottom)
            return again if again[0] > level else (level, limit)
        return level, limit

    def widen(
        self,
        decrease: Query,
        cap: Witness | None,
        bottom: float,
        level: float | None,
        claim_at: Callable[[float], Claim],
        local: LocalArgument | None = None,
    ) -> Attempt:
        """From a proved target outwards: the largest level, or the given one, at which the rest holds.

        `decrease.upper` is where the search starts. `cap` is the lowest violation that is known.
        """
        loop, layer, top, trapping_level = (
            self.loop,
            self.loop.layer,
            decrease.upper,
            claim_at(0).trapping_level,
        )
        queries = [hypotheses.defined(loop, top), *hypotheses.boundary(loop, top), decrease]
        proved, limit = self.largest_level(
            queries, cap, loop.above(trapping_level) if level is None else top, bottom
        )
        if limit is None and level is None and layer.saturates(proved):
            # No double below 1 is high enough to take in the whole box.
            everywhere = [replace(query, upper=loop.above(1.0)) for query in queries]
            proved = proved if any(map(self.obstacle, everywhere)) else loop.above(1.0)
        best = layer.level_below(proved)
        if level is not None and proved >= top:
            best = level
        elif trapping_level < best:
            spare = float(layer.value(proved - _ROUNDING * self._tolerance * (proved - bottom)))
            best = layer.short_level(best, min(best, max(spare, 0.5 * (best + trapping_level))))
        if not (best > trapping_level and (level in (None, best) or self.timed_out)):
            flat = "V is too flat for any level to lie above its values on the target"
            return Attempt(describe(loop, limit) if limit else flat, obstacle=limit)
        unlimited = "no violation limits the region" if level is None else "the level is the one asked for"
        attempt = Attempt(
            describe(loop, limit) if limit else unlimited, claim_at(best), local, limit, bounds=loop.bounds
        )
        self.best = max(self.best or attempt, attempt, key=lambda each: each.level)
        return attempt


def find_obstacle(ledger: Ledger, query: Query, hints: Array) -> Obstacle | None:
    if ledger.has_shown(query):
        return None
    falsifier = Falsifier(query)
    if witness := falsifier.any_violation(falsifier.samples(hints)):
        return Obstacle(query, witness)
    outcome = _search(ledger, query, query.upper, 0.0)
    return None if outcome.level >= query.upper else _explain(query, outcome)


def _search(ledger: Ledger, query: Query, floor: float, gap: float) -> Outcome:
    outcome = ledger.search(query, floor, gap)
    if not isinstance(ledger.backend, NativeBackend) and outcome.level > -math.inf:
        _cross_check(ledger, replace(query, upper=outcome.level))
    return outcome


def _cross_check(ledger: Ledger, query: Query) -> None:
    """Hunts for a violation with the native search, which finds far narrower ones than sampling."""
    clock = Clock(min(time.monotonic() + _CROSS_CHECK_SECONDS, deadline()))
    witness = _explain(query, NativeBackend().search(query, query.upper, 0.0, clock)).witness
    if witness:
        raise DisagreementError(
            f"{ledger.backend.name} said that {query.name} holds, but it fails at {witness.point.tolist()}"
        )


def _explain(query: Query, outcome: Outcome) -> Obstacle:
    witness = None
    if outcome.suspect is not None:
        falsifier, suspect = Falsifier(query), outcome.suspect[None]
        with contextlib.suppress(OutOfTimeError):  # The level that was reached still stands.
            witness = falsifier.lowest_violation(falsifier.around(suspect)) or falsifier.confirm(suspect)
            witness = witness or falsifier.doubt(outcome.suspect)
    return Obstacle(query, witness, outcome.suspect, outcome.timed_out, outcome.is_costly)
