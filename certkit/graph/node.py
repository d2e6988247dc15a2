"""Nodes of the graph: immutable vectors of real numbers, each an operator applied to other nodes.

Equal expressions are the same object, so common subexpressions are shared and `is` compares structure.
Nothing here simplifies or folds: either would change the function, or where it is defined.
"""

import functools
import math
import numbers
import weakref
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certkit.errors import InputError

type Array = NDArray[np.float64]
type Operand = "Node | Fraction | ArrayLike"

# The number of operands of each element-wise operator. `operators` adds its own to the checker's three.
ARITIES = {"jump": 1, "ramp_power": 1, "sech2": 1}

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
            node.is_constant = op not in ("variable", "free") and all(arg.is_constant for arg in args)
            _interned[key] = node
        return node

    def __deepcopy__(self, memo: object) -> Node:
        return self

    def __eq__(self, other: object) -> bool:
        # Otherwise `x == 0` would be False once and for all, wherever the state is.
        if self is not other and isinstance(other, numbers.Number | np.ndarray | list):
            raise InputError("a graph has no value to compare; write conditions with graph.where")
        return self is other

    __hash__ = object.__hash__

    def __array_function__(self, function: Any, *_: Any) -> NoReturn:
        # numpy would take the whole vector for one number, so that np.dot(x, x) gave x*x.
        raise InputError(f"numpy's {function.__name__} cannot read a graph; use those of certkit.graph")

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
        return apply("power", self, data=exponent)


def variable(name: str, size: int) -> Node:
    return Node("variable", (), size, name)


def free(tag: str, size: int) -> Node:
    """Any values from -1 to 1. A query holds for all of them; in floating point they are zero."""
    return Node("free", (), size, tag)


def _reals(values: Any) -> Array:
    """A copy as doubles. numpy alone would parse text, drop imaginary parts and read None as NaN."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            real = not any(entry is None or isinstance(entry, str | bytes) for entry in array.flat)
        else:
            real = np.can_cast(array.dtype, np.float64, "same_kind")
        if real and not np.ma.is_masked(values):
            return array.astype(np.float64)
    except TypeError, ValueError, OverflowError, RuntimeError:
        pass
    raise InputError(
        f"this {type(values).__name__} is not an array of real numbers with rows of one length; give one, "
        "and join graphs with graph.concat"
    )


def _fraction(value: Any) -> Fraction:
    try:
        return Fraction(value.item() if isinstance(value, np.generic) else value)
    except TypeError, ValueError, ArithmeticError:
        raise InputError(f"{repr(value)[:40]} is not a fixed, finite number; give one") from None


def constant(values: ArrayLike) -> Node:
    """Exactly the doubles `values`, flattened row by row.

    >>> value(graph.constant([1, 2]))
    [1.0, 2.0]
    """
    data = _reals(values).ravel()
    data.flags.writeable = False
    return Node("constant", (), data.size, data)


def rational(value: Fraction | int | str) -> Node:
    """An exact number: `value` may be the decimal "9.81", which no double equals.

    >>> value(graph.rational("1/4"))
    [0.25]
    """
    value = _fraction(value)
    if abs(value) < 2**1000 and Fraction(float(value)) == value:
        return constant(float(value))
    return Node("rational", (), 1, value)


PI = Node("pi", (), 1)


def as_node(value: Operand) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, Fraction):
        return rational(value)
    array = _reals(value)
    if array.size not in (1, *array.shape):
        raise InputError(
            f"an array of shape {list(array.shape)} is not a vector; multiply by a matrix with graph.matmul"
        )
    return constant(array)


def apply(op: str, *operands: Operand, data: Any = None) -> Node:
    """An element-wise operator of `operators.OPERATORS`. Operands of size one are repeated."""
    if op not in ARITIES:
        raise InputError(f"there is no operator {op!r}; compose it from the functions of certkit.graph")
    if len(operands) != ARITIES[op]:
        raise InputError(f"{op} takes {ARITIES[op]} operand(s), not {len(operands)}; give that many")
    if data is not None and not op.endswith("power"):
        raise InputError(f"{op} takes no data; remove it")
    if data is not None or op in ("power", "abs_power"):
        data = _fraction(data)
    args = [as_node(operand) for operand in operands]
    size = max(arg.size for arg in args)
    if any(arg.size not in (1, size) for arg in args):
        raise InputError(f"{op} of vectors of sizes {[arg.size for arg in args]}; give them one size")
    return Node(op, tuple(arg if arg.size == size else take(arg, [0] * size) for arg in args), size, data)


def take(source: Node, indices: Iterable[int]) -> Node:
    """The entries of `source` at `indices`.

    >>> value(graph.take(x, [1, 1]))
    [4.0, 4.0]
    """
    given = tuple(indices)
    whole = all(kind is int or issubclass(kind, np.integer) for kind in set(map(type, given)))
    chosen = tuple(map(int, given)) if whole else ()
    if not chosen or min(chosen) < 0 or max(chosen) >= source.size:
        raise InputError(
            f"bad indices into a vector of size {source.size}; give one or more integers from 0 to "
            f"{source.size - 1}"
        )
    if chosen == tuple(range(source.size)):
        return source
    return Node("take", (source,), len(chosen), chosen)


def entry_of(vector: Node, index: int) -> Node:
    """`vector[index]`, without the other entries of any vector that it was only put into."""
    while vector.op in ("take", "concat"):
        if vector.op == "take":
            vector, index = vector.args[0], vector.data[index]
            continue
        parts = iter(vector.args)
        while index >= (vector := next(parts)).size:
            index -= vector.size
    return constant(vector.data[index]) if vector.op == "constant" else vector[index]


def concat(parts: Iterable[Operand]) -> Node:
    """The `parts`, one after another.

    >>> value(graph.concat([x, 1]))
    [3.0, 4.0, 1.0]
    """
    args = tuple(as_node(part) for part in parts)
    return args[0] if len(args) == 1 else Node("concat", args, sum(arg.size for arg in args))


def matmul(matrix: Operand, vector: Operand, *, transposed: bool = False) -> Node:
    """`matrix` @ `vector`, or with `transposed` its transpose. The matrix is a node too, stored row by row.

    It may be a variable while it is trained, and must be a constant in anything that is proved.

    >>> value(graph.matmul([[1, 2]], x))
    [11.0]
    """
    vector, weights = as_node(vector), _flattened(matrix)
    shape = (weights.size,) if isinstance(matrix, Node | Fraction) else np.shape(matrix) or (1,)
    misfit = len(shape) > 2 or (len(shape) == 2 and shape[0 if transposed else 1] != vector.size)
    if misfit or not weights.size or weights.size % vector.size:
        raise InputError(
            f"a matrix of {' by '.join(map(str, shape))} entries times a vector of size {vector.size}; "
            f"give it {vector.size} {'row' if transposed else 'column'}(s)"
        )
    return Node("matmul", (weights, vector), weights.size // vector.size, bool(transposed))


def _flattened(matrix: Operand) -> Node:
    return as_node(matrix) if isinstance(matrix, Node | Fraction) else constant(matrix)


def as_matrix(node: Node, weights: Any) -> Any:
    """The flat `weights` of a matmul node, as the matrix that multiplies its vector from the left."""
    return weights.reshape(-1, node.size).T if node.data else weights.reshape(node.size, -1)


def total(vector: Node) -> Node:
    """The sum of the entries of `vector`.

    >>> value(graph.total(x))
    [7.0]
    """
    return vector if vector.size == 1 else matmul(np.ones(vector.size), vector)


def sum_of(terms: Iterable[Node]) -> Node:
    return functools.reduce(Node.__add__, terms)


def dot(left: Operand, right: Operand) -> Node:
    """The inner product of `left` and `right`.

    >>> value(graph.dot(x, x))
    [25.0]
    """
    left, right = as_node(left), as_node(right)
    if left.size != right.size:
        raise InputError(f"dot of vectors of sizes {left.size} and {right.size}; give them one size")
    return total(left * right)


def quadratic_form(matrix: ArrayLike, vector: Node) -> Node:
    """`vector`' `matrix` `vector`.

    >>> value(graph.quadratic_form([[2, 0], [0, 1]], x))
    [34.0]
    """
    image = matmul(matrix, vector)
    if image.size != vector.size:
        raise InputError(f"the matrix is not {vector.size} by {vector.size}; for a diagonal, use numpy.diag")
    return dot(vector, image)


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


def depending_on(sources: Iterable[Node], outputs: Iterable[Node]) -> set[Node]:
    """`sources`, and the nodes of `outputs` that are computed from them."""
    found = set(sources)
    for node in topological(outputs):
        if any(arg in found for arg in node.args):
            found.add(node)
    return found


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Operand]) -> list[Node]:
    """`outputs` with some nodes, usually variables, replaced by the `replacements` of the same size.

    >>> value(graph.substitute([x[0]], {x: 2 * x})[0])
    [6.0]
    """
    new = {old: _flattened(value) for old, value in replacements.items()}
    if any(old.size != value.size for old, value in new.items()):
        raise InputError("a replacement differs in size from the node that it replaces; give them one size")
    for node in topological(outputs):
        if node not in new:
            args = tuple(new[arg] for arg in node.args)
            new[node] = node if args == node.args else Node(node.op, args, node.size, node.data)
    return [new[output] for output in outputs]
