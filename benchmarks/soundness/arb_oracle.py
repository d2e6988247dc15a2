"""Evaluates graphs at points in Arb, from each operator's textbook definition and never its expansion.

Call these inside `ctx.workprec(...)`. An undefined value is a ball that is not finite.
"""

import math
from fractions import Fraction

from flint import arb

from certkit import graph

NAN = arb("nan")


def exact(value):
    if isinstance(value, Fraction):
        return arb(value.numerator) / value.denominator
    return value if isinstance(value, arb) else arb(float(value))


def _relu(x):
    return x if x > 0 else arb(0) if x <= 0 else x.union(arb(0))


def _sign(x):
    return arb(1) if x > 0 else arb(-1) if x < 0 else NAN


def _power(x, exponent):
    if exponent.denominator == 1:
        # Arb's own power fails on a ball around zero.
        return math.prod([x if exponent > 0 else 1 / x] * abs(exponent.numerator), start=arb(1))
    return x ** exact(exponent) if x > 0 else NAN


def _abs_power(x, exponent):
    if x > 0 or x < 0:
        return abs(x) ** exact(exponent)
    return arb(0) if x == 0 else arb(0).union(x.abs_upper() ** exact(exponent))


def _softplus(x):
    return _relu(x) + (-abs(x)).exp().log1p()


DEFINITIONS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda x: -x,
    "power": _power,
    "abs_power": _abs_power,
    "sqrt": lambda x: x.sqrt() if x > 0 else NAN,
    "exp": arb.exp,
    "log": arb.log,
    "sin": arb.sin,
    "cos": arb.cos,
    "tan": arb.tan,
    "asin": arb.asin,
    "acos": arb.acos,
    "atan": arb.atan,
    "atan2": lambda y, x: arb.atan2(y, x) if x > 0 or y > 0 or y < 0 else NAN,
    "tanh": arb.tanh,
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "erf": arb.erf,
    "softplus": _softplus,
    "relu": _relu,
    "elu": lambda x: _relu(x) + (-_relu(-x)).expm1(),
    "abs": abs,
    "max": lambda a, b: a if a > b else b + _relu(a - b),
    "min": lambda a, b: a if a < b else b - _relu(b - a),
    "clip": lambda x, low, high: low + _relu(x - low) - _relu(x - high) if low < high else NAN,
    "sign": _sign,
    "mean": lambda x: x,
    "tight": lambda x: x,
    "where": lambda test, a, b: a if test > 0 else b if test < 0 else NAN,
    "step": lambda x: arb(1) if x > 0 else arb(0) if x < 0 else arb(0.5),
    "tanh_slope": lambda x: x.sech() ** 2,
    "signed_power": lambda x, p: _abs_power(x, p) * (-1 if x < 0 else 1),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "saturate": lambda x: x - _relu(x - 1) + _relu(-1 - x),
}


def evaluate(output, values):
    """The entries of `output`, with `values` giving a sequence of numbers for each variable."""
    known = {node: [exact(entry) for entry in entries] for node, entries in values.items()}
    for node in graph.topological([output]):
        if node not in known:
            known[node] = _entries(node, [known[arg] for arg in node.args])
    return known[output]


def _entries(node, args):
    match node.op:
        case "constant":
            return [arb(value) for value in node.data.tolist()]
        case "rational":
            return [exact(node.data)]
        case "pi":
            return [arb.pi()]
        case "take":
            return [args[0][index] for index in node.data]
        case "concat":
            return [entry for arg in args for entry in arg]
        case "matmul":
            (weights, vector), rows = args, node.size
            row_step, column_step = (1, rows) if node.data else (len(vector), 1)
            return [
                sum(weights[i * row_step + j * column_step] * entry for j, entry in enumerate(vector))
                for i in range(rows)
            ]
    data = () if node.data is None else (node.data,)
    return [
        DEFINITIONS[node.op](*operands, *data) if all(each.is_finite() for each in operands) else NAN
        for operands in zip(*args, strict=True)
    ]


def slope(output, variable, point, direction, step):
    """The one-sided difference quotient of a scalar graph. It does not use the graph's own derivative."""
    moved = [exact(entry) + step * exact(speed) for entry, speed in zip(point, direction, strict=True)]
    return (evaluate(output, {variable: moved})[0] - evaluate(output, {variable: point})[0]) / step
