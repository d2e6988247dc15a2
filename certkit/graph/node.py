"""Nodes of the graph: immutable vectors of real numbers, each an operator applied to other nodes.

Equal expressions are the same object, so common subexpressions are shared and `is` compares structure.
Nothing here simplifies or folds: either would change the function, or where it is defined.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.float64]
Operand: TypeAlias = "Node | Fraction | ArrayLike"

_interned: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()


class Node:
    """`op` applied to `args`, a vector of `size` reals. `data` is the operator's fixed attribute."""

    __slots__ = ("__weakref__", "args", "data", "is_constant", "op", "size")
    __array_ufunc__ = None  # Makes `array * node` call our reflected operators.

    op: str
    args: tuple[Node, ...]
    size: int
    data: Any
    is_constant: bool

    def __new__(cls, op: str, args: tuple[Node, ...], size: int, data: Any = None) -> Node:
        key = (op, size, data.tobytes() if op == "constant" else data, *map(id, args))
        node = _interned.get(key)
        if node is None:
            node = super().__new__(cls)
            node.op, node.args, node.size, node.data = op, args, size, data
            node.is_constant = op != "variable" and all(arg.is_constant for arg in args)
            _interned[key] = node
        return node

    def __deepcopy__(self, memo: object) -> Node:
        return self

    def __repr__(self) -> str:
        return f"<{self.op}[{self.size}]>"

    def __getitem__(self, index: int | slice) -> Node:
        chosen = range(self.size)[index]
        return take(self, [chosen] if isinstance(chosen, int) else chosen)

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Node:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply("div", other, self)

    def __pow__(self, exponent: int | float | Fraction) -> Node:
        return apply("power", self, data=Fraction(exponent))


def variable(name: str, size: int) -> Node:
    return Node("variable", (), size, name)


def constant(values: ArrayLike) -> Node:
    """Exactly these doubles, flattened row by row."""
    data = np.array(values, dtype=np.float64).ravel()
    data.flags.writeable = False
    return Node("constant", (), data.size, data)


def rational(value: Fraction | int) -> Node:
    """An exact number, such as the decimal 9.81, which no double equals."""
    value = Fraction(value)
    if abs(value) < 2**1000 and Fraction(float(value)) == value:
        return constant(float(value))
    return Node("rational", (), 1, value)


PI = Node("pi", (), 1)


def as_node(value: Operand) -> Node:
    if isinstance(value, Node):
        return value
    return rational(value) if isinstance(value, Fraction) else constant(value)


def apply(op: str, *operands: Operand, data: Any = None) -> Node:
    """An element-wise operator of `operators.OPERATORS`. Operands of size one are repeated."""
    args = [as_node(operand) for operand in operands]
    size = max(arg.size for arg in args)
    if any(arg.size not in (1, size) for arg in args):
        raise ValueError(f"{op} of vectors of sizes {[arg.size for arg in args]}")
    return Node(op, tuple(arg if arg.size == size else take(arg, [0] * size) for arg in args), size, data)


def take(source: Node, indices: Iterable[int]) -> Node:
    chosen = tuple(map(int, indices))
    if not chosen or min(chosen) < 0 or max(chosen) >= source.size:
        raise ValueError(f"indices {chosen} into a vector of size {source.size}")
    if chosen == tuple(range(source.size)):
        return source
    return Node("take", (source,), len(chosen), chosen)


def concat(parts: Iterable[Operand]) -> Node:
    args = tuple(as_node(part) for part in parts)
    return args[0] if len(args) == 1 else Node("concat", args, sum(arg.size for arg in args))


def matmul(matrix: Operand, vector: Node, *, transposed: bool = False) -> Node:
    """`matrix @ vector`, or `matrix.T @ vector`. The matrix is a node too, stored row by row.

    It may be a variable while it is trained, and must be a `constant` node in anything that is proved.
    """
    weights = as_node(matrix)
    if weights.size % vector.size:
        raise ValueError(f"a matrix of {weights.size} entries times a vector of size {vector.size}")
    return Node("matmul", (weights, vector), weights.size // vector.size, transposed)


def as_matrix(node: Node, weights: Any) -> Any:
    """The flat `weights` of a matmul node, as the matrix that multiplies its vector from the left."""
    return weights.reshape(-1, node.size).T if node.data else weights.reshape(node.size, -1)


def total(vector: Node) -> Node:
    return vector if vector.size == 1 else matmul(np.ones(vector.size), vector)


def dot(left: Operand, right: Operand) -> Node:
    return total(apply("mul", left, right))


def quadratic_form(matrix: ArrayLike, vector: Node) -> Node:
    return dot(vector, matmul(matrix, vector))


def nearest_double(node: Node) -> float:
    """The value of a `rational` or `pi` node, rounded."""
    if node.op == "pi":
        return math.pi
    try:
        return float(node.data)
    except OverflowError:
        return math.inf if node.data > 0 else -math.inf


def topological(outputs: Iterable[Node]) -> list[Node]:
    """Every node that `outputs` depend on, each after its arguments, and earlier outputs first."""
    done: dict[Node, None] = {}
    for output in outputs:
        stack = [output]
        while stack:
            waiting = [arg for arg in stack[-1].args if arg not in done]
            if waiting:
                stack.extend(reversed(waiting))
            else:
                done[stack.pop()] = None
    return list(done)


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Operand]) -> list[Node]:
    """`outputs` with some nodes, usually variables, replaced by others of the same size."""
    new = {old: as_node(value) for old, value in replacements.items()}
    if any(old.size != value.size for old, value in new.items()):
        raise ValueError("a replacement differs in size from the node that it replaces")
    for node in topological(outputs):
        if node not in new:
            args = tuple(new[arg] for arg in node.args)
            new[node] = node if args == node.args else Node(node.op, args, node.size, node.data)
    return [new[output] for output in outputs]
