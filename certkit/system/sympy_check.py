"""Compares a system that was written from sympy with sympy's own evaluation of what the user gave."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.graph.rounding import differs
from certkit.system.document import read_document
from certkit.system.domain import rounded_ranges
from certkit.system.expression import parse_expression
from certkit.system.names import canonical, quoted
from certkit.system.sympy_names import NAMED, Names, name_of, operands_of
from certkit.system.system import System
from certkit.system.tables import read_tables
from certkit.system.terms import Terms

_POINTS = 8
_DIGITS = 40
_ASSUMPTIONS = (
    "real",
    "positive",
    "negative",
    "nonnegative",
    "nonpositive",
    "zero",
    "integer",
    "even",
    "odd",
)
_DOUBLE = np.finfo(np.float64)


def compare(
    system: System, names: Names, dynamics: Mapping[Any, Any], texts: Mapping[sympy.Basic, str]
) -> None:
    """`texts` has every expression that was given, and how the file writes it."""
    scope, points = Terms(read_tables(read_document(system.text)), stored=False).actual, _points(system)
    nodes = {symbol: scope.names[name] for name, symbol in names.symbols.items()}
    values = dict(zip(nodes, graph.evaluate(list(nodes.values()), points), strict=True))
    for symbol, column in values.items():
        _check_assumptions(symbol, column)
    _check_parameters(system, names)
    rows = {
        canonical(name): system.dynamics[index]
        for index, name in enumerate(system.state_names[: system.dynamics.size])
    }
    if system.time.has_derivatives:
        _check_derivatives(names, rows, scope.names, points)

    pairs = [(expression, parse_expression(text, scope)) for expression, text in texts.items()]
    pairs += [
        (row, rows[canonical(name_of(key))]) for key, row in dynamics.items() if isinstance(row, sympy.Basic)
    ]
    if not pairs:
        return
    expected = np.empty((_POINTS, len(pairs)))
    for place in range(_POINTS):
        known = {
            symbol: _bounded(sympy.Float(column[place, 0], _DIGITS)) for symbol, column in values.items()
        }
        expected[place] = [_value(expression, known) for expression, _ in pairs]
    wrong = _differs(graph.concat(node for _, node in pairs), points, expected)
    if wrong.any():
        raise InputError(
            f"{quoted(texts[pairs[wrong.argmax()][0]])} does not have the values that sympy gives it; "
            "rewrite it with plain symbols and functions"
        )


def _points(system: System) -> dict[Node, Array]:
    """The two extreme corners, and points in between."""
    random, points = np.random.default_rng(0), {}
    for variable, axes in (
        (system.x, system.states),
        (system.u, system.inputs),
        (system.w, system.uncertain),
    ):
        low, high = rounded_ranges(axes).T
        points[variable] = np.vstack([low, high, random.uniform(low, high, (_POINTS - 2, len(axes)))])
    return points


def _differs(node: Node, points: dict[Node, Array], expected: Array) -> Any:
    wrong = differs(node, points, expected, float(_DOUBLE.eps), float(_DOUBLE.tiny))
    return (wrong & np.isfinite(expected)).any(0)


def _check_assumptions(symbol: sympy.Basic, values: Array) -> None:
    """sympy has already simplified by them: for a positive x, Abs(x) is x. A range may end at zero."""
    for value in values[np.isfinite(values) & (values != 0)]:
        for fact in _ASSUMPTIONS:
            assumed = getattr(symbol, f"is_{fact}")
            if assumed is not None and assumed != getattr(sympy.Rational(value), f"is_{fact}"):
                raise InputError(
                    f"{quoted(str(symbol))} is assumed {fact}={assumed}, but it can be {value:g}; create it "
                    "with real=True only, since sympy simplifies by assumptions"
                )


def _check_parameters(system: System, names: Names) -> None:
    for axis in system.uncertain:
        symbol = names.symbols.get(canonical(axis.name))
        if not axis.varies and symbol is not None and not symbol.is_Symbol:
            raise InputError(
                f"{quoted(str(symbol))} varies, but an uncertain parameter is a constant; move it to "
                "`disturbances`, or make it a Symbol"
            )


def _check_derivatives(
    names: Names, rows: dict[str, Node], nodes: dict[str, Node], points: dict[Node, Array]
) -> None:
    """Where q(t) is a state and its derivative has a name, the equation of q must agree with that."""
    for name, symbol in names.symbols.items():
        if isinstance(symbol, sympy.Derivative):
            lower = canonical(name_of(symbol.expr.diff(symbol.variables[0], symbol.derivative_count - 1)))
            if lower in rows and _differs(rows[lower] - nodes[name], points, np.zeros((_POINTS, 1))):
                raise InputError(
                    f"the equation of {quoted(lower)} is not its derivative {quoted(name)}; check the order "
                    "of `dynamics`"
                )


def _value(root: sympy.Basic, known: dict[sympy.Basic, Any]) -> float:
    """From the leaves up, so that a shared term is evaluated once. NaN if it is no real double."""
    waiting = [root]
    while waiting:
        if missing := [each for each in operands_of(waiting[-1]) if each not in known]:
            waiting += missing
        elif (term := waiting.pop()) not in known:
            if isinstance(term, NAMED):
                raise InputError(f"{quoted(str(term))} is not one of the declared symbols; declare it")
            args = [known[each] for each in term.args]
            if any(arg is sympy.nan for arg in args):
                known[term] = sympy.nan
            else:
                known[term] = (
                    term
                    if term.is_Rational
                    else _bounded((term.func(*args) if args else term).evalf(_DIGITS))
                )
    return float(known[root])


def _bounded(number: Any) -> Any:
    return number if number.is_Number and math.isfinite(number) else sympy.nan
