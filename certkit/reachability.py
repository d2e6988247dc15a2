"""The results that rest on following boxes: the claim about a horizon, and a region's further cells."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from certkit.claims import rounding
from certkit.claims.cells import Cells
from certkit.claims.following.arrivals import Arrivals, Enlargement
from certkit.claims.ledger import Ledger
from certkit.claims.proof import Proof
from certkit.claims.safe import Safe
from certkit.clock import OutOfTimeError, until
from certkit.graph.compiled.program import coefficients, lower, work_per_box
from certkit.graph.compiled.threads import run_each
from certkit.model import Model
from certkit.query import Progress
from certkit.result import Counterexample, Result, Status
from certkit.runner import Runner
from certkit.search.attempt import describe
from certkit.search.enlargement import LEAST_GAIN, CellGrowth
from certkit.search.following import Following, Setback
from certkit.search.level_finder import find_obstacle
from certkit.search.rounding_fit import fit_rounding
from certkit.system.loop import ClosedLoop
from certkit.system.time.bounds import JourneyBounds, LoopBounds
from certkit.volume import with_cells


def decide_horizon(model: Model, ledger: Ledger, runner: Runner) -> Result:
    """The claim `safe`, or a start that is confirmed to fail."""
    loop, claim, result = model.loop, Safe(), Result(model, Status.UNKNOWN, "", ledger.backend.name)
    try:
        if model.system.rounds:
            if isinstance(errors := fit_rounding(loop), str):
                return replace(result, reason=errors)
            loop = ClosedLoop(model.system, model.controller, LoopBounds(rounding=errors))
        queries, arrivals = claim.queries(loop, None), Arrivals.to_the_horizon(loop)
    except OutOfTimeError:
        ledger.timed_out = True
        return replace(result, reason="time ran out before any start was followed; raise --timeout")
    try:
        for query in queries:
            if obstacle := find_obstacle(ledger, query, np.empty((0, len(loop.domain.axes)))):
                outside = obstacle.witness and query not in rounding.queries(loop)
                point = obstacle.place if outside and not arrivals.start else None
                return with_setback(result, Setback(describe(loop, obstacle), point, query.condition))
        if setback := Following(arrivals, runner, ledger.clock.report).run():
            return with_setback(result, setback)
    except OutOfTimeError:
        ledger.timed_out, done = True, 1 - np.exp2(-arrivals.tree.depths[arrivals.tree.unproved]).sum()
        return replace(
            result, reason=f"time ran out with {done:.0%} of the initial set shown; raise --timeout"
        )
    finally:
        ledger.boxes += arrivals.followed
    trees, tree = ledger.subdivisions(queries), arrivals.subdivision
    if trees is None or tree is None or claim.unmet_premise(loop, None):
        return replace(result, reason="not every condition was shown")
    proof = Proof(result.backend, trees | {"initial": tree}, None, loop.bounds, {"initial": arrivals.bounds})
    reason = "all of the initial set was followed to the horizon"
    return replace(result, status=Status.PROVED, reason=reason, claim=claim, proof=proof)


def with_setback(result: Result, setback: Setback) -> Result:
    if setback.point is None or setback.condition is None:
        return replace(result, reason=setback.reason)
    n, point = len(result.model.system.states), tuple(setback.point.tolist())
    example = Counterexample(point[:n], setback.condition, point[n:], setback.time)
    result = replace(result, status=Status.REFUTED, reason=setback.reason, trajectory_fails=True)
    return replace(result, counterexample=example, level_upper=None)


def enlarge(
    result: Result, deadline: float, report: Callable[[Progress], None], runner: Runner = run_each
) -> Result:
    """With cells from which trajectories reach the sublevel set, if enough are found by the deadline."""
    claim, proof, volume = result.claim, result.proof, result.volume
    if not (claim and claim.has_region and proof and proof.subdivisions and volume and result.extent):
        return result
    loop = result.model.lyapunov_loop.within(proof.bounds)
    program = lower(loop.variables, [loop.v_change])
    work = result.boxes * work_per_box(program) * coefficients(program.inputs)
    try:
        with until(deadline), np.errstate(all="ignore"):
            growth = CellGrowth(loop, claim.level, runner, report)
            growth.grow(volume.estimate / loop.system.shown_domain.volume, work)
    except OutOfTimeError:
        return result
    record = growth.record
    with until(np.inf):
        larger, extent = with_cells(loop, claim, cells := record.cells, volume, result.extent)
    if not larger.estimate > (1 + LEAST_GAIN) * volume.estimate:
        return result
    return replace(
        result,
        claim=replace(claim, cells=cells),
        proof=replace(proof, journeys=proof.journeys | {"cells": record.bounds}),
        volume=larger,
        extent=extent,
        boxes=result.boxes + record.followed,
    )


def with_confirmed_cells(result: Result, cells: Cells, bounds: JourneyBounds | None) -> Result:
    """`result` proves a claim without its cells. It is returned with them, or else as unknown."""
    assert result.claim
    assert result.proof
    record = Enlargement(result.model.lyapunov_loop.within(result.proof.bounds), result.claim.level)
    try:
        holds, reason = bounds and record.confirms(cells, bounds, run_each), "a cell does not reach V's set"
    except OutOfTimeError:
        holds, reason = False, "time ran out on its cells"
    if not (holds and bounds):
        return Result(result.model, Status.UNKNOWN, reason, result.backend)
    proof = replace(result.proof, journeys=result.proof.journeys | {"cells": bounds})
    return replace(result, claim=replace(result.claim, cells=cells), proof=proof)
