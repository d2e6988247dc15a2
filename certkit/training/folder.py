"""A run's folder: the best model and its certificate, and the checkpoint from which the run resumes.

A round's files are written to a hidden folder, and count once that is renamed. They are then moved into
place, by the next run to claim the folder if this one is killed first.
"""

import itertools
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from certkit.archive import pack, unpack
from certkit.errors import InputError
from certkit.files import locked, read_bytes, write_atomically
from certkit.float_mode import standard_floats
from certkit.graph import Array
from certkit.onnx.model_file import write_model
from certkit.result import Result
from certkit.search.counterexample_store import StoredCounterexample
from certkit.store.certificate_file import read_certificate, write_certificate
from certkit.store.subdivision_record import SUFFIX, side_files
from certkit.training.history import RoundRecord

MAX_CHECKPOINT_BYTES = 2**30
_RECORD, _COUNTEREXAMPLE = "run.json", "counterexample.json"


class RunRecord(BaseModel):
    """What was asked for, and how each round went. `system` is the text of the system file."""

    model_config = ConfigDict(extra="forbid")

    format: Literal[1, 2] = 2
    method: str
    seed: int
    settings: dict[str, Any]
    eps: float | dict[str, float] | None
    system: str
    history: list[RoundRecord] = []

    def current_settings(self) -> dict[str, Any]:
        """Format 1 had another name for one setting, and gave two of `certify` their values by default."""
        if self.format == 2:
            return self.settings
        defaults = [("hidden", [24, 24]), ("steps", 48)] if self.method == "FrozenPolicy" else []
        kept = (entry for entry in self.settings.items() if entry not in defaults)
        return {"tolerance_slope" if name == "relief" else name: value for name, value in kept}


class Checkpoint(NamedTuple):
    """`counterexample` is the last round's, which a kill may have kept from the store."""

    record: RunRecord
    state: Mapping[str, Array]
    counterexample: StoredCounterexample | None = None


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.model = self.path / "model.onnx"
        self.certificate = self.path / "certificate.json"
        self.counterexamples = self.path / "counterexamples.json"
        self.checkpoint = self.path / "checkpoint.npz"
        self.record = self.path / _RECORD
        self._files = (self.checkpoint, self.record, self.model, self.certificate)
        self._draft, self._saved = self.path / ".saving", self.path / ".saved"

    @property
    def results(self) -> list[Path]:
        """The best round's files, with the large trees of its proof."""
        files = [file for file in (self.model, self.certificate) if file.exists()]
        return [*files, *filter(Path.exists, self._trees())]

    def _trees(self) -> list[Path]:
        """Those that the certificate names, if there is one to read."""
        with suppress(InputError):
            return list(side_files(read_certificate(self.certificate)[1], self.certificate))
        return []

    @contextmanager
    def claim(self, *, resume: bool) -> Iterator[None]:
        """Keeps other runs out. The folder must hold a run to `resume`, and otherwise no file of one."""
        nothing = InputError(f"{self.path} has no run to resume; check --out, or leave out --resume")
        if resume and not os.path.isdir(self.path):
            raise nothing
        busy = f"another run is using {self.path}; wait for it to end, or choose another --out"
        with _writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / ".lock", 0, busy):
            self._settle()
            if resume and not self.checkpoint.exists():
                raise nothing
            if not resume and (file := next(filter(os.path.lexists, self._files), None)):
                advice = "continue that run with --resume, or " if file == self.checkpoint else ""
                raise InputError(f"{file} already exists; {advice}choose another --out")
            yield

    @standard_floats
    def save(self, checkpoint: Checkpoint, best: Result | None) -> None:
        """Saves a round as a whole or not at all, with its result if that is the `best` so far."""
        record, state, found = checkpoint
        texts = {
            name: part.model_dump_json(indent=1).encode()
            for name, part in ((_RECORD, record), (_COUNTEREXAMPLE, found))
            if part
        }
        arrays = {**state, **{name: np.frombuffer(text, dtype=np.uint8) for name, text in texts.items()}}
        draft = RunFolder(self._draft)
        try:
            write_atomically(draft.checkpoint, pack(arrays))
            write_atomically(draft.record, texts[_RECORD])
            if best:
                model = replace(best.model, claim=best.claim)
                write_model(model, draft.model, proof=best.proof)
                if best.claim:
                    write_certificate(model, best.proof, draft.certificate)
            with _writing_to(self.path):
                os.replace(self._draft, self._saved)
            self._settle()
        except BaseException:  # Ctrl-C, too, leaves the round either dropped or in place.
            self._settle()
            raise

    def _settle(self) -> None:
        """Drops a round that is half written, and moves a saved one into place. Repeating it is safe."""
        saved = RunFolder(self._saved)
        with _writing_to(self.path):
            if self._draft.exists():
                shutil.rmtree(self._draft)
            if not self._saved.exists():
                return
            # What is outdated goes first, so the folder never shows files of two rounds.
            outdated = self._trees() if saved.model.exists() else []
            for old, new in zip(self._files[::-1], saved._files[::-1], strict=True):
                if new.exists() and old != self.checkpoint:
                    old.unlink(missing_ok=True)
            for tree in outdated:
                tree.unlink(missing_ok=True)
            for new in [*self._saved.glob(f"*{SUFFIX}"), *filter(Path.exists, saved._files)]:
                os.replace(new, self.path / new.name)
            shutil.rmtree(self._saved)

    @standard_floats
    def load(self) -> Checkpoint:
        data = read_bytes(self.checkpoint, MAX_CHECKPOINT_BYTES)
        try:
            state = unpack(data, or_unsealed=True)  # Release 0.1.0 wrote no seal.
            record, found = RunRecord.model_validate_json(state.pop(_RECORD).tobytes()), None
            if _COUNTEREXAMPLE in state:
                found = StoredCounterexample.model_validate_json(state.pop(_COUNTEREXAMPLE).tobytes())
        except ValueError, KeyError:
            raise InputError(
                f"{self.checkpoint} is damaged or from another version; start again with another --out"
            ) from None
        return Checkpoint(record, state, found)


@contextmanager
def new_folder(name: str) -> Iterator[Path]:
    """Makes the first of runs/NAME, runs/NAME-2 and so on that is free, and removes it if it stays empty."""
    stem = re.sub(r"[^\w-]+", "-", name).strip("-")[:80]
    with _writing_to(runs := Path("runs")):
        runs.mkdir(exist_ok=True)
        for number in itertools.count(1):
            path = runs / (stem if number == 1 else f"{stem}-{number}")
            with suppress(FileExistsError):
                path.mkdir(parents=True)
                break
    try:
        yield path
    finally:
        with suppress(OSError):
            path.rmdir()
            runs.rmdir()


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror}); choose another --out") from None
