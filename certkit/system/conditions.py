"""Conditions, as in `always` and `finally`, read into clauses that must all hold.

either     = both ("or" both)*
both       = single ("and" single)*
single     = "not" single | "(" either ")" | comparison
comparison = expression (("<" | "<=" | ">" | ">=") expression)+
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

from certkit import graph
from certkit.clause import Clause, Moment, Window
from certkit.errors import InputError
from certkit.graph import Node
from certkit.system.expression import MAX_NESTING
from certkit.system.tokens import Token, tokenize

TIME = graph.variable("t", 1)
MAX_CLAUSES = 256

_SIGNS = {"<": "<", ">": ">", "\u2264": "<=", "\u2265": ">=", "\u2a7d": "<=", "\u2a7e": ">="}
_FOREIGN = {
    "=": "no proof can show an equality; write <=, >= or abs(a - b) <= tolerance",
    "!": "write not, or a < b or a > b",
    "~": "write not",
    "&": "write and",
    "|": "write or, and abs(...) for a size",
}


def parse_condition(text: str, parse: Callable[[str], Node]) -> tuple[Clause, ...]:
    """`parse` reads an expression, in which `TIME` may occur."""
    clauses = _Reader(text, parse).either(list(_tokens(text)), negated=False, depth=0)
    return tuple(clause for clause in clauses if not clause.window.is_empty)


def _tokens(text: str) -> Iterator[Token]:
    """With the kinds "comparison", "and", "or" and "not". A last one marks the end."""
    tokens = list(tokenize(text))
    for before, token, after in zip([tokens[-1], *tokens], tokens, [*tokens[1:], tokens[-1]], strict=False):
        if token.kind in _SIGNS:
            closed = token.kind in "<>" and after.kind == "="
            yield Token("comparison", _SIGNS[token.kind] + "=" * closed, token.start)
        elif token.kind == "=" and before.kind in ("<", ">"):
            continue
        elif token.kind in _FOREIGN:
            place = f"at character {token.start + 1}"
            raise InputError(f"unexpected {token.text!r} {place}; {_FOREIGN[token.kind]}")
        else:
            yield token._replace(kind=token.text) if token.text in ("and", "or", "not") else token


class _Reader:
    """Each method takes tokens up to and including the one that ends them."""

    def __init__(self, text: str, parse: Callable[[str], Node]) -> None:
        self._text, self._parse = text, parse

    def either(self, tokens: list[Token], negated: bool, depth: int) -> list[Clause]:
        if depth > MAX_NESTING:
            raise InputError(f"nested more than {MAX_NESTING} deep; simplify the condition")
        alternatives = [
            _joined([self.single(part, negated, depth) for part in _split(each, "and")], any_of=negated)
            for each in _split(tokens, "or")
        ]
        return _joined(alternatives, any_of=not negated)

    def single(self, tokens: list[Token], negated: bool, depth: int) -> list[Clause]:
        if tokens[0].kind == "not" and len(tokens) > 1:
            return self.either(tokens[1:], not negated, depth + 1)
        parts = _split(tokens, "comparison")
        if len(parts) > 1:
            sides = [self._expression(part) for part in parts]
            links = zip(sides, (part[-1].text for part in parts), sides[1:], strict=False)
            return _joined([[_compared(*link, negated)] for link in links], any_of=negated)
        depths = list(_depths(tokens))
        if len(tokens) > 3 and tokens[0].kind == "(" and tokens[-2].kind == ")" and all(depths[:-2]):
            return self.either(tokens[1:-1], negated, depth + 1)
        raise InputError(
            f"there is no comparison at character {tokens[0].start + 1}, or a bracket is not closed; "
            "write such as abs(x) <= 1, and join those with and, or and not"
        )

    def _expression(self, tokens: list[Token]) -> Node:
        start = tokens[0].start  # Blanks keep the places that messages name.
        return self._parse(" " * start + self._text[start : tokens[-1].start])


def _depths(tokens: Sequence[Token]) -> Iterator[int]:
    return itertools.accumulate((token.kind == "(") - (token.kind == ")") for token in tokens)


def _split(tokens: list[Token], kind: str) -> list[list[Token]]:
    """At each such token outside brackets."""
    places = enumerate(zip(tokens[:-1], _depths(tokens), strict=False), start=1)
    ends = [place for place, (token, depth) in places if token.kind == kind and not depth]
    return [tokens[start:end] for start, end in itertools.pairwise([0, *ends, len(tokens)])]


def _joined(parts: list[list[Clause]], any_of: bool) -> list[Clause]:
    clauses = parts[0]
    for part in parts[1:]:
        if (len(clauses) * len(part) if any_of else len(clauses) + len(part)) > MAX_CLAUSES:
            raise InputError(f"it multiplies out to over {MAX_CLAUSES} clauses; write it with fewer or")
        clauses = [a.either(b) for a in clauses for b in part] if any_of else clauses + part
    return clauses


def _compared(left: Node, sign: str, right: Node, negated: bool) -> Clause:
    """The time against a number is decided exactly, so that a deadline may fall on a sample."""
    low, high = (left, right) if sign.startswith("<") != negated else (right, left)
    is_closed = sign.endswith("=") != negated
    for clock, other in ((low, high), (high, low)):
        if clock is TIME and other.is_constant and (limit := graph.exact_values(other)[0]) is not None:
            later, earlier = Window(first=Moment(limit, is_closed)), Window(last=Moment(limit, -is_closed))
            return Clause((), Window().within(later if clock is low else earlier))
    return Clause((_with_lengths(low - high),))


def _with_lengths(excess: Node) -> Node:
    """The root of a sum of squares has no slope at zero, but a condition needs none."""
    for node in reversed(graph.topological([excess])):
        is_root = node.op == "sqrt" or (node.op == "power" and node.data == Fraction(1, 2))
        if is_root and _is_sum_of_squares(node.args[0]):
            (excess,) = graph.substitute([excess], {node: graph.apply("abs_power", node.args[0], data=0.5)})
    return excess


def _is_sum_of_squares(node: Node) -> bool:
    waiting, seen = [node], set()
    while waiting:
        if (term := waiting.pop()) in seen:
            continue
        seen.add(term)
        if term.op == "add" or (term.op == "mul" and term.args[0] is not term.args[1]):
            waiting += term.args
        elif not (
            term.op in ("mul", "abs")
            or (term.op == "power" and term.data % 2 == 0)
            or (term.is_constant and (graph.exact_values(term)[0] or -1) > 0)
        ):
            return False
    return True
