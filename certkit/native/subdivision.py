"""Turns the logs of a search's tasks into the subdivision that a proof stores."""

from __future__ import annotations

import numpy as np

from certkit.graph.compiled.program import Indices
from certkit.native.branch import preorder
from certkit.query import SPLIT

# A larger tree is not kept, so that memory stays bounded.
MAX_RECORDED_BOXES = 2_000_000


class Recorder:
    def __init__(self) -> None:
        self._numbers: list[Indices] = []
        self._logs: list[Indices] = []
        self._boxes = 0

    def add(self, first_number: int, log: Indices) -> None:
        """Logs must arrive in the order of their numbers."""
        self._boxes += len(log)
        if self._boxes > MAX_RECORDED_BOXES:
            self._numbers, self._logs = [], []
        else:
            self._numbers.append(np.arange(first_number, first_number + len(log)))
            self._logs.append(log)

    def subdivision(self) -> bytes | None:
        if not 0 < self._boxes <= MAX_RECORDED_BOXES:
            return None
        origins, verdicts = np.concatenate(self._logs).T.copy()
        children = np.full((self._boxes, 2), -1)
        parents = np.searchsorted(np.concatenate(self._numbers), origins[1:] // 2)
        children[parents, origins[1:] % 2] = np.arange(1, self._boxes)
        listing = np.empty(1 + 2 * np.count_nonzero(verdicts >= SPLIT), dtype=np.int64)
        preorder(verdicts, children, listing)
        return listing.astype(np.uint8).tobytes()
