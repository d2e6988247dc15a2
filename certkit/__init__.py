"""Proves where a neural controller is stable. docs/api.md describes these names.

Each is imported on first use, so that a program pays for numba, torch or sympy only if it needs them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from certkit.c_export import export_c as export_c
    from certkit.certificate import Certificate as Certificate
    from certkit.certificate.quadratic import quadratic as quadratic
    from certkit.checker.check import Verdict as Verdict
    from certkit.checker.check import check as check
    from certkit.claims import Claim as Claim
    from certkit.claims.proof import Proof as Proof
    from certkit.errors import InputError as InputError
    from certkit.evaluation import Evaluation as Evaluation
    from certkit.evaluation import evaluate as evaluate
    from certkit.load import load_model as load_model
    from certkit.load import save_model as save_model
    from certkit.model import Model as Model
    from certkit.onnx.from_torch import model_from_torch as model_from_torch
    from certkit.plot import write_plot as write_plot
    from certkit.query import Progress as Progress
    from certkit.result import Counterexample as Counterexample
    from certkit.result import Result as Result
    from certkit.result import Status as Status
    from certkit.result import Volume as Volume
    from certkit.smt.symbolic import model_to_sympy as model_to_sympy
    from certkit.system.from_sympy import system_from_sympy as system_from_sympy
    from certkit.system.load import builtin_names as builtin_names
    from certkit.system.load import load_system as load_system
    from certkit.system.load import parse_system as parse_system
    from certkit.system.system import System as System
    from certkit.training.certify import certify as certify
    from certkit.training.loop import Run as Run
    from certkit.training.loop import train as train
    from certkit.training.trainer import Round as Round
    from certkit.training.trainer import Settings as Settings
    from certkit.training.trainer import Trainer as Trainer
    from certkit.verification import verify as verify

_NAMES_BY_MODULE = {
    "c_export": "export_c",
    "certificate": "Certificate quadratic",
    "training.certify": "certify",
    "checker.check": "Verdict check",
    "claims": "Claim",
    "claims.proof": "Proof",
    "errors": "InputError",
    "evaluation": "Evaluation evaluate",
    "load": "load_model save_model",
    "model": "Model",
    "onnx.from_torch": "model_from_torch",
    "plot": "write_plot",
    "verification": "verify",
    "query": "Progress",
    "result": "Counterexample Result Status Volume",
    "smt.symbolic": "model_to_sympy",
    "system.from_sympy": "system_from_sympy",
    "system.load": "builtin_names load_system parse_system",
    "system.system": "System",
    "training.loop": "Run train",
    "training.trainer": "Round Settings Trainer",
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'certkit' has no attribute {name!r}")
    from certkit.float_mode import standard_floats

    return getattr(standard_floats(import_module)(f"certkit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
