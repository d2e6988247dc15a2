"""Formulas as SMT-LIB text. Every number is written exactly."""

import functools
import math
from decimal import Decimal
from fractions import Fraction

from certkit.smt.formula import Atom, Formula, Range, Term, as_fraction

_LONGEST_PRODUCT = 8


def commands(formula: Formula) -> list[str]:
    """Declarations and assertions that are satisfiable exactly when the formula is."""
    lines = []
    for name, ends in (formula.variables | formula.constants).items():
        lines += _declare(name, ends)
    for name, term in formula.definitions.items():
        if not isinstance(term, str) and term[0] == "step":
            test = _text(term[1])
            lines += _declare(f"{name}_kink", (0.0, 1.0))
            body = f"(ite (> {test} 0.0) 1.0 (ite (< {test} 0.0) 0.0 {name}_kink))"
        else:
            body = _text(term)
        lines.append(f"(define-fun {name} () Real {body})")
    cases = [_join("and", [_atom(atom) for atom in case]) for case in formula.cases]
    return [*lines, f"(assert {_join('or', cases)})"]


def _declare(name: str, ends: Range) -> list[str]:
    bounds = [
        f"(assert ({relation} {name} {_number(Fraction(end))}))"
        for relation, end in zip((">=", "<="), ends, strict=True)
        if math.isfinite(end)
    ]
    return [f"(declare-fun {name} () Real)", *bounds]


def _atom(atom: Atom) -> str:
    return f"({atom[0]} {_text(atom[1])} 0.0)"


def _join(operator: str, parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"({operator} {' '.join(parts)})"


def _text(term: Term) -> str:
    """Partial functions are made total, so that no solver drops the points where one is undefined."""
    if isinstance(term, str):
        return term
    if term[0] == "number":
        return _number(as_fraction(term))
    args = [_text(argument) for argument in term[1:]]
    first = args[0]
    match term[0]:
        case "^":
            return _power(first, as_fraction(term[2]))
        case "min" | "max":
            relation = "<" if term[0] == "min" else ">"
            return functools.reduce(lambda a, b: f"(ite ({relation} {a} {b}) {a} {b})", args)
        case "abs":
            return f"(ite (< {first} 0.0) (- {first}) {first})"
        case "sign":
            return f"(ite (< {first} 0.0) (- 1.0) 1.0)"
        case "log":
            return f"(ite (> {first} 0.0) (log {first}) 0.0)"
    return f"({term[0]} {' '.join(args)})"


def _power(base: str, exponent: Fraction) -> str:
    if exponent.denominator > 1:
        root = f"(sqrt {base})" if exponent == 0.5 else f"(exp (* {_number(exponent)} (log {base})))"
        return f"(ite (> {base} 0.0) {root} 0.0)"
    if exponent < 0:
        return f"(ite (= {base} 0.0) 0.0 (/ 1.0 {_power(base, -exponent)}))"
    if exponent <= _LONGEST_PRODUCT:
        return _join("*", [base] * int(exponent))
    odd = f" {base}" if exponent % 2 else ""
    return f"(let ((half {_power(base, Fraction(exponent // 2))})) (* half half{odd}))"


def _number(value: Fraction) -> str:
    if value < 0:
        return f"(- {_number(-value)})"
    # Decimal prints integers of any length, which str does not.
    numerator = f"{Decimal(value.numerator):f}.0"
    return numerator if value.denominator == 1 else f"(/ {numerator} {Decimal(value.denominator):f}.0)"
