"""Boxes of states from which trajectories reach V's sublevel set, and so enlarge the region."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from certkit.claims.proof import Matrix
from certkit.graph import Array

if TYPE_CHECKING:
    from certkit.native.cell_tree import CellTree

MAX_NODES = 2**24
RANK_TYPE = np.dtype("<u4")


@dataclass(frozen=True)
class Cells:
    """`cuts` halve the box `root`, as in a `Subdivision`. `packed_ranks` has a number for each leaf.

    A leaf belongs to the region if its rank is above 0. Its trajectories come to lie where V is at most the
    level, or in leaves of the region that have lower ranks.
    """

    root: Matrix
    cuts: bytes
    packed_ranks: bytes

    def __repr__(self) -> str:
        return f"Cells({self.count:,})"

    @property
    def ranks(self) -> np.ndarray:
        return np.frombuffer(self.packed_ranks, RANK_TYPE).astype(np.int64)

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.ranks))

    @cached_property
    def tree(self) -> CellTree:
        from certkit.native.cell_lookup import UNPROVED  # Reading a certificate needs no numba.
        from certkit.native.cell_tree import CellTree

        ranks = np.where(self.ranks, self.ranks, UNPROVED)
        return CellTree.of_preorder(np.array(self.root), np.frombuffer(self.cuts, np.uint8), ranks)

    @property
    def boxes(self) -> tuple[Array, Array]:
        """The low and the high ends of those in the region."""
        cells = np.setdiff1d(self.tree.cells, self.tree.unproved)
        return self.tree.low[cells], self.tree.high[cells]

    def contain(self, states: Array) -> np.ndarray:
        from certkit.native.cell_lookup import UNPROVED, find_covered

        rows, covered = np.array(states, np.float64, order="C"), np.empty(len(states), bool)
        find_covered(self.tree.index, rows, rows, np.full(len(rows), UNPROVED), covered)
        return covered
