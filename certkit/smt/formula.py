"""Formulas as plain data that JSON can carry: the common ground between sympy and the solvers.

A term is a name, or a list: ["number", numerator, denominator] in hexadecimal, ["^", term, number], or an
operator and its arguments. The operators are +, *, min, max, abs, sign, step and those of `TRANSCENDENTAL`.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, TypeAlias

Term: TypeAlias = str | list[Any]
Atom: TypeAlias = tuple[Literal["<=", "=", ">="], Term]
Range: TypeAlias = tuple[float, float]

TRANSCENDENTAL = {"exp", "log", "sin", "cos", "atan", "tanh", "erf", "pi"}


@dataclass(frozen=True)
class Formula:
    """Some point of `variables` meets every atom of some case. An atom compares a term with zero.

    `constants` are irrational numbers, each known to lie in its range. A definition may use earlier ones.
    """

    variables: dict[str, Range]
    constants: dict[str, Range]
    definitions: dict[str, Term]
    cases: list[list[Atom]]

    def asking(self, cases: list[list[Atom]]) -> Formula:
        """These cases, with only the definitions that they use: another may be undefined where they hold."""
        used = {name for case in cases for _, term in case for name in leaves(term)}
        for name, term in reversed(self.definitions.items()):
            if name in used:
                used.update(leaves(term))
        return Formula(
            self.variables,
            {name: ends for name, ends in self.constants.items() if name in used},
            {name: term for name, term in self.definitions.items() if name in used},
            cases,
        )


def number(value: Fraction | float) -> Term:
    return ["number", *map(hex, value.as_integer_ratio())]


def as_fraction(term: Term) -> Fraction:
    return Fraction(int(term[1], 16), int(term[2], 16))


def subterms(term: Term) -> Iterator[Term]:
    yield term
    if not isinstance(term, str) and term[0] != "number":
        for argument in term[1:]:
            yield from subterms(argument)


def leaves(term: Term) -> Iterator[str]:
    return (part for part in subterms(term) if isinstance(part, str))


def enclose(value: Fraction) -> Range:
    """The nearest doubles on either side."""
    largest = sys.float_info.max
    if abs(value) > largest:
        return (largest, math.inf) if value > 0 else (-math.inf, -largest)
    near = float(value)
    return (
        near if near <= value else math.nextafter(near, -math.inf),
        near if near >= value else math.nextafter(near, math.inf),
    )
