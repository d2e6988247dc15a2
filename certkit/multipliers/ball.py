"""A ball about the set of a convex quadratic, and multipliers that bound a direction on it, within slabs."""

import math

import numpy as np

from certkit.graph import Array
from certkit.graph.compiled.compiler import entry_point

_SWEEPS = 8
_FLAT = 1e-9  # An eigenvalue below this share of the largest counts as that.
_NEARLY_ONE = 1 - 1e-12


class Ball:
    """|`rows` @ (1, x)|^2 is the quadratic, less its least value, which it takes at `centre`.

    `matrix` is the quadratic's in (1, t), where x = middle + half * t. Without one, there are no rows.
    """

    def __init__(self, matrix: Array | None, middle: Array, half: Array) -> None:
        self.centre, n, wide = middle.copy(), len(middle), np.flatnonzero(half > 1e-12 * np.abs(middle))
        self.rows, self._inverse = np.zeros((0, n + 1)), np.zeros((n, 0))
        if matrix is None or not (len(wide) and np.isfinite(matrix).all()):
            return
        matrix = 0.5 * (matrix + matrix.T)
        values, vectors = np.linalg.eigh(matrix[np.ix_(wide + 1, wide + 1)])
        if not (values[-1] > 0 and values[0] > -_FLAT * values[-1]):
            return
        roots = np.sqrt(np.maximum(values, _FLAT * values[-1]))
        self.rows, self._inverse = np.zeros((len(wide), n + 1)), np.zeros((n, len(wide)))
        self.rows[:, wide + 1], self._inverse[wide] = (vectors * roots).T / half[wide], vectors / roots
        self.centre -= half * (self._inverse @ (matrix[0, 1:] @ self._inverse))
        self._inverse *= half[:, None]
        self.rows[:, 0] = -self.rows[:, 1:] @ self.centre

    def multipliers(
        self, radius: float, directions: Array, slabs: Array, low: Array, high: Array
    ) -> tuple[Array, Array]:
        """For [cell, direction, x]: those of the slabs, which are rows on (1, x), and those of `rows`."""
        whitened, normals = directions @ self._inverse, slabs[:, 1:] @ self._inverse
        lengths = np.linalg.norm(normals, axis=1) + 1e-300
        at_centre, found = (
            slabs[:, 0] + slabs[:, 1:] @ self.centre,
            np.zeros((*whitened.shape[:2], len(slabs))),
        )
        low, high = (np.ascontiguousarray((end - at_centre) / (lengths * radius)) for end in (low, high))
        _descend(whitened, normals / lengths[:, None], low, high, found)
        return found / lengths, whitened


@entry_point
def _descend(directions: Array, normals: Array, low: Array, high: Array, multipliers: Array) -> None:
    """One multiplier at a time, on the unit ball. What is left of each direction is the ball's to bound."""
    n = normals.shape[1]
    for cell in range(len(directions)):
        for k in range(directions.shape[1]):
            rest, weights, square = directions[cell, k], multipliers[cell, k], 0.0
            for i in range(n):
                square += rest[i] * rest[i]
            for _ in range(_SWEEPS):
                moved = 0.0
                for j in range(len(normals)):
                    if low[cell, j] <= -_NEARLY_ONE and high[cell, j] >= _NEARLY_ONE:
                        continue
                    along = 0.0
                    for i in range(n):
                        along += rest[i] * normals[j, i]
                    across, along = max(square - along * along, 0.0), along + weights[j]
                    length, weight = math.sqrt(across + along * along), 0.0
                    end = min(max(along / length, low[cell, j]), high[cell, j])
                    if abs(end * length - along) > 1e-12 * length:
                        end = min(max(end, -_NEARLY_ONE), _NEARLY_ONE)
                        weight = along - end * math.sqrt(across / (1 - end * end))
                    if weight != weights[j]:
                        square = 0.0
                        for i in range(n):
                            rest[i] -= (weight - weights[j]) * normals[j, i]
                            square += rest[i] * rest[i]
                        moved, weights[j] = moved + abs(weight - weights[j]), weight
                if not moved * moved > 1e-6 * square:
                    break
