"""From a proved target outwards: the largest level, or the given one, at which the other conditions hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from certkit.claim import Claim
from certkit.proof import conditions
from certkit.proof.attempt import Attempt, describe
from certkit.proof.falsifier import Witness
from certkit.proof.loop import Loop
from certkit.proof.prover import Prover
from certkit.query import Query


def widen(
    loop: Loop,
    prover: Prover,
    decrease: Query,
    cap: Witness | None,
    bottom: float,
    trapping_level: float,
    level: float | None,
    claim_at: Callable[[float], Claim],
) -> Attempt:
    """`decrease.upper` is where the search starts. `cap` is the lowest violation that is known."""
    scale, top = loop.scale, decrease.upper
    queries = [conditions.defined(loop, top), *conditions.boundary(loop, top), decrease]
    floor = scale.core_above(trapping_level) if level is None else top
    proved, limit = prover.largest_level(queries, cap, floor, bottom)
    if limit is None and level is None and scale.saturates(proved):
        # No double below 1 is high enough to take in the whole box.
        everywhere = [replace(query, upper=scale.core_above(1.0)) for query in queries]
        proved = proved if any(map(prover.obstacle, everywhere)) else scale.core_above(1.0)
    best = level if level is not None and proved >= top else scale.level_below(proved)
    if best > trapping_level and (level in (None, best) or prover.timed_out):
        unlimited = "no violation limits the region" if level is None else "the level is the one asked for"
        return Attempt(describe(loop, limit) if limit else unlimited, claim_at(best), obstacle=limit)
    if limit is None:
        return Attempt("V is too flat for any level to lie above its values on the target")
    refuted = (
        level is not None and limit.witness is not None and limit.witness.most <= scale.core_below(level)
    )
    return Attempt(describe(loop, limit), obstacle=limit, refuted=refuted)
