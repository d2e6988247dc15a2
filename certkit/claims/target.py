"""The set that trajectories are led to: a ball, an ellipsoid or a point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.claims import ellipsoid
from certkit.claims.proof import Matrix
from certkit.graph import Array, Node
from certkit.query import Box
from certkit.system.loop import ClosedLoop


@dataclass(frozen=True)
class Target:
    """The states at which `excess` is at most zero. `box` contains them."""

    centre: Array
    excess: Node
    box: Box

    def lies_inside(self, loop: ClosedLoop) -> bool:
        ours, theirs = self.box.outer[: loop.n], loop.domain.box.inner[: loop.n]
        return bool((ours[:, 0] > theirs[:, 0]).all() and (ours[:, 1] < theirs[:, 1]).all())


def ball_target(loop: ClosedLoop, centre: ArrayLike, eps: ArrayLike) -> Target:
    centre, eps = np.array(centre, dtype=np.float64), np.array(eps, dtype=np.float64)
    scaled = (loop.x - centre) / eps
    return Target(centre, graph.dot(scaled, scaled) - 1, loop.domain.around(centre, eps))


def ellipsoid_target(loop: ClosedLoop, centre: ArrayLike, metric: Matrix, radius: float) -> Target:
    centre = np.array(centre, dtype=np.float64)
    scaled = (loop.x - centre) / radius
    box = loop.domain.around(centre, ellipsoid.half_widths(metric, radius))
    return Target(centre, graph.quadratic_form(metric, scaled) - 1, box)


def point_target(loop: ClosedLoop, centre: ArrayLike) -> Target:
    centre = np.array(centre, dtype=np.float64)
    ends = np.stack([centre, centre], axis=1)
    return Target(centre, graph.constant(-1.0), loop.domain.with_states(Box(ends, ends)))
