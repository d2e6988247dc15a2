"""The set that trajectories are led to: a ball, an ellipsoid or a point."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.claims import ellipsoid
from certkit.claims.proof import Matrix
from certkit.graph import Array, Node, Operand
from certkit.query import Box, Query
from certkit.system.domain import Domain
from certkit.system.loop import ClosedLoop


@dataclass(frozen=True)
class Target:
    """The states of `box` at which `shape` is at most zero, moved by any `shift`, which is a graph of w."""

    domain: Domain
    centre: Array
    shape: Node
    box: Box
    shift: Node | None = None

    @property
    def unmoved(self) -> Node:
        """The state less the shift."""
        return self.domain.x - self.shift if self.shift else self.domain.x

    @property
    def moved(self) -> Node:
        return self.domain.x + self.shift if self.shift else self.domain.x

    @property
    def excess(self) -> Node:
        """At most zero on the set."""
        return self.domain.with_first(self.unmoved, self.shape)

    def query(self, name: str, goal: Node) -> Query:
        """That `goal` is negative on the set."""
        return self.unmoved_query(name, self.domain.with_first(self.moved, goal))

    def unmoved_query(self, name: str, goal: Node) -> Query:
        """The same for a goal that is written in the state less the shift."""
        return Query(name, self.domain.variables, self.box, goal, excluded=-self.shape)

    @property
    def lies_inside(self) -> bool:
        """Before any shift."""
        ours, theirs = self.box.outer[: self.domain.n], self.domain.box.inner[: self.domain.n]
        return bool((ours[:, 0] > theirs[:, 0]).all() and (ours[:, 1] < theirs[:, 1]).all())

    def stays_inside(self) -> list[Query]:
        ranges = [(axis.low, axis.high) for axis in self.domain.states]
        return list(self.within("inside", self.moved, ranges)) if self.shift else []

    def within(self, name: str, vector: Node, ranges: Sequence[Sequence[Operand]]) -> Iterator[Query]:
        """`vector` is written in the state less the shift."""
        for index, (low, high) in enumerate(ranges):
            yield self.unmoved_query(f"{name}:{index}:low", low - vector[index])
            yield self.unmoved_query(f"{name}:{index}:high", vector[index] - high)


def ball_target(loop: ClosedLoop, centre: ArrayLike, eps: ArrayLike) -> Target:
    centre, eps = np.array(centre, dtype=np.float64), np.array(eps, dtype=np.float64)
    scaled = (loop.x - centre) / eps
    return Target(loop.domain, centre, graph.dot(scaled, scaled) - 1, loop.domain.around(centre, eps))


def ellipsoid_target(
    loop: ClosedLoop, centre: ArrayLike, metric: Matrix, radius: float, shift: Node | None
) -> Target:
    centre = np.array(centre, dtype=np.float64)
    scaled = (loop.x - centre) / radius
    box = loop.domain.around(centre, ellipsoid.half_widths(metric, radius))
    return Target(loop.domain, centre, graph.quadratic_form(metric, scaled) - 1, box, shift)


def point_target(loop: ClosedLoop, centre: ArrayLike) -> Target:
    """It moves as the declared equilibrium does."""
    centre, domain = np.array(centre, dtype=np.float64), loop.domain
    ends = np.stack([centre, centre], axis=1)
    return Target(domain, centre, graph.constant(-1.0), domain.with_states(Box(ends, ends)), domain.shift)
