"""Checkpoints of long searches: a file for each, named by its fingerprint.

A verification is deterministic, so resuming it means running it again and finding each long search's file.
Unlike a certificate, a checkpoint is trusted: it says which boxes are done, and nothing proves that.
"""

from __future__ import annotations

import contextlib
import io
import time
import zipfile
from pathlib import Path

import numpy as np

from certkit.errors import InputError
from certkit.files import write_atomically
from certkit.native.plan import Plan
from certkit.native.rounds import State

FORMAT = 1


class Checkpoints:
    """Saves to `folder` every `interval` seconds. Only with `resume` is anything there believed."""

    def __init__(self, folder: str | Path, *, resume: bool = False, interval: float = 30.0) -> None:
        self.folder, self._resume, self._interval = Path(folder), resume, interval
        self._saved_at, self._used = time.monotonic(), set[Path]()

    def load(self, fingerprint: str) -> Plan | None:
        path = self.folder / f"{fingerprint}.npz"
        if not (self._resume and path.exists()):
            return None
        self._used.add(path)
        return _read(path, fingerprint)

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._interval

    def save(self, fingerprint: str, plan: Plan) -> None:
        """Keeps an earlier run's checkpoint for as long as that is further along."""
        path, state, self._saved_at = self.folder / f"{fingerprint}.npz", plan.state, time.monotonic()
        if path not in self._used and path.exists():
            with contextlib.suppress(InputError):
                if _read(path, fingerprint).state.boxes > state.boxes:
                    return
        fields = {**vars(state), "frame": plan.frame, "is_final": plan.is_final}
        content = io.BytesIO()
        present = {name: value for name, value in fields.items() if value is not None}
        np.savez(content, format=FORMAT, fingerprint=fingerprint, **present)
        write_atomically(path, content.getvalue(), overwrite=True)
        self._used.add(path)

    def discard(self) -> None:
        """Deletes the files of a verification that has ended."""
        while self._used:
            self._used.pop().unlink(missing_ok=True)


def _read(path: Path, fingerprint: str) -> Plan:
    try:
        with np.load(path, allow_pickle=False) as file:
            fields = {name: value.item() if value.ndim == 0 else value for name, value in file.items()}
        if (fields.pop("format"), fields.pop("fingerprint")) != (FORMAT, fingerprint):
            raise ValueError("it belongs to another proof or version")
        frame, is_final = fields.pop("frame", None), fields.pop("is_final")
        return Plan(State(**fields), frame, is_final)
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot resume from this checkpoint ({error}); delete it") from error
