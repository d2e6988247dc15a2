"""A first look at V and its change on samples, from which the searches start."""

from __future__ import annotations

import numpy as np

from certkit.graph import Array
from certkit.native.function import Function
from certkit.proof import sampling
from certkit.proof.loop import Loop


class Survey:
    """`points` cover the box and crowd around `centre`. `loop.v` runs from about `bottom` to `top`."""

    def __init__(self, loop: Loop, centre: Array, hints: Array) -> None:
        self.rng = np.random.default_rng(0)
        self._v = Function(loop.variables, [loop.v])
        self._loop, count = loop, sampling.sample_count(loop.box)
        states = loop.box.inner[: loop.n]
        corners = np.where(self.rng.random((64, loop.n)) < 0.5, *states.T)
        self.points = np.vstack(
            [
                sampling.with_uncertainty(np.vstack([centre, corners]), loop.box, self.rng),
                sampling.at_all_scales(centre, loop.box, count, self.rng),
                hints,
            ]
        )
        self.values = self.v(self.points)
        finite = self.values[np.isfinite(self.values)]
        self.bottom, highest = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
        self.top = highest + 0.1 * (highest - self.bottom) + 1e-9 * abs(highest) + 1e-100

    def v(self, points: Array) -> Array:
        return self._v(points)[:, 0]

    def below(self, level: float, seeds: Array | None = None) -> Array:
        """Points spread over the set where `loop.v` is at most `level`."""
        loop, count = self._loop, sampling.sample_count(self._loop.box) // 2
        points = self.points if seeds is None else np.vstack([seeds, self.points])
        return sampling.spread_over(lambda p: self.v(p) <= level, points, loop.n, loop.box, count, self.rng)
