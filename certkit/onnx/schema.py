"""ONNX's message classes, without the rest of its package.

Importing `onnx` imports ml_dtypes, which takes 0.4 s: longer than most proofs. The classes come from one
generated module that needs only protobuf, and are the very same ones that `onnx` exports.
"""

from __future__ import annotations

import importlib
import importlib.util
from importlib.machinery import PathFinder
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["AttributeProto", "ModelProto", "NodeProto", "TensorProto"]


def _generated_module() -> ModuleType:
    package = importlib.util.find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    if not spec or not spec.loader:
        return importlib.import_module("onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import AttributeProto, ModelProto, NodeProto, TensorProto
else:
    _module = _generated_module()
    AttributeProto, ModelProto = _module.AttributeProto, _module.ModelProto
    NodeProto, TensorProto = _module.NodeProto, _module.TensorProto
