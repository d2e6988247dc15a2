"""Grows an ellipsoid on which a quadratic V decreases, by the method of centres.

At each probe either V decreases or the probe lies outside the ellipsoid. Once that choice is made, both are
linear in V's matrix, and so is a smaller trace. A stage takes the matrix with the widest margin on them all.
"""

from collections.abc import Callable

import numpy as np

from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.search import sampling
from certkit.search.linear_program import widest_margin
from certkit.search.polynomial_fit import matrix_of
from certkit.system.loop import ClosedLoop

STAGES = 60
_REACH = 1.4  # Probes go this far, in radii of the ellipsoid. It bounds a stage's growth.
_DECAY = 0.02  # The least rate of decay of V, as a share of the slowest pole. It keeps the proof short.
_GREED = 10.0  # The growth that a stage asks for, in margins.
# A stage tries each: V from which a probe may be put outside. Below 1 the ellipsoid can give up its tips.
_CUTS = (0.8, 1.0, 1.3, 2.0)
_SETBACK = 1.04  # How much V steepens after a stage with no solution, and more after each further one.
_MOST_KEPT = 4000


class EllipsoidGrowth:
    """The ellipsoids are d' matrix d <= 1, with d the offset from `centre`. `rate` is the slowest pole's.

    V need not decrease in the ellipsoid of the matrix `exempt`. With `nominal`, uncertainty is left out.
    """

    def __init__(
        self,
        loop: ClosedLoop,
        centre: Array,
        rate: float,
        *,
        nominal: bool = False,
        exempt: Array | None = None,
    ) -> None:
        self.loop, self.centre, self._decay, self._exempt = loop, centre, _DECAY * rate, exempt
        self._motion = Function(loop.variables, [loop.system.nominal(loop.drift) if nominal else loop.drift])
        self._pairs = np.triu_indices(len(centre))

    def grow(
        self, matrix: Array, suspects: Array, rng: np.random.Generator, report: Callable[[int], None]
    ) -> Array:
        """`suspects` are states at which an earlier matrix failed."""
        n, best = len(self.centre), matrix
        spread = 0.03 * sampling.from_ball(rng.standard_normal((64 * len(suspects), n)), matrix)
        fixed = self.loop.domain.with_uncertainty(
            np.vstack([suspects, np.repeat(suspects, 64, axis=0) + spread]), rng
        )
        kept, setbacks = fixed[:0], 0
        for stage in range(STAGES):
            report(stage)
            points = np.vstack([self._probes(matrix, rng), fixed, kept])
            factor = np.asarray(np.linalg.cholesky(matrix), np.float64)
            motion = self._motion(points)
            found = [step for cut in _CUTS if (step := self._solve(points, motion, factor, cut))]
            if found:
                matrix, tightest = min(found, key=lambda step: np.linalg.slogdet(step[0])[1])
                best, kept, setbacks = matrix, np.vstack([kept, tightest])[-_MOST_KEPT:], 0
            else:
                setbacks += 1
                matrix = matrix * _SETBACK ** min(setbacks, 10)
        return best

    def centred(self, matrix: Array, rng: np.random.Generator) -> Array:
        """The ellipsoid of the same volume whose V decreases with the widest margin on this one."""
        points, factor = self._probes(matrix, rng), np.asarray(np.linalg.cholesky(matrix), np.float64)
        rows, _ = self._rows(points, self._motion(points), factor, max(_CUTS))
        solution = widest_margin(rows[rows[:, -1] == 0, :-1])
        whitened = None if solution is None else matrix_of(solution, len(matrix))
        if whitened is None or not np.linalg.eigvalsh(whitened)[0] > 0:
            return matrix
        return factor @ whitened @ factor.T / np.linalg.det(whitened) ** (1 / len(matrix))

    def _solve(self, points: Array, motion: Array, factor: Array, cut: float) -> tuple[Array, Array] | None:
        """A matrix, and the points that hold it most tightly."""
        rows, owners = self._rows(points, motion, factor, cut)
        solution = widest_margin(rows)
        if solution is None:
            return None
        whitened = matrix_of(solution[:-1] / solution[-1], len(factor))
        if not np.linalg.eigvalsh(whitened)[0] > 0.5 / _REACH**2:
            return None
        matrix = factor @ whitened @ factor.T
        tightest = owners[np.argsort(-rows[: len(owners)] @ solution)[: 8 * len(solution)]]
        return (matrix + matrix.T) / 2, points[tightest]

    def _probes(self, matrix: Array, rng: np.random.Generator) -> Array:
        """Half are close to the surface. The rest reach from the centre to `_REACH`."""
        n = len(matrix)
        count = 250 * min(n, 6) ** 2
        radii = np.append(rng.normal(1, 0.05, count), _REACH * 1e-3 ** rng.random(count) ** 2)[:, None]
        offsets = sampling.from_ball(sampling.on_sphere(n, 2 * count, rng) * radii, matrix)
        return self.loop.domain.with_uncertainty(self.centre + offsets, rng, follow=True)

    def _rows(self, points: Array, motion: Array, factor: Array, cut: float) -> tuple[Array, np.ndarray]:
        """Rows that must be negative on (entries, level), and the point that each of the first ones is for.

        The entries are those of the matrix in coordinates in which the present ellipsoid is the unit ball.
        """
        n, states = len(factor), points[:, : len(factor)]
        barred = self.loop.leaves(states, motion) | ~np.isfinite(motion).all(axis=1)
        offsets = self.loop.domain.offsets(points, self.centre)
        z, step = offsets @ factor, np.where(barred[:, None], 0, motion) @ factor
        value = self._products(z)
        change = self.loop.time.sampled_change(self._products, z, step) + self._decay * value
        change /= np.linalg.norm(change, axis=1, keepdims=True) + 1e-300
        diagonal, squares = self._pairs[0] == self._pairs[1], np.sum(z * z, axis=1)
        outside = barred | (squares - cut > -change @ diagonal) | (squares > 0.8 * _REACH**2)
        # An ellipsoid may pass a face at which the flow points inward; only states in the box count.
        counts = squares > 0
        if self._exempt is not None:
            counts &= outside | (np.sum(offsets @ self._exempt * offsets, axis=1) >= 1)
        ones = np.ones((len(z), 1))
        rows = np.where(outside[:, None], np.hstack([-value, ones]), np.hstack([change, 0 * ones]))
        growth = np.append(diagonal / n * max(1.0, cut**0.5), -1.0) / _GREED
        axes = np.hstack([-np.eye(len(diagonal))[diagonal] * _REACH**2, np.ones((n, 1))])
        return np.vstack([rows[counts], growth, axes]), np.flatnonzero(counts)

    def _products(self, offsets: Array) -> Array:
        return offsets[:, self._pairs[0]] * offsets[:, self._pairs[1]]
