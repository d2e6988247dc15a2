"""Reverse-mode differentiation from graphs to graphs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from certkit.graph.node import Node, concat, constant, matmul, take, topological
from certkit.graph.operators import OPERATORS


def gradient(scalar: Node, variable: Node) -> Node:
    """The gradient. At a kink its `step` nodes range over every generalised gradient."""
    if scalar.size != 1:
        raise ValueError("a gradient needs a scalar")
    order = topological([scalar])
    varying = {variable}
    for node in order:
        if any(arg in varying for arg in node.args):
            varying.add(node)
    adjoints = {scalar: constant(1.0)}
    for node in reversed(order):
        if node in adjoints and node in varying and node is not variable:
            for arg, term in _pull_back(node, adjoints[node], varying):
                adjoints[arg] = adjoints[arg] + term if arg in adjoints else term
    return adjoints.get(variable) or constant(np.zeros(variable.size))


def jacobian(vector: Node, variable: Node) -> Node:
    """The Jacobian matrix, row by row."""
    return concat(gradient(vector[row], variable) for row in range(vector.size))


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
        if partials is None:
            raise ValueError(f"{node.op} has no derivative")
        for arg, partial in zip(node.args, partials(node, *node.args), strict=True):
            if arg in varying:
                yield arg, adjoint if isinstance(partial, int) and partial == 1 else adjoint * partial


def _scatter(values: Node, indices: tuple[int, ...], size: int) -> Node:
    if len(set(indices)) < len(indices):
        return matmul(np.arange(size)[:, None] == np.array(indices), values)
    position = {index: place for place, index in enumerate(indices)}
    return take(concat([values, 0.0]), [position.get(index, values.size) for index in range(size)])
