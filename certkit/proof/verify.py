"""`verify`: the only function that calls anything proved."""

from __future__ import annotations

import importlib
import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from certkit.claim import Claim, Proof, Vector
from certkit.errors import InputError
from certkit.float_mode import standard_floats
from certkit.model import Model
from certkit.native.backend import NativeBackend
from certkit.native.checkpoint import Checkpoints
from certkit.native.threads import run_each
from certkit.native.warm_up import warm_up
from certkit.proof import ball, conditions, inner_set, sampling
from certkit.proof.attempt import Attempt, describe
from certkit.proof.loop import Loop
from certkit.proof.paving import measure
from certkit.proof.prover import Obstacle, Prover
from certkit.proof.requirements import unmet_requirement
from certkit.query import Backend, Clock, Progress
from certkit.result import Counterexample, Result, Status
from certkit.runner import cluster
from certkit.system.names import canonical
from certkit.system.system import System

DEFAULT_TIMEOUT = 600.0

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
) -> Result:
    """Proves the largest region of attraction that the model's certificate gives, or the one at `level`.

    With `eps`, a radius or semi-axes by state name, the claim is that trajectories reach that ball. Without,
    it is that they converge. Running out of `timeout`, in seconds, keeps the best level proved so far.
    `counterexamples` are rows of states that are tried first. Long native searches are saved in the folder
    `checkpoints` until they end, and `resume` goes on from there. `scheduler` is a Dask cluster's address.
    """
    semi_axes = None if eps is None else semi_axes_of(model.system, eps)
    if level is not None and not math.isfinite(level):
        raise InputError(f"the level is {level}; give a finite number, or none to find the largest")
    if not timeout > 0:
        raise InputError(f"the timeout is {timeout}; give a positive number of seconds")
    level, report = level if level is None else float(level), progress or (lambda _: None)
    files = None if checkpoints is None else Checkpoints(checkpoints, resume=resume)
    with ExitStack() as stack, np.errstate(all="ignore"):
        chosen = _backend(backend, stack, scheduler, files)
        warm_up(report)
        start, loop = time.monotonic(), Loop(model)
        prover = Prover(chosen, Clock(start + timeout, report), _hints(loop, counterexamples))
        if semi_axes:
            attempt = ball.search(loop, prover, semi_axes, level)
        else:
            attempt = inner_set.search(loop, prover, level)
        result = _conclude(model, loop, prover, attempt, level)
    if files and not prover.timed_out:
        files.discard()
    seconds = time.monotonic() - start
    return replace(result, eps=semi_axes, timed_out=prover.timed_out, boxes=prover.boxes, seconds=seconds)


def _conclude(model: Model, loop: Loop, prover: Prover, attempt: Attempt, level: float | None) -> Result:
    claim, name = attempt.claim, prover.backend.name
    result = Result(model, Status.UNKNOWN, attempt.reason, name)
    if claim is None:
        return _with_obstacle(
            replace(result, status=Status.REFUTED) if attempt.refuted else result, loop, attempt.obstacle
        )
    if premise := conditions.unmet_premise(loop, claim, attempt.local):
        return replace(result, reason=premise)
    subdivisions = prover.subdivisions(conditions.queries(loop, claim, attempt.local))
    if subdivisions is None:
        return replace(result, reason=f"not every condition was shown: {attempt.reason}")

    result = _with_measures(
        replace(result, claim=claim, proof=Proof(name, subdivisions, attempt.local)), loop, prover, claim
    )
    result = _with_obstacle(result, loop, attempt.obstacle)
    if level not in (None, claim.level):
        return result
    if unmet := unmet_requirement(loop, prover, attempt, level):
        status = Status.REFUTED if unmet.witness else Status.UNKNOWN
        reason = f"[require] is not met: {describe(loop, unmet)}"
        return _with_obstacle(replace(result, status=status, reason=reason), loop, unmet)
    return replace(result, status=Status.PROVED)


def _with_measures(result: Result, loop: Loop, prover: Prover, claim: Claim) -> Result:
    prover.clock.report(Progress("volume"))
    budget = max(600 * 3 ** min(loop.n - 1, 3), min(prover.boxes, 16_000), prover.boxes // 10)
    volume, extent = measure(loop, claim.level, budget, claim.centre)
    # A final set is small, so most of its boxes are spent on the way down to it.
    final_budget = min(4 * budget, 100_000)
    final_extent = claim.enclosure or measure(loop, claim.trapping_level, final_budget, claim.centre)[1]
    return replace(result, volume=volume, extent=extent, final_extent=final_extent)


def _with_obstacle(result: Result, loop: Loop, obstacle: Obstacle | None) -> Result:
    if obstacle is None or obstacle.witness is None:
        return result
    witness, point = obstacle.witness, tuple(obstacle.witness.point.tolist())
    caps = witness.query.condition in ("decrease", "boundary")
    return replace(
        result,
        counterexample=Counterexample(point[: loop.n], witness.query.condition, point[loop.n :]),
        level_upper=float(loop.scale.value(witness.most)) if caps else result.level_upper,
    )


def semi_axes_of(system: System, eps: float | Mapping[str, float]) -> Vector:
    names = [canonical(name) for name in system.state_names]
    if isinstance(eps, Mapping):
        eps = {canonical(name): value for name, value in eps.items()}
    if isinstance(eps, Mapping) and set(eps) != set(names):
        raise InputError(f"eps names {', '.join(eps)}; give one semi-axis for each of {', '.join(names)}")
    values = tuple(float(eps[name] if isinstance(eps, Mapping) else eps) for name in names)
    if not all(0 < value < math.inf for value in values):
        raise InputError(f"eps is {eps}; give positive numbers, or none to prove convergence")
    return values


def _backend(
    backend: str | Backend, stack: ExitStack, scheduler: str | None, files: Checkpoints | None
) -> Backend:
    if backend == "native":
        return NativeBackend(stack.enter_context(cluster(scheduler)) if scheduler else run_each, files)
    if scheduler:
        raise InputError("only the native backend runs on a cluster; leave out the scheduler or the backend")
    if not isinstance(backend, str):
        return backend
    if backend not in _BACKENDS:
        raise InputError(f"there is no backend {backend!r}; choose native, {' or '.join(_BACKENDS)}")
    module, name = _BACKENDS[backend]
    return getattr(importlib.import_module(module), name)()


def _hints(loop: Loop, counterexamples: ArrayLike | None) -> np.ndarray:
    states = np.asarray([] if counterexamples is None else counterexamples, dtype=np.float64)
    if states.size and states.shape[-1] != loop.n:
        raise InputError(
            f"the counter-examples have {states.shape[-1]} entries each; give rows of {loop.n} states"
        )
    states = states.reshape(-1, loop.n)
    states = np.clip(states[np.isfinite(states).all(axis=1)], *loop.box.inner[: loop.n].T)
    repeated = np.repeat(states, 8 if loop.system.uncertain else 1, axis=0)
    return sampling.with_uncertainty(repeated, loop.box, np.random.default_rng(0))
