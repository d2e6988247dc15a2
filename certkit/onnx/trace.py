"""Runs the nodes of an ONNX graph on tensors of graph nodes."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

from certkit.errors import InputError
from certkit.graph import Node
from certkit.onnx import choices
from certkit.onnx.choices import Choice
from certkit.onnx.elements import HALVES, REALS, check_range, narrows
from certkit.onnx.predicates import Predicate
from certkit.onnx.schema import domain_of, opsets_of, result_type
from certkit.onnx.source import quoted
from certkit.onnx.table import DISCRETE, MOVING, RANDOM, READERS, SINGLE_PRECISION_ONLY
from certkit.onnx.tensor import Refusal, Tensor, check_size, from_array
from certkit.onnx.weights import Weights

MAX_WORK = 2**25
PRODUCER = "certkit"
# Work is counted in stored entries. These are the rough costs of other things, in time or memory.
_COMPUTED_ENTRY, _GRAPH_NODE, _EXTRA_PIECE, _CHOICE = 4, 300, 2000, 300
# The reference evaluator spends this much on each entry of these operators' inputs.
_SLOW = {"Conv": 16, "Einsum": 16, "Erf": 8, "Gelu": 8, "ScatterElements": 64, "ScatterND": 64}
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
    """`own` says that certkit wrote the file. `types` has the element type of each value traced so far."""

    def __init__(self, message: ModelProto, path: Path) -> None:
        body = message.graph
        self.path, self.own = path, message.producer_name == PRODUCER
        self.weights = Weights(message, path.parent)
        self.stored = {tensor.name: tensor for tensor in body.initializer}
        self.inputs = {given.name: given for given in body.input if given.name not in self.stored}
        self.outputs = [output.name for output in body.output]
        self.types = {name: given.type.tensor_type.elem_type for name, given in self.inputs.items()}
        self.types |= {name: tensor.data_type for name, tensor in self.stored.items()} | {"": 0}
        self.most_work = self._work = 0
        self._nodes = list(body.node)
        self._loaded: dict[str, Any] = {}
        self._counted: set[Node] = set()
        self._halved: set[str] = set()
        self._local = {function.name for function in message.functions}
        self._computed_on = {
            name for node in self._nodes if node.op_type not in SINGLE_PRECISION_ONLY for name in node.input
        }
        with blamed_on(str(path)):
            self.opsets = opsets_of(message)
        names = [tensor.name for tensor in body.initializer]
        names += [tensor.values.name for tensor in body.sparse_initializer]
        names += [given.name for given in body.input if given.name not in self.stored]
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

    def run(self, output: str, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        """By name, the inputs and each value computed on the way to `output`, a `Tensor` or a `Choice`."""
        values: dict[str, Any] = dict(inputs)
        self._work, self._counted = 0, set()
        for node in self.nodes_for(output):
            with blamed_on(self.place(node)):
                args = [self._value(name, values) for name in node.input]
                kind = result_type(node, self.opsets, [self.types[name] for name in node.input])
                for name, result in zip(node.output, self._apply(node, args, kind), strict=False):
                    if name:
                        values[name], self.types[name] = self._checked(result, kind), kind
        with blamed_on(f"{self.path}: output {quoted(output)}"):
            values[output] = self._value(output, values)
            if not isinstance(values[output], Tensor | Choice):
                raise Refusal(
                    "it is made of truth values or fixed integers; give real numbers, or an ArgMax along the "
                    "axis of the actions"
                )
        return values

    def numbers(self, name: str) -> Any:
        return self.weights.numbers(self.stored[name])

    def is_exact(self, node: NodeProto) -> bool:
        """Whether it only has single precision to suit onnxruntime, in a file that certkit wrote."""
        if not self.own or node.op_type != "Cast":
            return self.own and node.op_type in SINGLE_PRECISION_ONLY
        narrowed = self.types[node.input[0]] == TensorProto.DOUBLE and node.output[0] not in self._computed_on
        return narrowed and [a.i for a in node.attribute] == [TensorProto.FLOAT]

    def place(self, node: NodeProto) -> str:
        return f"{self.path}: {_operator(node)} node {_label(node)}"

    def _check_supported(self, node: NodeProto, output: str) -> None:
        name = _operator(node)
        if name in RANDOM:
            raise InputError(
                f"{self.place(node)} makes the output {quoted(output)} random; export the deterministic "
                "policy, or name another output under [policy] in the system file"
            )
        if name not in READERS or node.op_type in self._local:
            remedy = (
                "choose a discrete action with ArgMax"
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
        if name not in self.stored:
            raise Refusal(
                f"it needs {quoted(name)}, which no weight, input or earlier supported output gives"
            )
        if name not in self._loaded:
            self._loaded[name] = self._charged(from_array(self.numbers(name)))
        return self._loaded[name]

    def _apply(self, node: NodeProto, args: list[Any], kind: int) -> tuple[Any, ...]:
        if node.op_type == "Cast" and self.is_exact(node):
            return (args[0],)
        self._check_not_quantised(node, args, kind)
        reader = READERS[_operator(node)]
        parameters = _signature(reader).parameters
        types = tuple(self.types[name] for name in node.input)
        context = {"opset": self.opsets[""], "outputs": len(node.output), "types": types}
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
            self._spend(
                _GRAPH_NODE
                + entries * (_CHOICE if isinstance(arg, Predicate | Choice) else _SLOW.get(node.op_type, 1))
            )
        if any(isinstance(arg, Choice) for arg in args):
            result = choices.read(_operator(node), reader, args, kind, attributes)
        else:
            result = reader(*args, **attributes)
        return result if isinstance(result, tuple) else (result,)

    def _check_not_quantised(self, node: NodeProto, args: list[Any], kind: int) -> None:
        """A cast to half precision and back, with no arithmetic between, is there only for its rounding."""
        halved = not self._halved.isdisjoint(node.input[: 1 if node.op_type == "CastLike" else None])
        if node.op_type in ("Cast", "CastLike") and kind in REALS and isinstance(args[0], Tensor):
            source = self.types[node.input[0]]
            if halved and kind != source:
                raise Refusal(
                    "it undoes a cast of the state to half precision, which leaves a staircase; "
                    "export the network without these casts"
                )
            if halved or (kind in HALVES and narrows(source, kind) and not args[0].is_constant):
                self._halved.add(node.output[0])
        elif halved and node.op_type in MOVING:
            self._halved.update(filter(None, node.output))

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.name not in ("min", "max", "value_float") and not math.isfinite(attribute.f):
            raise Refusal(f"its attribute {quoted(attribute.name)} is NaN or infinite; export it again")
        if attribute.type == AttributeProto.TENSOR:
            return from_array(self.weights.numbers(attribute.t))
        if attribute.type == AttributeProto.STRING:
            check_size([len(attribute.s)], 256)
            return attribute.s.decode()
        if attribute.type in (AttributeProto.FLOAT, AttributeProto.INT):
            return attribute.f if attribute.type == AttributeProto.FLOAT else attribute.i
        if attribute.type in (AttributeProto.FLOATS, AttributeProto.INTS):
            check_size([len(attribute.floats) + len(attribute.ints)], 2**16)
            return list(attribute.floats if attribute.type == AttributeProto.FLOATS else attribute.ints)
        raise Refusal(f"its attribute {quoted(attribute.name)} is of an unsupported type")

    def _checked(self, value: Any, kind: int) -> Any:
        if isinstance(value, Tensor) != (kind in REALS):
            raise Refusal("it is not supported on integers; compute it in floating point")
        if isinstance(value := self._charged(value), Choice):
            check_range(value.table, kind)
        elif isinstance(value, np.ndarray):
            check_range(value, kind)
            return value.astype(bool if kind == TensorProto.BOOL else np.int64, copy=False)
        return value

    def _charged(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            self._spend(value.size + (len(value.sources) - 1) * _EXTRA_PIECE)
            self._charge_nodes(list(value.sources))
            return value
        if isinstance(value, Choice):
            self._spend(value.table.size + value.which.size * _CHOICE)
            self._charge_nodes([decision.chosen for decision in value.decisions])
            return value
        if not isinstance(value, Predicate):
            value = np.asarray(value)
            if value.dtype.kind not in "iub":
                raise Refusal("its inputs are missing or of the wrong type")
        check_size(value.shape)
        self._spend(math.prod(value.shape))
        return value

    def _charge_nodes(self, waiting: list[Node]) -> None:
        while waiting:
            if (node := waiting.pop()) not in self._counted:
                self._counted.add(node)
                waiting.extend(node.args)
                self._spend(_GRAPH_NODE + node.size * (1 if node.op == "constant" else _COMPUTED_ENTRY))

    def _spend(self, amount: int) -> None:
        self._work += amount
        self.most_work = max(self.most_work, self._work)
        if self._work > MAX_WORK:
            raise TooLarge(f"{self.path} computes too many values to be read; use a smaller network")


def _operator(node: NodeProto) -> str:
    name = f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type
    return str(name)


def _label(node: NodeProto) -> str:
    return quoted(node.name or next(iter(node.output), ""))
