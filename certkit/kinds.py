"""Finds the classes of a package by their `kind`, so that a new one is a new file and nothing else."""

import importlib
import pkgutil
from functools import cached_property
from typing import Any

from certkit.errors import InputError


class Kinds[Base]:
    """The subclasses of `base` in the modules of `package` that name a `kind`. `noun` is for messages."""

    def __init__(self, package: str, base: Any, noun: str) -> None:
        self._package, self._base, self._noun = package, base, noun

    @cached_property
    def classes(self) -> dict[str, type[Base]]:
        files = pkgutil.iter_modules(importlib.import_module(self._package).__path__)
        modules = [importlib.import_module(f"{self._package}.{file.name}") for file in files]
        members = (member for module in modules for member in vars(module).values())
        subclasses: Any = (
            each for each in members if isinstance(each, type) and issubclass(each, self._base)
        )
        return {vars(each)["kind"]: each for each in subclasses if "kind" in vars(each)}

    def __getitem__(self, kind: str) -> type[Base]:
        if not isinstance(kind, str) or kind not in self.classes:
            raise InputError(f"there is no {self._noun} {kind!r:.60}; use one of {', '.join(self.classes)}")
        return self.classes[kind]
