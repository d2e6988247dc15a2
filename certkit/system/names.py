"""The names that users give to states, inputs, parameters and definitions."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from certkit.errors import InputError

MAX_NAME_LENGTH = 100

# Superscripts are left out, since x² is a power. Combining marks are in, for dots and bars over letters.
_RAISED = "\u00b2\u00b3\u00b9\u02b0-\u02ff\u1d2c-\u1d61\u2070-\u207f"
NAME = rf"[^\W\d{_RAISED}](?:[^\W{_RAISED}]|[\u0300-\u036f])*+"


def canonical(name: str) -> str:
    """One spelling for names that read the same, such as the micro sign and the Greek mu."""
    return unicodedata.normalize("NFKC", name)


def check_name(name: str) -> None:
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(NAME, name):
        raise InputError(
            f"{quoted(name)} cannot be a name; use up to {MAX_NAME_LENGTH} letters, digits and "
            "underscores, with no digit first"
        )


def quoted(text: str) -> str:
    """A user's text, fit for a one-line message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def suggestion(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """The remedy for an unknown word: the nearest choice, or else `otherwise`, or else the choices."""
    folded = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word[:MAX_NAME_LENGTH].lower(), folded, n=1):
        return f"did you mean {folded[close[0]]!r}?"
    return otherwise or (f"use one of {', '.join(folded.values())}" if folded else "remove it")
