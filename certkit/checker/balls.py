"""Graphs of primitives at one point, in plain ball arithmetic. Vectors are numpy arrays of Arb balls."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx, fmpq
from numpy.typing import NDArray

from certkit.checker.functions import FUNCTIONS, ZERO, Ball, UndefinedError
from certkit.graph.node import Node, as_matrix, topological

type Balls = NDArray[Any]


@contextmanager
def precision(bits: int) -> Iterator[None]:
    """The working precision decides how tight the balls are, never whether they hold."""
    before, ctx.prec = ctx.prec, bits
    try:
        yield
    finally:
        ctx.prec = before


def ball(number: Fraction | None) -> Ball:
    return None if number is None else arb(fmpq(number.numerator, number.denominator))


def vector(entries: Iterable[Ball]) -> Balls:
    return np.fromiter(entries, dtype=object)


def linear(node: Node, args: Sequence[Balls]) -> Balls:
    match node.op:
        case "add":
            return args[0] + args[1]
        case "sub":
            return args[0] - args[1]
        case "take":
            return args[0].take(node.data)
        case "scatter":
            np.add.at(sums := vector([ZERO] * node.size), list(node.data), args[0])
            return sums
        case "concat":
            return np.concatenate(args)
        case "matmul":
            matrix = arb_mat(as_matrix(node, node.args[0].data).tolist())
            return vector((matrix * arb_mat(len(args[0]), 1, args[0].tolist())).entries())
    raise ValueError(f"{node.op} is not a primitive")


def operands(node: Node) -> tuple[Node, ...]:
    """The arguments, less a matmul's matrix."""
    return node.args[1:] if node.op == "matmul" else node.args


def evaluate(output: Node, variables: Mapping[Node, Balls] | None = None) -> Balls:
    """Raises UndefinedError rather than give a ball that is not finite."""
    if (value := defined_values([output], variables).get(output)) is None:
        raise UndefinedError
    return value


def defined_values(
    outputs: Sequence[Node], variables: Mapping[Node, Balls] | None = None
) -> dict[Node, Balls]:
    """Of the outputs and their operands, but for any that is not finite or rests on one that is not."""
    known = dict(variables or {})
    order = topological(outputs)
    needed = {*outputs, *(arg for node in order for arg in operands(node))}
    for node in order:
        if node in needed and node not in known and all(arg in known for arg in operands(node)):
            value = _value(node, [known[arg] for arg in operands(node)])
            if all(entry.is_finite() for entry in value):
                known[node] = value
    return known


def _value(node: Node, args: list[Balls]) -> Balls:
    match node.op:
        case "constant":
            return vector(map(arb, node.data.tolist()))
        case "rational":
            return vector([ball(node.data)])
        case "pi":
            return vector([arb.pi()])
        case "free":
            return vector([arb(0, 1)] * node.size)
        case "tight":
            return args[0]
        case "mul":
            return args[0] * args[1]
    if node.op in FUNCTIONS:
        return vector(FUNCTIONS[node.op].value(entry, ball(node.data)) for entry in args[0])
    return linear(node, args)
