"""A reproduction's folder: its budget, a folder for each finished job, and the report."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from certkit.errors import InputError
from certkit.files import PathLike, read_bytes, require_writable, write_atomically
from certkit.load import load_model
from certkit.model import Model
from certkit_controllers.reproduction.plan import Budget, Experiment
from certkit_controllers.reproduction.work import MODEL, RECORD, ExperimentRecord

MAX_RECORD_BYTES = 2**27


class _Marker(BaseModel):
    format: Literal[1] = 1
    budget: Budget


class Folder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._marker = self.path / "reproduction.json"

    def open(self, budget: Budget, force: bool) -> None:
        """Refuses a folder that holds other files, and without `force` the report of another budget."""
        require_writable(self._marker, overwrite=True)
        if self._marker.exists():
            try:
                earlier = _Marker.model_validate_json(read_bytes(self._marker, MAX_RECORD_BYTES)).budget
            except ValidationError:
                raise InputError(
                    f"{self._marker} is damaged or from another version; choose another --out"
                ) from None
            changed = [(name, value) for name, value in earlier if value != getattr(budget, name)]
            if changed and not force:
                raise InputError(
                    f"the reproduction in {self.path} has {changed[0][0]} = {changed[0][1]}; repeat its "
                    "options, choose another --out, or replace its report with --force"
                )
        elif self.path.is_dir() and any(not name.startswith(".") for name in os.listdir(self.path)):
            raise InputError(f"{self.path} holds other files; name a new or empty folder with --out")
        self.write({self._marker.name: _Marker(budget=budget).model_dump_json(indent=1).encode()})

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            write_atomically(self.path / name, content, overwrite=True)

    def save(self, job: Experiment, files: Mapping[str, bytes]) -> None:
        """The record goes last, since it marks the job as done."""
        self.write({f"jobs/{job.key}/{name}": files[name] for name in sorted(files, key=RECORD.__eq__)})

    def outcome(self, job: Experiment) -> ExperimentRecord | None:
        path = self.path / "jobs" / job.key / RECORD
        if not (path.exists() and path.with_name(MODEL).exists()):
            return None
        try:
            return ExperimentRecord.model_validate_json(read_bytes(path, MAX_RECORD_BYTES))
        except ValidationError:
            raise InputError(f"{path} is damaged; delete it, and that job will run again") from None

    def model(self, job: Experiment) -> Model:
        return load_model(self.path / "jobs" / job.key / MODEL)
