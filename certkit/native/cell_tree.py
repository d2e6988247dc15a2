"""A box, cut by halvings into cells, of which some have a rank."""

import numpy as np

from certkit.graph import Array
from certkit.graph.compiled.program import Indices
from certkit.native.cell_lookup import UNPROVED, CellIndex
from certkit.query import MAX_DEPTH, SPLIT, levels_of

_FIELDS = ("low", "high", "axes", "middles", "lower", "depths", "ranks")


class CellTree:
    """The first `size` rows of each array are its nodes, as in `CellIndex`. `root` has rows (low, high)."""

    def __init__(self, root: Array) -> None:
        self.root, self.size = np.ascontiguousarray(root.T), 1
        self.low, self.high, self.middles = self.root[:1].copy(), self.root[1:].copy(), np.zeros(1)
        self.axes, self.lower, self.depths, self.ranks = (np.array([k]) for k in (-1, 0, 0, UNPROVED))

    @classmethod
    def of_preorder(cls, root: Array, cuts: np.ndarray, ranks: Indices) -> CellTree:
        """The inverse of `preorder`, for a tree that is whole."""
        tree, is_cut = cls(root), cuts >= SPLIT
        numbers, nodes = np.cumsum(~is_cut) - 1, np.zeros(1, int)
        for places in levels_of(cuts):
            leaf = ~is_cut[places]
            tree.ranks[nodes[leaf]] = ranks[numbers[places[leaf]]]
            nodes = tree.split(nodes[~leaf], cuts[places[~leaf]].astype(int) - SPLIT)
        return tree

    @property
    def index(self) -> CellIndex:
        used = slice(self.size)
        return CellIndex(self.root, self.axes[used], self.middles[used], self.lower[used], self.ranks[used])

    @property
    def cells(self) -> Indices:
        return np.flatnonzero(self.axes[: self.size] < 0)

    @property
    def unproved(self) -> Indices:
        return self.cells[self.ranks[self.cells] == UNPROVED]

    def centres(self, nodes: Indices) -> Array:
        return 0.5 * self.low[nodes] + 0.5 * self.high[nodes]

    def split(self, cells: Indices, axes: Indices) -> Indices:
        """Their halves, side by side. Those share a face, so they cover each cell however that is rounded."""
        if len(np.unique(cells)) < len(cells) or (self.axes[cells] >= 0).any():
            raise ValueError("only cells can be split, each once")
        if (self.depths[cells] >= MAX_DEPTH).any():
            raise ValueError("the tree is too deep")
        halves, self.size = self.size + np.arange(2 * len(cells)), self.size + 2 * len(cells)
        for name in _FIELDS:
            part = getattr(self, name)
            if len(part) < self.size:
                setattr(self, name, part := np.resize(part, (2 * self.size, *part.shape[1:])))
            part[halves] = np.repeat(part[cells], 2, axis=0)
        middles = self.centres(cells)[np.arange(len(cells)), axes]
        self.high[halves[::2], axes] = self.low[halves[1::2], axes] = self.middles[cells] = middles
        self.axes[cells], self.lower[cells] = axes, halves[::2]
        self.depths[halves] += 1
        return halves

    def preorder(self) -> tuple[np.ndarray, Indices]:
        """A byte for each node, as in a `Subdivision`, and the rank of each cell in that order."""
        levels, cut = list[Indices](), np.flatnonzero(self.axes[:1] >= 0)
        while len(cut):
            levels.append(cut)
            halves = np.append(self.lower[cut], self.lower[cut] + 1)
            cut = halves[self.axes[halves] >= 0]
        sizes, places = np.ones(self.size, int), np.zeros(self.size, int)
        for cut in reversed(levels):
            sizes[cut] += sizes[self.lower[cut]] + sizes[self.lower[cut] + 1]
        for cut in levels:
            places[self.lower[cut]] = places[cut] + 1
            places[self.lower[cut] + 1] = places[cut] + 1 + sizes[self.lower[cut]]
        nodes = np.argsort(places)
        axes = self.axes[nodes]
        return np.where(axes < 0, 0, SPLIT + axes).astype(np.uint8), self.ranks[nodes[axes < 0]]
