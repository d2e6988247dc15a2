"""A system from sympy expressions. It is written as a system file, so that it can be stored and checked."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import sympy
from sympy.core.function import AppliedUndef

from certkit.errors import InputError
from certkit.float_mode import standard_floats
from certkit.system.load import parse_system
from certkit.system.names import canonical, quoted
from certkit.system.scope import FUNCTIONS
from certkit.system.system import System
from certkit.system.terms import located

_ORIGIN = "the sympy system"
_MAX_DEPTH = 20
_SPELLINGS = {
    **{getattr(sympy, name): name for name in FUNCTIONS if isinstance(getattr(sympy, name, None), type)},
    sympy.log: "log",
    sympy.Abs: "abs",
    sympy.Min: "min",
    sympy.Max: "max",
    sympy.sec: "1/cos",
    sympy.csc: "1/sin",
}


@standard_floats
def system_from_sympy(
    states: Mapping[Any, Any],
    dynamics: Mapping[Any, Any] | Iterable[Any],
    *,
    name: str = "unnamed",
    **tables: Any,
) -> System:
    """`states` maps each symbol to its range. `dynamics` is in that order, or keyed by symbol.

    Any other table of a system file is a keyword: `inputs={u: (-1, 1)}`, `equilibrium={u: m * g}`. Symbols
    stand for names and sympy expressions for values. A float means exactly that double, so write
    `Rational("9.81")`, or the string "9.81", for the decimal.
    """
    with located(_ORIGIN):
        if not isinstance(states, Mapping):
            raise InputError("`states` must give each symbol its range; write {x: (-1, 1)}")
        if not isinstance(dynamics, Mapping):
            rows = list(dynamics)
            if len(rows) != len(states):
                raise InputError(f"{len(rows)} equation(s) for {len(states)} state(s); give one for each")
            dynamics = dict(zip(states, rows, strict=True))
        text = _write({"name": name, "states": states, "dynamics": dynamics, **tables})
    return parse_system(text, _ORIGIN)


def _write(document: dict[str, Any]) -> str:
    document = {key: _plain(value) for key, value in document.items() if value is not None}
    tables = {key: value for key, value in document.items() if isinstance(value, dict)}
    declaring = ("states", "inputs", "parameters", "disturbances", "definitions")
    printer = _Printer({name for key in declaring for name in tables.get(key, {})}, _expressions(document))

    def entries(table: Mapping[str, Any]) -> list[str]:
        return [f"{_key(key)} = {value(entry)}" for key, entry in table.items()]

    def value(entry: Any) -> str:
        if isinstance(entry, dict):
            return "{ " + ", ".join(entries(entry)) + " }"
        if isinstance(entry, list):
            return "[" + ", ".join(map(value, entry)) + "]"
        return json.dumps(
            printer.text(entry) if isinstance(entry, sympy.Basic) else entry, ensure_ascii=False
        )

    lines = entries({key: entry for key, entry in document.items() if key not in tables})
    bodies = {key: entries(table) for key, table in tables.items()}
    bodies.setdefault("definitions", []).extend(entries(printer.definitions))
    for key, body in bodies.items():
        lines += ["", f"[{_key(key)}]", *body] if body else []
    return "\n".join(lines) + "\n"


def _plain(value: Any) -> Any:
    """Dicts with names as keys, lists, strings, integers and sympy expressions."""
    if isinstance(value, Mapping):
        table = {_name(key): _plain(entry) for key, entry in value.items()}
        if len(table) < len(value):
            raise InputError("two symbols have the same name; rename one of them")
        return table
    if isinstance(value, str | int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Sequence | sympy.MatrixBase | sympy.Tuple):
        return [_plain(entry) for entry in value]
    try:
        return sympy.sympify(value, strict=True)  # Strict: numbers only, and no text is parsed.
    except sympy.SympifyError:
        raise InputError(f"a {type(value).__name__} is not a number or a sympy expression") from None


def _name(symbol: Any) -> str:
    if isinstance(symbol, sympy.Derivative):
        return _name(symbol.expr) + "_" + "d" * symbol.derivative_count + "ot"
    if not isinstance(symbol, AppliedUndef):
        return str(symbol)
    if len(symbol.args) != 1 or not symbol.args[0].is_Symbol:
        raise InputError(f"{quoted(str(symbol))} is not a function of time alone; delays are not supported")
    return str(symbol.name)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_]+", name) else json.dumps(name, ensure_ascii=False)


def _expressions(value: Any) -> list[sympy.Basic]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [expression for part in parts for expression in _expressions(part)]
    return [value] if isinstance(value, sympy.Basic) else []


def _operands(expression: sympy.Basic) -> tuple[sympy.Basic, ...]:
    return () if isinstance(expression, AppliedUndef | sympy.Derivative) else expression.args


class _Printer:
    """Terms that recur, or lie deep, become definitions. So the text grows as the graph, not the tree."""

    def __init__(self, declared: set[str], roots: list[sympy.Basic]) -> None:
        self.definitions: dict[str, str] = {}
        self._declared = {canonical(name) for name in declared}
        self._prefix = "term"
        while any(name.startswith(self._prefix) for name in self._declared):
            self._prefix = "_" + self._prefix
        self._uses: Counter[sympy.Basic] = Counter()
        self._printed: dict[sympy.Basic, tuple[str, int]] = {}
        waiting = list(roots)
        while waiting:
            expression = waiting.pop()
            self._uses[expression] += 1
            if self._uses[expression] == 1:
                waiting += _operands(expression)

    def text(self, root: sympy.Basic) -> str:
        waiting = [root]
        while waiting:
            if missing := [each for each in _operands(waiting[-1]) if each not in self._printed]:
                waiting += missing
            elif (expression := waiting.pop()) not in self._printed:
                self._printed[expression] = self._print(expression)
        return self._printed[root][0]

    def _print(self, expression: sympy.Basic) -> tuple[str, int]:
        operands = [self._printed[each] for each in _operands(expression)]
        if not operands:
            return self._atom(expression), 0
        texts = [text for text, _ in operands]
        enclosed = [text if re.fullmatch(r"[\w.]+", text) else f"({text})" for text in texts]
        if expression.is_Add:
            text = " + ".join(texts)
        elif expression.is_Mul or expression.is_Pow:
            text = ("*" if expression.is_Mul else "^").join(enclosed)
        elif expression.func in _SPELLINGS:
            text = f"{_SPELLINGS[expression.func]}({', '.join(texts)})"
        else:
            raise InputError(f"{type(expression).__name__} is not supported; use {', '.join(FUNCTIONS)}")
        depth = 1 + max(depth for _, depth in operands)
        if depth < _MAX_DEPTH and (self._uses[expression] == 1 or len(text) < 20):
            return text, depth
        name = f"{self._prefix}{len(self.definitions) + 1}"
        self.definitions[name] = text
        return name, 0

    def _atom(self, atom: sympy.Basic) -> str:
        if atom is sympy.pi:
            return "4*atan(1)" if "pi" in self._declared else "pi"
        if atom is sympy.E:
            return "exp(1)"
        if isinstance(atom, sympy.Rational | sympy.Float):
            return _number(atom)
        if not isinstance(atom, sympy.Symbol | AppliedUndef | sympy.Derivative):
            raise InputError(f"{quoted(str(atom))} is not supported; use finite real numbers")
        # Left to the file's parser, an undeclared symbol called e or pi would become the constant.
        if canonical(_name(atom)) not in self._declared:
            raise InputError(f"unknown symbol {quoted(_name(atom))}; add it to `parameters` or `inputs`")
        return _name(atom)


def _number(number: sympy.Rational | sympy.Float) -> str:
    nearest = float(number)
    if not math.isfinite(nearest) or (nearest == 0 and not number.is_zero):
        raise InputError("a number is outside the range of doubles; rescale it")
    exact = sympy.Rational(number)
    return str(Decimal(nearest)) if number.is_Float and exact == sympy.Rational(nearest) else str(exact)
