"""Checks that the declared equilibrium is one, and finds the nearest true one where it is not."""

from __future__ import annotations

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array
from certkit.system.system import System
from certkit.training.sampling import half_widths, in_box, motion

TOLERANCE = 1e-6  # As a share of the box: room for values that were typed with seven digits.
_STARTS, _ITERATIONS = 64, 60


def require_equilibrium(system: System) -> None:
    declared = np.concatenate([system.equilibrium_state, system.equilibrium_input])
    names, ranges = system.state_names + system.input_names, np.vstack([system.box, system.input_box])
    for name, value, (low, high) in zip(names, declared, ranges, strict=True):
        if not low <= value <= high:
            raise InputError(
                f"the equilibrium of {system.name!r} has {name} = {value:g}, outside its range "
                f"[{low:g}, {high:g}]; give its value under [equilibrium]"
            )
    nearest = _nearest(system, declared, ranges)
    if nearest is not None and np.abs((nearest - declared) / half_widths(ranges)).max() <= TOLERANCE:
        return
    rates, _ = _residuals(system, declared[None])
    worst = int(np.argmax(np.nan_to_num(np.abs(rates[0]) / half_widths(system.box), nan=np.inf)))
    unit = "a step" if system.time.discrete else "a unit of time"
    problem = (
        f"the declared equilibrium of {system.name!r} is not one: "
        f"{names[worst]} changes by {rates[0, worst]:.4g} {unit} there"
    )
    if nearest is None:
        raise InputError(f"{problem}, and none was found in the box; check the dynamics and the ranges")
    nearest[np.abs(nearest) < 1e-12 * half_widths(ranges)] = 0
    values = ", ".join(f"{name} = {value:.10g}" for name, value in zip(names, nearest, strict=True))
    raise InputError(f"{problem}; the nearest true one is {values}; put that under [equilibrium]")


def _nearest(system: System, declared: Array, ranges: Array) -> Array | None:
    """Newton's method with least steps, from the declared point and from others across the box."""
    scale = half_widths(ranges)
    for starts in (declared[None], in_box(ranges, _STARTS, np.random.default_rng(0))):
        points = starts.copy()
        for _ in range(_ITERATIONS):
            rates, slopes = _residuals(system, points)
            defined = np.all(np.isfinite(rates), axis=1)
            slopes = np.nan_to_num(slopes, posinf=0, neginf=0) * scale
            sizes = np.maximum(np.abs(slopes).max(axis=2), 1e-300)
            with np.errstate(over="ignore"):
                errors = np.clip(np.where(defined[:, None], rates, 0) / sizes, -1e6, 1e6)
            settled = defined & (np.abs(errors).max(axis=1) < 1e-12)
            if settled.all():
                break
            steps = np.einsum("kij,kj->ki", np.linalg.pinv(slopes / sizes[..., None]), errors)
            steps /= np.maximum(1, 2 * np.abs(steps).max(axis=1, keepdims=True))
            points = np.clip(points - steps * scale, *ranges.T)
        if settled.any():
            return min(points[settled], key=lambda point: float(np.linalg.norm((point - declared) / scale)))
    return None


def _residuals(system: System, points: Array) -> tuple[Array, Array]:
    """The motion at each row of states and inputs, and its derivatives by both."""
    n = len(system.states)
    change = system.nominal(motion(system, system.evolution))
    derivatives = [graph.jacobian(change, variable) for variable in (system.x, system.u)]
    rates, *slopes = graph.evaluate(
        [change, *derivatives], {system.x: points[:, :n], system.u: points[:, n:]}
    )
    return rates, np.concatenate([part.reshape(len(points), n, -1) for part in slopes], axis=2)
