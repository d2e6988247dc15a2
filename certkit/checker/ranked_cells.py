"""The cells of a claim, and whether a box lies in those of lower rank."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from certkit.checker.functions import Numbers
from certkit.claims.cells import Cells
from certkit.graph.node import Array
from certkit.query import SPLIT, levels_of

_MOST_NODES = 2048  # For one box, on average. Its halves will need fewer.


class RankedCells:
    """Nodes are numbered depth by depth.

    `least` and `most` bound the ranks below each; no cell's is infinite.
    """

    def __init__(self, cells: Cells) -> None:
        cuts = np.frombuffer(cells.cuts, np.uint8)
        ranks = np.full(len(cuts), np.inf)
        ranks[cuts < SPLIT] = np.where(cells.ranks > 0, cells.ranks, np.inf)
        levels = list(levels_of(cuts))
        self.root, self.size, order = np.array(cells.root).T, len(cuts), np.concatenate(levels)
        self.axes, self.least, self.most = cuts[order].astype(np.intp) - SPLIT, ranks[order], ranks[order]
        self.lower, self.middles = 2 * np.cumsum(self.axes >= 0) - 1, np.zeros(len(cuts))
        self._depths = np.split(np.arange(len(cuts)), np.cumsum([len(level) for level in levels])[:-1])
        for _ in self.leaves():
            pass
        for nodes in reversed(self._depths):
            cut = nodes[self.axes[nodes] >= 0]
            self.least[cut] = np.minimum(self.least[self.lower[cut]], self.least[self.lower[cut] + 1])
            self.most[cut] = np.maximum(self.most[self.lower[cut]], self.most[self.lower[cut] + 1])

    def leaves(self) -> Iterator[tuple[Array, Array]]:
        """Batches of the boxes that belong to the region, and their ranks.

        It also notes where each cut is.
        """
        boxes = self.root[..., None]
        for nodes in self._depths:
            counts = (self.axes[nodes] < 0) & (self.most[nodes] < np.inf)
            yield boxes[..., counts], self.most[nodes[counts]]
            is_cut = self.axes[nodes] >= 0
            axes, boxes = self.axes[nodes[is_cut]], np.repeat(boxes[..., is_cut], 2, axis=2)
            firsts = 2 * np.arange(len(axes))
            self.middles[nodes[is_cut]] = middles = (
                0.5 * boxes[0, axes, firsts] + 0.5 * boxes[1, axes, firsts]
            )
            boxes[1, axes, firsts] = boxes[0, axes, firsts + 1] = middles

    def hold(self, low: Numbers, high: Numbers, ranks: Array) -> NDArray[np.bool_]:
        """For each column. Every comparison that a ball leaves in doubt counts against it."""
        inside = np.asarray(((low >= self.root[0][:, None]) & (high <= self.root[1][:, None])).all(0), bool)
        boxes = np.flatnonzero(inside)
        nodes = np.zeros(len(boxes), np.intp)
        while len(boxes):
            inside[boxes[self.least[nodes] >= ranks[boxes]]] = False
            if len(boxes) > _MOST_NODES * len(ranks):
                inside &= np.bincount(boxes, minlength=len(ranks)) <= _MOST_NODES
            mixed = inside[boxes] & (self.most[nodes] >= ranks[boxes])
            boxes, nodes = boxes[mixed], nodes[mixed]
            axes, middles = self.axes[nodes], self.middles[nodes]
            up = ~np.asarray(high[axes, boxes] <= middles, bool)
            down = ~np.asarray(low[axes, boxes] >= middles, bool) | ~up
            boxes, nodes = (
                np.append(boxes[down], boxes[up]),
                np.append(self.lower[nodes[down]], self.lower[nodes[up]] + 1),
            )
        return inside
