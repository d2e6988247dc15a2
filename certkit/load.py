"""Models from and to files of either format: a certificate in JSON, or ONNX."""

from __future__ import annotations

import codecs
import os
from dataclasses import replace
from pathlib import Path

from certkit.claim import Proof
from certkit.errors import InputError
from certkit.files import PathLike
from certkit.float_mode import standard_floats
from certkit.model import Model
from certkit.system.load import load_system
from certkit.system.system import System


@standard_floats
def load_model(
    path: PathLike, system: System | PathLike | None = None, lyapunov: PathLike | None = None
) -> Model:
    """The model in a file. `system` replaces its system, and the ONNX file `lyapunov` its V."""
    if _is_json(path):
        return load_with_proof(path, system, lyapunov)[0]
    from certkit.onnx.model_file import read_model

    return read_model(path, system, lyapunov)


@standard_floats
def load_with_proof(
    path: PathLike, system: System | PathLike | None = None, lyapunov: PathLike | None = None
) -> tuple[Model, Proof | None]:
    """The model and its stored proof. The claim and the proof are dropped if the system or V is another."""
    if _is_json(path):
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
    """Store the model, its claim and the proof: by default as ONNX if the name says so, and else as JSON."""
    if Path(path).suffix.lower() == ".onnx" if as_onnx is None else as_onnx:
        from certkit.onnx.model_file import write_model

        write_model(model, path, proof=proof, overwrite=overwrite)
    else:
        from certkit.store.certificate_file import write_certificate

        write_certificate(model, proof, path, overwrite=overwrite)


def _is_json(path: PathLike) -> bool:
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
        old, new = model.system, load_system(system)
        if (old.state_names, old.input_names) != (new.state_names, new.input_names):
            raise InputError(
                f"{path} is for the states {old.state_names} and inputs {old.input_names}, but {new.name!r} "
                f"has {new.state_names} and {new.input_names}; use the same names, in the same order"
            )
        model = replace(model, system=new)
    if lyapunov is not None:
        from certkit.onnx.model_file import read_lyapunov

        model = replace(model, certificate=read_lyapunov(lyapunov, model.system))
    return model
