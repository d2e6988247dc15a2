"""Reads a stored lifted tree into its leaves. Whatever it says, each cut has both its parts."""

from collections.abc import Callable, Iterator

import numpy as np

from certkit.checker.rejection import require
from certkit.graph.node import Array
from certkit.query import CUT, MAX_DEPTH, Subdivision
from certkit.store.subdivision_record import unpacked

MOST_CELLS = 1 << 22
_CELLS_A_PIECE, _SAME = 1024, 1e-6


def read(subdivision: Subdivision, name: str) -> np.ndarray:
    what, named = f"the subdivision for {name}", subdivision.quantities
    require(subdivision.boxes <= MOST_CELLS, f"{what} has over {MOST_CELLS:,} cells")
    cuts = np.frombuffer(b"".join(unpacked(subdivision, what, CUT.itemsize)), CUT)
    waiting = 1 + np.cumsum(np.where(cuts["quantity"] >= 0, 1, -1))
    require((waiting[:-1] > 0).all(), f"{what} goes on after its last cell")
    require(not waiting[-1], f"{what} has a hole: it ends before the set is covered")
    require(cuts["quantity"].max() < (len(named.values) if named else 0), f"{what} cuts an unknown quantity")
    require(np.isfinite(cuts["value"]).all(), f"{what} has a cut that is no number")
    return cuts


def leaves(
    stored: Subdivision, root: Array, values_at: Callable[[Array], Array], name: str
) -> Iterator[Array]:
    """The k-th cut cell has the parts 2k + 1 and 2k + 2. A cut that matches no quantity is left out."""
    cuts = read(stored, name)
    parents, ends = np.flatnonzero(cuts["quantity"] >= 0), np.flatnonzero(cuts["quantity"] < 0)
    own, slopes, offsets = _matches(stored, root, values_at, name) if len(parents) else np.zeros((3, 0))
    for start in range(0, len(ends), _CELLS_A_PIECE):
        places = ends[start : start + _CELLS_A_PIECE]
        cells = np.repeat(root, len(places), axis=2)
        for _ in range(MAX_DEPTH + 1):
            if not len(which := np.flatnonzero(places)):
                break
            is_upper, places[which] = places[which] % 2 == 0, parents[(places[which] - 1) // 2]
            k = cuts["quantity"][places[which]]
            value = slopes[k] * cuts["value"][places[which]] + offsets[k]
            raises, which, k, value = (
                each[own[k] >= 0] for each in (is_upper == (slopes[k] > 0), which, k, value)
            )
            low, high = cells[:, own[k], which]
            cells[:, own[k], which] = np.where(
                raises, [np.fmax(low, value), high], [low, np.fmin(high, value)]
            )
        require(not places.any(), f"the subdivision for {name} is too deep")
        yield cells


def _matches(
    stored: Subdivision, root: Array, values_at: Callable[[Array], Array], name: str
) -> tuple[np.ndarray, ...]:
    """For each stored quantity: one of ours, or -1, and the line from the stored values to its own."""
    assert stored.quantities is not None
    points, values = stored.quantities.points, stored.quantities.values
    fits = len({*map(len, points)}) == 1 and {*map(len, values)} == {len(points)}
    require(fits and len(points[0]) <= root.shape[1], f"the quantities for {name} do not fit their points")
    size = int(np.isfinite(root[0]).sum())
    ours = np.nan_to_num(values_at(np.array([np.resize(point, size) for point in points])))
    found = []
    with np.errstate(all="ignore"):
        for theirs in np.array(values):
            a, b = theirs - theirs.mean(), ours - ours.mean(0)
            slopes = a @ b / (a @ a)
            offsets = ours.mean(0) - slopes * theirs.mean()
            alike = np.abs(b - np.outer(a, slopes)).max(0) < _SAME * np.abs(b).max(0)
            alike &= np.abs(b).max(0) > _SAME**2 * np.abs(ours).max(0)
            k = int(np.argmax(alike * (1 + (np.abs(slopes - 1) < _SAME))))
            found.append((k if alike[k] else -1, slopes[k], offsets[k]))
    own, slopes, offsets = np.transpose(found)
    return own.astype(int), slopes, offsets
