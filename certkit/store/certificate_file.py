"""The certificate JSON: a model with its claim and its proof."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from certkit.certificate import Certificate
from certkit.claims.proof import Proof
from certkit.errors import InputError
from certkit.files import read_text, require_writable, write_atomically
from certkit.float_mode import standard_floats
from certkit.graph import Node
from certkit.model import Model
from certkit.store import records
from certkit.store.graph_record import GraphRecord, graph_from_records, graph_to_json
from certkit.store.record import REMEDY, DamagedError, Record
from certkit.store.records import ClaimRecord, ProofRecord
from certkit.store.subdivision_record import folder_of, write_side_files
from certkit.store.whole import Whole, as_whole
from certkit.system.load import parse_system

FORMAT = 2
MAX_FILE_BYTES = 1 << 28


class LyapunovRecord(Record):
    kind: str = Field(max_length=200, description="Describes V to users. No proof depends on it.")
    V: GraphRecord


class CertificateFile(Record):
    """A system, a controller and a certificate, with what is claimed of them and its proof."""

    format: Whole[Literal[1, 2]]
    sha256: str | None = Field(description="The hash of everything else; null in a file edited on purpose.")
    claim: ClaimRecord | None
    states: list[str] = Field(fail_fast=True)
    inputs: list[str] = Field(fail_fast=True)
    system: str = Field(description="The system file, as TOML.")
    controller: GraphRecord | None = Field(description="The plant's input, clipping included.")
    certificate: LyapunovRecord | None
    proof: ProofRecord | None


def schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **CertificateFile.model_json_schema()}


def content_hash(document: dict[str, Any]) -> str:
    """The same for every spelling of the same contents: layout, key order, 1 or 1.0."""
    contents = _as_doubles({key: value for key, value in document.items() if key != "sha256"})
    return hashlib.sha256(json.dumps(contents, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _as_doubles(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_doubles(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_as_doubles(entry) for entry in value]
    return value + 0.0 if type(value) in (int, float) else value


def write_certificate(
    model: Model, proof: Proof | None, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Stores `model`, its claim included, and the proof of that claim."""
    data = certificate_text(model, proof).encode()
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path}: the certificate would exceed {MAX_FILE_BYTES >> 20} MiB; store it as ONNX")
    require_writable(path, overwrite=overwrite)
    write_side_files(proof, path)
    write_atomically(path, data, overwrite=overwrite)


@standard_floats
def certificate_text(model: Model, proof: Proof | None) -> str:
    system, certificate = model.system, model.certificate

    def stored(output: Node) -> list[dict[str, Any]]:
        return graph_to_json(system.domain.of_model_input([output])[1][0])

    document = {
        "format": FORMAT,
        "sha256": None,
        "claim": model.claim and records.claim_to_json(model.claim),
        "states": system.model_input_names,
        "inputs": system.input_names,
        "system": system.text,
        "controller": model.controller and stored(system.clip(model.controller)),
        "certificate": certificate and {"kind": certificate.kind, "V": stored(certificate.value)},
        "proof": proof and records.proof_to_json(proof),
    }
    document["sha256"] = content_hash(document)
    return _layout(document, "") + "\n"


def _layout(value: Any, margin: str) -> str:
    """JSON with a line for each field and each node, but not for each number."""
    inner = margin + "  "
    if isinstance(value, dict) and value and "op" not in value:
        lines = [f"{inner}{json.dumps(key)}: {_layout(entry, inner)}" for key, entry in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{margin}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _layout(entry, inner) for entry in value) + f"\n{margin}]"
    return json.dumps(value, allow_nan=False)


def read_certificate(path: str | os.PathLike[str]) -> tuple[Model, Proof | None]:
    """The stored model and proof. Nothing about the claim is checked here but its form."""
    return parse_certificate(read_text(path, MAX_FILE_BYTES), str(path), folder_of(path))


@standard_floats
def parse_certificate(text: str, origin: str, folder: Path = Path()) -> tuple[Model, Proof | None]:
    document = records.parse_json(text, origin)
    _check_format(document, origin)
    file = records.validated(CertificateFile, document, origin)
    if file.sha256 not in (None, content_hash(document)):
        raise DamagedError(
            f"{origin}: the contents do not match their hash, so the file was changed after it was written; "
            'restore it, or set "sha256" to null if the change is meant'
        )
    proof = records.proof_from_json(document["proof"], origin, folder) if file.proof else None
    return _model(file, document["claim"], origin), proof


def _check_format(document: Any, origin: str) -> None:
    if not isinstance(document, dict) or not {"format", "system"} <= document.keys() or "status" in document:
        raise InputError(f"{origin}: this JSON is not a certificate; write one with `certkit verify --out`")
    if type(as_whole(document["format"])) is int and document["format"] > FORMAT:
        raise InputError(f"{origin}: its format is newer than {FORMAT}, which this reads; upgrade certkit")


def _model(file: CertificateFile, stored_claim: Any, origin: str) -> Model:
    system = parse_system(file.system, f"the system in {origin}", stored=True)
    if (file.states, file.inputs) != (system.model_input_names, system.input_names):
        raise InputError(f"{origin}: its state or input names are not its system's, in order; {REMEDY}")
    claim = records.claim_from_json(stored_claim, origin) if file.claim else None
    if claim and claim.has_region and len(claim.centre) != len(system.states):
        raise InputError(f"{origin}: the claim's equilibrium needs one entry for each state; {REMEDY}")
    controller = certificate = None
    if file.controller:
        controller = graph_from_records(file.controller, system.model_input, f"{origin}: the controller")
    if file.certificate:
        value = graph_from_records(file.certificate.V, system.model_input, f"{origin}: V")
        certificate = Certificate(value, file.certificate.kind)
    try:
        return Model(system, controller, certificate, claim)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
