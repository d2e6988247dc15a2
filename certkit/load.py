"""Models from and to files of either format: a certificate in JSON, or ONNX."""

import codecs
import os
from dataclasses import replace
from pathlib import Path

from certkit.certificate import Certificate
from certkit.claims.proof import Proof
from certkit.errors import InputError, require_type
from certkit.files import PathLike
from certkit.float_mode import standard_floats
from certkit.model import Model
from certkit.system.load import formula_for_v, load_system
from certkit.system.system import System


@standard_floats
def load_model(
    path: PathLike | None, system: System | PathLike | None = None, lyapunov: PathLike | None = None
) -> Model:
    """The model in the file `path`. `system` replaces its system, and `lyapunov` its V.

    That is an ONNX file, or a formula. `path` is None for a system with no inputs, or a formula for them.

    >>> certkit.load_model("run/model.onnx", lyapunov="theta^2 + omega^2").system.name
    'pendulum'
    """
    require_type(lyapunov, str | os.PathLike | None, "V", "give a formula, or an ONNX file")
    if path is None:
        if system is None:
            raise InputError("there is no model and no system; name one with --system")
        model = Model.of_formulas(load_system(system))
    elif is_json(path):
        return _with_proof_in_json(path, system, lyapunov)[0]
    else:
        from certkit.onnx.model_file import read_model

        model = read_model(path, system, with_v=lyapunov is None)
    return _with_v(model, lyapunov)


@standard_floats
def load_with_proof(
    path: PathLike | None, system: System | PathLike | None = None, lyapunov: PathLike | None = None
) -> tuple[Model, Proof | None]:
    """The model and its stored proof. The claim and the proof are dropped if the system or V is another."""
    if path is not None and is_json(path):
        return _with_proof_in_json(path, system, lyapunov)
    model = load_model(path, system, lyapunov)
    if path is None or model.claim is None:
        return model, None
    from certkit.onnx.model_file import read_proof

    return model, read_proof(path)


@standard_floats
def save_model(
    model: Model, proof: Proof | None, path: PathLike, *, as_onnx: bool | None = None, overwrite: bool = False
) -> None:
    """Stores `model`, its claim and any `proof` at `path`, which must be new unless `overwrite`.

    The file is ONNX if `as_onnx`, or by default if the name says so, and else JSON. A proof's large trees go
    into files beside it, whose names end in .proof.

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


def _with_proof_in_json(
    path: PathLike, system: System | PathLike | None, lyapunov: PathLike | None
) -> tuple[Model, Proof | None]:
    from certkit.store.certificate_file import read_certificate

    stored, proof = read_certificate(path)
    model = _with_v(stored if system is None else stored.on(load_system(system), str(path)), lyapunov)
    return model, proof if model.claim is stored.claim else None


def _with_v(model: Model, lyapunov: PathLike | None) -> Model:
    if lyapunov is None:
        return model
    if isinstance(lyapunov, str) and not (os.path.exists(lyapunov) or lyapunov.lower().endswith(".onnx")):
        return replace(
            model, certificate=Certificate(formula_for_v(model.system, lyapunov), "formula"), claim=None
        )
    from certkit.onnx.model_file import read_lyapunov

    return replace(model, certificate=read_lyapunov(lyapunov, model.system), claim=None)
