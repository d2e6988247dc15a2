"""The element-wise operators: one entry each, with every form that an interpreter needs.

The structural ones (variable, constant, rational, pi, take, concat, matmul) are in `node`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from certkit.errors import InputError
from certkit.graph.node import ARITIES, PI, Node, Operand, apply, sum_of


@dataclass(frozen=True)
class Operator:
    """`value` and `symbolic` take a namespace (numpy-like, or sympy), the arguments, then any `data`.

    `partials` and `expansion` take the node, then its arguments. An operator is enclosed through its
    `expansion`, an identity over the reals; one without is a primitive of `certkit.native`. A missing
    `symbolic` or `onnx` form also means the expansion.
    """

    arity: int
    value: Callable[..., Any]
    partials: Callable[..., tuple[Operand, ...]]
    expansion: Callable[..., Node] | None = None
    symbolic: Callable[..., Any] | None = None
    onnx: str | None = None
    internal: bool = False  # It only arises in proofs. Some of those jump, so no model may contain one.


def _unary(op: str) -> Callable[[Operand], Node]:
    def function(x: Operand) -> Node:
        return apply(op, x)

    function.__name__ = name = {"abs": "absolute"}.get(op, op)
    function.__doc__ = f"{op} of each entry of `x`.\n\n>>> graph.{name}(x)\n<{op}[2]>"
    return function


sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
exp, log, sqrt, tanh, sigmoid, erf = map(_unary, ("exp", "log", "sqrt", "tanh", "sigmoid", "erf"))
relu, elu, softplus, absolute, sign = map(_unary, ("relu", "elu", "softplus", "abs", "sign"))
_step, _tanh_slope, _square, _reciprocal = map(_unary, ("step", "tanh_slope", "square", "reciprocal"))


def mean(x: Node) -> Node:
    """Any average of `x` over values of the free nodes that occur nowhere else.

    An enclosure is linear in its errors, so it holds such averages too, and `mean` is the identity to it.
    """
    return apply("mean", x)


def tight(x: Node) -> Node:
    """`x`, whose enclosure is narrowed here.

    Along a long chain, errors that cancel would otherwise add up.
    """
    return apply("tight", x)


def minimum(a: Operand, b: Operand) -> Node:
    """The lesser of `a` and `b`, entry by entry.

    >>> value(graph.minimum(x, 3.5))
    [3.0, 3.5]
    """
    return apply("min", a, b)


def maximum(a: Operand, b: Operand) -> Node:
    """The greater of `a` and `b`, entry by entry.

    >>> value(graph.maximum(x, 3.5))
    [3.5, 4.0]
    """
    return apply("max", a, b)


def negative_if_all_are(values: Sequence[Node], room: float, most_compared: int = 16) -> Node:
    """Their greatest; or for many, which that would enclose slowly, a sum that asks for this much room."""
    if len(values) > most_compared:
        return sum_of(relu(value + room) for value in values) - room
    if len(values) == 1:
        return values[0]
    # Without narrowed differences, the errors that the values share would add up at each kink.
    first, second = (
        negative_if_all_are(half, room) for half in (values[: len(values) // 2], values[len(values) // 2 :])
    )
    return second + relu(tight(first - second))


def atan2(y: Operand, x: Operand) -> Node:
    """The angle of the point (`x`, `y`). It jumps on the negative axis.

    >>> value(graph.atan2(0, x[0]))
    [0.0]
    """
    return apply("atan2", y, x)


def clip(x: Operand, low: Operand, high: Operand) -> Node:
    """`x`, held from `low` to `high`. Defined where low < high.

    >>> value(graph.clip(x, 0, 3.5))
    [3.0, 3.5]
    """
    return apply("clip", x, low, high)


def where(test: Operand, positive: Operand, otherwise: Operand) -> Node:
    """`positive` where `test` is, and `otherwise`. It jumps, and a proof needs both branches to be defined.

    >>> value(graph.where(x - 3.5, 1, 0))
    [0.0, 1.0]
    """
    return apply("where", test, positive, otherwise)


def abs_power(x: Operand, exponent: float) -> Node:
    """|`x`| to an `exponent` above 1. Unlike a root, it is differentiable at zero.

    >>> value(graph.abs_power(-x[1], 1.5))
    [8.0]
    """
    if not exponent > 1:
        raise InputError(
            "abs_power needs an exponent above 1; for a smaller one, write absolute(x) ** exponent"
        )
    return apply("abs_power", x, data=float(exponent))


def _expand_power(node: Node, x: Node) -> Node:
    exponent: Fraction = node.data
    if exponent == 0:
        return 0 * x + 1
    if exponent < 0:
        return _reciprocal(x) ** -exponent
    if exponent.denominator == 2:
        return sqrt(x) ** exponent.numerator
    if exponent.denominator > 1:
        return exp(exponent * log(x))
    if exponent == 1:
        return x
    even = _square(x ** (exponent // 2))
    return even * x if exponent % 2 else even


def _expand_clip(_: Node, x: Node, low: Node, high: Node) -> Node:
    middle, half = (low + high) * 0.5, (high - low) * 0.5
    # The root makes this undefined, not wrong, where the limits are out of order.
    return middle + half * apply("saturate", (x - middle) * _reciprocal(sqrt(half)) ** 2)


def _clip_partials(_: Node, x: Node, low: Node, high: Node) -> tuple[Operand, ...]:
    below, above = _step(low - x), _step(x - high)
    return 1 - below - above, below, above


def _expand_where(_: Node, test: Node, positive: Node, otherwise: Node) -> Node:
    side = relu(sign(test))
    return side * positive + (1 - side) * otherwise


def _arcsine_slope(x: Node) -> Node:
    return 1 / sqrt(1 - x**2)


def _internal(
    value: Callable[..., Any], slope: Callable[..., Node], symbolic: Callable[..., Any]
) -> Operator:
    return Operator(1, value, lambda y, x: (slope(y, x),), symbolic=symbolic, internal=True)


OPERATORS: dict[str, Operator] = {
    "add": Operator(2, lambda m, a, b: a + b, lambda y, a, b: (1, 1), None, lambda s, a, b: a + b, "Add"),
    "sub": Operator(2, lambda m, a, b: a - b, lambda y, a, b: (1, -1), None, lambda s, a, b: a - b, "Sub"),
    "mul": Operator(2, lambda m, a, b: a * b, lambda y, a, b: (b, a), None, lambda s, a, b: a * b, "Mul"),
    "neg": Operator(1, lambda m, x: -x, lambda y, x: (-1,), lambda y, x: 0 - x, lambda s, x: -x, "Neg"),
    "div": Operator(
        2,
        value=lambda m, a, b: a / b,
        partials=lambda y, a, b: (1 / b, -y / b),
        expansion=lambda y, a, b: a * _reciprocal(b),
        symbolic=lambda s, a, b: a / b,
        onnx="Div",
    ),
    # An exponent that is not an integer needs a positive base.
    "power": Operator(
        1,
        value=lambda m, x, p: x ** float(p),
        partials=lambda y, x: (y.data * x ** (y.data - 1) if y.data else 0,),
        expansion=_expand_power,
        symbolic=lambda s, x, p: x ** s.Rational(p),
        onnx="Pow",
    ),
    "abs_power": Operator(
        1,
        value=lambda m, x, p: m.abs(x) ** float(p),
        partials=lambda y, x: (y.data * apply("signed_power", x, data=y.data - 1),),
        symbolic=lambda s, x, p: s.Abs(x) ** s.Rational(p),
    ),
    "sqrt": Operator(
        1, lambda m, x: m.sqrt(x), lambda y, x: (0.5 / y,), None, lambda s, x: s.sqrt(x), "Sqrt"
    ),
    "exp": Operator(1, lambda m, x: m.exp(x), lambda y, x: (y,), None, lambda s, x: s.exp(x), "Exp"),
    "log": Operator(1, lambda m, x: m.log(x), lambda y, x: (1 / x,), None, lambda s, x: s.log(x), "Log"),
    "sin": Operator(1, lambda m, x: m.sin(x), lambda y, x: (cos(x),), None, lambda s, x: s.sin(x), "Sin"),
    "cos": Operator(1, lambda m, x: m.cos(x), lambda y, x: (-sin(x),), None, lambda s, x: s.cos(x), "Cos"),
    "tan": Operator(
        1,
        value=lambda m, x: m.tan(x),
        partials=lambda y, x: (1 + y**2,),
        expansion=lambda y, x: sin(x) / cos(x),
        symbolic=lambda s, x: s.tan(x),
        onnx="Tan",
    ),
    "asin": Operator(
        1,
        value=lambda m, x: m.arcsin(x),
        partials=lambda y, x: (_arcsine_slope(x),),
        expansion=lambda y, x: atan(x * _arcsine_slope(x)),
        symbolic=lambda s, x: s.asin(x),
        onnx="Asin",
    ),
    "acos": Operator(
        1,
        value=lambda m, x: m.arccos(x),
        partials=lambda y, x: (-_arcsine_slope(x),),
        expansion=lambda y, x: PI * 0.5 - asin(x),
        symbolic=lambda s, x: s.acos(x),
        onnx="Acos",
    ),
    "atan": Operator(
        1, lambda m, x: m.arctan(x), lambda y, x: (1 / (1 + x**2),), None, lambda s, x: s.atan(x), "Atan"
    ),
    # The half-angle formula has its pole exactly where atan2 jumps.
    "atan2": Operator(
        2,
        value=lambda m, b, a: m.arctan2(b, a),
        partials=lambda y, b, a: (a / (a**2 + b**2), -b / (a**2 + b**2)),
        expansion=lambda y, b, a: 2 * atan(b / (sqrt(a**2 + b**2) + a)),
        symbolic=lambda s, b, a: s.atan2(b, a),
    ),
    "tanh": Operator(
        1, lambda m, x: m.tanh(x), lambda y, x: (_tanh_slope(x),), None, lambda s, x: s.tanh(x), "Tanh"
    ),
    "sigmoid": Operator(
        1,
        value=lambda m, x: m.expit(x),
        partials=lambda y, x: (0.25 * _tanh_slope(0.5 * x),),
        expansion=lambda y, x: 0.5 + 0.5 * tanh(0.5 * x),
        symbolic=lambda s, x: 1 / (1 + s.exp(-x)),
        onnx="Sigmoid",
    ),
    "erf": Operator(
        1,
        value=lambda m, x: m.erf(x),
        partials=lambda y, x: (2 / sqrt(PI) * exp(-(x**2)),),
        symbolic=lambda s, x: s.erf(x),
        onnx="Erf",
    ),
    "softplus": Operator(
        1,
        value=lambda m, x: m.logaddexp(x, m.zeros_like(x)),
        partials=lambda y, x: (sigmoid(x),),
        symbolic=lambda s, x: s.log(1 + s.exp(x)),
        onnx="Softplus",
    ),
    "relu": Operator(
        1, lambda m, x: m.clip(x, 0, None), lambda y, x: (_step(x),), None, lambda s, x: s.Max(x, 0), "Relu"
    ),
    # With alpha = 1, the only ELU that has no kink.
    "elu": Operator(
        1,
        value=lambda m, x: m.clip(x, 0, None) + m.expm1(m.clip(x, None, 0)),
        partials=lambda y, x: (exp(-relu(-x)),),
        expansion=lambda y, x: relu(x) + (exp(-relu(-x)) - 1),
        onnx="Elu",
    ),
    "abs": Operator(
        1,
        value=lambda m, x: m.abs(x),
        partials=lambda y, x: (2 * _step(x) - 1,),
        expansion=lambda y, x: relu(x) + relu(-x),
        symbolic=lambda s, x: s.Abs(x),
        onnx="Abs",
    ),
    # A constant stands outside the relu, so that the other operand's error counts once, or not at all.
    "max": Operator(
        2,
        value=lambda m, a, b: m.maximum(a, b),
        partials=lambda y, a, b: (_step(a - b), 1 - _step(a - b)),
        expansion=lambda y, a, b: a + relu(b - a) if a.is_constant else b + relu(a - b),
        symbolic=lambda s, a, b: s.Max(a, b),
        onnx="Max",
    ),
    "min": Operator(
        2,
        value=lambda m, a, b: m.minimum(a, b),
        partials=lambda y, a, b: (1 - _step(a - b), _step(a - b)),
        expansion=lambda y, a, b: b - relu(b - a) if b.is_constant else a - relu(a - b),
        symbolic=lambda s, a, b: s.Min(a, b),
        onnx="Min",
    ),
    "clip": Operator(
        3,
        value=lambda m, x, low, high: m.minimum(m.maximum(x, low), high),
        partials=_clip_partials,
        expansion=_expand_clip,
        symbolic=lambda s, x, low, high: s.Min(s.Max(x, low), high),
        onnx="Clip",
    ),
    "sign": Operator(1, lambda m, x: m.sign(x), lambda y, x: (0,), None, lambda s, x: s.sign(x), "Sign"),
    "where": Operator(
        3,
        value=lambda m, test, a, b: m.where(test > 0, a, b),
        partials=lambda y, test, a, b: (0, where(test, 1, 0), where(test, 0, 1)),
        expansion=_expand_where,
        symbolic=lambda s, test, a, b: s.Piecewise((a, test > 0), (b, True)),
    ),
    # The generalised derivative of relu: at zero it stands for every value from 0 to 1, and has no
    # derivative.
    "step": _internal(
        lambda m, x: 0.5 + 0.5 * m.sign(x), lambda y, x: 0 * sign(x), lambda s, x: s.Heaviside(x)
    ),
    "tanh_slope": _internal(
        lambda m, x: 1 - m.tanh(x) ** 2, lambda y, x: -2 * tanh(x) * y, lambda s, x: 1 - s.tanh(x) ** 2
    ),
    "signed_power": _internal(
        lambda m, x, p: m.sign(x) * m.abs(x) ** float(p),
        lambda y, x: y.data * y / x,
        lambda s, x, p: s.Max(x, 0) ** s.Rational(p) - s.Max(-x, 0) ** s.Rational(p),
    ),
    "square": _internal(lambda m, x: x * x, lambda y, x: 2 * x, lambda s, x: x**2),
    "reciprocal": _internal(lambda m, x: 1 / x, lambda y, x: -_square(y), lambda s, x: 1 / x),
    "saturate": _internal(
        lambda m, x: m.clip(x, -1, 1),
        lambda y, x: _step(1 - absolute(x)),
        lambda s, x: s.Min(s.Max(x, -1), 1),
    ),
    "mean": Operator(1, lambda m, x: x, lambda y, x: (1,), lambda y, x: x, internal=True),
    "tight": Operator(1, lambda m, x: x, lambda y, x: (1,), None, lambda s, x: x, internal=True),
}
ARITIES.update({name: operator.arity for name, operator in OPERATORS.items()})
