"""The record of which starts have been followed to their end. Nothing arrives that is not in it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from certkit.claims.cells import RANK_TYPE, Cells
from certkit.claims.following.journey import Journey
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import frozen
from certkit.claims.requirements import initial_set
from certkit.graph import Array, Node
from certkit.graph.compiled.program import Indices
from certkit.native.cell_lookup import UNPROVED
from certkit.native.cell_tree import CellTree
from certkit.native.course import Course
from certkit.native.follower import Fates, Follower, Starts
from certkit.query import Subdivision
from certkit.runner import Runner
from certkit.system.loop import ClosedLoop
from certkit.system.time.bounds import JourneyBounds


class Arrivals:
    """A search cuts `tree`, and chooses the bounds and which cells to follow. Only `follow` ranks a cell.

    The tree is over the states, and perhaps the uncertain values too. Any others range over all their values.
    """

    def __init__(
        self, loop: ClosedLoop, root: Array, course: Callable[[Journey], Course], start: Node | None = None
    ) -> None:
        self.loop, self.tree, self.start, self._course = loop, CellTree(root), start, course
        self.box = np.vstack([root, loop.domain.box.outer[len(root) :]])
        is_fixed = [True] * loop.n + [not axis.varies for axis in loop.domain.uncertain]
        is_wide = np.ptp(self.box, axis=1) > 8 * np.spacing(np.abs(self.box).max(axis=1))
        self.axes = np.flatnonzero(is_wide & is_fixed) if (is_wide & is_fixed).any() else np.zeros(1, int)
        self.followed, self._rank = 0, 0

    @classmethod
    def to_the_horizon(cls, loop: ClosedLoop) -> Arrivals:
        box, start = initial_set(loop)
        return cls(loop, box.outer, Journey.to_the_horizon, start)

    @classmethod
    def of_initial_set(cls, loop: LyapunovLoop, level: float) -> Arrivals:
        box, start = initial_set(loop)
        return cls(loop, box.outer, lambda journey: journey.into_the_region(level), start)

    def prepare(self, bounds: JourneyBounds, scales: Array, ceilings: Array | None = None) -> None:
        """A proof has one set of bounds, so what had arrived with others is forgotten."""
        self.bounds, self.tree.ranks[:] = replace(bounds, samples=0), UNPROVED
        course = self._course(Journey(self.loop, bounds, self.start))
        self.follower = Follower.of(course, self.axes, scales, ceilings)

    def follow(self, cells: Indices, limits: Indices, runner: Runner, probes: Array | None = None) -> Fates:
        """The points `probes` go along after the cells, and count for nothing."""
        self._rank += 1
        fates = self._fates(cells, limits, np.full(len(limits), self._rank), runner, probes)
        arrived = fates.arrived[: len(cells)]
        self.tree.ranks[cells[arrived]] = self._rank
        longest = fates.times[: len(cells)][arrived].max(initial=0) / self.bounds.period
        self.bounds = replace(self.bounds, samples=max(self.bounds.samples, round(longest)))
        return fates

    def _fates(
        self, cells: Indices, limits: Indices, ranks: Indices, runner: Runner, probes: Array | None = None
    ) -> Fates:
        ends = [np.tile(side, (len(cells), 1)) for side in self.box.T]
        for rows, own in zip(ends, (self.tree.low, self.tree.high), strict=True):
            rows[:, : own.shape[1]] = own[cells]
        low, high = ends if probes is None else (np.vstack([rows, probes]) for rows in ends)
        self.followed += len(cells)
        return self.follower.follow(Starts(low, high, limits, ranks), runner)

    @property
    def subdivision(self) -> Subdivision | None:
        """None unless every start has arrived."""
        return None if len(self.tree.unproved) else Subdivision.of([self.tree.preorder()[0].tobytes()])


class Enlargement(Arrivals):
    """Of the box of states. A set also arrives by landing in cells that were ranked before it."""

    def __init__(self, loop: LyapunovLoop, level: float) -> None:
        box, repeating = loop.domain.box, ClosedLoop(loop.system, loop.controller).domain.periodic
        root = np.array([(box.outer if k in repeating else box.inner)[k] for k in range(loop.n)])
        super().__init__(loop, root, lambda journey: journey.into_the_region(level))

    def _fates(
        self, cells: Indices, limits: Indices, ranks: Indices, runner: Runner, probes: Array | None = None
    ) -> Fates:
        self.follower = replace(self.follower, cells=self.tree.index)
        return super()._fates(cells, limits, ranks, runner, probes)

    def confirms(self, cells: Cells, bounds: JourneyBounds, runner: Runner) -> bool:
        """Whether each of a claim's cells arrives, as its rank says."""
        if cells.root != frozen(self.tree.root.T):
            return False
        self.prepare(bounds, np.empty(0))
        self.tree = tree = cells.tree
        nodes = np.setdiff1d(tree.cells, tree.unproved)
        limits = np.full(len(nodes), bounds.samples)
        return not len(nodes) or bool(self._fates(nodes, limits, tree.ranks[nodes], runner).arrived.all())

    @property
    def cells(self) -> Cells:
        cuts, ranks = self.tree.preorder()
        packed = np.where(ranks == UNPROVED, 0, ranks).astype(RANK_TYPE).tobytes()
        return Cells(frozen(self.tree.root.T), cuts.tobytes(), packed)
