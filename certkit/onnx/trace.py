"""Runs the nodes of an ONNX graph on tensors of graph nodes."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from certkit.errors import InputError
from certkit.graph import Node
from certkit.onnx.conditions import Condition
from certkit.onnx.schema import AttributeProto, ModelProto, NodeProto
from certkit.onnx.source import quoted, tensor_value
from certkit.onnx.table import DISCRETE, RANDOM, READERS
from certkit.onnx.tensor import Refusal, Tensor, check_size

MAX_WORK = 2**25
_OLDEST_OPSET = 6
# Work is counted in stored entries. These are the rough costs of other things, in time or memory.
_COMPUTED_ENTRY, _GRAPH_NODE, _EXTRA_PIECE, _CHOICE = 4, 300, 2000, 300
# What numpy and the readers raise when they are given the wrong shapes or kinds of value.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)

_signature = cache(inspect.signature)


class TooLarge(InputError):
    """The trace was given up, so nothing is known about the network."""


@contextmanager
def blamed_on(place: str) -> Iterator[None]:
    """Turns a failure to read one operation into a message that says where it is."""
    try:
        yield
    except InputError:
        raise
    except Refusal as refusal:
        raise InputError(f"{place}: {refusal}") from None
    except _MALFORMED as error:
        detail = " ".join(str(error).split())[:120]
        raise InputError(f"{place} is malformed ({detail}); export the network again") from None


class Tracer:
    def __init__(self, message: ModelProto, path: Path) -> None:
        self.path = path
        self._nodes = list(message.graph.node)
        self._stored = {tensor.name: tensor for tensor in message.graph.initializer}
        self._loaded: dict[str, Any] = {}
        self._counted: set[Node] = set()
        self._work = 0
        self._local = {function.name for function in message.functions}
        self.inputs = {given.name: given for given in message.graph.input if given.name not in self._stored}
        self.outputs = [output.name for output in message.graph.output]
        versions = {entry.version for entry in message.opset_import if entry.domain in ("", "ai.onnx")}
        if len(versions) != 1 or min(versions) < _OLDEST_OPSET:
            raise InputError(f"{path} must declare one opset, {_OLDEST_OPSET} or later; export it again")
        self._opset = min(versions)
        names = [tensor.name for tensor in message.graph.initializer]
        names += [given.name for given in message.graph.input if given.name not in self._stored]
        names += [name for node in self._nodes for name in node.output if name]
        if len(set(names)) < len(names):
            raise InputError(f"{path} gives two values the same name; export it again")

    def nodes_for(self, output: str) -> list[NodeProto]:
        """The nodes that `output` depends on, in order. Only these need to be supported."""
        wanted, chosen = {output}, []
        for node in reversed(self._nodes):
            if not wanted.isdisjoint(node.output):
                wanted.update(name for name in node.input if name)
                chosen.append(node)
        for node in reversed(chosen):
            self._check_supported(node, output)
        return chosen[::-1]

    def run(self, output: str, inputs: Mapping[str, Tensor]) -> Tensor:
        values: dict[str, Any] = dict(inputs)
        self._work, self._counted = 0, set()
        for node in self.nodes_for(output):
            with blamed_on(self._place(node)):
                results = self._apply(node, [self._value(name, values) for name in node.input])
                for name, result in zip(node.output, results, strict=False):
                    values[name] = self._charged(result)
        with blamed_on(f"{self.path}: output {quoted(output)}"):
            result = self._value(output, values)
            if not isinstance(result, Tensor):
                raise Refusal("it is not made of real numbers; a discrete action has no proof here")
        return result

    def _place(self, node: NodeProto) -> str:
        return f"{self.path}: {_operator(node)} node {_label(node)}"

    def _check_supported(self, node: NodeProto, output: str) -> None:
        name = _operator(node)
        if name in RANDOM:
            raise InputError(
                f"{self._place(node)} makes the output {quoted(output)} random; export the deterministic "
                "policy, or name another output under [policy] in the system file"
            )
        if name not in READERS or node.op_type in self._local:
            remedy = (
                "a proof needs a continuous action"
                if name in DISCRETE
                else "see docs/onnx.md for those that are"
            )
            raise InputError(
                f"{self.path}: the operator {quoted(name)} of node {_label(node)} is not supported; {remedy}"
            )

    def _value(self, name: str, values: Mapping[str, Any]) -> Any:
        if not name:
            return None
        if name in values:
            return values[name]
        if name not in self._stored:
            raise Refusal(
                f"it needs {quoted(name)}, which no weight, input or earlier supported output gives"
            )
        if name not in self._loaded:
            self._loaded[name] = self._charged(tensor_value(self._stored[name], self.path.parent))
        return self._loaded[name]

    def _apply(self, node: NodeProto, args: list[Any]) -> tuple[Any, ...]:
        reader = READERS[_operator(node)]
        parameters = _signature(reader).parameters
        context = {"opset": self._opset, "outputs": len(node.output)}
        attributes = {name: value for name, value in context.items() if name in parameters}
        for attribute in node.attribute:
            known = parameters.get(attribute.name)
            if not known or known.kind != known.KEYWORD_ONLY or attribute.name in attributes:
                raise Refusal(f"its attribute {quoted(attribute.name)} is not supported")
            attributes[attribute.name] = self._attribute(attribute)
        if node.op_type == "BatchNormalization" and any(node.output[1:]):
            attributes["training_mode"] = 1  # Before opset 14, only the extra outputs say so.
        for arg in args:
            entries = 0 if arg is None else math.prod(arg.shape)
            self._spend(_GRAPH_NODE + entries * (_CHOICE if isinstance(arg, Condition) else 1))
        result = reader(*args, **attributes)
        return result if isinstance(result, tuple) else (result,)

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return tensor_value(attribute.t, self.path.parent)
        if attribute.type == AttributeProto.STRING:
            check_size([len(attribute.s)], 256)
            return attribute.s.decode()
        if attribute.type in (AttributeProto.FLOAT, AttributeProto.INT):
            return attribute.f if attribute.type == AttributeProto.FLOAT else attribute.i
        if attribute.type in (AttributeProto.FLOATS, AttributeProto.INTS):
            check_size([len(attribute.floats) + len(attribute.ints)], 2**16)
            return list(attribute.floats if attribute.type == AttributeProto.FLOATS else attribute.ints)
        raise Refusal(f"its attribute {quoted(attribute.name)} is of an unsupported type")

    def _charged(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            self._spend(value.size + (len(value.sources) - 1) * _EXTRA_PIECE)
            waiting = list(value.sources)
            while waiting:
                if (node := waiting.pop()) not in self._counted:
                    self._counted.add(node)
                    waiting.extend(node.args)
                    self._spend(_GRAPH_NODE + node.size * (1 if node.op == "constant" else _COMPUTED_ENTRY))
            return value
        if not isinstance(value, Condition):
            value = np.asarray(value)
            if value.dtype.kind not in "iub":
                raise Refusal("its inputs are missing or of the wrong type")
        check_size(value.shape)
        self._spend(math.prod(value.shape))
        return value

    def _spend(self, amount: int) -> None:
        self._work += amount
        if self._work > MAX_WORK:
            raise TooLarge(f"{self.path} computes too many values to be read; use a smaller network")


def _operator(node: NodeProto) -> str:
    name = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    return str(name)


def _label(node: NodeProto) -> str:
    return quoted(node.name or next(iter(node.output), ""))
