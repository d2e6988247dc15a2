"""One way to break certkit."""

from typing import NamedTuple


class Mutant(NamedTuple):
    """`old` must occur exactly once in `path`. `tests` is the file that has to notice."""

    name: str
    tests: str
    path: str
    old: str
    new: str
