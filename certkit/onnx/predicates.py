"""Comparisons and Where. A choice that provably has no jump is rewritten without one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certkit import graph
from certkit.graph import Node
from certkit.onnx.arithmetic import all_integers, on_integers
from certkit.onnx.tensor import Refusal, Tensor, align, check_size, elementwise, from_node, real

_EVERYWHERE_CONTINUOUS = {"add", "sub", "mul", "neg", "exp", "tanh", "sin", "cos", "elu", "relu", "abs"}
_MAX_BRANCH_NODES, _MAX_BRANCH_SIZE = 32, 4096


@dataclass(frozen=True)
class Predicate:
    """`larger > smaller`, entry by entry, or its opposite."""

    larger: Tensor
    smaller: Tensor
    negated: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.larger.shape

    @property
    def ndim(self) -> int:
        return self.larger.ndim

    @property
    def is_constant(self) -> bool:
        return self.larger.is_constant and self.smaller.is_constant

    def moved(self, rearrange: Callable[[Any], Any]) -> Predicate:
        return Predicate(self.larger.moved(rearrange), self.smaller.moved(rearrange), self.negated)


def greater(a: Any, b: Any) -> Any:
    if all_integers(a, b):
        return on_integers(np.greater, a, b)
    shape = np.broadcast_shapes(real(a).shape, real(b).shape)
    a, b = real(a).expand(shape), real(b).expand(shape)
    return Predicate(a, b)


def less(a: Any, b: Any) -> Any:
    return greater(b, a)


def negation(truth: Any) -> Any:
    if isinstance(truth, Predicate):
        return replace(truth, negated=not truth.negated)
    return on_integers(np.logical_not, truth)


def at_least(a: Any, b: Any) -> Any:
    return negation(greater(b, a))


def at_most(a: Any, b: Any) -> Any:
    return negation(greater(a, b))


def equal(a: Any, b: Any) -> Any:
    if all_integers(a, b):
        return on_integers(np.equal, a, b)
    return at_most(elementwise(lambda left, right: graph.absolute(left - right), a, b), 0.0)


def both(a: Any, b: Any) -> Any:
    if all_integers(a, b):
        return on_integers(np.logical_and, a, b)
    return greater(elementwise(graph.minimum, indicator(a), indicator(b)), 0.5)


def either(a: Any, b: Any) -> Any:
    return negation(both(negation(a), negation(b)))


def indicator(truth: Any) -> Tensor:
    return where(truth, 1.0, 0.0)


def where(truth: Any, a: Any, b: Any) -> Any:
    if isinstance(truth, Predicate):
        return elementwise(_choice, truth.larger, truth.smaller, *((b, a) if truth.negated else (a, b)))
    if all_integers(truth, a, b):
        return on_integers(np.where, truth, a, b)
    if not all_integers(truth):
        raise Refusal("its condition is not a truth value")
    sources, indices = align([real(a), real(b)])
    check_size(np.broadcast_shapes(truth.shape, *(index.shape for index in indices)))
    return Tensor(sources, np.where(truth, *indices))


def arctangent_by_cases(b: Node, a: Node) -> Node:
    """atan2(b, a), which ONNX lacks, in terms that it has."""
    run = graph.sqrt(a**2 + b**2) + a
    on_the_cut = graph.where(-b, -graph.PI, graph.where(-a, graph.PI, 0.0))
    return graph.where(run, 2 * graph.atan(b / run), on_the_cut)


def _choice(larger: Node, smaller: Node, a: Node, b: Node) -> Node:
    if (a, b) == (larger, smaller):
        return graph.relu(a) if _is_zero(b) else graph.maximum(a, b)
    if (b, a) == (larger, smaller):
        return graph.minimum(b, a)
    joined = _joined(larger, smaller, a, b) or _joined(smaller, larger, b, a)
    if joined:
        return joined
    node = graph.where(larger if _is_zero(smaller) else larger - smaller, a, b)
    if a.op == "mul" and a.args[1].op == "atan" and (ratio := a.args[1].args[0]).op == "div":
        rise, run = ratio.args
        if run.op == "add" and node is arctangent_by_cases(rise, run.args[1]):
            return graph.atan2(rise, run.args[1])
    return node


def _is_zero(node: Node) -> bool:
    return node.op == "constant" and not node.data.any()


def _joined(x: Node, corner: Node, above: Node, below: Node) -> Node | None:
    """`above` right of the corner and `below` left of it, if they are functions of x that meet there."""
    if x.is_constant or corner.op != "constant" or x.size > _MAX_BRANCH_SIZE:
        return None
    at_corner = [_with_argument(branch, x, corner) for branch in (above, below)]
    if at_corner[0] is None or at_corner[1] is None:
        return None
    values = graph.exact_values(at_corner[0])
    if None in values or values != graph.exact_values(at_corner[1]):
        return None
    excess = graph.relu(x if _is_zero(corner) else x - corner)
    right = _with_argument(above, x, excess if _is_zero(corner) else corner + excess)
    left = _with_argument(below, x, x - excess)
    assert right is not None
    assert left is not None
    return right + left - at_corner[0] if any(values) else right + left


def _with_argument(branch: Node, x: Node, argument: Node) -> Node | None:
    """`branch` at another argument, if it is a small, continuous, entry-by-entry function of x alone."""
    budget = iter(range(_MAX_BRANCH_NODES))

    def rebuilt(node: Node) -> Node | None:
        if node is x:
            return argument
        if next(budget, None) is None:
            return None
        if node.is_constant and from_node(node).stored is not None:
            return node
        polynomial = node.op == "power" and node.data in (1, 2, 3, 4)
        scaled = node.op == "div" and node.args[1].op == "constant" and node.args[1].data.all()
        if not (node.op in _EVERYWHERE_CONTINUOUS or polynomial or scaled):
            return None
        args = [new for arg in node.args if (new := rebuilt(arg))]
        return graph.apply(node.op, *args, data=node.data) if len(args) == len(node.args) else None

    return rebuilt(branch)
