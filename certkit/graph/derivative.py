"""Differentiation from graphs to graphs."""

from collections.abc import Iterator, Sequence

import numpy as np

from certkit.graph.node import (
    Node,
    apply,
    concat,
    constant,
    depending_on,
    entry_of,
    matmul,
    sum_of,
    take,
    topological,
)
from certkit.graph.operators import OPERATORS


def gradient(scalar: Node, variable: Node) -> Node:
    """Of `scalar` by `variable`. At a kink its `step` nodes range over every generalised gradient.

    >>> value(graph.gradient(x[0] * x[1], x))
    [4.0, 3.0]
    """
    if scalar.size != 1:
        raise ValueError("a gradient needs a scalar")
    return pull_back(scalar, variable, constant(1.0))


def gradients(scalar: Node, sources: Sequence[Node]) -> list[Node]:
    return _pull_back_to(scalar, sources, constant(1.0))


def pull_back(vector: Node, variable: Node, weights: Node) -> Node:
    """J' @ weights, with J the Jacobian of `vector`: reverse mode."""
    return _pull_back_to(vector, [variable], weights)[0]


def _pull_back_to(vector: Node, sources: Sequence[Node], weights: Node) -> list[Node]:
    adjoints, varying, ends = {vector: weights}, depending_on(sources, [vector]), set(sources)
    for node in reversed(topological([vector])):
        if node in adjoints and node in varying and node not in ends:
            for arg, term in _pull_back(node, adjoints[node], varying):
                adjoints[arg] = adjoints[arg] + term if arg in adjoints else term
    return [adjoints.get(source) or constant(np.zeros(source.size)) for source in sources]


def push_forward(vector: Node, variable: Node, direction: Node) -> Node:
    """J @ direction: forward mode."""
    tangents = {variable: direction}
    for node in topological([vector]):
        if node not in tangents and any(arg in tangents for arg in node.args):
            tangent = _push_forward(node, [tangents.get(arg) for arg in node.args])
            tangents |= {node: tangent} if tangent else {}
    return tangents.get(vector) or constant(np.zeros(vector.size))


def _push_forward(node: Node, tangents: list[Node | None]) -> Node | None:
    if node.op == "concat":
        return concat(t or np.zeros(arg.size) for t, arg in zip(tangents, node.args, strict=True))
    if node.op == "take":
        return _entries(tangents[0], node.data)
    if node.op == "matmul":
        return tangents[1] and matmul(node.args[0], tangents[1], transposed=node.data)
    if node.op == "sub" and all(tangents):
        return apply("sub", *filter(None, tangents))
    pairs = zip(node.args, tangents, OPERATORS[node.op].partials(node, *node.args), strict=True)
    # A product's factors keep their order, so that higher derivatives share their terms.
    return sum_of(
        tangent
        if isinstance(partial, int) and partial == 1
        else apply("mul", *(tangent, partial)[:: -1 if k else 1])
        for k, (_, tangent, partial) in enumerate(pairs)
        if tangent
    )


def _entries(vector: Node | None, indices: tuple[int, ...]) -> Node | None:
    """None for a single entry that is plainly zero, so that no derivative is taken along it."""
    if vector and len(indices) == 1:
        entry = entry_of(vector, indices[0])
        return None if entry.op == "constant" and not entry.data.any() else entry
    return vector and take(vector, indices)


def jacobian(vector: Node, variable: Node) -> Node:
    """Of `vector` by `variable`, row by row.

    >>> value(graph.jacobian(x * x, x))
    [6.0, 0.0, 0.0, 8.0]
    """
    return concat(gradient(entry_of(vector, row), variable) for row in range(vector.size))


def _pull_back(node: Node, adjoint: Node, varying: set[Node]) -> Iterator[tuple[Node, Node]]:
    if node.op == "matmul":
        weights, vector = node.args
        if weights in varying:
            raise ValueError("cannot differentiate with respect to a matrix")
        yield vector, matmul(weights, adjoint, transposed=not node.data)
    elif node.op == "take":
        yield node.args[0], _scatter(adjoint, node.data, node.args[0].size)
    elif node.op == "concat":
        start = 0
        for arg in node.args:
            if arg in varying:
                yield arg, adjoint[start : start + arg.size]
            start += arg.size
    else:
        partials = OPERATORS[node.op].partials
        for arg, partial in zip(node.args, partials(node, *node.args), strict=True):
            if arg in varying:
                yield arg, adjoint if isinstance(partial, int) and partial == 1 else adjoint * partial


def _scatter(values: Node, indices: tuple[int, ...], size: int) -> Node:
    if len(set(indices)) < len(indices):
        return matmul(np.arange(size)[:, None] == np.array(indices), values)
    position = {index: place for place, index in enumerate(indices)}
    return take(concat([values, 0.0]), [position.get(index, values.size) for index in range(size)])
