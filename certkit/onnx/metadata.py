"""What a file that certkit wrote says about itself. None of it changes the function that is read."""

import json
from pathlib import Path
from typing import Any

from onnx import ModelProto

from certkit.claims import Claim
from certkit.claims.proof import Proof
from certkit.errors import InputError
from certkit.model import Model
from certkit.onnx.source import quoted
from certkit.store import records
from certkit.store.record import REMEDY
from certkit.store.subdivision_record import folder_of
from certkit.system.load import parse_system
from certkit.system.system import System

FORMAT, _READABLE = "2", ("1", "2")  # Format 1 lacks only some fields of a proof.
_PREFIX = "certkit."


def describe(model: Model, proof: Proof | None) -> dict[str, str]:
    system = model.system
    fields = {
        "format": FORMAT,
        "wired": "true",
        "system": system.text,
        "states": json.dumps(system.model_input_names),
        "inputs": json.dumps(system.input_names),
    }
    if model.certificate:
        fields["certificate"] = model.certificate.kind
    if model.claim:
        fields["claim"] = json.dumps(records.claim_to_json(model.claim))
    if proof:
        fields["proof"] = json.dumps(records.proof_to_json(proof))
    return {_PREFIX + key: value for key, value in fields.items()}


class Metadata:
    """`wired` means that the file reads the raw state and gives the plant's inputs: `[policy]` is spent."""

    def __init__(self, message: ModelProto, path: Path) -> None:
        self._path = path
        self._fields: dict[str, str] = {}
        for entry in message.metadata_props:
            if isinstance(entry.key, str) and entry.key.startswith(_PREFIX):
                key = entry.key.removeprefix(_PREFIX)
                if key in self._fields or not isinstance(entry.value, str):
                    raise self._damaged(key)
                self._fields[key] = entry.value
        self.wired = bool(self._fields)
        if self.wired and (version := self._field("format")) not in _READABLE:
            raise InputError(f"{path} is in format {quoted(version)}, and this is {FORMAT}; upgrade certkit")
        if self.wired and self._field("wired") != "true":
            raise self._damaged("wired")

    def system(self) -> System:
        if not self.wired:
            raise InputError(f"{self._path} does not say which system it is for; give one with --system")
        return parse_system(self._field("system"), f"{self._path} (embedded system)", stored=True)

    def check_names(self, system: System) -> None:
        for key, names in (("states", system.model_input_names), ("inputs", system.input_names)):
            if self.wired and (stored := self._json(key)) != names:
                raise InputError(
                    f"{self._path} was made for the {key} {quoted(stored)}, but {system.name!r} has {names}; "
                    "use a system with the same names in the same order"
                )

    def certificate_kind(self) -> str:
        kind = self._fields.get("certificate", "imported")
        if not kind.isprintable() or len(kind) > 200:
            raise self._damaged("certificate")
        return kind

    def claim(self) -> Claim | None:
        if "claim" not in self._fields:
            return None
        return records.claim_from_json(self._json("claim"), f"{self._path} (stored claim)")

    def proof(self) -> Proof | None:
        if "proof" not in self._fields:
            return None
        return records.proof_from_json(
            self._json("proof"), f"{self._path} (stored proof)", folder_of(self._path)
        )

    def _field(self, key: str) -> str:
        if key not in self._fields:
            raise self._damaged(key)
        return self._fields[key]

    def _json(self, key: str) -> Any:
        return records.parse_json(self._field(key), f"{self._path} ({_PREFIX}{key})")

    def _damaged(self, key: str) -> InputError:
        return InputError(
            f"{self._path}: the metadata {quoted(_PREFIX + key)} is missing or damaged; {REMEDY}"
        )
