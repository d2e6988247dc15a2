"""Runs a traced file again with onnx's reference evaluator, which shares no operator with the readers.

It is given one node at a time, on tensors that the trace has loaded and of shapes that the trace has seen.
So it opens no file, and stays within the limits of size.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper
from onnx.reference import ReferenceEvaluator

from certkit.errors import InputError
from certkit.onnx.elements import REALS, rounded
from certkit.onnx.schema import domain_of
from certkit.onnx.tensor import Tensor
from certkit.onnx.trace import Tracer

_RETIRED = {"broadcast", "is_test", "spatial"}


class Reference:
    """Each node is computed in double precision. A constant is then rounded to its type, as runtimes do."""

    def __init__(self, tracer: Tracer, output: str, traced: Mapping[str, Any]) -> None:
        self._tracer, self._output, self._traced = tracer, output, traced
        self._evaluators: dict[tuple[Any, ...], ReferenceEvaluator] = {}
        self._fixed: dict[str, Any] = {"": None}
        self._varying: list[NodeProto] = []
        self.rounds_constants = False
        for node in tracer.nodes_for(output):
            self._fixed.update({name: tracer.numbers(name) for name in node.input if name in tracer.stored})
            results = [name for name in node.output if name in traced]
            if fixed := [name for name in results if self._is_fixed(name)]:
                self._run_fixed(node, fixed)
            if fixed != results:
                self._varying.append(node)
        if output in tracer.stored:
            self._fixed[output] = tracer.numbers(output)
        self.types = {tracer.types[name] for name in traced if name not in self._fixed} & set(REALS)

    def run(self, inputs: Mapping[str, Any], *, rounding: bool = False) -> Any:
        """The output. With `rounding`, the values that depend on the inputs are rounded too."""
        values = {**self._fixed, **inputs}
        for node in self._varying:
            for name, result in self._results(node, values).items():
                kind = self._tracer.types[name]
                values[name] = rounded(result, kind) if rounding and kind in REALS else result
        return values[self._output]

    def _is_fixed(self, name: str) -> bool:
        value = self._traced[name]
        return isinstance(value, np.ndarray) or value.is_constant

    def _run_fixed(self, node: NodeProto, names: list[str]) -> None:
        # These results do not depend on the entries of any input that varies, so zeros stand for those.
        tracer, values = self._tracer, {}
        for name in node.input:
            kind = np.float64 if tracer.types[name] in REALS else np.bool_
            values[name] = (
                self._fixed[name] if name in self._fixed else np.zeros(self._traced[name].shape, kind)
            )
        results = self._results(node, values, fixed=True)
        for name in names:
            self._fixed[name], traced = results[name], self._traced[name]
            if isinstance(traced, Tensor) and not tracer.is_exact(node):
                self._fixed[name] = rounded(results[name], tracer.types[name])
                self.rounds_constants |= not np.array_equal(self._fixed[name], results[name], equal_nan=True)
                if not tracer.own and np.isinf(self._fixed[name]).any() and traced.stored is None:
                    raise InputError(
                        f"{tracer.place(node)} computes an infinite constant; rescale the weights"
                    )

    def _results(self, node: NodeProto, values: Mapping[str, Any], fixed: bool = False) -> dict[str, Any]:
        try:
            results = self._computed(node, [values[name] for name in node.input], fixed)
        except Exception as error:  # The evaluator has no exception of its own.
            raise self._refusal(node, f"cannot run it ({type(error).__name__})") from None
        named = {n: r for n, r in zip(node.output, results, strict=False) if n in self._traced}
        for name, result in named.items():
            ours = self._traced[name]
            if result.shape != ours.shape or (isinstance(ours, np.ndarray) and (result != ours).any()):
                raise self._refusal(node, "and certkit differ on its result")
        return named

    def _refusal(self, node: NodeProto, fault: str) -> InputError:
        return InputError(
            f"{self._tracer.place(node)}: onnx's reference evaluator {fault}; "
            "export the network without it, and report this file"
        )

    def _computed(self, node: NodeProto, args: list[Any], fixed: bool) -> list[Any]:
        tracer, operator, domain = self._tracer, node.op_type, domain_of(node.domain)
        attributes = {a.name: a for a in node.attribute if a.name not in _RETIRED}
        opset, shape = tracer.opsets[domain], None
        if "value" in attributes and operator == "Constant":
            return [tracer.weights.numbers(attributes["value"].t)]
        if "value" in attributes:
            fill = tracer.weights.numbers(attributes["value"].t)
            operator, args, attributes = "Expand", [fill.reshape(()), *args], {}
        elif operator in ("Cast", "CastLike"):
            to = tracer.types[node.output[0]]
            if to in REALS and (not fixed or tracer.is_exact(node)):
                return [args[0].astype(np.float64)]
            operator, args, attributes = "Cast", args[:1], {"to": helper.make_attribute("to", to)}
        # The evaluator lacks or mistakes these meanings, so they are restated in terms that it gets right.
        elif operator == "BatchNormalization":
            opset = 15
        elif operator in ("Softmax", "LogSoftmax") and opset < 13:
            shape, axis = args[0].shape, attributes.pop("axis").i if attributes else 1
            opset, args = 13, [args[0].reshape(math.prod(shape[:axis]), -1)]
        elif operator == "Slice" and len(args) == 5:
            axes = np.arange(args[1].size) if args[3] is None else args[3]
            args[1] = np.maximum(args[1], -np.array(args[0].shape)[axes])
        elif operator in ("Softsign", "ReduceLogSumExp") and not args[0].ndim:
            shape, args[0] = (), args[0][None]
        elif operator in ("Squeeze", "Unsqueeze") and attributes:
            opset, args = 13, [args[0], np.array(attributes.pop("axes").ints, np.int64)]
        elif operator == "Scaler":
            args[0] = args[0].astype(np.float64)
        elif operator == "Gemm" and opset < 29:
            args[0] = args[0].reshape(len(args[0]), -1)
        elif opset < 7 and operator in ("Add", "Sub", "Mul", "Div") and "axis" in attributes:
            args[1] = _placed(args[1], attributes.pop("axis").i % args[0].ndim, args[0].ndim)
        elif opset < 7 and operator == "PRelu" and args[1].ndim == 1:
            args[1] = _placed(args[1], 1, args[0].ndim)
        kinds = tuple(None if arg is None else arg.dtype for arg in args)
        outputs = len(node.output) if operator == "Split" else 1
        key = (operator, kinds, outputs, *(a.SerializeToString() for a in attributes.values()))
        names = ["" if arg is None else f"x{place}" for place, arg in enumerate(args)]
        if key not in self._evaluators:
            alone = helper.make_node(operator, names, [f"y{n}" for n in range(outputs)], domain=domain)
            alone.attribute.extend(attributes.values())
            self._evaluators[key] = _evaluator(alone, kinds, opset if domain else max(opset, 7))
        feed = {name: arg for name, arg in zip(names, args, strict=True) if name}
        results = [np.asarray(result) for result in self._evaluators[key].run(None, feed)]
        results = [r if r.dtype.kind in "ib" else r.astype(np.float64, copy=False) for r in results]
        return results if shape is None else [results[0].reshape(shape)]


def _placed(array: Any, axis: int, rank: int) -> Any:
    """`array`, shaped so that broadcasting puts its first axis at `axis`."""
    return array.reshape(array.shape + (1,) * (rank - axis - array.ndim))


def _evaluator(node: NodeProto, kinds: tuple[Any, ...], opset: int) -> ReferenceEvaluator:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(kind), None)
        for name, kind in zip(node.input, kinds, strict=True)
        if name
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None) for name in node.output]
    body = helper.make_graph([node], "node", inputs, outputs)
    return ReferenceEvaluator(body, opsets={node.domain: opset})
