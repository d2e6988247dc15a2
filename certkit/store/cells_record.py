"""The cells that enlarge a region, as JSON."""

import base64
import zlib
from itertools import islice
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from certkit.claims.cells import MAX_NODES, RANK_TYPE, Cells
from certkit.claims.proof import frozen
from certkit.query import MAX_DEPTH, SPLIT, levels_of
from certkit.store.record import REMEDY, DamagedError, Record
from certkit.store.subdivision_record import decoded, inflated
from certkit.system.terms import MAX_DIMENSION


class CellsRecord(Record):
    """Further boxes of the region: the leaves of a tree of halvings whose rank is above 0."""

    root: list[Annotated[list[float], Field(min_length=2, max_length=2)]] = Field(
        max_length=MAX_DIMENSION, fail_fast=True, description="The box that the tree cuts."
    )
    tree: str = Field(description="Base64 of zlib of a byte for each box.")
    ranks: str = Field(description="Base64 of zlib of four bytes for each leaf, the least significant first.")


def cells_to_json(cells: Cells) -> dict[str, Any]:
    tree, ranks = (
        base64.b64encode(zlib.compress(data)).decode() for data in (cells.cuts, cells.packed_ranks)
    )
    return {"root": cells.root, "tree": tree, "ranks": ranks}


def cells_from_record(record: CellsRecord, states: int, origin: str) -> Cells:
    what = f"{origin}: the tree of the claim's cells"
    cuts = b"".join(inflated([decoded(record.tree, what)], MAX_NODES, what))
    size = (len(cuts) + 1) // 2 * RANK_TYPE.itemsize
    ranks = b"".join(inflated([decoded(record.ranks, what)], size, what))
    codes = np.frombuffer(cuts, np.uint8)
    waiting = 1 + np.cumsum(np.where(codes >= SPLIT, np.int8(1), np.int8(-1)), dtype=np.int32)
    is_whole = len(cuts) and len(ranks) == size and waiting[-1] == 0 and waiting[:-1].all()
    fits = len(record.root) == states and all(low < high for low, high in record.root)
    if not (is_whole and fits and codes.max() < SPLIT + states):
        raise DamagedError(f"{what} does not cut its box into leaves with one rank each; {REMEDY}")
    if sum(1 for _ in islice(levels_of(codes), MAX_DEPTH + 2)) > MAX_DEPTH + 1:
        raise DamagedError(f"{what} is over {MAX_DEPTH} halvings deep; {REMEDY}")
    return Cells(frozen(record.root), cuts, ranks)
