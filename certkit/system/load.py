"""Systems by name, from a file or from text."""

import os
from pathlib import Path

from certkit import graph
from certkit.errors import InputError, require_type
from certkit.files import PathLike, read_text
from certkit.float_mode import standard_floats
from certkit.graph import Node
from certkit.system.build import build_system
from certkit.system.document import MAX_FILE_BYTES, read_document
from certkit.system.names import suggestion
from certkit.system.system import System
from certkit.system.tables import read_tables
from certkit.system.terms import Terms, located

_BUILTIN = Path(__file__).with_name("builtin")


def builtin_names() -> list[str]:
    """The names of the built-in systems.

    >>> "pendulum" in certkit.builtin_names()
    True
    """
    return sorted(path.stem for path in _BUILTIN.glob("*.toml"))


def builtin_system(name: str) -> System:
    return parse_system(read_text(_BUILTIN / f"{name}.toml", MAX_FILE_BYTES), name)


@standard_floats
def load_system(name_or_path: PathLike | System) -> System:
    """The built-in system or the file `name_or_path`. A `System` is returned as it is.

    >>> certkit.load_system("pendulum").state_names
    ['theta', 'omega']
    """
    if isinstance(name_or_path, System):
        return name_or_path
    require_type(name_or_path, str | os.PathLike, "a system", "give a built-in name, a path or a System")
    path = os.fspath(name_or_path)
    if name_or_path in builtin_names():
        if os.path.isfile(path):
            raise InputError(f"{path}: both a file and a built-in system; write ./{path} for the file")
        return builtin_system(path)
    if not os.path.exists(path) and not os.path.dirname(path) and not path.endswith(".toml"):
        raise InputError(f"{path}: no such file or built-in system; {suggestion(path, builtin_names())}")
    return parse_system(read_text(path, MAX_FILE_BYTES), path)


@standard_floats
def parse_system(text: str, origin: PathLike = "system", *, stored: bool = False) -> System:
    """The system that `text` describes. `origin` names the text in error messages, and nowhere else.

    A `stored` text is part of a model, so its meaning is settled even where a reader could doubt it.

    >>> certkit.parse_system('states.x = [-1, 1]\\ndynamics.x = "-x"').box.tolist()
    [[-1.0, 1.0]]
    """
    require_type(text, str, "a system's text", "give TOML as a string, or a path to load_system")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    with located(os.fspath(origin)):
        return build_system(read_tables(read_document(text)), text, stored)


def formula_for_v(system: System, expression: str) -> Node:
    """A function of what a model may read, in the names of the system's file."""
    terms = Terms(read_tables(read_document(system.text)), stored=True)
    terms.stored = False
    with located("V"):
        value = terms.of_controller([expression])
        if system.u in graph.topological([value]):
            raise InputError("this depends on an input; use the states")
    return value
