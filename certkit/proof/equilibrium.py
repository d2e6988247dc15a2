"""Finds where the closed loop really settles, in floating point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from certkit.graph import Array, Node
from certkit.native.function import Function
from certkit.system.system import System

_STEPS = 40
_DAMPINGS = np.array([1, 0.5, 0.25, 0.1, 0.01])[:, None]


@dataclass(frozen=True)
class Equilibrium:
    """`margin` is the slowest mode's rate of decay: -Re(pole), or 1 - |pole| in discrete time."""

    state: Array
    jacobian: Array
    margin: float


def find_equilibria(system: System, evolution: Node, jacobian: Node, starts: Array) -> list[Equilibrium]:
    """The distinct equilibria in the box that Newton's method reaches from the rows of `starts`, in order."""
    n, (low, high), discrete = len(system.states), system.box.T, system.time.discrete
    drift = evolution - system.x if discrete else evolution
    function = Function([system.x], [system.nominal(drift), system.nominal(jacobian)])
    found: list[Equilibrium] = []
    for start in starts:
        state = _newton(function, start, high - low, np.eye(n) * discrete)
        if state is None or not ((low < state) & (state < high)).all():
            continue
        if all(np.abs((state - other.state) / (high - low)).max() > 1e-7 for other in found):
            matrix = function(state[None])[0, n:].reshape(n, n)
            poles = np.linalg.eigvals(matrix)
            found.append(
                Equilibrium(state, matrix, float(1 - abs(poles).max() if discrete else -poles.real.max()))
            )
    return found


def _newton(function: Function, state: Array, widths: Array, shift: Array) -> Array | None:
    n = len(state)
    values = function(state[None])[0]
    for _ in range(_STEPS):
        if not np.isfinite(values).all():
            return None
        if not values[:n].any():
            return state
        try:
            inverse = np.linalg.inv(values[n:].reshape(n, n) - shift)
        except np.linalg.LinAlgError:
            return None
        step = -inverse @ values[:n]
        size = np.abs(step / widths).max()
        if size < 1e-11:
            return state + step
        trials = state + _DAMPINGS * step
        results = function(trials)
        # Measured as the step that would remain, the residual does not depend on the equations' units.
        best = np.nan_to_num(np.abs(results[:, :n] @ inverse.T / widths).max(axis=1), nan=np.inf).argmin()
        state, values = trials[best], results[best]
    return None
