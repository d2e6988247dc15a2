"""An output of an ONNX file as a function of one vector, whatever the ranks and batch of its inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Node
from certkit.onnx.choices import as_reals
from certkit.onnx.elements import REALS
from certkit.onnx.guard import compare
from certkit.onnx.source import quoted
from certkit.onnx.tensor import Indices, Tensor, align, from_node
from certkit.onnx.trace import TooLarge, Tracer, blamed_on

MAX_FIXED_BATCH = 1024


@dataclass(frozen=True)
class _Input:
    """`shape` is that of one row of the batch: it has length one along `batch_axis`."""

    name: str
    shape: tuple[int, ...]
    batch_axis: int | None


def inputs_of(tracer: Tracer, output: str) -> list[str]:
    """The inputs that `output` depends on."""
    used = {output, *(name for node in tracer.nodes_for(output) for name in node.input)}
    return [name for name in tracer.inputs if name in used]


def output_graph(tracer: Tracer, output: str, argument: Node, meaning: str) -> Node:
    """`output` for one `argument`, which fills the inputs in order. `meaning` describes it in messages."""
    inputs, fixed_batch = _layout(tracer, output, argument.size, meaning)
    x = argument if argument.op == "variable" else graph.variable("argument", argument.size)
    with blamed_on(f"{tracer.path}: output {quoted(output)}"):
        traced = tracer.run(output, _feed(inputs, [x] * fixed_batch))
        result = as_reals(traced[output])
        if result.is_constant and not tracer.own:
            raise _constant(tracer, output)
        if result.size % fixed_batch:
            raise _mixing(tracer, output)
        single = result.reshape((fixed_batch, -1))[0].node()
        if any(given.batch_axis is not None for given in inputs) and not single.is_constant:
            _check_rows(tracer, output, inputs, x, single, fixed_batch, result.shape)
        compare(tracer, output, traced, x, single)
    return graph.substitute([single], {x: argument})[0]


def _layout(tracer: Tracer, output: str, size: int, meaning: str) -> tuple[list[_Input], int]:
    needed = inputs_of(tracer, output)
    if not needed and not tracer.own:
        tracer.run(output, {})  # A broken graph has a better message.
        raise _constant(tracer, output)
    for node in tracer.nodes_for(output):
        if node.op_type in ("Gemm", "Conv") and len(needed) > 1 and set(node.input[1:2]) & set(needed):
            raise InputError(
                f"{tracer.path} has no weights: they are listed as inputs; export it with its parameters"
            )
    for names in (list(tracer.inputs), needed):
        shapes = {name: _declared(tracer, name, name in needed) for name in names}
        found = _fit(shapes, size)
        if found:
            return found
    listing = ", ".join(f"{quoted(name)} {[side or 'N' for side in shapes[name]]}" for name in names[:4])
    raise InputError(
        f"{tracer.path} reads {listing or 'nothing'}{', ...' * (len(names) > 4)}, which does not fit "
        f"{meaning}; use the system that it was made for, or set observation under [policy] in its file"
    )


def _declared(tracer: Tracer, name: str, needed: bool) -> list[int]:
    """An input's shape, with zero for a free side."""
    kind = tracer.inputs[name].type.tensor_type
    if needed and kind.elem_type not in REALS:
        raise InputError(f"{tracer.path}: the input {quoted(name)} is not real; export it with float inputs")
    return [max(side.dim_value, 0) for side in kind.shape.dim[:33]] if kind.HasField("shape") else [0, 0]


def _fit(shapes: dict[str, list[int]], size: int) -> tuple[list[_Input], int] | None:
    """The inputs and the fixed batch, if one row of them holds `size` numbers."""
    if not shapes:
        return None
    if len(shapes) == 1 and size > 1:
        ((name, sides),) = shapes.items()
        if sides and sides[-1] == 0 and max(sides) <= 1:
            shapes = {name: [*sides[:-1], size]}
    inputs = [
        _Input(name, tuple(side or 1 for side in sides), sides.index(0) if 0 in sides else None)
        for name, sides in shapes.items()
    ]
    total = sum(math.prod(given.shape) for given in inputs)
    leading = {sides[0] if len(sides) > 1 else 1 for sides in shapes.values()}
    batch = max(leading) if len(leading) == 1 else 1
    # [4, 2] is a batch of four and never eight states, but [4, 1] may be a column of four.
    if total == size and (batch <= 1 or total == batch):
        return inputs, 1
    if 1 < batch <= MAX_FIXED_BATCH and total == batch * size:
        return [_Input(given.name, (1, *given.shape[1:]), 0) for given in inputs], batch
    return None


def _feed(inputs: Sequence[_Input], rows: Sequence[Node]) -> dict[str, Tensor]:
    sources, indices = align([from_node(row) for row in rows])
    values, start = {}, 0
    for given in inputs:
        stop = start + math.prod(given.shape)
        parts = [index[start:stop].reshape(given.shape) for index in indices]
        index = parts[0] if given.batch_axis is None else np.concatenate(parts, given.batch_axis)
        values[given.name], start = Tensor(sources, index), stop
    return values


def _check_rows(
    tracer: Tracer,
    output: str,
    inputs: Sequence[_Input],
    argument: Node,
    single: Node,
    fixed_batch: int,
    shape: tuple[int, ...],
) -> None:
    """Makes sure that each row of a batch gets `single` of its own input, whatever the other rows hold."""
    count = max(fixed_batch, 2)
    rows = [graph.variable(f"row {row}", argument.size) for row in range(count)]
    try:
        apart = as_reals(tracer.run(output, _feed(inputs, rows))[output])
        alike = as_reals(tracer.run(output, _feed(inputs, [argument] * count))[output])
    except InputError as error:
        if fixed_batch > 1 or isinstance(error, TooLarge):
            raise
        return  # Its batch is declared free, but it only runs on one row.
    if apart.size != count * single.size:
        raise _mixing(tracer, output)
    axis = next((axis for axis, side in enumerate(shape) if apart.shape[axis : axis + 1] != (side,)), 0)
    axis = axis if apart.ndim == len(shape) else 0
    apart, alike = (t.moved(lambda i: np.moveaxis(i, axis, 0).reshape(count, -1)) for t in (apart, alike))
    first, last = _rows_read(apart, rows)
    own = np.arange(count)[:, None]
    if (first < own).any() or (last > own).any():
        raise _mixing(tracer, output)
    others = list({alike[row].node() for row in range(count)} - {single})
    if others and not _agree(single, others):
        raise _mixing(tracer, output)


def _rows_read(tensor: Tensor, rows: Sequence[Node]) -> tuple[Indices, Indices]:
    """The first and the last row that each entry depends on."""
    # Each node gets (-first, last) for each entry, so that one maximum combines both.
    spans = {row: np.tile([[-place], [place]], row.size) for place, row in enumerate(rows)}
    nothing = np.array([[-len(rows)], [-1]])
    for node in graph.topological(tensor.sources):
        args = [spans[arg] for arg in node.args]
        if node.is_constant:
            spans[node] = np.broadcast_to(nothing, (2, node.size))
        elif node.op == "take":
            spans[node] = args[0][:, list(node.data)]
        elif node.op == "concat":
            spans[node] = np.concatenate(args, axis=1)
        elif node.op == "matmul":
            spans[node] = np.broadcast_to(args[1].max(axis=1, keepdims=True), (2, node.size))
        elif args:
            spans[node] = np.maximum.reduce(args)
    span = np.concatenate([spans[source] for source in tensor.sources], axis=1)[:, tensor.index]
    return -span[0], span[1]


def _agree(single: Node, others: list[Node]) -> bool:
    """A batch can be laid out so that equal rows get unlike graphs; those are compared on samples."""
    random = np.random.default_rng(0)
    variables = [node for node in graph.topological([single, *others]) if node.op == "variable"]
    samples = {node: random.normal(size=(4, node.size)) for node in variables}
    expected, *values = graph.evaluate([single, *others], samples)
    return all(np.allclose(value, expected, rtol=1e-9, atol=1e-12, equal_nan=True) for value in values)


def _constant(tracer: Tracer, output: str) -> InputError:
    return InputError(
        f"{tracer.path}: the output {quoted(output)} was exported as a constant, which happens when a module "
        "leaves torch through .item(), float() or .numpy(); keep to tensor operations and export it again"
    )


def _mixing(tracer: Tracer, output: str) -> InputError:
    return InputError(
        f"{tracer.path}: the output {quoted(output)} mixes the rows of a batch, or treats them differently; "
        "export a network that acts on each state alone"
    )
