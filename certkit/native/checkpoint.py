"""Checkpoints of long searches: a file for each, named by its fingerprint.

A verification is deterministic, so resuming it means running it again and finding each long search's file.
A checkpoint says which boxes are done, and nothing proves that. So it is used only if it is, to the last bit,
what this very code saved for this very search.
"""

import contextlib
import logging
import os
import time
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from certkit.archive import pack, unpack
from certkit.errors import InputError
from certkit.files import read_bytes, write_atomically
from certkit.native.branch import ENDS, LOOSENESS
from certkit.native.plan import Plan
from certkit.native.rounds import State
from certkit.native.subdivision import Subtrees, joined

FORMAT = 3
SECONDS_WORTH_SAVING = 2.0
_MAX_BYTES = 2**40
_TREES = ("grown", "earlier")

Fields = dict[str, Any]


class Checkpoints:
    """Saves to `folder` every `interval` seconds. Only with `resume` is anything there believed."""

    def __init__(self, folder: str | Path, *, resume: bool = False, interval: float = 30.0) -> None:
        self.folder, self._resume, self._interval = Path(folder), resume, interval
        self._saved_at, self._used, self._warned = time.monotonic(), set[Path](), False

    def load[Saved](self, fingerprint: str, build: Callable[[Fields], Saved]) -> Saved | None:
        """`build` raises ValueError on fields that no search could have left."""
        path = self.folder / f"{fingerprint}.npz"
        if not (self._resume and os.path.exists(path)):
            return None
        self._used.add(path)
        return _read(path, fingerprint, build)

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._interval

    def save(self, fingerprint: str, fields: Fields) -> None:
        """Keeps an earlier run's checkpoint while that has more "boxes". A failure only warns, once."""
        path, self._saved_at = self.folder / f"{fingerprint}.npz", time.monotonic()
        if path not in self._used and os.path.exists(path):
            with contextlib.suppress(InputError):
                if _read(path, fingerprint, itemgetter("boxes")) > fields["boxes"]:
                    return
        present = {name: value for name, value in fields.items() if value is not None}
        try:
            content = pack({"format": FORMAT, "fingerprint": fingerprint, **present})
            write_atomically(path, content, overwrite=True)
            self._used.add(path)
        except InputError as error:
            if not self._warned:
                logging.getLogger(__name__).warning("certkit: going on without a checkpoint: %s", error)
            self._warned = True

    def discard(self) -> None:
        """Deletes the files of a verification that has ended."""
        while self._used:
            with contextlib.suppress(OSError):
                self._used.pop().unlink()


def _read[Saved](path: Path, fingerprint: str, build: Callable[[Fields], Saved]) -> Saved:
    data = read_bytes(path, _MAX_BYTES)
    try:
        fields = {name: value.item() if value.ndim == 0 else value for name, value in unpack(data).items()}
        if (fields.pop("format"), fields.pop("fingerprint")) != (FORMAT, fingerprint):
            raise ValueError("it belongs to another proof or version")
        return build(fields)
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"{path}: cannot resume from this checkpoint ({error}); delete it") from error


def fields_of(plan: Plan) -> Fields:
    fields = {**vars(plan.state), "frame": plan.frame, "is_final": plan.is_final}
    for tree in (name for name in _TREES if getattr(plan, name)):
        fields |= {f"{tree}_{name}": part for name, part in joined(getattr(plan, tree))._asdict().items()}
    return fields


def plan_of(fields: Fields) -> Plan:
    frame, is_final = fields.pop("frame", None), fields.pop("is_final")
    trees = {
        tree: (Subtrees(*(fields.pop(f"{tree}_{name}") for name in Subtrees._fields)),)
        for tree in _TREES
        if f"{tree}_codes" in fields
    }
    plan = Plan(State(**fields), frame, is_final, **trees)
    if not _is_possible(plan):
        raise ValueError("no search could have left it")
    return plan


def _is_possible(plan: Plan) -> bool:
    """A NaN would fail the comparisons that keep a box open. LOOSENESS only steers, and may be one."""
    state, ends = plan.state, plan.state.pool[:, ENDS:]
    low, high = np.hsplit(ends, 2)
    return bool(
        np.isfinite(ends).all()
        and (low <= high).all()
        and not np.isnan(state.pool[:, :LOOSENESS]).any()
        and state.level < np.inf
        and state.earlier_level < np.inf
        and (plan.frame is None or np.isfinite(plan.frame).all())
    )
