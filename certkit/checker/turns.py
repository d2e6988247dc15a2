"""Whether a graph repeats when one state makes a turn. Numbers are quotients of polynomials in pi."""

from fractions import Fraction
from functools import reduce

import numpy as np
from flint import fmpq, fmpq_poly

from certkit.graph.node import Node, as_matrix, depending_on, topological

type _Entry = "tuple[fmpq_poly, fmpq_poly] | None"  # None may be anything, and may vary.

_MOST_DEGREE, _MOST_BITS = 64, 20_000
_ONE, _PI = fmpq_poly([1]), fmpq_poly([0, 1])
_ZERO = (fmpq_poly([]), _ONE)
_PERIODS = {"sin": 2 * _PI, "cos": 2 * _PI, "tan": _PI}


def repeats(output: Node, x: Node, index: int, period: Node, gains: bool = False) -> bool:
    """When x[index] gains `period`, the output stays; but with `gains`, its entry `index` gains that too."""
    values: dict[Node, list[_Entry]] = {}

    def value(constant: Node) -> list[_Entry]:
        for node in topological([constant]) if constant.is_constant else ():
            if node not in values:
                values[node] = _arithmetic(node, [values[arg] for arg in node.args])
        return values.get(constant) or [None] * constant.size

    (turn,), moving = value(period), depending_on([x], [output])
    gained = {x: [turn if k == index else _ZERO for k in range(x.size)]}
    for node in (each for each in topological([output]) if each in moving and each is not x):
        args = [gained.get(arg) or [_ZERO] * arg.size for arg in node.args]
        if all(entry == _ZERO for arg in args for entry in arg):
            continue
        fixed = [k for k, arg in enumerate(node.args) if arg.is_constant]
        if node.op in ("take", "concat", "add", "sub", "neg"):
            gained[node] = _arithmetic(node, args)
        elif (node.op, fixed) in (("mul", [0]), ("mul", [1]), ("div", [1]), ("matmul", [0])):
            args[fixed[0]] = value(node.args[fixed[0]])
            gained[node] = _scaled(node, args, fixed[0])
        elif node.op == "matmul":
            gained[node] = [None] * node.size
        else:
            gained[node] = [_ZERO if _absorbs(node.op, each) else None for each in zip(*args, strict=True)]
    found = gained.get(output) or [_ZERO] * output.size
    wanted = [turn if gains and k == index else _ZERO for k in range(output.size)]
    return turn is not None and found == wanted


def _absorbs(op: str, operands: tuple[_Entry, ...]) -> bool:
    if op in _PERIODS and operands[0]:
        turns, rest = divmod(operands[0][0], operands[0][1] * _PERIODS[op])
        return rest == 0 and turns.degree() < 1 and turns.denom() == 1
    return all(entry == _ZERO for entry in operands)


def _scaled(node: Node, args: list[list[_Entry]], factor: int) -> list[_Entry]:
    """No gain stays none, whatever the factor is."""
    if node.op == "matmul":
        rows = as_matrix(node, np.arange(len(args[0])))
        moved = [k for k, gain in enumerate(args[1]) if gain != _ZERO]
        return [reduce(_plus, (_times(args[0][row[k]], args[1][k]) for k in moved)) for row in rows]
    products = zip(args[1 - factor], _arithmetic(node, args), strict=True)
    return [_ZERO if gain == _ZERO else product for gain, product in products]


def _arithmetic(node: Node, args: list[list[_Entry]]) -> list[_Entry]:
    match node.op:
        case "constant":
            return [_number(Fraction(entry)) for entry in node.data.tolist()]
        case "rational":
            return [_number(node.data)]
        case "pi":
            return [(_PI, _ONE)]
        case "take":
            return [args[0][k] for k in node.data]
        case "concat":
            return [entry for arg in args for entry in arg]
        case "neg":
            return [a and (-a[0], a[1]) for a in args[0]]
        case "add":
            return list(map(_plus, *args, strict=True))
        case "sub":
            return [_plus(a, b and (-b[0], b[1])) for a, b in zip(*args, strict=True)]
        case "mul":
            return list(map(_times, *args, strict=True))
        case "div":
            return [_times(a, b and (b[1], b[0])) for a, b in zip(*args, strict=True)]
        case "power" if node.data.denominator == 1 and 0 < abs(node.data) <= _MOST_DEGREE:
            bases = (a and (a if node.data > 0 else (a[1], a[0])) for a in args[0])
            return [reduce(_times, [base] * abs(int(node.data))) for base in bases]
    return [None] * node.size


def _number(value: Fraction) -> _Entry:
    return fmpq_poly([fmpq(value.numerator, value.denominator)]), _ONE


def _plus(a: _Entry, b: _Entry) -> _Entry:
    return a and b and _reduced(a[0] * b[1] + b[0] * a[1], a[1] * b[1])


def _times(a: _Entry, b: _Entry) -> _Entry:
    return a and b and _reduced(a[0] * b[0], a[1] * b[1])


def _reduced(top: fmpq_poly, bottom: fmpq_poly) -> _Entry:
    """In lowest terms and with a monic denominator, so that `==` compares values."""
    sizes = (each.numer().height_bits() + each.denom().bit_length() for each in (top, bottom))
    if bottom == 0 or max(top.degree(), bottom.degree()) > _MOST_DEGREE or max(sizes) > _MOST_BITS:
        return None
    common = top.gcd(bottom) * bottom[bottom.degree()]
    return top // common, bottom // common
