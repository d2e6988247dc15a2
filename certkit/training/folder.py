"""A run's folder: the best model and its certificate, and the checkpoint from which the run resumes."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from certkit.errors import InputError
from certkit.files import read_bytes, write_atomically
from certkit.graph import Array
from certkit.onnx.model_file import write_model
from certkit.result import Result
from certkit.store.certificate_file import write_certificate
from certkit.training.history import RoundRecord

MAX_CHECKPOINT_BYTES = 2**30
_RECORD = "run.json"


class RunRecord(BaseModel):
    """What was asked for, and how each round went. `system` is the text of the system file."""

    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    method: str
    seed: int
    settings: dict[str, Any]
    eps: float | dict[str, float] | None
    system: str
    history: list[RoundRecord] = []


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.model = self.path / "model.onnx"
        self.certificate = self.path / "certificate.json"
        self.counterexamples = self.path / "counterexamples.json"
        self.checkpoint = self.path / "checkpoint.npz"
        self.record = self.path / _RECORD

    def create(self) -> None:
        """Makes the folder, unless a file of the run would replace one that is there."""
        for file in (self.model, self.certificate, self.checkpoint, self.record):
            if file.exists():
                resume = "continue that run with --resume, or " if self.checkpoint.exists() else ""
                raise InputError(f"{file} already exists; {resume}choose another --out")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make {self.path} ({error.strerror}); choose another --out") from None

    def save_best(self, result: Result) -> None:
        model = replace(result.model, claim=result.claim)
        if result.claim:
            write_certificate(model, result.proof, self.certificate, overwrite=True)
        write_model(model, self.model, overwrite=True)

    def save_checkpoint(self, record: RunRecord, state: Mapping[str, Array]) -> None:
        """The checkpoint holds the record too, so that the two always belong to the same round."""
        text = record.model_dump_json(indent=1).encode()
        arrays: dict[str, Any] = {**state, _RECORD: np.frombuffer(text, dtype=np.uint8)}
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        write_atomically(self.checkpoint, buffer.getvalue(), overwrite=True)
        write_atomically(self.record, text, overwrite=True)

    def load_checkpoint(self) -> tuple[RunRecord, dict[str, Array]]:
        if not self.checkpoint.exists():
            raise InputError(f"{self.path} has no run to resume; check --out, or leave out --resume")
        data = io.BytesIO(read_bytes(self.checkpoint, MAX_CHECKPOINT_BYTES))
        try:
            with np.lib.npyio.NpzFile(data, allow_pickle=False) as archive:
                state = dict(archive)
            return RunRecord.model_validate_json(state.pop(_RECORD).tobytes()), state
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(
                f"{self.checkpoint} is damaged or from another version; start again with another --out"
            ) from None
