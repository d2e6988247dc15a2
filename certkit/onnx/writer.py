"""From graphs to an ONNX graph that stock onnxruntime runs, and that reads back as the same nodes.

Every value is a matrix of doubles: [N, size] where it depends on the state, and [1, size] where not.
"""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from certkit import graph
from certkit.graph import Node
from certkit.onnx.predicates import arctangent_by_cases
from certkit.onnx.table import SINGLE_PRECISION_ONLY
from certkit.onnx.trace import PRODUCER

OPSET, IR_VERSION = 17, 8
_DIGIT_BITS = 52


def build_message(x: Node, outputs: Mapping[str, Node]) -> onnx.ModelProto:
    writer = _Writer(x)
    for name, node in outputs.items():
        value = writer.batched(node, writer.write(node))
        writer.nodes.append(helper.make_node("Cast", [value], [name], f"to_{name}", to=TensorProto.FLOAT))

    def declared(name: str, node: Node) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", node.size])

    results = [declared(name, node) for name, node in outputs.items()]
    body = helper.make_graph(writer.nodes, "certkit", [declared("x", x)], results, writer.tensors)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(body, producer_name=PRODUCER, opset_imports=opsets, ir_version=IR_VERSION)


class _Writer:
    def __init__(self, x: Node) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []
        self._names = {x: self._emit("Cast", "x", to=TensorProto.DOUBLE)}
        self._batch_shape = ""

    def write(self, output: Node) -> str:
        for node in graph.topological([output]):
            # A constant is stored when it is first used, in the shape that its use needs.
            if node not in self._names and node.op != "constant":
                self._names[node] = self._translate(node)
        return self._name(output)

    def batched(self, node: Node, name: str) -> str:
        if not node.is_constant:
            return name
        if not self._batch_shape:
            rows = self._emit("Shape", "x", end=1)
            self._batch_shape = self._emit("Concat", rows, self._store([1], np.int64), axis=0)
        return self._emit("Expand", name, self._batch_shape)

    def _name(self, node: Node) -> str:
        if node not in self._names:
            self._names[node] = self._store(node.data[None])
        return self._names[node]

    def _translate(self, node: Node) -> str:
        if node.op == "matmul":
            weights, vector = node.args
            if node.data:
                matrix = self._store(weights.data.reshape(vector.size, node.size))
                return self._emit("MatMul", self._name(vector), matrix)
            matrix = self._store(weights.data.reshape(node.size, vector.size))
            return self._emit("Gemm", self._name(vector), matrix, transB=1)
        args = [self._name(arg) for arg in node.args]
        match node.op:
            case "rational":
                return self._fraction(node.data)
            case "pi":
                return self._emit("Acos", self._integer(-1))
            case "take":
                return self._emit("Gather", args[0], self._store(node.data, np.int64), axis=1)
            case "concat":
                parts = args if node.is_constant else map(self.batched, node.args, args, strict=True)
                return self._emit("Concat", *parts, axis=1)
            case "power":
                return self._emit("Pow", args[0], self._fraction(node.data))
            case "abs_power":
                exponent = graph.rational(node.data)
                stored = self._name(exponent) if exponent.op == "constant" else self._fraction(node.data)
                return self._emit("Pow", self._emit("Abs", args[0]), stored)
            case "clip":
                # Clip takes only scalar limits. Naming the upper one twice tells the reader that this is one.
                return self._emit("Min", self._emit("Max", *args[:2]), args[2], args[2])
            case "where":
                return self._emit("Where", self._emit("Greater", args[0], self._store(0.0)), *args[1:])
            case "atan2":
                return self.write(arctangent_by_cases(*node.args))
        operator = graph.OPERATORS[node.op].onnx
        assert operator is not None, f"{node.op} has no ONNX form"
        return self._emit(operator, *args)

    def _fraction(self, value: Fraction) -> str:
        top = self._integer(value.numerator)
        return top if value.denominator == 1 else self._emit("Div", top, self._integer(value.denominator))

    def _integer(self, value: int) -> str:
        """An integer of any size, from digits that doubles hold exactly."""
        digits = []
        while abs(value) > 2**_DIGIT_BITS:
            value, digit = divmod(value, 2**_DIGIT_BITS)
            digits.append(digit)
        name = self._emit("Cast", self._store([[value]], np.int64), to=TensorProto.DOUBLE)
        for digit in reversed(digits):
            shifted = self._emit("Mul", name, self._integer(2**_DIGIT_BITS))
            name = self._emit("Add", shifted, self._integer(digit))
        return name

    def _store(self, values: Any, dtype: type = np.float64) -> str:
        name = f"c{len(self.tensors)}"
        self.tensors.append(numpy_helper.from_array(np.array(values, dtype=dtype), name))
        return name

    def _emit(self, operator: str, *inputs: str, **attributes: Any) -> str:
        narrow = operator in SINGLE_PRECISION_ONLY
        if narrow:
            inputs = (self._emit("Cast", *inputs, to=TensorProto.FLOAT),)
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return self._emit("Cast", name, to=TensorProto.DOUBLE) if narrow else name
