"""Whether a graph is unchanged when a periodic state makes one turn. The test is exact, and structural.

It may miss a graph that repeats, such as sin(theta/2)^2. It never passes one that does not.
"""

import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from certkit import graph
from certkit.graph import Node
from certkit.graph.node import as_matrix
from certkit.system.domain import Domain

# A sum of rational multiples of whole powers of pi, by power, with no zero term. None is unknown.
type InPi = dict[int, Fraction] | None

_HALF_TURNS = {"sin": 2, "cos": 2, "tan": 1}  # Of each function's period.
_MOST_BITS, _MOST_TERMS, _GREATEST_POWER = 4096, 8, 8


def repeats(node: Node, domain: Domain, index: int) -> bool:
    """Whether `node` keeps its value when the state `index` gains one period, whatever else it reads."""
    return all(shift == {} for shift in shift_per_turn(node, domain, index))


def shift_per_turn(node: Node, domain: Domain, index: int) -> list[InPi]:
    """What each entry then gains, where that is one known number."""
    constants = _Constants()
    shifts = {domain.x: [period_of(domain, index) if k == index else {} for k in range(domain.n)]}
    for each in graph.topological([node]):
        if any(arg in shifts for arg in each.args):
            args = [shifts.get(arg) or [{}] * arg.size for arg in each.args]
            entries = _shifts(each, args, constants)
            if any(entry != {} for entry in entries):
                shifts[each] = entries
    return shifts.get(node) or [{}] * node.size


def period_of(domain: Domain, index: int) -> InPi:
    """None unless it is one term, since nothing else can be divided by."""
    period = _Constants().of(domain.states[index].period)[0]
    return period if period and len(period) == 1 else None


def _shifts(node: Node, args: list[list[InPi]], constants: _Constants) -> list[InPi]:
    if (entries := _linear(node, args)) is not None:
        return entries
    if node.op == "matmul":
        if any(shift != {} for shift in args[0]):
            return [None] * node.size
        rows = as_matrix(node, np.array(constants.of(node.args[0]), dtype=object))
        return [_sum(map(_scaled, args[1], row, strict=True)) for row in rows]
    if node.op == "mul":
        # A factor that is a known number has no shift of its own.
        left, right = map(constants.of, node.args)
        terms = zip(
            map(_scaled, args[0], right, strict=True), map(_scaled, args[1], left, strict=True), strict=True
        )
        return list(map(_sum, terms))
    if node.op == "div":
        pairs = zip(*args, constants.of(node.args[1]), strict=True)
        return [_scaled(top, _inverse(by)) if bottom == {} else None for top, bottom, by in pairs]
    if node.op in _HALF_TURNS:
        return [{} if _is_whole_turns(shift, _HALF_TURNS[node.op]) else None for shift in args[0]]
    return [{} if all(shift == {} for shift in shifts) else None for shifts in zip(*args, strict=True)]


def _is_whole_turns(shift: InPi, half_turns: int) -> bool:
    return shift is not None and all(power == 1 and k % half_turns == 0 for power, k in shift.items())


def _linear(node: Node, args: list[list[InPi]]) -> list[InPi] | None:
    """The operators that treat values and shifts alike."""
    match node.op:
        case "take":
            return [args[0][index] for index in node.data]
        case "concat":
            return [entry for arg in args for entry in arg]
        case "add":
            return [_sum(pair) for pair in zip(*args, strict=True)]
        case "neg":
            return list(map(_negated, args[0]))
        case "sub":
            return [_sum([a, _negated(b)]) for a, b in zip(*args, strict=True)]
    return None


class _Constants:
    """The entries of constant graphs."""

    def __init__(self) -> None:
        self._known: dict[Node, list[InPi]] = {}

    def of(self, output: Node) -> list[InPi]:
        if not output.is_constant:
            return [None] * output.size
        for node in graph.topological([output]):
            if node not in self._known:
                self._known[node] = _values(node, [self._known[arg] for arg in node.args])
        return self._known[output]


def _values(node: Node, args: list[list[InPi]]) -> list[InPi]:
    match node.op:
        case "constant":
            return [_sum([{0: Fraction(v)}]) if math.isfinite(v) else None for v in node.data.tolist()]
        case "rational":
            return [_sum([{0: node.data}])]
        case "pi":
            return [{1: Fraction(1)}]
        case "mul":
            return list(map(_product, *args, strict=True))
        case "div":
            return list(map(_product, args[0], map(_inverse, args[1]), strict=True))
        case "power" if node.data.denominator == 1 and 0 < abs(node.data) <= _GREATEST_POWER:
            bases = args[0] if node.data > 0 else map(_inverse, args[0])
            return [_product(*[base] * abs(int(node.data))) for base in bases]
    return _linear(node, args) or [None] * node.size


def _sum(terms: Iterable[InPi]) -> InPi:
    total: dict[int, Fraction] = {}
    for term in terms:
        if term is None:
            return None
        total |= {power: total.get(power, 0) + k for power, k in term.items()}
    total = {power: k for power, k in total.items() if k}
    bits = sum(k.numerator.bit_length() + k.denominator.bit_length() for k in total.values())
    return total if bits <= _MOST_BITS and len(total) <= _MOST_TERMS else None


def _product(*factors: InPi) -> InPi:
    result: InPi = {0: Fraction(1)}
    for factor in factors:
        if result is None or factor is None:
            return None
        result = _sum({p + q: a * b} for p, a in result.items() for q, b in factor.items())
    return result


def _scaled(shift: InPi, factor: InPi) -> InPi:
    return {} if shift == {} else _product(shift, factor)


def _negated(value: InPi) -> InPi:
    return _product(value, {0: Fraction(-1)})


def _inverse(value: InPi) -> InPi:
    return {-power: 1 / k for power, k in value.items()} if value and len(value) == 1 else None
