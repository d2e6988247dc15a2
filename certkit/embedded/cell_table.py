"""The cells of a region as a table in C, with the search that tells whether a state is in them."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from certkit.embedded import float32
from certkit.embedded.statements import Entry, text_of

if TYPE_CHECKING:
    from certkit.native.cell_tree import CellTree

MOST_NODES = 1023  # Of twelve bytes each.
_INSIDE, _OUTSIDE = -1, -2


def cell_test(tree: CellTree, entries: Sequence[Entry]) -> list[str]:
    """Statements that return 1 only if every state that rounds to `entries` is in a cell that has a rank."""
    rows, depth = _pruned(tree)
    within = (
        f"{text_of(entry)} > {_limit(low, 1)} && {text_of(entry)} < {_limit(high, -1)}"
        for entry, (low, high) in zip(entries, tree.root.T.tolist(), strict=True)
    )
    return [
        "static const struct { float below, above; short axis, lower; } cuts[] = {",
        *(f"    {{{_limit(at, -1)}, {_limit(at, 1)}, {axis}, {lower}}}," for at, axis, lower in rows),
        "};",
        f"const float point[] = {{{', '.join(map(text_of, entries))}}};",
        f"int waiting[{depth + 2}] = {{0}}, count = 1;",
        *(f"if (!({test})) return 0;" for test in within),
        "while (count) {",
        "    const int node = waiting[--count], axis = cuts[node].axis;",
        f"    if (axis == {_OUTSIDE}) return 0;",
        f"    if (axis == {_INSIDE}) continue;",
        "    if (!(point[axis] < cuts[node].below)) waiting[count++] = cuts[node].lower + 1;",
        "    if (!(point[axis] > cuts[node].above)) waiting[count++] = cuts[node].lower;",
        "}",
        "return 1;",
    ]


def _limit(value: float, side: int) -> str:
    return text_of(float32.directed(Fraction(value), side))


def _pruned(tree: CellTree) -> tuple[list[tuple[float, int, int]], int]:
    """Rows of the place and axis of each cut and its lower half, and the depth. Only whole cells are kept."""
    index, widths = tree.index, tree.high[: tree.size] - tree.low[: tree.size]
    is_whole, proved = np.ones(tree.size, bool), widths.prod(axis=1)
    is_whole[tree.unproved], proved[tree.unproved] = False, 0.0
    for depth in range(tree.depths[: tree.size].max(), -1, -1):
        cut = np.flatnonzero((tree.depths[: tree.size] == depth) & (index.axes >= 0))
        lower = index.lower[cut]
        is_whole[cut], proved[cut] = is_whole[lower] & is_whole[lower + 1], proved[lower] + proved[lower + 1]
    nodes, rows = [0], list[tuple[float, int, int]]()
    for node in nodes:  # Depth by depth, so that the largest cells come first.
        if is_whole[node] or not proved[node] or len(nodes) + 2 > MOST_NODES:
            rows.append((0.0, _INSIDE if is_whole[node] else _OUTSIDE, 0))
        else:
            rows.append((float(index.middles[node]), int(index.axes[node]), len(nodes)))
            nodes += [index.lower[node], index.lower[node] + 1]
    return rows, int(tree.depths[nodes].max())
