"""Finds where the closed loop really settles, in floating point, and confirms it in sound arithmetic."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.native.bounds import Bounds
from certkit.system.loop import ClosedLoop
from certkit.system.newton import find_roots

_DISTINCT = 2e-7  # In half-widths of the box.
_ENCLOSURE_SIZES = (1e-14, 1e-12, 1e-10, 1e-8, 1e-6)


@dataclass(frozen=True)
class Equilibrium:
    """`exponents` are the poles, or in discrete time their logarithms."""

    state: Array
    jacobian: Array
    exponents: np.ndarray

    @property
    def slowest_rate(self) -> float:
        """Of decay, so that it is negative where the loop is unstable."""
        return float(-self.exponents.real.max())

    @property
    def fastest_rate(self) -> float:
        return float(np.abs(self.exponents).max())


def find_equilibria(loop: ClosedLoop, starts: Array) -> list[Equilibrium]:
    """The distinct equilibria in the box that Newton's method reaches from the rows of `starts`, in order."""
    drift, jacobian = (Function([loop.x], [loop.system.nominal(f)]) for f in (loop.drift, loop.jacobian))
    found: list[Equilibrium] = []

    def slopes(states: Array) -> Array:
        return loop.time.drift_jacobian(jacobian(states).reshape(-1, loop.n, loop.n))

    roots, converged = find_roots(drift, slopes, starts, loop.domain.widths)
    for state in roots[converged & loop.domain.contains(roots)]:
        matrix = jacobian(state[None]).reshape(loop.n, loop.n)
        if np.isfinite(matrix).all() and all(loop.domain.distance(state, e.state) > _DISTINCT for e in found):
            found.append(Equilibrium(state, matrix, loop.time.exponents(matrix)))
    return found


def enclose_equilibrium(loop: ClosedLoop, point: Array) -> tuple[Array, Array] | None:
    """The ends of a tiny box that surely holds an equilibrium, for the point's uncertain values.

    By Miranda's theorem, one lies where each entry of a multiple of the drift changes sign between two faces.
    """
    n, widths = loop.n, np.pad(loop.domain.widths, (0, len(point) - loop.n))
    drift, jacobian = (Function(loop.variables, [output]) for output in (loop.drift, loop.jacobian))

    def slopes(points: Array) -> Array:
        matrices = loop.time.drift_jacobian(jacobian(points).reshape(-1, n, n))
        return np.pad(matrices, ((0, 0), (0, 0), (0, len(point) - n)))

    (root,), (converged,) = find_roots(drift, slopes, point[None], widths)
    if not converged:
        return None
    inverse = np.linalg.pinv(np.nan_to_num(slopes(root[None])[0, :, :n], posinf=0, neginf=0))
    bounds, inner = Bounds(loop.variables, [graph.matmul(inverse, loop.drift)]), loop.domain.box.inner
    faces = np.eye(n, len(point), dtype=bool)
    for size in _ENCLOSURE_SIZES:
        low, high = root - size * widths, root + size * widths
        lows, highs = np.tile(low, (2 * n + 1, 1)), np.tile(high, (2 * n + 1, 1))
        highs[:n][faces], lows[n:-1][faces] = low[:n], high[:n]
        found = bounds(lows, highs)
        crosses = (found.high[:n].diagonal() < 0).all() and (found.low[n:-1].diagonal() > 0).all()
        if (
            crosses
            and np.isfinite(found.low[-1]).all()
            and ((inner[:, 0] <= low) & (high <= inner[:, 1])).all()
        ):
            return low, high
    return None
