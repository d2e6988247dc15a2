"""Every operator in terms of a few primitives, and gradients of those.

The primitives are the linear maps (take, scatter, concat, matmul, add, sub), mul, and `functions.FUNCTIONS`.
Each identity holds wherever the operator is defined, and its right side is undefined everywhere else.
"""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

from certkit.checker.functions import FUNCTIONS
from certkit.graph.node import PI, Node, apply, constant, entry_of, matmul, sum_of, take, topological

_MOST_COMPARED = 32
_STRUCTURAL = {
    "variable",
    "free",
    "constant",
    "rational",
    "pi",
    "take",
    "concat",
    "matmul",
    "add",
    "sub",
    "mul",
}


def relu(x: Node) -> Node:
    return apply("relu", x)


def absolute(x: Node) -> Node:
    return relu(x) + relu(0 - x)


def all_clear(values: Sequence[Node], scale: Node) -> Node:
    """Negative only if each of the values is, by a sliver of `scale`."""
    return sum_of(relu(value + scale * 2.0**-40) for value in values) - scale * 2.0**-40


def worst(values: Sequence[Node], scale: Node) -> Node:
    """Negative only if each of the values is. For a few, it is the greatest."""
    if len(values) > _MOST_COMPARED:
        return all_clear(values, scale)
    if len(values) == 1:
        return values[0]
    first, second = worst(values[: len(values) // 2], scale), worst(values[len(values) // 2 :], scale)
    return second + relu(Node("tight", (first - second,), 1))


def clip(x: Node, low: Node, high: Node) -> Node:
    """min(max(x, low), high)."""
    return high - relu(high - low - relu(x - low))


def power(x: Node, exponent: Fraction | int) -> Node:
    if exponent == 0:
        return 0 * x + 1
    return x if exponent == 1 else x * x if exponent == 2 else x**exponent


def _ramp(x: Node, exponent: Fraction) -> Node:
    return apply("ramp_power", x, data=exponent)


def _sigmoid(x: Node) -> Node:
    return 0.5 + 0.5 * apply("tanh", 0.5 * x)


def _elu(x: Node) -> Node:
    """In this form the kink's slope is multiplied by zero."""
    below = 0 - relu(0 - x)
    return x + (apply("exp", below) - 1 - below)


def _where(test: Node, positive: Node, otherwise: Node) -> Node:
    return apply("jump", test) * positive + (1 - apply("jump", test)) * otherwise


_IDENTITIES: dict[str, Callable[..., Node]] = {
    "neg": lambda x: 0 - x,
    "div": lambda a, b: a * b**-1,
    "power": power,
    "sqrt": lambda x: x**0.5,
    "abs_power": lambda x, exponent: _ramp(x, exponent) + _ramp(0 - x, exponent),
    "tan": lambda x: apply("sin", x) * apply("cos", x) ** -1,
    "acos": lambda x: 0.5 * PI - apply("asin", x),
    "atan2": lambda y, x: 2 * apply("atan", y * ((x * x + y * y) ** 0.5 + x) ** -1),
    "sigmoid": _sigmoid,
    "elu": _elu,
    "abs": absolute,
    "max": lambda a, b: a + relu(b - a) if a.is_constant else b + relu(a - b),
    "min": lambda a, b: b - relu(b - a) if b.is_constant else a - relu(a - b),
    "clip": clip,
    "sign": lambda x: apply("jump", x) - apply("jump", 0 - x),
    "where": _where,
}

# The derivative of each function y = g(x). That of relu, `step`, is any value from 0 to 1 at the kink.
_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "power": lambda y, x: y.data * power(x, y.data - 1),
    "ramp_power": lambda y, x: y.data * (_ramp(x, y.data - 1) if y.data > 1 else y * x**-1),
    "exp": lambda y, x: y,
    "log": lambda y, x: x**-1,
    "sin": lambda y, x: apply("cos", x),
    "cos": lambda y, x: 0 - apply("sin", x),
    "asin": lambda y, x: (1 - x * x) ** -0.5,
    "atan": lambda y, x: (1 + x * x) ** -1,
    "tanh": lambda y, x: apply("sech2", x),
    "erf": lambda y, x: 2 * PI**-0.5 * apply("exp", 0 - x * x),
    "softplus": lambda y, x: _sigmoid(x),
    "relu": lambda y, x: apply("step", x),
    "jump": lambda y, x: 0 * y,
    "step": lambda y, x: 0 * apply("jump", x),
    "sech2": lambda y, x: -2 * apply("tanh", x) * y,
}
_ONLY_IN_SLOPES = {"step", "sech2"}


def in_primitives(output: Node, with_lengths: bool = False) -> Node:
    """The same function as `output`. Raises ValueError on an operator that no model may hold.

    A requirement needs no slope, so it may have the root of a sum of squares, as a lower power of a size.
    """
    new: dict[Node, Node] = {}
    for node in topological([output]):
        args = tuple(new[arg] for arg in node.args)
        if node.op == "abs_power" and not node.data > (0 if with_lengths else 1):
            raise ValueError("abs_power needs an exponent above 1")
        if node.op in _IDENTITIES:
            new[node] = _IDENTITIES[node.op](*args, *([] if node.data is None else [node.data]))
        elif node.op in _STRUCTURAL or (node.op in FUNCTIONS and node.op not in _ONLY_IN_SLOPES):
            new[node] = Node(node.op, args, node.size, node.data)
        else:
            raise ValueError(f"the checker does not know the operator {node.op!r}")
    return new[output]


def gradient(scalar: Node, variable: Node) -> Node:
    """The chain rule in reverse, on a graph of primitives."""
    adjoints = {scalar: constant(1.0)}
    for node in reversed(topological([scalar])):
        if node in adjoints and not node.is_constant and node.args:
            for arg, term in _pull_back(node, adjoints[node]):
                adjoints[arg] = adjoints[arg] + term if arg in adjoints else term
    return adjoints.get(variable) or constant([0.0] * variable.size)


def along(vector: Node, variable: Node, direction: Node) -> Node:
    """The chain rule forwards: the derivative of a graph of primitives in a direction."""
    rates = {variable: direction}
    for node in topological([vector]):
        given = [rates.get(arg) for arg in node.args]
        if node in rates or not any(given):
            continue
        first, last = given[0], given[-1]
        if node.op == "mul":
            rates[node] = sum_of(filter(None, [first and first * node.args[1], last and node.args[0] * last]))
        elif node.op == "matmul":
            rates[node] = Node("matmul", (node.args[0], rates[node.args[1]]), node.size, node.data)
        elif node.op in FUNCTIONS:
            rates[node] = _SLOPES[node.op](node, node.args[0]) * rates[node.args[0]]
        else:
            args = tuple(rates.get(arg) or constant([0] * arg.size) for arg in node.args)
            rate = Node(node.op, args, node.size, node.data)
            if node.size > 1 or entry_of(rate, 0) is not constant(0):
                rates[node] = rate
    return rates.get(vector) or constant([0] * vector.size)


def _pull_back(node: Node, adjoint: Node) -> Iterator[tuple[Node, Node]]:
    first, last = node.args[0], node.args[-1]
    match node.op:
        case "take":
            yield first, Node("scatter", (adjoint,), first.size, node.data)
        case "concat":
            start = 0
            for arg in node.args:
                yield arg, take(adjoint, range(start, start + arg.size))
                start += arg.size
        case "matmul":
            yield last, matmul(first, adjoint, transposed=not node.data)
        case "add":
            yield from ((first, adjoint), (last, adjoint))
        case "sub":
            yield from ((first, adjoint), (last, 0 - adjoint))
        case "mul":
            yield from ((first, adjoint * last), (last, adjoint * first))
        case _:
            yield first, adjoint * _SLOPES[node.op](node, first)
