"""Differentiation from graphs to graphs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from certkit.graph.node import Node, concat, constant, matmul, take, topological
from certkit.graph.node import variable as new_variable
from certkit.graph.operators import OPERATORS


def gradient(scalar: Node, variable: Node) -> Node:
    """Of `scalar` by `variable`. At a kink its `step` nodes range over every generalised gradient.

    >>> value(graph.gradient(x[0] * x[1], x))
    [4.0, 3.0]
    """
    if scalar.size != 1:
        raise ValueError("a gradient needs a scalar")
    return pull_back(scalar, variable, constant(1.0))


def pull_back(vector: Node, variable: Node, weights: Node) -> Node:
    """J' @ weights, with J the Jacobian of `vector`: reverse mode."""
    order = topological([vector])
    varying = {variable}
    for node in order:
        if any(arg in varying for arg in node.args):
            varying.add(node)
    adjoints = {vector: weights}
    for node in reversed(order):
        if node in adjoints and node in varying and node is not variable:
            for arg, term in _pull_back(node, adjoints[node], varying):
                adjoints[arg] = adjoints[arg] + term if arg in adjoints else term
    return adjoints.get(variable) or constant(np.zeros(variable.size))


def push_forward(vector: Node, variable: Node, direction: Node) -> Node:
    """J @ direction. `pull_back` is linear in its weights, so its own is the forward mode."""
    weights = new_variable("pull_back.weights", vector.size)
    return pull_back(pull_back(vector, variable, weights), weights, direction)


def jacobian(vector: Node, variable: Node) -> Node:
    """Of `vector` by `variable`, row by row.

    >>> value(graph.jacobian(x * x, x))
    [6.0, 0.0, 0.0, 8.0]
    """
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
