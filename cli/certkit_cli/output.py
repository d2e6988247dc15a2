"""What every command writes to standard output: one JSON object, or labelled rows of plain text."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import click


def print_json(content: Mapping[str, Any]) -> None:
    """Print strict JSON, in which a number that is not finite is null. Call it once, after all the work."""
    click.echo(json.dumps(_strict(content), allow_nan=False))


def _strict(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _strict(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def one_line(text: str) -> str:
    """Text from a file cannot then start a line of its own, or steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))


def aligned(rows: Iterable[tuple[str, str]], indent: str = "  ") -> list[str]:
    cells = [(one_line(label), one_line(text)) for label, text in rows]
    width = max((len(label) for label, _ in cells), default=0)
    return [f"{indent}{label:<{width}}  {text}".rstrip() for label, text in cells]
