"""Turns a long sum of multiples of states into a few matrix products, without changing its real value."""

import math
from collections.abc import Iterator
from fractions import Fraction

from certkit.graph.node import Node, matmul, rational, sum_of, take

_LEAST_TERMS = 12  # A shorter sum stays as it was written.
_MOST_BITS = 200  # Of a coefficient, over the common denominator.


def with_linear_terms_gathered(scalar: Node) -> Node:
    """Each decimal is a whole number over a common denominator, and that number is a sum of doubles."""
    others, rows = list[Node](), dict[Node, list[tuple[int, Fraction]]]()
    for sign, term in _summands(scalar):
        if found := _multiple(term):
            entry, factor = found
            rows.setdefault(entry.args[0], []).append((entry.data[0], sign * factor))
        else:
            others.append(term if sign > 0 else -term)
    factors = [factor for row in rows.values() for _, factor in row]
    unit = math.lcm(*(factor.denominator for factor in factors)) if len(factors) >= _LEAST_TERMS else 0
    if not unit or max(unit, *(abs(factor) * unit for factor in factors)) >= 2**_MOST_BITS:
        return scalar
    products = []
    for variable, row in rows.items():
        entries, whole = (
            take(variable, [index for index, _ in row]),
            [int(factor * unit) for _, factor in row],
        )
        while any(whole):
            doubles = [float(each) for each in whole]
            whole = [each - int(double) for each, double in zip(whole, doubles, strict=True)]
            products.append(matmul([doubles], entries))
    return sum_of([sum_of(products) * rational(Fraction(1, unit)), *others]) if products else scalar


def _summands(node: Node) -> Iterator[tuple[int, Node]]:
    """Of a chain a + b - c, from the first. A bracket on the right is one summand."""
    later = []
    while node.op in ("add", "sub"):
        later.append((1 if node.op == "add" else -1, node.args[1]))
        node = node.args[0]
    yield 1, node
    yield from reversed(later)


def _multiple(term: Node) -> tuple[Node, Fraction] | None:
    """If it is an entry of a variable, or a plain number times one."""
    pairs = [term.args, term.args[::-1]] if term.op == "mul" else [(rational(1), term)]
    for number, entry in pairs:
        if entry.op == "take" and entry.args[0].op == "variable" and number.op in ("constant", "rational"):
            return entry, Fraction(number.data[0]) if number.op == "constant" else number.data
    return None
