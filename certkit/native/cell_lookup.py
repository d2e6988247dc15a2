"""Whether boxes lie in the cells of a tree of halvings that are already proved."""

from typing import NamedTuple

import numpy as np

from certkit.graph import Array
from certkit.graph.compiled.compiler import entry_point
from certkit.graph.compiled.program import Indices
from certkit.query import MAX_DEPTH

UNPROVED = 2**62  # As a rank.


class CellIndex(NamedTuple):
    """Node 0 is the box `root`, with a row of low ends and one of high ends.

    A node with an axis of 0 or more is cut there at its `middles`, into the nodes `lower` and `lower` + 1.
    Any other is a cell, with a rank.
    """

    root: Array
    axes: Indices
    middles: Array
    lower: Indices
    ranks: Indices


@entry_point
def find_covered(index: CellIndex, low: Array, high: Array, ranks: Indices, covered: np.ndarray) -> None:
    """For each row: whether the box lies in the union of the closed cells whose rank is below its own."""
    stack = np.empty(MAX_DEPTH + 2, np.int64)
    for row in range(len(low)):
        inside, height, stack[0] = True, 1, 0
        for i in range(low.shape[1]):
            inside &= (index.root[0, i] <= low[row, i]) & (high[row, i] <= index.root[1, i])
            inside &= low[row, i] <= high[row, i]
        while inside and height:
            height -= 1
            node = stack[height]
            axis = index.axes[node]
            if axis < 0:
                inside = index.ranks[node] < ranks[row]
                continue
            reaches_up = high[row, axis] > index.middles[node]
            if reaches_up:
                stack[height], height = index.lower[node] + 1, height + 1
            if low[row, axis] < index.middles[node] or not reaches_up:
                stack[height], height = index.lower[node], height + 1
        covered[row] = inside
