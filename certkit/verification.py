"""`verify`: the only function that calls anything proved."""

import importlib
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph, reachability
from certkit.claims import Claim
from certkit.claims.following.arrivals import Arrivals
from certkit.claims.ledger import Ledger
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import LocalArgument, Proof, Vector, frozen
from certkit.clock import OutOfTimeError, until
from certkit.errors import InputError, TooLargeError, require_callable, require_number, require_type
from certkit.float_mode import standard_floats
from certkit.graph.compiled.threads import run_each
from certkit.model import Model
from certkit.native.backend import NativeBackend
from certkit.native.checkpoint import Checkpoints
from certkit.native.warm_up import warm_up
from certkit.query import MOST_STATES_FOR_BOXES, Backend, Clock, Progress
from certkit.result import Counterexample, Result, Status
from certkit.runner import cluster
from certkit.search import ball, inner_set
from certkit.search.attempt import Attempt, describe, is_real
from certkit.search.falsifier import Witness
from certkit.search.following import Setback
from certkit.search.level_finder import LevelFinder
from certkit.search.loop_bounds import within_bounds
from certkit.search.requirements import find_shortfall
from certkit.system.names import canonical
from certkit.system.system import System
from certkit.system.time.bounds import JourneyBounds, LoopBounds
from certkit.volume import measure, swept

DEFAULT_TIMEOUT = 600.0

# Backends stop this long before the deadline, and the rest of the search halfway there. The volume takes the
# rest.
_RESERVED_SHARE, _MOST_RESERVED = 0.1, 20.0
_OUT_OF_TIME = "time ran out; a longer --timeout may prove more"

_BACKENDS = {
    "dreal": ("certkit.smt.dreal_backend", "DrealBackend"),
    "z3": ("certkit.smt.z3_backend", "Z3Backend"),
}


@standard_floats
def verify(
    model: Model,
    *,
    eps: float | Mapping[str, float] | None = None,
    level: float | None = None,
    backend: str | Backend = "native",
    timeout: float = DEFAULT_TIMEOUT,
    counterexamples: ArrayLike | None = None,
    progress: Callable[[Progress], None] | None = None,
    checkpoints: str | Path | None = None,
    resume: bool = False,
    scheduler: str | None = None,
    enlarge: bool = False,
) -> Result:
    """Proves the largest region of attraction that the V of `model` gives, or the one at `level`.

    With `eps`, a radius or semi-axes by state name, the claim is that trajectories reach that ball. Without,
    it is that they converge. `backend` is "native", "dreal" or "z3". Running out of `timeout`, in seconds,
    keeps the best level proved so far. `counterexamples` are rows of states that are tried first, and
    `progress` is called with each `Progress`. Long native searches are saved in the folder `checkpoints`
    until they end, and `resume` goes on from there. `scheduler` is a Dask cluster's address. With `enlarge`,
    cells beyond V's sublevel set are added. If the system has a horizon, that is decided instead, and needs
    no V.

    >>> certkit.verify(model, level=1).claim.kind
    'asymptotic'
    """
    require_type(model, Model, "the model", "read one with certkit.load_model")
    semi_axes = None if eps is None else semi_axes_of(model.system, eps)
    if level is not None:
        level = require_number(level, "the level", "a finite number, or none to find the largest")
    require_callable(progress)
    require_type(checkpoints, str | os.PathLike | None, "the folder for checkpoints", "give its path")
    timeout, report = require_timeout(timeout), progress or (lambda _: None)
    if resume and (checkpoints is None or backend != "native"):
        raise InputError("only a native search with checkpoints can be resumed; leave out --resume")
    has_horizon = model.system.require.horizon is not None
    if has_horizon and (semi_axes or level is not None or enlarge):
        raise InputError("a claim about a horizon has no region; leave out --eps, --level and --enlarge")
    if enlarge and model.system.shown > MOST_STATES_FOR_BOXES:
        raise InputError(f"cells add nothing with over {MOST_STATES_FOR_BOXES} states; leave out --enlarge")
    if (has_horizon or enlarge) and not (backend == "native" or isinstance(backend, NativeBackend)):
        raise InputError("only the native backend follows boxes through the loop; leave out --backend")
    files = None if checkpoints is None else Checkpoints(checkpoints, resume=resume)
    with ExitStack() as stack, np.errstate(all="ignore"):
        chosen = find_backend(backend, stack, scheduler, files)
        warm_up(report, model.system.domain.n)
        start, reserved = time.monotonic(), min(_RESERVED_SHARE * timeout, _MOST_RESERVED)
        stack.enter_context(until(math.inf))
        ledger, runner = (
            Ledger(chosen, Clock(start + timeout - reserved, report)),
            getattr(chosen, "runner", run_each),
        )
        if has_horizon:
            with until(start + timeout):
                result = reachability.decide_horizon(model, ledger, runner)
        else:
            finder = LevelFinder(model.lyapunov_loop, ledger, _hints(model.lyapunov_loop, counterexamples))
            result = _largest_region(model, finder, semi_axes, level, start + timeout, reserved)
        result = replace(result, boxes=ledger.boxes)
        if enlarge:
            result = reachability.enlarge(result, ledger.clock.deadline, report, runner)
    if files and not ledger.timed_out:
        files.discard()
    seconds = time.monotonic() - start
    return replace(result, eps=semi_axes, timed_out=ledger.timed_out, seconds=seconds)


def _largest_region(
    model: Model, finder: LevelFinder, eps: Vector | None, level: float | None, end: float, reserved: float
) -> Result:
    loop, search = finder.loop, partial(ball.attempts, eps=eps) if eps else inner_set.attempts
    attempts = within_bounds(finder, level, lambda: search(finder, level=level))
    result = _best_result(model, finder, attempts, level, end - reserved / 2)
    if result.claim is None:
        return result
    finder.ledger.clock.report(Progress("volume"))
    with until(end):
        return _with_measures(result, loop, finder.ledger.boxes, result.claim)


@standard_floats
def confirm(
    model: Model,
    claim: Claim,
    local: LocalArgument | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    bounds: LoopBounds | None = None,
    journeys: Mapping[str, JourneyBounds] | None = None,
) -> Result:
    """Decides a claim of any kind as it stands, with no search for a better one."""
    if not claim.has_region:
        return (
            verify(model, timeout=timeout)
            if model.system.require.horizon
            else Result(model, Status.UNKNOWN, "the system has no horizon", "native")
        )
    cells, claim = claim.cells, replace(claim, cells=None)
    loop, deadline = model.lyapunov_loop.within(bounds or LoopBounds()), time.monotonic() + timeout
    finder = LevelFinder(loop, Ledger(NativeBackend(), Clock(deadline)), _hints(loop, None))

    def attempts() -> Iterator[Attempt]:
        queries = [] if claim.unmet_premise(finder.loop, local) else claim.queries(finder.loop, local)
        obstacle = next(filter(None, map(finder.obstacle, queries)), None)
        reason = describe(finder.loop, obstacle) if obstacle else "the claim is the one asked for"
        yield Attempt(reason, claim, local, bounds=finder.loop.bounds)

    tried = attempts() if loop.is_enclosed else within_bounds(finder, claim.level, attempts)
    result = _best_result(model, finder, tried, claim.level, deadline)
    if not (cells and result.claim):
        return result
    with until(deadline):
        return reachability.with_confirmed_cells(result, cells, (journeys or {}).get("cells"))


def _best_result(
    model: Model, finder: LevelFinder, attempts: Iterator[Attempt], level: float | None, deadline: float
) -> Result:
    """The first that is proved; or else the first with a claim; or else the first."""
    results: list[Result] = []
    try:
        with until(deadline):
            for attempt in attempts:
                results.append(_conclude(model, finder, attempt, level))
                if results[-1].proved or finder.timed_out or finder.initial_set_failed:
                    break
    except (OutOfTimeError, TooLargeError) as error:
        late = isinstance(error, OutOfTimeError)
        finder.ledger.timed_out |= late
        attempt = finder.best or Attempt(_OUT_OF_TIME if late else str(error))
        with until(-math.inf):
            results.append(_conclude(model, finder, attempt, level))
    return max(results, key=lambda result: (result.proved, result.claim is not None))


def _conclude(model: Model, finder: LevelFinder, attempt: Attempt, level: float | None) -> Result:
    if attempt.claim and attempt.bounds != finder.loop.bounds:
        finder.loop = finder.loop.within(attempt.bounds)
    loop, claim, name = finder.loop, attempt.claim, finder.ledger.backend.name
    with until(math.inf):
        witness = attempt.witness if attempt.witness and is_real(loop, attempt.witness) else None
    result = Result(
        model, Status.REFUTED if attempt.refuted and witness else Status.UNKNOWN, attempt.reason, name
    )
    if claim is None:
        return _with_witness(result, loop, witness)
    with until(math.inf):
        if premise := claim.unmet_premise(loop, attempt.local):
            return replace(result, reason=premise)
        subdivisions = finder.ledger.subdivisions(claim.queries(loop, attempt.local))
    if subdivisions is None:
        return replace(result, reason=f"not every condition was shown: {attempt.reason}")

    proof = Proof(name, subdivisions, attempt.local, loop.bounds)
    result = _with_witness(replace(result, claim=claim, proof=proof), loop, witness)
    if level not in (None, claim.level):
        return result
    follows = loop.system.require.initial and isinstance(finder.ledger.backend, NativeBackend)
    try:
        arrivals = Arrivals.of_initial_set(loop, claim.level) if follows else None
        shortfall = find_shortfall(finder, attempt, level, arrivals)
    except OutOfTimeError:
        finder.ledger.timed_out = True
        return replace(result, reason=f"[require] is not decided: {_OUT_OF_TIME}")
    if shortfall is None:
        if arrivals and (tree := arrivals.subdivision):
            proof = replace(
                proof, subdivisions=subdivisions | {"initial": tree}, journeys={"initial": arrivals.bounds}
            )
        return replace(result, status=Status.PROVED, proof=proof)
    if isinstance(shortfall, Setback):
        return reachability.with_setback(
            result, replace(shortfall, reason=f"[require] is not met: {shortfall.reason}")
        )
    obstacle = replace(shortfall.obstacle, witness=shortfall.witness or shortfall.obstacle.witness)
    result = replace(result, reason=f"[require] is not met: {describe(loop, obstacle)}")
    if shortfall.witness is None:
        return result
    result = replace(result, status=Status.REFUTED, trajectory_fails=shortfall.by_trajectory)
    return _with_witness(result, loop, shortfall.witness)


def _with_measures(result: Result, loop: LyapunovLoop, boxes: int, claim: Claim) -> Result:
    # A few thousand boxes measure a small proof's region well, and a large proof can afford a tenth of its
    # own.
    budget = max(600 * 3 ** min(loop.n - 1, 3), min(boxes, 16_000), boxes // 10)
    boxes_at_the_end = [swept(loop.domain, claim.final_box)] if claim.final_box else []
    if claim.final_level is not None:
        # A final set is small, so most of its boxes are spent on the way down to it.
        boxes_at_the_end.append(measure(loop, claim.final_level, min(4 * budget, 100_000), claim.centre)[1])
    lows, highs = np.transpose(boxes_at_the_end, (2, 0, 1))
    final_extent = frozen(zip(lows.max(axis=0), highs.min(axis=0), strict=True))
    volume, extent = measure(loop, claim.level, budget, claim.centre)
    return replace(result, volume=volume, extent=extent, final_extent=final_extent)


def _with_witness(result: Result, loop: LyapunovLoop, witness: Witness | None) -> Result:
    """`level_upper` is V at the counter-example, where that is a state which the region could not take in."""
    if witness is None:
        return result
    point, condition = tuple(witness.point.tolist()), witness.query.condition
    at_point = {loop.x: point[: loop.n], loop.domain.w: point[loop.n :]}
    value = graph.evaluate([loop.v], at_point)[0][0] if condition == "initial" else witness.most
    return replace(
        result,
        counterexample=Counterexample(point[: loop.n], condition, point[loop.n :]),
        level_upper=float(loop.layer.value(value))
        if condition in ("decrease", "boundary", "initial")
        else None,
    )


def require_timeout(timeout: float) -> float:
    return require_number(timeout, "the timeout", "a positive number of seconds", lambda value: value > 0)


def semi_axes_of(system: System, eps: float | Mapping[str, float]) -> Vector:
    names = [canonical(name) for name in system.state_names]
    if isinstance(eps, Mapping):
        eps = {canonical(str(name)): value for name, value in eps.items()}
    if isinstance(eps, Mapping) and set(eps) != set(names):
        raise InputError(f"eps names {', '.join(eps)}; give one semi-axis for each of {', '.join(names)}")
    given = (eps[name] if isinstance(eps, Mapping) else eps for name in names)
    remedy = "positive numbers, or none to prove convergence"
    return tuple(
        require_number(value, "eps", remedy, lambda length: 0 < length < math.inf) for value in given
    )


def find_backend(
    backend: str | Backend, stack: ExitStack, scheduler: str | None, files: Checkpoints | None
) -> Backend:
    if backend == "native":
        return NativeBackend(stack.enter_context(cluster(scheduler)) if scheduler else run_each, files)
    if scheduler:
        raise InputError("only the native backend runs on a cluster; leave out the scheduler or the backend")
    if not isinstance(backend, str) and hasattr(backend, "search"):
        return backend
    if not isinstance(backend, str) or backend not in _BACKENDS:
        raise InputError(f"there is no backend {backend!r}; choose native, {' or '.join(_BACKENDS)}")
    module, name = _BACKENDS[backend]
    return getattr(importlib.import_module(module), name)()


def _hints(loop: LyapunovLoop, counterexamples: ArrayLike | None) -> np.ndarray:
    try:
        states = np.asarray([] if counterexamples is None else counterexamples, dtype=np.float64)
    except TypeError, ValueError:
        states = np.zeros(())
    if states.size and states.shape[-1:] != (loop.n,):
        raise InputError(f"the counter-examples are not rows of {loop.n} numbers; give a state in each row")
    states = states.reshape(-1, loop.n)
    repeated = np.repeat(states[np.isfinite(states).all(axis=1)], 8 if loop.system.uncertain else 1, axis=0)
    return loop.domain.with_uncertainty(repeated, np.random.default_rng(0))
