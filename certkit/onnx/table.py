"""The operators that are read. A reader takes a node's inputs in order, and its attributes by name.

A reader that names `opset`, `outputs` or `types` is also given the opset's version, the number of outputs or
its inputs' element types. An attribute that it does not name is refused, since it might change the function.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from certkit import graph
from certkit.onnx import argmax, arithmetic, elements, layers, movement, predicates
from certkit.onnx.arithmetic import binary, unary
from certkit.onnx.layers import folded, reduction
from certkit.onnx.tensor import elementwise

RANDOM = {
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
}
DISCRETE = {"Floor", "Ceil", "Round", "Hardmax", "TopK"}
# onnxruntime has no double precision for these, so the writer puts casts round them.
SINGLE_PRECISION_ONLY = {"Tan", "Asin", "Acos", "Atan", "Erf", "Softplus", "Elu"}

MOVING: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "Dropout": movement.dropout,
    "Reshape": movement.reshape,
    "Flatten": movement.flatten,
    "Squeeze": movement.squeeze,
    "Unsqueeze": movement.unsqueeze,
    "Transpose": movement.transpose,
    "Expand": movement.expand,
    "Tile": movement.tile,
    "Slice": movement.slice_,
    "Split": movement.split,
    "Concat": movement.concat,
    "Gather": movement.gather,
    "GatherElements": movement.gather_elements,
    "ScatterElements": movement.scatter_elements,
    "ScatterND": movement.scatter_nd,
}
READERS: dict[str, Callable[..., Any]] = {
    **{
        entry.onnx: unary(partial(graph.apply, name))
        for name, entry in graph.OPERATORS.items()
        if entry.onnx and entry.arity == 1
    },
    **{name: unary(function) for name, function in arithmetic.COMPOSED.items()},
    "Neg": unary(operator.neg, np.negative),
    "Abs": unary(graph.absolute, np.abs),
    "Acos": arithmetic.arccos,
    "Add": binary(operator.add),
    "Sub": binary(operator.sub),
    "Mul": binary(operator.mul),
    "Div": binary(operator.truediv, arithmetic.truncated_quotient),
    "Mod": arithmetic.modulo,
    "Pow": arithmetic.power,
    "Max": arithmetic.extremum(graph.maximum, np.maximum),
    "Min": arithmetic.minimum,
    "Clip": arithmetic.clip,
    "Sum": layers.summed,
    "Mean": lambda *terms: elementwise(operator.truediv, layers.summed(*terms), len(terms)),
    "LeakyRelu": arithmetic.leaky_relu,
    "PRelu": arithmetic.parametric_relu,
    "Elu": arithmetic.elu,
    "Selu": arithmetic.selu,
    "Celu": arithmetic.celu,
    "Gelu": arithmetic.gelu,
    "HardSigmoid": arithmetic.hard_sigmoid,
    "Swish": arithmetic.swish,
    "Greater": predicates.greater,
    "GreaterOrEqual": predicates.at_least,
    "Less": predicates.less,
    "LessOrEqual": predicates.at_most,
    "Equal": predicates.equal,
    "Not": predicates.negation,
    "And": predicates.both,
    "Or": predicates.either,
    "Where": predicates.where,
    "MatMul": layers.matmul,
    "Gemm": layers.gemm,
    "Conv": layers.conv,
    "Einsum": layers.einsum,
    "ReduceSum": reduction(graph.total, np.sum),
    "ReduceProd": reduction(folded(operator.mul), np.prod),
    "ReduceMax": reduction(folded(graph.maximum), np.max),
    "ReduceMin": reduction(folded(graph.minimum), np.min),
    "ReduceMean": reduction(layers.mean),
    "ReduceSumSquare": reduction(lambda x: graph.total(x**2)),
    "ReduceL1": reduction(lambda x: graph.total(graph.absolute(x))),
    "ReduceL2": reduction(layers.norm),
    "ReduceLogSumExp": reduction(layers.log_sum_exp),
    "ArgMax": argmax.argmax,
    "ArgMin": argmax.argmin,
    "BatchNormalization": layers.batch_normalization,
    "LayerNormalization": layers.layer_normalization,
    "Softmax": layers.softmax,
    "LogSoftmax": layers.log_softmax,
    "ai.onnx.ml.Scaler": layers.scaler,
    "Cast": elements.cast,
    "CastLike": elements.cast_like,
    "Constant": movement.constant,
    "ConstantOfShape": movement.constant_of_shape,
    "Range": movement.integer_range,
    "Shape": movement.shape_of,
    "Size": movement.size_of,
    **MOVING,
}
