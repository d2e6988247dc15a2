"""Models from and to files of either format: a certificate in JSON, or ONNX."""

from __future__ import annotations

import codecs
import os
from dataclasses import replace
from pathlib import Path

from certkit.claims.proof import Proof
from certkit.errors import InputError, require_type
from certkit.files import PathLike
from certkit.float_mode import standard_floats
from certkit.model import Model
from certkit.system.load import load_system
from certkit.system.system import System


@standard_floats
def load_model(
    path: PathLike, system: System | PathLike | None = None, lyapunov: PathLike | None = None
) -> Model:
    """The model in the file `path`. `system` replaces its system, and the ONNX file `lyapunov` its V.

    >>> certkit.load_model("run/model.onnx").system.name
    'pendulum'
    """
    if is_json(path):
        return load_with_proof(path, system, lyapunov)[0]
    from certkit.onnx.model_file import read_model

    return read_model(path, system, lyapunov)


@standard_floats
def load_with_proof(
    path: PathLike, system: System | PathLike | None = None, lyapunov: PathLike | None = None
) -> tuple[Model, Proof | None]:
    """The model and its stored proof. The claim and the proof are dropped if the system or V is another."""
    if is_json(path):
        from certkit.store.certificate_file import read_certificate

        stored, proof = read_certificate(path)
        model = _replaced(stored, path, system, lyapunov)
    else:
        from certkit.onnx.model_file import read_model, read_proof

        model = read_model(path, system, lyapunov)
        if model.claim is None:
            return model, None
        stored, proof = model if system is None else read_model(path), read_proof(path)
    if lyapunov is None and model.system.text == stored.system.text:
        return model, proof
    return replace(model, claim=None), None


@standard_floats
def save_model(
    model: Model, proof: Proof | None, path: PathLike, *, as_onnx: bool | None = None, overwrite: bool = False
) -> None:
    """Stores `model`, its claim and any `proof` at `path`, which must be new unless `overwrite`.

    The file is ONNX if `as_onnx`, or by default if the name says so, and else JSON.

    >>> certkit.save_model(model, None, "model.json")
    """
    require_type(model, Model, "the model", "give a certkit.Model, such as result.model")
    require_type(proof, Proof | None, "the proof", "give result.proof, or None")
    require_type(path, str | os.PathLike, "a model's file", "give its path")
    if Path(path).suffix.lower() == ".onnx" if as_onnx is None else as_onnx:
        from certkit.onnx.model_file import write_model

        write_model(model, path, proof=proof, overwrite=overwrite)
    else:
        from certkit.store.certificate_file import write_certificate

        write_certificate(model, proof, path, overwrite=overwrite)


def is_json(path: PathLike) -> bool:
    require_type(path, str | os.PathLike, "a model's file", "give its path")
    suffix = Path(path).suffix.lower()
    if suffix == ".toml":
        raise InputError(f"{path}: a system file is not a model; give it with --system")
    if suffix == ".json" or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return suffix == ".json"
    with open(path, "rb") as file:
        return file.read(64).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def _replaced(
    model: Model, path: PathLike, system: System | PathLike | None, lyapunov: PathLike | None
) -> Model:
    if system is not None:
        model = model.on(load_system(system), str(path))
    if lyapunov is not None:
        from certkit.onnx.model_file import read_lyapunov

        model = replace(model, certificate=read_lyapunov(lyapunov, model.system))
    return model
