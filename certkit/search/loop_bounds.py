"""Finds the bounds that enclose a loop whose flow is sampled, or whose controller rounds."""

from __future__ import annotations

from certkit.claims import rounding
from certkit.search.attempt import describe
from certkit.search.flow_fit import fit_flow
from certkit.search.level_finder import LevelFinder
from certkit.search.rounding_fit import fit_rounding
from certkit.system.time.bounds import LoopBounds


def enclose_loop(finder: LevelFinder, level: float | None) -> str | None:
    """Gives the finder its loop with bounds, or says why there are none."""
    loop, flow, errors = finder.loop, None, None
    if loop.time.is_enclosed and (flow := fit_flow(finder, level)) is None:
        return "the flow over one sample could not be enclosed; it is too stiff, or not defined"
    if loop.system.rounds:
        if isinstance(fitted := fit_rounding(finder), str):
            return fitted
        errors = fitted
    if flow or errors:
        finder.loop = loop.within(LoopBounds(flow, errors))
    obstacle = next(filter(None, map(finder.obstacle, rounding.queries(finder.loop))), None)
    return describe(finder.loop, obstacle) if obstacle else None
