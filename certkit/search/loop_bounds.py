"""Finds the bounds that enclose a loop whose flow is sampled, or whose controller rounds."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np

from certkit import graph
from certkit.claims import rounding
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.native.bounds import Bounds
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
        if isinstance(fitted := fit_rounding(loop), str):
            yield Attempt(fitted)
            return
        errors = fitted
    flows = fit_flow(finder, level) if loop.time.is_enclosed else iter([None])
    ladder = (loop.within(LoopBounds(flow, errors)) for flow in flows)
    finder.loop = next(ladder, loop)
    if not finder.loop.is_enclosed:
        yield Attempt("the flow over one sample could not be enclosed; it is too stiff, or not defined")
        return
    if obstacle := next(filter(None, map(finder.obstacle, rounding.queries(finder.loop))), None):
        yield Attempt(describe(finder.loop, obstacle))
        return
    yield from _refining(finder, islice(ladder, _MOST_REFINEMENTS), level, search)


def _refining(
    finder: LevelFinder,
    ladder: Iterator[LyapunovLoop],
    level: float | None,
    search: Callable[[], Iterator[Attempt]],
) -> Iterator[Attempt]:
    coarser: list[Attempt] = []
    while True:
        loop, finer, tried = finder.loop, cache(lambda: next(ladder, None)), []
        for attempt in search():
            tried.append(attempt)
            if attempt.claim and not finder.timed_out and _gains(loop, finer(), attempt, level):
                coarser.append(attempt)
                break
            yield max([attempt, *coarser], key=lambda each: each.level)
            finder.loop = loop
        else:
            # All were turned down. A final set that is too wide narrows with the enclosure.
            too_wide = loop.system.require.settle and any(each.claim for each in tried)
            hopeful = too_wide or any(_gains(loop, finer(), each, level) for each in tried)
            if any(each.refuted for each in tried) or not hopeful:
                return
        if (following := finer()) is None:
            return
        finder.loop = following


def _gains(loop: LyapunovLoop, finer: LyapunovLoop | None, attempt: Attempt, level: float | None) -> bool:
    """Whether the finer enclosure lifts what stopped the attempt, and nothing close by takes its place."""
    obstacle = attempt.obstacle
    if finer is None or obstacle is None or obstacle.place is None:
        return False
    coarse, fine, place = loop.motion, finer.motion, obstacle.place[None]
    query, exits = obstacle.query, {f"boundary:{name}": excess for name, _, excess in finer.exits()}
    parts = {old: new for old, new in [(coarse.end, fine.end), (coarse.excess, fine.excess)] if old and new}
    finer_query = replace(query, goal=exits.get(query.name) or graph.substitute([query.goal], parts)[0])
    if (
        finer_query.goal is query.goal
        or Bounds(loop.variables, [finer_query.goal])(place, place).high[0, 0] >= 0
    ):
        return False
    if claim := attempt.claim:
        top, bottom = loop.above(claim.level), loop.below(claim.trapping_level)
        finer_query = replace(finer_query, upper=top + _WORTHWHILE * (top - bottom))
    elif level is not None and query.band is loop.v:
        finer_query = replace(finer_query, upper=min(query.upper, loop.above(level)))
    falsifier = Falsifier(finer_query)
    nearby = np.vstack([falsifier.around(obstacle.place) for _ in range(_CLOUDS)])
    return not falsifier.any_violation(nearby)
