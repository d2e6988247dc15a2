"""A first look at V on samples, from which the searches start."""

import numpy as np

from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.search import sampling


class ValueSamples:
    """`points` cover the box and crowd around `centre`. `loop.v` runs from about `bottom` to `top`.

    `at_centre` is its greatest value there, which may move with the measured parameters.
    """

    def __init__(self, loop: LyapunovLoop, centre: Array, hints: Array | None = None) -> None:
        self.rng, self._domain = np.random.default_rng(0), loop.domain
        self._v, self._count = Function(loop.variables, [loop.v]), sampling.sample_count(loop.domain.box)
        corners = np.where(self.rng.random((64, loop.n)) < 0.5, *loop.domain.ranges.T)
        self.points = np.vstack(
            [
                loop.domain.with_uncertainty(np.vstack([centre, corners]), self.rng),
                sampling.at_all_scales(centre, loop.domain, self._count, self.rng),
                *([] if hints is None else [hints]),
            ]
        )
        self.values = self.v(self.points)
        centres = loop.domain.with_uncertainty(
            np.tile(centre, (64, 1)), np.random.default_rng(0), follow=True
        )
        self.at_centre = float(self.v(centres).max())
        finite = self.values[np.isfinite(self.values)]
        self.bottom, highest = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
        self.top = highest + 0.1 * (highest - self.bottom) + 1e-9 * abs(highest) + 1e-100

    def v(self, points: Array) -> Array:
        return self._v(points)[:, 0]

    def below(self, level: float, seeds: Array | None = None) -> Array:
        """Points spread over the set where `loop.v` is at most `level`."""
        points = self.points if seeds is None else np.vstack([seeds, self.points])
        return sampling.spread_over(
            lambda p: self.v(p) <= level, points, self._domain, self._count // 2, self.rng
        )
