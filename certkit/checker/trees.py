"""Reads a stored tree of halvings into its leaves, a bounded number at a time.

Whatever the tree says, a box is only ever handed on, kept for later, or replaced by both its halves.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from certkit.checker.boxes import halves, together
from certkit.checker.rejection import require
from certkit.graph.node import Array
from certkit.query import SPLIT, Subdivision
from certkit.store.subdivision_record import unpacked

MAX_HALVINGS = 100  # A variable, on average.


def walk(
    subdivision: Subdivision, dimension: int, name: str
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """In pieces: each box's cut, negative for a leaf; and how many boxes wait before it, itself included."""
    waiting, what = 1, f"the subdivision for {name}"
    require(subdivision.method == "halving", f"{what} is not one of halvings")
    for piece in unpacked(subdivision, what):
        cuts = np.frombuffer(piece, np.uint8).astype(np.intp) - SPLIT
        counts = np.cumsum(np.append(waiting, np.where(cuts >= 0, 1, -1)))
        require(cuts.max() < dimension, f"{what} splits an unknown variable")
        require(counts[:-1].min() > 0, f"{what} goes on after its last box")
        require(counts.max() <= MAX_HALVINGS * dimension, f"{what} is too deep")
        waiting = counts[-1]
        yield cuts, counts[:-1]
    require(not waiting, f"{what} has a hole: it ends before the box is covered")


def leaves(subdivision: Subdivision, root: Array, name: str) -> Iterator[Array]:
    """Batches of boxes that together cover `root`."""
    boxes, dimension = root, root.shape[1]
    for cuts, heights in walk(subdivision, dimension, name):
        # `boxes` is a stack. A box's place is the first at its height, and a lower half lies on the upper.
        end, order = len(cuts), np.argsort(heights, kind="stable")
        same = heights[order[1:]] == heights[order[:-1]]
        following, first = np.full(end, end), np.full(MAX_HALVINGS * dimension + 1, end)
        following[order[:-1][same]] = order[1:][same]
        starts = order[np.append(True, ~same)]
        first[heights[starts]] = starts
        levels = np.arange(1, boxes.shape[2] + 1)
        places, found, kept, kept_levels = first[levels], list[Array](), [], []
        while len(places):
            require(len(found) <= MAX_HALVINGS * dimension, f"the subdivision for {name} is too deep")
            later, cut = places == end, cuts[np.minimum(places, end - 1)]
            split = ~later & (cut >= 0)
            kept.append(boxes[..., later])
            kept_levels.append(levels[later])
            found.append(boxes[..., ~later & ~split])
            boxes = together(*halves(boxes[..., split], cut[split]))
            places = np.append(places[split] + 1, following[places[split]])
            levels = np.append(levels[split] + 1, levels[split])
        boxes = together(*kept)[..., np.argsort(np.concatenate(kept_levels))]
        yield together(*found)
    yield boxes
