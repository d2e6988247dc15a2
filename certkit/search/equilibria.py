"""Finds where the closed loop really settles, in floating point, and confirms it in sound arithmetic."""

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
    for state in loop.domain.wrap(roots[converged & loop.domain.contains(roots)]):
        matrix = jacobian(state[None]).reshape(loop.n, loop.n)
        if np.isfinite(matrix).all() and all(loop.domain.distance(state, e.state) > _DISTINCT for e in found):
            found.append(Equilibrium(state, matrix, loop.time.exponents(matrix)))
    return found


class RestPoints:
    """Where the real loop is at rest, for the uncertain values of each start."""

    def __init__(self, loop: ClosedLoop) -> None:
        self._n, self._extra = loop.n, (0, len(loop.domain.uncertain))
        self.widths = np.pad(loop.domain.widths, self._extra)
        self._rest = Function(loop.variables, [loop.rest])
        self._jacobian = Function(loop.variables, [graph.jacobian(loop.rest, loop.x)])

    def from_starts(self, points: Array) -> tuple[Array, np.ndarray]:
        return find_roots(self._rest, self._slopes, points, self.widths)

    def inverse_slopes(self, point: Array) -> Array:
        return np.linalg.pinv(np.nan_to_num(self._slopes(point[None])[0, :, : self._n], posinf=0, neginf=0))

    def _slopes(self, points: Array) -> Array:
        return np.pad(self._jacobian(points).reshape(-1, self._n, self._n), ((0, 0), (0, 0), self._extra))


def enclose_equilibrium(loop: ClosedLoop, point: Array) -> tuple[Array, Array] | None:
    """The ends of a tiny box that surely holds an equilibrium, for the point's uncertain values.

    By Miranda's theorem, one lies where each entry of a multiple of the drift changes sign between two faces.
    A loop that rounds is not continuous, and may have none.
    """
    rests = RestPoints(loop)
    n, widths, inner = loop.n, rests.widths, loop.domain.box.inner.copy()
    inner[list(loop.domain.periodic)] = -np.inf, np.inf
    (root,), (converged,) = rests.from_starts(point[None])
    if loop.system.rounds or not converged:
        return None
    bounds = Bounds(loop.variables, [graph.matmul(rests.inverse_slopes(root), loop.rest)])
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
