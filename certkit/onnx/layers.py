"""Operators that sum: matrix products, convolutions, reductions and normalisations."""

import math
import re
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto

from certkit import graph
from certkit.graph import Node
from certkit.onnx.arithmetic import without_wrapping
from certkit.onnx.tensor import (
    MAX_COMPUTED_ENTRIES,
    MAX_ENTRIES,
    MAX_PIECES,
    Refusal,
    Tensor,
    align,
    by_rows,
    check_fits,
    check_size,
    elementwise,
    from_numbers,
    integers,
)

_EPSILON = float(np.float32(1e-5))


def _swapped(tensor: Tensor) -> Tensor:
    return tensor.moved(lambda index: index.swapaxes(-1, -2))


def _weights(tensor: Tensor) -> Node:
    """Stored entries as a `constant` node, which is what a dense layer needs."""
    assert tensor.stored is not None
    node = tensor.node()
    return node if node.op == "constant" else graph.constant(tensor.stored)


def _is_matrix(tensor: Tensor) -> bool:
    return math.prod(tensor.shape[:-2]) == 1 and tensor.stored is not None


def _dense(rows: Tensor, matrix: Tensor, transposed: bool) -> Tensor:
    weights = _weights(matrix)
    check_size([*rows.shape[:-1], weights.size // rows.shape[-1]], MAX_COMPUTED_ENTRIES)
    result = by_rows(lambda row: graph.matmul(weights, row, transposed=transposed), rows)
    return result.reshape((1,) * (matrix.ndim - result.ndim) + result.shape)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    if a.shape[-1] != b.shape[-2]:
        raise Refusal(f"it multiplies matrices of shapes {list(a.shape)} and {list(b.shape)}")
    if _is_matrix(b):
        return _dense(a, b, transposed=True)
    if _is_matrix(a):
        return _swapped(_dense(_swapped(b), a, transposed=False))
    left, right = a[..., :, None, :], _swapped(b)[..., None, :, :]
    shape = np.broadcast_shapes(left.shape, right.shape)
    check_size(shape, MAX_COMPUTED_ENTRIES)
    return by_rows(graph.dot, left.expand(shape), right.expand(shape))[..., 0]


def linear(x: Tensor, weights: Tensor) -> Tensor:
    """x times the transpose of `weights`, which keep the layout that they have."""
    if weights.ndim == 2 and weights.stored is not None and x.shape[-1] == weights.shape[-1]:
        return _dense(x, weights, transposed=False).reshape((*x.shape[:-1], weights.shape[0]))
    return matmul(x, _swapped(weights))


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
    opset: int = 13,
) -> Tensor:
    # MATLAB gives Gemm a row with four axes, which is invalid before opset 29 but has only one meaning.
    if opset < 29 and a.ndim > 2 and not transA and math.prod(a.shape[1:-1]) == 1:
        a = a.reshape((a.shape[0], -1))
    if b.ndim != 2 or (opset < 29 and a.ndim != 2):
        raise Refusal(f"it multiplies shapes {list(a.shape)} and {list(b.shape)}; export it with MatMul")
    product = linear(_swapped(a) if transA and a.ndim > 1 else a, b if transB else _swapped(b))
    if alpha != 1:
        product = elementwise(mul, float(alpha), product)
    if c is None:
        return product
    check_fits(product, c)
    return elementwise(add, product, c if beta == 1 else elementwise(mul, float(beta), c))


def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    kernel, rank = weights.shape[2:], x.ndim - 2
    padded_automatically = auto_pad not in ("NOTSET", "VALID") and math.prod(kernel) > 1
    if group != 1 or any(step != 1 for step in dilations) or padded_automatically:
        raise Refusal("groups, dilations and automatic padding are not supported")
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") or (
        auto_pad != "NOTSET" and any(pads)
    ):
        raise Refusal("its padding is invalid, or is given in two ways; export the network again")
    if bias is not None and bias.shape != weights.shape[:1]:
        raise Refusal("its bias does not fit its weights; export the network again")
    pads, strides = pads or [0] * 2 * rank, strides or [1] * rank
    if min(strides) < 1 or len(strides) != rank or tuple(kernel_shape or kernel) != kernel:
        raise Refusal("its strides or kernel shape are invalid")
    widths = [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]
    check_size([side + sum(width) for side, width in zip(x.shape, widths, strict=True)])
    sources, (index, zero) = align([x, from_numbers(0.0)])
    padded = np.pad(index, widths, constant_values=int(zero))
    windows = sliding_window_view(padded, kernel, tuple(range(2, x.ndim)))
    windows = np.moveaxis(windows[:, :, *(slice(None, None, step) for step in strides)], 1, rank + 1)
    check_size(windows.shape, MAX_COMPUTED_ENTRIES)
    patches = Tensor(sources, windows.reshape(*windows.shape[: rank + 1], -1))
    result = linear(patches, weights.reshape((weights.shape[0], -1)))
    result = result if bias is None else elementwise(add, result, bias)
    return result.moved(lambda index: np.moveaxis(index, -1, 1))


def einsum(*operands: Tensor, equation: str) -> Tensor:
    """Contracts from left to right, each step as a matrix product."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spare = [operand.ndim - len(term) + 3 for operand, term in zip(operands, terms, strict=True)]
    digits = "0123456789"[
        : max((n for n, term in zip(spare, terms, strict=True) if "..." in term), default=0)
    ]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms = [term.replace("...", digits[len(digits) - n :]) for n, term in zip(spare, terms, strict=True)]
    output = output.replace("...", digits)
    fits = all(len(set(term)) == len(term) == x.ndim for x, term in zip(operands, terms, strict=True))
    if not (fits and set(digits) <= set(output) and re.fullmatch(r"([a-zA-Z, ]|\.\.\.|->)*", equation)):
        raise Refusal(f"the equation {equation[:40]!r} repeats an index or does not fit its operands")
    check_size([len(operands)], 16)
    # The reference evaluator may loop over all of the indices at once.
    sides = sorted(zip("".join(terms), (side for x in operands for side in x.shape), strict=True))
    check_size(list(dict(sides).values()), MAX_ENTRIES)
    result, labels = operands[0], terms[0]
    for place in range(1, len(terms)):
        later = output + "".join(terms[place + 1 :])
        result, labels = _contract(result, labels, operands[place], terms[place], later)
    summed = [axis for axis, label in enumerate(labels) if label not in output]
    result = over_axes(graph.total, result, summed, False) if summed else result
    kept = [label for label in labels if label in output]
    return result.transpose([kept.index(label) for label in output])


def _contract(a: Tensor, left: str, b: Tensor, right: str, later: str) -> tuple[Tensor, str]:
    sides: dict[str, int] = {}
    for label, side in zip(left + right, a.shape + b.shape, strict=True):
        sides[label] = max(side, sides.get(label, 0))
    batch = [label for label in left if label in right and label in later]
    inner = [label for label in left if label in right and label not in later]
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]

    def grouped(tensor: Tensor, labels: str, *groups: list[str]) -> Tensor:
        order = [labels.index(label) for group in groups for label in group]
        whole = tensor.expand([sides[label] for label in labels]).transpose(order)
        return whole.reshape([math.prod(sides[label] for label in group) for group in groups])

    product = matmul(grouped(a, left, batch, rows, inner), grouped(b, right, batch, inner, columns))
    labels = "".join(batch + rows + columns)
    return product.reshape([sides[label] for label in labels]), labels


def over_axes(function: Callable[[Node], Node], x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    """Reduces `axes` with a function from a vector to a scalar."""
    moved = x.moved(lambda index: np.moveaxis(index, axes, range(-len(axes), 0)))
    result = by_rows(function, moved.reshape((*moved.shape[: x.ndim - len(axes)], -1)))[..., 0]
    return result.moved(lambda index: np.expand_dims(index, tuple(axes))) if keep else result


def folded(function: Callable[[Node, Node], Node]) -> Callable[[Node], Node]:
    def fold(vector: Node) -> Node:
        check_size([vector.size], MAX_PIECES)
        while vector.size > 1:
            half = vector.size // 2
            pairs = function(vector[:half], vector[half : 2 * half])
            vector = graph.concat([pairs, vector[-1]]) if vector.size % 2 else pairs
        return vector

    return fold


def mean(vector: Node) -> Node:
    return graph.total(vector) / vector.size


def norm(vector: Node) -> Node:
    return graph.sqrt(graph.total(vector**2))


def reduction(function: Callable[[Node], Node], on_integers: Any = None) -> Callable[..., Any]:
    def read(
        x: Any, given: Any = None, *, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        chosen = integers(axes if given is None else given).ravel().tolist()
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.ndim))
        if isinstance(x, Tensor):
            return over_axes(function, x, chosen, bool(keepdims))
        if on_integers is None:
            raise Refusal("it is not supported on integers")
        return without_wrapping(lambda v: on_integers(v, axis=tuple(chosen), keepdims=bool(keepdims)), x)

    return read


def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    centre: Tensor,
    variance: Tensor,
    *,
    opset: int,
    epsilon: float = _EPSILON,
    momentum: float | None = None,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 0,
) -> Tensor:
    if training_mode or (opset < 7 and not is_test):
        raise Refusal(
            "it is in training mode, which mixes the rows of a batch; call .eval() and export again"
        )
    if not spatial and x.ndim > 2:
        raise Refusal("spatial=0 is not supported")
    channels = [part.reshape((-1,) + (1,) * (x.ndim - 2)) for part in (scale, bias, centre, variance)]
    return elementwise(lambda v, s, b, m, var: (v - m) * (s / graph.sqrt(var + epsilon)) + b, x, *channels)


def _over_tail(function: Callable[[Node], Node], x: Tensor, axis: int) -> Tensor:
    first = range(x.ndim)[axis]
    return by_rows(function, x.reshape((*x.shape[:first], -1))).reshape(x.shape)


def layer_normalization(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Tensor:
    def normalised(row: Node) -> Node:
        centred = row - mean(row)
        return centred / graph.sqrt(mean(centred**2) + epsilon)

    if stash_type not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise Refusal("its stash_type asks for a low precision; export it with the default")
    check_fits(x, scale, bias)
    result = _over_tail(normalised, x, axis)
    result = result if scale is None else elementwise(mul, result, scale)
    return result if bias is None else elementwise(add, result, bias)


def log_sum_exp(row: Node) -> Node:
    return folded(lambda a, b: b + graph.softplus(a - b))(row)


def shares(row: Node) -> Node:
    if row.size == 2:
        return graph.sigmoid(row - graph.take(row, [1, 0]))
    # Any shift gives the same function. This one is near the maximum, so nothing overflows, and it is
    # smooth, and exact where the entries are equal.
    powers = graph.exp(row - folded(lambda a, b: b + (a - b) * graph.sigmoid(a - b))(row))
    return powers / graph.total(powers)


def _along_axis(function: Callable[[Node], Node]) -> Callable[..., Tensor]:
    def read(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
        if opset < 13:
            return _over_tail(function, x, 1 if axis is None else axis)
        along = -1 if axis is None else axis
        result = by_rows(function, x.moved(lambda index: index.swapaxes(along, -1)))
        return result.moved(lambda index: index.swapaxes(along, -1))

    return read


softmax = _along_axis(shares)
log_softmax = _along_axis(lambda row: row - log_sum_exp(row))


def scaler(x: Any, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    if x.ndim > 2 and max(len(offset), len(scale)) > 1:
        raise Refusal("runtimes differ on which axis it scales; give it a matrix")
    check_fits(x, *(parts := [from_numbers(offset), from_numbers(scale)]))
    return elementwise(lambda v, o, s: (v - o) * s, x, *parts)


def summed(*terms: Tensor) -> Tensor:
    check_size([len(terms)], 64)
    return elementwise(lambda *nodes: reduce(add, nodes), *terms)
