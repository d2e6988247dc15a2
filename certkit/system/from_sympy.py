"""A system from sympy expressions. It is written as a system file, so that it can be stored and checked."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from decimal import Decimal
from typing import Any

import numpy as np
import sympy

from certkit.errors import InputError
from certkit.float_mode import standard_floats
from certkit.system.load import parse_system
from certkit.system.names import quoted
from certkit.system.scope import FUNCTIONS, function_remedy
from certkit.system.sympy_check import compare
from certkit.system.sympy_names import NAMED, Names, name_of, operands_of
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

    `name` is for messages, and `tables` are those keywords.

    >>> s = sympy.Symbol("s")
    >>> certkit.system_from_sympy({s: (-1, 1)}, [-s], name="decay").state_names
    ['s']
    """
    with located(_ORIGIN):
        if not isinstance(states, Mapping):
            raise InputError("`states` must give each symbol its range; write {x: (-1, 1)}")
        if not isinstance(dynamics, Mapping | sympy.Dict):
            if isinstance(dynamics, str | Set | sympy.Set) or not np.iterable(dynamics):
                raise InputError("`dynamics` must give the equations in order; write a list, or {x: -x}")
            rows = list(dynamics)
            if len(rows) != len(states):
                raise InputError(f"{len(rows)} equation(s) for {len(states)} state(s); give one for each")
            dynamics = dict(zip(states, rows, strict=True))
        given = {"name": name, "states": states, "dynamics": dynamics, **tables}
        document = {key: _plain(value) for key, value in given.items() if value is not None}
        names, expressions = Names(document), _expressions(document)
        printer = _Printer(names, expressions)
        text = _write(document, printer)
    system = parse_system(text, _ORIGIN)
    with located(_ORIGIN):
        compare(system, names, document["dynamics"], {each: printer.text(each) for each in expressions})
    return system


def _write(document: dict[str, Any], printer: _Printer) -> str:
    tables = {key: value for key, value in document.items() if isinstance(value, dict)}

    def entries(table: Mapping[Any, Any]) -> list[str]:
        return [f"{_key(name_of(key))} = {value(entry)}" for key, entry in table.items()]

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
    """Dicts, lists, strings, integers and sympy expressions."""
    if isinstance(value, Mapping | sympy.Dict):
        return {key: _plain(entry) for key, entry in value.items()}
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


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_]+", name) else json.dumps(name, ensure_ascii=False)


def _expressions(value: Any) -> list[sympy.Basic]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [expression for part in parts for expression in _expressions(part)]
    return [value] if isinstance(value, sympy.Basic) else []


class _Printer:
    """Terms that recur, or lie deep, become definitions. So the text grows as the graph, not the tree."""

    def __init__(self, names: Names, roots: list[sympy.Basic]) -> None:
        self.definitions: dict[str, str] = {}
        self._names = names
        self._prefix = "term"
        while any(name.startswith(self._prefix) for name in names.tables):
            self._prefix = "_" + self._prefix
        self._uses: Counter[sympy.Basic] = Counter()
        self._printed: dict[sympy.Basic, tuple[str, int]] = {}
        waiting = list(roots)
        while waiting:
            expression = waiting.pop()
            self._uses[expression] += 1
            if self._uses[expression] == 1:
                if operands_of(expression) and not (
                    expression.is_Add or expression.is_Mul or expression.is_Pow
                ):
                    _spelling(expression)
                waiting += operands_of(expression)

    def text(self, root: sympy.Basic) -> str:
        waiting = [root]
        while waiting:
            if missing := [each for each in operands_of(waiting[-1]) if each not in self._printed]:
                waiting += missing
            elif (expression := waiting.pop()) not in self._printed:
                self._printed[expression] = self._print(expression)
        return self._printed[root][0]

    def _print(self, expression: sympy.Basic) -> tuple[str, int]:
        operands = [self._printed[each] for each in operands_of(expression)]
        if not operands:
            return self._atom(expression), 0
        texts = [text for text, _ in operands]
        enclosed = [text if re.fullmatch(r"[\w.]+", text) else f"({text})" for text in texts]
        if expression.is_Add:
            text = " + ".join(texts)
        elif expression.is_Mul or expression.is_Pow:
            text = ("*" if expression.is_Mul else "^").join(enclosed)
        else:
            text = f"{_spelling(expression)}({', '.join(texts)})"
        depth = 1 + max(depth for _, depth in operands)
        if depth < _MAX_DEPTH and (self._uses[expression] == 1 or len(text) < 20):
            return text, depth
        name = f"{self._prefix}{len(self.definitions) + 1}"
        self.definitions[name] = text
        return name, 0

    def _atom(self, atom: sympy.Basic) -> str:
        if atom is sympy.pi:
            return "4*atan(1)" if "pi" in self._names.tables else "pi"
        if atom is sympy.E:
            return "exp(1)"
        if isinstance(atom, sympy.Rational | sympy.Float):
            return _number(atom)
        if not isinstance(atom, NAMED):
            raise InputError(f"{quoted(str(atom))} is not supported; use finite real numbers")
        return self._names.use(atom)


def _spelling(expression: sympy.Basic) -> str:
    if expression.func in _SPELLINGS:
        return _SPELLINGS[expression.func]
    name, unevaluated = (
        type(expression).__name__,
        sympy.Subs | sympy.Integral | sympy.Sum | sympy.UnevaluatedExpr,
    )
    remedy = "evaluate it with .doit()" if isinstance(expression, unevaluated) else function_remedy(name)
    raise InputError(f"{name} is not supported; {remedy}")


def _number(number: sympy.Rational | sympy.Float) -> str:
    nearest = float(number)
    if not math.isfinite(nearest) or (nearest == 0 and not number.is_zero):
        raise InputError("a number is outside the range of doubles; rescale it")
    exact = sympy.Rational(number)
    return str(Decimal(nearest)) if number.is_Float and exact == sympy.Rational(nearest) else str(exact)
