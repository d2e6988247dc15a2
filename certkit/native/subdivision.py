"""Turns the logs of a search's rounds into the subdivision that a proof stores, at about two bytes a box."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certkit.graph.compiled.compiler import entry_point
from certkit.graph.compiled.program import Indices
from certkit.native.job import Report, Task
from certkit.query import LEAF, SPLIT

_ROOT = -1
_BYTES_A_PIECE = 1 << 20


class Subtrees(NamedTuple):
    """`codes` lists subtrees in preorder, one after another.

    A row (place, ORIGIN) of `roots` says where one starts, and one of `gaps` marks a box that was left open.
    """

    codes: NDArray[np.uint8]
    roots: Indices
    gaps: Indices


def subtrees_of(tasks: Sequence[Task], reports: Sequence[Report]) -> Subtrees:
    """Those that one round has grown."""
    numbers = np.concatenate(
        [task.first_number + np.arange(len(each.log)) for task, each in zip(tasks, reports, strict=True)]
    )
    origins, verdicts = np.concatenate([report.log for report in reports]).T
    origins = np.where(numbers == 0, _ROOT, origins)
    is_root = origins < 2 * tasks[0].first_number
    roots, others = np.flatnonzero(is_root), np.flatnonzero(~is_root)
    children = ~(2 * numbers[:, None] + np.arange(2))
    children[np.searchsorted(numbers, origins[others] // 2), origins[others] % 2] = others
    listing = np.empty(len(roots) + 2 * np.count_nonzero(verdicts >= SPLIT), dtype=np.int64)
    _preorder(verdicts >= SPLIT, children, roots, listing)
    gaps, boxes = np.flatnonzero(listing < 0), np.maximum(listing, 0)
    codes = np.where((listing >= 0) & (verdicts[boxes] >= SPLIT), verdicts[boxes], LEAF).astype(np.uint8)
    starts = np.flatnonzero((listing >= 0) & is_root[boxes])
    return Subtrees(codes, np.column_stack([starts, origins[roots]]), np.column_stack([gaps, ~listing[gaps]]))


@entry_point
def _preorder(is_split: NDArray[np.bool_], children: Indices, roots: Indices, listing: Indices) -> None:
    """A negative child is listed as it is."""
    pending, height = np.zeros(len(listing) + 1, dtype=np.int64), len(roots)
    for k in range(height):
        pending[k] = roots[height - 1 - k]
    for place in range(len(listing)):
        height -= 1
        box = listing[place] = pending[height]
        if box >= 0 and is_split[box]:
            pending[height], pending[height + 1] = children[box, 1], children[box, 0]
            height += 2


def joined(rounds: Sequence[Subtrees]) -> Subtrees:
    """The root alone, if there are none."""
    rounds = rounds or [Subtrees(np.array([LEAF], np.uint8), np.array([[0, _ROOT]]), np.empty((0, 2), int))]
    offsets = np.cumsum([0, *(len(each.codes) for each in rounds)])
    moved = ((c, r + (k, 0), g + (k, 0)) for (c, r, g), k in zip(rounds, offsets, strict=False))  # noqa: RUF005
    return Subtrees(*map(np.concatenate, zip(*moved, strict=True)))


def whole_tree(rounds: Sequence[Subtrees]) -> Iterator[bytes]:
    """In pieces. A gap that no subtree fills lay above the proved level, and stays a leaf."""
    codes, roots, gaps = joined(rounds)
    by_origin = np.argsort(roots[:, 1])
    fillers = by_origin[np.minimum(np.searchsorted(roots[by_origin, 1], gaps[:, 1]), len(roots) - 1)]
    filled = roots[fillers, 1] == gaps[:, 1]
    bounds, places = np.append(roots[:, 0], len(codes)), np.append(gaps[filled, 0], len(codes))
    # Plain views, since Python reads single numbers from them far sooner than from arrays.
    start, place, filler, first_gap, text = (
        each.data for each in (bounds, places, fillers[filled], np.searchsorted(places, bounds), codes)
    )
    piece, stack = bytearray(), [(0, start[1], 0)]
    while stack:
        begin, end, gap = stack.pop()
        piece += text[begin : min(end, place[gap])]
        if place[gap] < end:
            inner = filler[gap]
            stack += (place[gap] + 1, end, gap + 1), (start[inner], start[inner + 1], first_gap[inner])
        if len(piece) >= _BYTES_A_PIECE or not stack:
            yield bytes(piece)
            piece.clear()
