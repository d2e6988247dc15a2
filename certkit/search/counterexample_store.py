"""The counter-example store: states at which an earlier certificate failed."""

import os
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, FiniteFloat, NonNegativeInt, ValidationError

from certkit.errors import InputError
from certkit.files import locked, read_text, write_atomically
from certkit.graph import Array
from certkit.system.system import System

MAX_BYTES = 64 * 2**20
_LOCK_SECONDS = 60
NEAR = 1e-4  # States closer than this share of the box, along every axis, count as one.


class StoredCounterexample(BaseModel):
    """`round` is the training round that found it, and 0 outside training."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    state: tuple[FiniteFloat, ...]
    condition: str
    round: NonNegativeInt = 0


class _Contents(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1]
    states: list[str]
    counterexamples: list[StoredCounterexample]


class CounterexampleStore:
    """Kept in the JSON file at `path`, which is made on the first `add`; in memory where `path` is None.

    Processes may share the file: each `add` first takes in what the others have stored.
    """

    def __init__(self, path: str | Path | None, system: System) -> None:
        self.path = None if path is None else Path(path)
        self.system = system
        self.entries = self._read(self.path) if self.path and self.path.exists() else []

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def states(self) -> Array:
        """A row for each counter-example, oldest first."""
        return np.array([entry.state for entry in self.entries]).reshape(-1, len(self.system.states))

    def add(self, state: ArrayLike, condition: str, round: int = 0) -> bool:
        """Stores the state unless a near-duplicate is there already, and says whether it did."""
        point = np.asarray(state, dtype=np.float64)
        if point.shape != (len(self.system.states),):
            raise ValueError(f"a state of shape {point.shape} for {len(self.system.states)} states")
        entry = StoredCounterexample(state=point.tolist(), condition=condition, round=round)
        if self.path is None:
            return self._append(entry)
        file = Path(os.path.realpath(self.path))
        busy = f"{self.path}: another process keeps it locked; end that one, or name another file"
        with locked(file.with_name(f".{file.name}.lock"), _LOCK_SECONDS, busy):
            stored = self._read(self.path) if file.exists() else []
            self.entries = list(dict.fromkeys([*stored, *self.entries]))
            if is_new := self._append(entry):
                contents = _Contents(format=1, states=self.system.state_names, counterexamples=self.entries)
                write_atomically(self.path, contents.model_dump_json(indent=1).encode(), overwrite=True)
        return is_new

    def _append(self, entry: StoredCounterexample) -> bool:
        if (np.abs(self.states - entry.state) <= NEAR * np.ptp(self.system.box, axis=1)).all(axis=1).any():
            return False
        self.entries.append(entry)
        return True

    def _read(self, path: Path) -> list[StoredCounterexample]:
        try:
            contents = _Contents.model_validate_json(read_text(path, MAX_BYTES))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the file"
            raise InputError(
                f"{path} is not a store of counter-examples ({place}: {first['msg']}); name a new file"
            ) from None
        names = self.system.state_names
        if contents.states != names:
            raise InputError(
                f"{path} holds the states {contents.states}, but {self.system.name!r} has {names}; "
                "name a new file for this system"
            )
        if any(len(entry.state) != len(names) for entry in contents.counterexamples):
            raise InputError(f"{path} has a counter-example without {len(names)} entries; remove that one")
        return contents.counterexamples
