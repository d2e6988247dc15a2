"""Element-wise arithmetic and activations, composed from the graph's operators."""

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from certkit import graph
from certkit.graph import Node
from certkit.onnx.tensor import (
    Refusal,
    Tensor,
    check_fits,
    check_size,
    elementwise,
    from_fraction,
    from_node,
    integers,
    real,
)

MAX_EXPONENT = 1024
_MODERATE = 1e9  # `graph.clip` works about its middle, and loses its precision where that is far away.
_LARGEST = float(np.finfo(np.float32).max)
_LEAK, _FIFTH = float(np.float32(0.01)), float(np.float32(0.2))


def on_integers(function: Callable[..., Any], *operands: Any) -> Any:
    arrays = [integers(operand) for operand in operands]
    check_size(np.broadcast_shapes(*(array.shape for array in arrays)))
    with np.errstate(all="raise"):
        return np.asarray(function(*arrays))


def without_wrapping(function: Callable[..., Any], *operands: Any) -> Any:
    """`on_integers` for arithmetic. numpy wraps in silence, by a multiple of 2^64 that doubles can see."""
    result = on_integers(function, *operands)
    with np.errstate(all="ignore"):
        rough = function(*(np.asarray(operand, dtype=np.float64) for operand in operands))
        if not (np.abs(rough - result) < 2.0**63).all():
            raise Refusal("its result overflows 64-bit integers; compute it in floating point")
    return result


def all_integers(*operands: Any) -> bool:
    return all(isinstance(operand, np.ndarray) for operand in operands)


def unary(function: Callable[[Node], Node], whole: Callable[..., Any] | None = None) -> Callable[..., Any]:
    def read(x: Any) -> Any:
        if not all_integers(x):
            return elementwise(function, x)
        if whole is None:
            raise Refusal("it is not supported on integers")
        return without_wrapping(whole, x)

    return read


def binary(
    function: Callable[[Any, Any], Any], whole: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    def read(a: Any, b: Any, *, broadcast: int = 0, axis: int | None = None) -> Any:
        if axis is not None:
            spare = a.ndim - range(a.ndim)[axis] - b.ndim
            if not broadcast or spare < 0:
                raise Refusal("its axis does not fit its inputs; export the network again")
            b = b.reshape(b.shape + (1,) * spare)
        if all_integers(a, b):
            return without_wrapping(whole or function, a, b)
        a, b = real(a), real(b)
        # The writer spells a fraction with arithmetic on integers. Any other arithmetic stays in the graph.
        if a.exact is not None and b.exact is not None and a.exact.denominator == b.exact.denominator == 1:
            return from_fraction(function(a.exact, b.exact), np.broadcast_shapes(a.shape, b.shape))
        return elementwise(function, a, b)

    return read


def truncated_quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def modulo(a: Any, b: Any, *, fmod: int = 0) -> Any:
    if not all_integers(a, b):
        raise Refusal("a remainder of real numbers jumps; give the network cos and sin of an angle instead")
    return on_integers(np.fmod if fmod else np.mod, a, b)


def extremum(function: Callable[[Node, Node], Node], whole: Callable[..., Any]) -> Callable[..., Any]:
    def read(*operands: Any) -> Any:
        check_size([len(operands)], 64)
        if all_integers(*operands):
            return on_integers(lambda *arrays: reduce(whole, arrays), *operands)
        return elementwise(lambda *nodes: reduce(function, nodes), *operands)

    return read


def minimum(*operands: Any) -> Any:
    """Clip takes only scalar limits, so `clip` is written Min(Max(x, low), high, high)."""

    def clipped(raised: Node, high: Node) -> Node:
        return graph.clip(*raised.args, high) if raised.op == "max" else graph.minimum(raised, high)  # type: ignore[call-arg]

    if len(operands) == 3 and operands[1] is operands[2] and not all_integers(*operands):
        return elementwise(clipped, *operands[:2])
    return extremum(graph.minimum, np.minimum)(*operands)


def clip(
    x: Any,
    low: Any = None,
    high: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    opset: int = 11,
    types: tuple[int, ...] = (),
) -> Any:
    if opset < 11 and types[0] == TensorProto.DOUBLE:  # A missing limit is one that only a double can pass.
        min, max = (-_LARGEST if min is None else min), (_LARGEST if max is None else max)
    low, high = (min if low is None else low), (max if high is None else high)
    if all_integers(x):
        return on_integers(np.clip, x, -(2**63) if low is None else low, 2**63 - 1 if high is None else high)
    low, high = _limit(low, -np.inf), _limit(high, np.inf)
    if low is not None and high is not None and low.stored is not None and high.stored is not None:
        ordered = (
            low.size == high.size == 1 and -_MODERATE < low.stored.item() < high.stored.item() < _MODERATE
        )
        if ordered:
            return elementwise(graph.clip, x, low, high)
    x = x if low is None else elementwise(graph.maximum, low, x)
    return x if high is None else elementwise(graph.minimum, x, high)


def _limit(value: Any, absent: float) -> Tensor | None:
    limit = None if value is None else real(value)
    return None if limit is None or (limit.stored is not None and (limit.stored == absent).all()) else limit


def arccos(x: Any) -> Tensor:
    """ONNX has no pi, so it is written as the arc cosine of the integer -1."""
    return from_node(graph.PI, x.shape) if real(x).exact == -1 else elementwise(graph.acos, x)


def power(base: Any, exponent: Any) -> Tensor:
    if all_integers(base):  # The result has the type of the base.
        raise Refusal("it is not supported on integers")
    exponents = real(exponent)
    if isinstance(exponent, Tensor) and (exact := exponent.exact) is not None:
        return elementwise(lambda x, _: x ** _moderate(exact), base, exponents)
    if exponents.stored is None:
        return elementwise(_computed_power, base, exponents)
    return elementwise(_stored_power, base, exponents)


def _moderate(exponent: Fraction) -> Fraction:
    if abs(exponent) > MAX_EXPONENT:
        raise Refusal(f"its exponent is above the limit of {MAX_EXPONENT}")
    return exponent


def _computed_power(base: Node, exponent: Node) -> Node:
    if exponent.is_constant:
        raise Refusal("its exponent is computed from constants; store the exponent itself")
    return graph.exp(exponent * graph.log(base))


def _stored_power(base: Node, exponent: Node) -> Node:
    values = from_node(exponent).stored
    if values is None:
        return _computed_power(base, exponent)
    if (values == values[0]).all():
        return _smooth_power(base, float(values[0]))
    check_size([values.size], 256)
    return graph.concat(_smooth_power(base[place], float(value)) for place, value in enumerate(values))


def _smooth_power(base: Node, exponent: float) -> Node:
    """Powers of |x| and of a norm are smooth at zero, which the kink or the root would hide."""
    _moderate(Fraction(exponent))
    if base.op == "abs" and exponent > 1:
        return graph.abs_power(base.args[0], exponent)
    if base.op == "sqrt" and exponent >= 2 and _is_sum_of_squares(squares := base.args[0]):
        return squares if exponent == 2 else graph.abs_power(squares, exponent / 2)
    return base**exponent


def _is_sum_of_squares(node: Node) -> bool:
    if node.op == "matmul" and (node.args[0].data >= 0).all():
        node = node.args[1]
    return (node.op == "power" and node.data == 2) or (node.op == "mul" and node.args[0] is node.args[1])


def _with_slope(smooth: Node, x: Node, alpha: float) -> Node:
    """x where it is positive, and alpha * smooth elsewhere, given that smooth is x where that is positive."""
    return smooth if alpha == 1 else alpha * smooth + graph.rational(1 - Fraction(alpha)) * graph.relu(x)


def leaky_relu(x: Tensor, *, alpha: float = _LEAK) -> Tensor:
    return elementwise(lambda v: _with_slope(v, v, alpha), x)


def parametric_relu(x: Tensor, slope: Tensor, *, opset: int) -> Tensor:
    if opset < 7 and slope.ndim == 1 and x.ndim > 2:
        slope = slope.reshape((-1,) + (1,) * (x.ndim - 2))
    check_fits(x, slope if slope.size > 1 else None)
    return elementwise(lambda v, a: a * v + (1 - a) * graph.relu(v), x, slope)


def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return elementwise(lambda v: _with_slope(graph.elu(v), v, alpha), x)


def selu(
    x: Tensor, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875
) -> Tensor:
    return elementwise(operator.mul, float(gamma), elu(x, alpha=alpha))


def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if not alpha > 0:
        raise Refusal("its alpha must be positive")
    return elementwise(lambda v: alpha * graph.elu(v / alpha), x)


def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    def gate(v: Node) -> Node:
        if approximate == "tanh":
            return graph.tanh(graph.sqrt(2 / graph.PI) * (v + graph.rational(Fraction("0.044715")) * v**3))
        return graph.erf(v / graph.sqrt(2.0))

    if approximate not in ("none", "tanh"):
        raise Refusal("its approximation must be 'none' or 'tanh'")
    return elementwise(lambda v: 0.5 * v * (1 + gate(v)), x)


def hard_sigmoid(x: Tensor, *, alpha: float = _FIFTH, beta: float = 0.5) -> Tensor:
    return elementwise(lambda v: graph.clip(alpha * v + beta, 0.0, 1.0), x)


def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return elementwise(lambda v: v * graph.sigmoid(v if alpha == 1 else alpha * v), x)


COMPOSED: dict[str, Callable[[Node], Node]] = {
    "Reciprocal": lambda x: 1 / x,
    "Softsign": lambda x: x / (1 + graph.absolute(x)),
    "HardSwish": lambda x: x * graph.clip(x / 6 + 0.5, 0.0, 1.0),
    "Mish": lambda x: x * graph.tanh(graph.softplus(x)),
    "Sinh": lambda x: 0.5 * (graph.exp(x) - graph.exp(-x)),
    "Cosh": lambda x: 0.5 * (graph.exp(x) + graph.exp(-x)),
    "Asinh": lambda x: graph.log(x + graph.sqrt(x**2 + 1)),
    "Atanh": lambda x: 0.5 * graph.log((1 + x) / (1 - x)),
}
