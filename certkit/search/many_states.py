"""The local argument for many states, whose cost is polynomial in their number.

Contraction is one query over directions, and the ellipsoid's own quadratic leads into it. The lifted bound
treats many scales alike, so the ellipsoid may be small.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.claims import asymptotic
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import LocalArgument
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.native.lifted.ladder import is_lifted
from certkit.search.attempt import describe
from certkit.search.local_argument import LocalSearch
from certkit.search.sampling import from_ball, on_sphere

# Of the largest ellipsoid in the inner set, by length. Below these, the margin at its edge would be lost in
# the solver's precision, and a smaller inner set is the better way.
_SHARES = (0.1, 0.01, 1e-3)
_STEP = 1e-4  # Of the box, for differences.


def curvature(loop: LyapunovLoop, centre: Array) -> Array:
    """The matrix of the quadratic form that `loop.v` is close to, about the centre."""
    steps = _STEP * loop.domain.half_widths
    slope = Function([loop.x], [loop.system.nominal(graph.gradient(loop.v, loop.x))])
    matrix = (slope(centre + np.diag(steps)) - slope(centre - np.diag(steps))) / (4 * steps[:, None])
    return 0.5 * (matrix + matrix.T)


class DirectionalSearch(LocalSearch):
    def argue(self, trapping_level: float) -> LocalArgument | str:
        """With the search for few states, where a query cannot be lifted."""
        loop, trap = self._loop, self._loop.above(trapping_level)
        if unmet := self._unmet(trap):
            return unmet
        reason = self._no_contraction()
        for start in filter(None, map(self._rate_and_basis, self._candidates())):
            largest = self._largest(replace(start, basis=()), loop.below(trapping_level))
            if not all(map(is_lifted, asymptotic.contraction(loop, self._target(largest), largest))):
                return super().argue(trapping_level)
            smaller = (replace(largest, radius=share * largest.radius) for share in _SHARES)
            if local := next(filter(None, (self._shown(each, trapping_level) for each in smaller)), None):
                obstacle = self._finder.obstacle(asymptotic.inner(loop, self._target(local), local, trap))
                if obstacle is None:
                    return local
                reason = f"{describe(loop, obstacle)}, so convergence is not shown"
        return self._no_contraction() if self._finder.timed_out else reason

    def _candidates(self) -> Iterator[Array]:
        """V's own curvature has the inner set's shape. Any other metric must make do with a smaller set."""
        yield curvature(self._loop, self._centre)
        for metrics in self._metrics(None):
            yield from metrics

    def _largest(self, local: LocalArgument, trap: float) -> LocalArgument:
        """With about the largest radius at which it lies in the inner set."""
        edge = from_ball(on_sphere(self._loop.n, 256, self._rng), np.array(local.metric))
        for radius in local.radius * np.geomspace(1, 2.0**-30, 31):
            points = self._loop.domain.with_uncertainty(self._centre + radius * edge, self._rng)
            if self._samples.v(self._moved(points)).max() < trap:
                break
        return replace(local, radius=float(radius))
