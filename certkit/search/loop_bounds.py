"""Finds the bounds that enclose a loop whose flow is sampled, or whose controller rounds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.claims import rounding
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.search.attempt import Attempt, describe
from certkit.search.falsifier import Falsifier
from certkit.search.flow_fit import fit_flow
from certkit.search.level_finder import LevelFinder
from certkit.search.rounding_fit import fit_rounding
from certkit.system.time.bounds import LoopBounds

_WORTHWHILE = 0.01  # The rise in the level, as a share of it, for which a search starts again.
_MOST_REFINEMENTS, _CLOUDS = 3, 8


def within_bounds(
    finder: LevelFinder, level: float | None, search: Callable[[], Iterator[Attempt]]
) -> Iterator[Attempt]:
    """The search's attempts, once the finder's loop has bounds. Where those hold it back, they get finer."""
    loop, errors = finder.loop, None
    if loop.system.rounds:
        if isinstance(fitted := fit_rounding(finder), str):
            yield Attempt(fitted)
            return
        errors = fitted
    flows = fit_flow(finder, level) if loop.time.is_enclosed else iter([None])
    ladder = (loop.within(LoopBounds(flow, errors)) for flow in flows)
    finder.loop, earlier = next(ladder, loop), list[Attempt]()
    if not finder.loop.is_enclosed:
        yield Attempt("the flow over one sample could not be enclosed; it is too stiff, or not defined")
        return
    if obstacle := next(filter(None, map(finder.obstacle, rounding.queries(finder.loop))), None):
        yield Attempt(describe(finder.loop, obstacle))
        return
    attempts = search()
    while attempt := next(attempts, None):
        may_gain = loop.time.is_enclosed and not (attempt.refuted or finder.timed_out) and attempt.obstacle
        finer = next(ladder, None) if may_gain and len(earlier) < _MOST_REFINEMENTS else None
        if finer and _gains(finder.loop, finer, attempt):
            finder.loop, earlier, attempts = finer, [*earlier, attempt], search()
        else:
            yield max([attempt, *earlier], key=lambda each: each.level)


def _gains(loop: LyapunovLoop, finer: LyapunovLoop, attempt: Attempt) -> bool:
    """Whether the finer enclosure lifts what stopped the attempt, and nothing close by takes its place."""
    obstacle, coarse, fine = attempt.obstacle, loop.motion, finer.motion
    if obstacle is None or obstacle.place is None:
        return False
    query, exits = obstacle.query, {f"boundary:{name}": excess for name, _, excess in finer.exits()}
    parts = {old: new for old, new in [(coarse.end, fine.end), (coarse.excess, fine.excess)] if old and new}
    finer_query = replace(query, goal=exits.get(query.name) or graph.substitute([query.goal], parts)[0])
    if claim := attempt.claim:
        top, bottom = loop.above(claim.level), loop.below(claim.trapping_level)
        finer_query = replace(finer_query, upper=top + _WORTHWHILE * (top - bottom))
    falsifier = Falsifier(finer_query)
    nearby = np.vstack([falsifier.around(obstacle.place) for _ in range(_CLOUDS)])
    return finer_query.goal is not query.goal and not falsifier.any_violation(nearby)
