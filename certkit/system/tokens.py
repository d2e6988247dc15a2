"""Splitting an expression, as people type or paste it, into tokens."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from certkit.errors import InputError
from certkit.system.names import MAX_NAME_LENGTH, NAME, canonical, quoted

MAX_DIGITS = 1_000
DOTS = "\u00b7\u2219\u22c5"
DASHES = "\u2010\u2011\u2012\u2013\u2014"
MINUS_SIGNS = "\u2212" + DASHES

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys(MINUS_SIGNS, "-")
    | dict.fromkeys(DOTS + "\u00d7\u2217", "*")
    | dict.fromkeys("\u00f7\u2215", "/")
    | dict.fromkeys("\u200b\ufeff", " ")
)
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]++(?:_[0-9]++)*+\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)
    |(?P<name>{NAME})
    |(?P<raised>\u207b?[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]++)
    |(?P<symbol>\*\*|\S)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    """`kind` is "number", "name", "raised", "end" or the symbol itself. `start` counts characters from 0."""

    kind: str
    text: str
    start: int


def tokenize(expression: str) -> Iterator[Token]:
    for match in _TOKEN.finditer(expression.translate(_TYPOGRAPHY)):
        text, start = match.group(), match.start()
        if match.lastgroup == "raised":
            yield Token("raised", canonical(text).translate(_TYPOGRAPHY), start)
        elif match.lastgroup == "name":
            yield Token("name", canonical(text[: MAX_NAME_LENGTH + 1]), start)
        elif match.lastgroup == "number":
            yield Token("number", text.replace("_", ""), start)
        else:
            yield Token("^" if text == "**" else text, text, start)
    yield Token("end", "", len(expression))


def exact_number(text: str) -> Fraction:
    """The value of a number token."""
    exponent = text.lower().partition("e")[2]
    if len(text) > MAX_DIGITS or abs(int(exponent or 0)) > MAX_DIGITS:
        raise InputError(
            f"the number {quoted(text)} is past the limit of {MAX_DIGITS:,} digits or powers of ten; "
            "round or rescale it"
        )
    return Fraction(text)
