"""The z3 backend: exact, for rational and piecewise-rational functions."""

from typing import Any

from certkit import graph
from certkit.errors import InputError
from certkit.graph import OPERATORS, Node
from certkit.query import Clock, Outcome, Query
from certkit.smt import smtlib
from certkit.smt.formula import Formula
from certkit.smt.search import SmtBackend

_RATIONAL = {"add", "sub", "mul", "div", "neg", "square", "reciprocal"}
_PIECEWISE = {"relu", "abs", "min", "max", "clip", "saturate", "sign", "where", "step"}
_POWERS = {"power", "abs_power", "signed_power"}


class Z3Backend(SmtBackend):
    name = "z3"
    module = "certkit.smt.z3_solver"

    def search(self, query: Query, floor: float, gap: float, clock: Clock) -> Outcome:
        for node in graph.topological(part for part in (query.band, query.goal, query.excluded) if part):
            if function := _undecidable(node):
                raise InputError(
                    f"z3 decides only polynomial, rational and piecewise-linear problems, and this one uses "
                    f"{function}; use --backend native or --backend dreal"
                )
        return super().search(query, floor, gap, clock)

    def request(self, formula: Formula, delta: float) -> dict[str, Any]:
        return {"text": "\n".join(smtlib.commands(formula)), "variables": list(formula.variables)}


def _undecidable(node: Node) -> str | None:
    """The function's name as a user knows it, unless z3 can decide it. Constants are enclosed instead."""
    if node.is_constant or node.op not in OPERATORS or node.op in _RATIONAL | _PIECEWISE:
        return None
    if node.op in _POWERS:
        return None if node.data.denominator == 1 else f"the power {float(node.data):g}"
    return node.op.removesuffix("_slope")
