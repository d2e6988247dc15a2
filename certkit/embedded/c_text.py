"""The only ways in which a user's words get into C: as part of an identifier, or inside a comment."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

from certkit.errors import InputError
from certkit.system.names import quoted

LINE = 100
_STANDARD_HEADERS = (
    "assert|complex|ctype|errno|fenv|float|inttypes|iso646|limits|locale|math|setjmp|signal|stdarg|stdbool|"
    "stddef|stdint|stdio|stdlib|string|tgmath|time|wchar|wctype"
)


def prefix_of(source: Path) -> str:
    """What every public name starts with, so that several controllers can share a program."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*\.c", source.name):
        raise InputError(
            f"{quoted(source.name)} cannot name C code; use ASCII letters, digits, _ and -, with a letter "
            "first and .c last, as in controller.c"
        )
    if re.fullmatch(_STANDARD_HEADERS, source.stem, re.IGNORECASE):
        raise InputError(f"{source.stem}.h would hide a standard C header; choose another name")
    return source.stem.replace("-", "_")


def identifiers(prefix: str, names: Iterable[str]) -> list[str]:
    """One for each name, and all different. Behind a prefix, none is a keyword or a macro."""
    found: list[str] = []
    for name in names:
        word = prefix + re.sub(r"[^A-Za-z0-9_]", lambda match: f"u{ord(match[0]):04X}", name)
        while word in found:
            word += "_"
        found.append(word)
    return found


def comment(*paragraphs: str, indent: str = "") -> str:
    """In printable ASCII, with no backslash or trigraph to splice lines, and nothing that ends a comment."""
    lines: list[str] = []
    for paragraph in paragraphs:
        plain = re.sub(r"[^ -~]|\\", lambda match: f"<U+{ord(match[0]):04X}>", " ".join(paragraph.split()))
        plain = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain)
        hanging = "  " * plain.startswith("- ")
        lines += textwrap.wrap(plain, LINE, subsequent_indent=hanging, break_on_hyphens=False) or [""]
    if len(lines) == 1:
        return f"{indent}/* {lines[0]} */"
    return "\n".join([f"{indent}/*", *(f"{indent} * {line}".rstrip() for line in lines), f"{indent} */"])
