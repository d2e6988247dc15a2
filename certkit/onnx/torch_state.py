"""Everything that a torch module can remember from one call to the next, saved and put back."""

import array
import copy
import dis
import functools
import io
import logging
import operator
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

_ATOMS = (type(None), bool, int, float, complex, str, bytes, np.generic)
_WRAPPERS = (types.FunctionType, types.MethodType, types.BuiltinMethodType, functools.partial, property)
_WRAPPED = (
    "__self__",
    "__func__",
    "__closure__",
    "__defaults__",
    "__kwdefaults__",
    "func",
    "args",
    "keywords",
    "fget",
)
# Stable-Baselines3 writes each call's distribution here before it reads it.
_SCRATCH = "stable_baselines3.common.distributions"
_ABSENT = object()


class _Part(NamedTuple):
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], Any]


_GENERATORS = (
    _Part("numpy.random", np.random.get_state, np.random.set_state),
    _Part("random", random.getstate, random.setstate),
)


class Snapshot:
    """The module's attributes at any depth, with its closures, its classes and the global random generators.

    `is_own` tells, by a Python module's name, whether its code is the user's or a library's.
    """

    def __init__(self, module: torch.nn.Module, is_own: Callable[[str], bool]) -> None:
        self.iterator: str | None = None
        self._is_own = is_own
        self._saved: list[tuple[_Part, Any, bool]] = []
        self._seen: dict[int, Any] = {}
        self._namespaces: list[dict[str, Any]] = []
        self._names: set[str] = set()
        for generator in _GENERATORS:
            self._save(generator)
        self._walk([("self", module)])

    def add_globals(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        """Saves the globals that this code names, and its names in the user's modules that it imports."""
        named = {each.argval for each in dis.get_instructions(code) if "GLOBAL" in each.opname}
        self._walk(self._table(namespace, named))
        self._names.update(code.co_names)
        self._walk([(name, sys.modules.get(name)) for name in code.co_names])
        for imported in self._namespaces:
            self._walk(self._table(imported, set(self._names)))

    def change(self, frozen: Collection[int]) -> str | None:
        """The name of something that has changed. A tensor at an address in `frozen` may not be replaced."""
        for part, saved, scratch in self._saved:
            if not scratch and (name := _difference(part.name, saved, part.read(), frozen)):
                return name
        return None

    def drawn(self) -> str | None:
        """The name of a global random generator that has been used."""
        saved = self._saved[: len(_GENERATORS)]
        return next((part.name for part, state, _ in saved if not _same(state, part.read(), ())), None)

    def restore(self) -> None:
        for part, saved, _ in reversed(self._saved):
            if _difference(part.name, saved, part.read(), None):
                part.write(saved)

    def _save(self, part: _Part, scratch: bool = False) -> Any:
        value = part.read()
        saved = value.clone() if isinstance(value, torch.Tensor) else copy.copy(value)
        self._saved.append((part, saved, scratch))
        return saved

    def _walk(self, waiting: list[tuple[str, Any]]) -> None:
        while waiting:
            name, value = waiting.pop()
            if not isinstance(value, _ATOMS) and id(value) not in self._seen:
                self._seen[id(value)] = value
                waiting += self._visit(name, value)

    def _visit(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        """Saves what `value` holds, and yields it."""
        if isinstance(value, logging.Logger | io.IOBase):
            return
        if isinstance(value, types.ModuleType):
            self._namespaces += [vars(value)] * self._is_own(value.__name__)
            return
        if isinstance(value, type):
            if self._is_own(value.__module__):
                yield from self._attributes(value, lambda: dict(vars(value)))
                yield from ((name, base) for base in value.__bases__)
            return
        yield name, type(value)
        if part := _contents(name, value):
            self._save(part)
        if isinstance(value, torch.Tensor):  # Assigning to `.data` moves it.
            storage = value.data
            self._save(_Part(name, value.data_ptr, lambda _: setattr(value, "data", storage)))
        if isinstance(value, dict):
            yield from self._table(value, name=name)
        elif isinstance(value, list | tuple | deque | set | frozenset):
            yield from ((name, entry) for entry in value)
        elif isinstance(value, _WRAPPERS):
            yield from ((name, getattr(value, key, None)) for key in _WRAPPED)
        elif isinstance(value, np.random.Generator):
            yield name, value.bit_generator
        elif isinstance(value, Iterator):
            self.iterator = name  # Its place can be neither read nor put back.
        if isinstance(attributes := getattr(value, "__dict__", None), dict):
            yield from self._table(attributes, scratch=type(value).__module__ == _SCRATCH)
        slots = [
            slot for kind in type(value).__mro__ if "__slots__" in vars(kind) for slot in vars(kind).values()
        ]
        keys = [slot.__name__ for slot in slots if isinstance(slot, types.MemberDescriptorType)]
        if keys:
            yield from self._attributes(value, lambda: {key: getattr(value, key, _ABSENT) for key in keys})
        if isinstance(value, types.CellType):
            yield (
                name,
                self._save(_Part(name, lambda: [_in_cell(value)], lambda saved: _fill(value, saved[0])))[0],
            )

    def _table(
        self,
        table: dict[Any, Any],
        keys: Collection[str] | None = None,
        name: str = "",
        scratch: bool = False,
    ) -> list[tuple[str, Any]]:
        def read() -> dict[Any, Any]:
            return dict(table) if keys is None else {key: table[key] for key in keys if key in table}

        write = functools.partial(_put_back, read, table.__setitem__, table.__delitem__)
        saved = self._save(_Part(name, read, write), scratch)
        return [(key if isinstance(key, str) else name, entry) for key, entry in saved.items()]

    def _attributes(self, owner: Any, read: Callable[[], dict[str, Any]]) -> list[tuple[str, Any]]:
        put, delete = functools.partial(setattr, owner), functools.partial(delattr, owner)
        return list(self._save(_Part("", read, functools.partial(_put_back, read, put, delete))).items())


def _contents(name: str, value: Any) -> _Part | None:
    def refill(saved: list[Any]) -> None:
        while value:
            value.pop()
        (value.update if isinstance(value, set) else value.extend)(saved)

    if isinstance(value, torch.Tensor):
        return _Part(name, value.detach, lambda saved: value.data.resize_as_(saved).copy_(saved))
    if isinstance(value, np.ndarray):
        return _Part(name, value.view, functools.partial(np.copyto, value))
    if isinstance(value, list | deque | set | bytearray | array.array):
        return _Part(name, lambda: list(value), refill)
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return _Part(name, value.getstate, value.setstate)
    if isinstance(value, np.random.RandomState | torch.Generator):
        return _Part(name, value.get_state, value.set_state)
    if isinstance(value, np.random.BitGenerator):
        return _Part(name, lambda: [value.state], lambda saved: setattr(value, "state", saved[0]))
    return None


def _in_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _fill(cell: types.CellType, value: Any) -> None:
    cell.cell_contents = value


def _put_back(
    read: Callable[[], Any], put: Callable[..., Any], delete: Callable[..., Any], saved: Any
) -> None:
    now = read()
    for key in (*saved, *(now.keys() - saved.keys())):
        if (value := saved.get(key, _ABSENT)) is not now.get(key, _ABSENT):
            delete(key) if value is _ABSENT else put(key, value)


def _difference(name: str, old: Any, new: Any, frozen: Collection[int] | None) -> str | None:
    """With `frozen` None, entries must be the very same objects."""
    same = operator.is_ if frozen is None else functools.partial(_same, frozen=frozen)
    if isinstance(old, dict):
        keys = (key for key in (*old, *new) if not same(old.get(key, _ABSENT), new.get(key, _ABSENT)))
        return next((key if isinstance(key, str) and key else name or repr(key) for key in keys), None)
    if isinstance(old, list):
        return None if len(old) == len(new) and all(map(same, old, new, strict=True)) else name
    return None if _same(old, new, ()) else name


def _same(old: Any, new: Any, frozen: Collection[int]) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, torch.Tensor):
        if old.shape != new.shape or old.dtype != new.dtype or old.data_ptr() in frozen:
            return False
        return bool(((old == new) | (old.isnan() & new.isnan())).all())
    if isinstance(old, np.ndarray):
        return old.shape == new.shape and old.tobytes() == new.tobytes()
    if isinstance(old, tuple | list):
        return len(old) == len(new) and all(_same(a, b, frozen) for a, b in zip(old, new, strict=True))
    if isinstance(old, dict):
        return _same(list(old.items()), list(new.items()), frozen)
    return isinstance(old, _ATOMS) and bool(old == new)
