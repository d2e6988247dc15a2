"""The name that each sympy symbol, function of time or derivative has in a system file."""

from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from certkit.errors import InputError
from certkit.system.names import canonical, quoted

NAMED = sympy.Symbol | AppliedUndef | sympy.Derivative
_DECLARING = ("states", "inputs", "parameters", "disturbances", "definitions")


def operands_of(expression: sympy.Basic) -> tuple[sympy.Basic, ...]:
    return () if isinstance(expression, NAMED) else expression.args


def name_of(symbol: Any) -> str:
    if isinstance(symbol, str | sympy.Symbol):
        return str(symbol)
    if isinstance(symbol, sympy.Derivative):
        if (
            not isinstance(symbol.expr, AppliedUndef)
            or not symbol.derivative_count.is_Integer
            or {variable for variable, _ in symbol.variable_count} != set(symbol.expr.args)
        ):
            raise InputError(
                f"{_shown(symbol)} is not the derivative of a q(t) by t; evaluate it with .doit()"
            )
        return name_of(symbol.expr) + "_" + "d" * int(symbol.derivative_count) + "ot"
    if not isinstance(symbol, AppliedUndef):
        raise InputError(f"{_shown(symbol)} cannot be a name; use a sympy.Symbol")
    if len(symbol.args) != 1 or not symbol.args[0].is_Symbol:
        raise InputError(f"{_shown(symbol)} is not a function of time alone; delays are not supported")
    return str(symbol.name)


class Names:
    """A file knows only names, so each may stand for one sympy object, which `symbols` holds.

    `tables` gives the table that declares each name, and `keys` the symbol or string that does so.
    """

    def __init__(self, document: dict[str, Any]) -> None:
        self.tables: dict[str, str] = {}
        self.keys: dict[str, Any] = {}
        self.symbols: dict[str, sympy.Basic] = {}
        self._time: sympy.Symbol | None = None
        for table in _DECLARING:
            for key in document[table] if isinstance(document.get(table), dict) else ():
                self.tables[canonical(name_of(key))], self.keys[canonical(name_of(key))] = table, key
        waiting = list(document.values())
        while waiting:
            if isinstance(table := waiting.pop(), dict):
                for key in table:
                    if not isinstance(key, str):
                        self.use(key)
                waiting += table.values()

    def use(self, symbol: sympy.Basic) -> str:
        name = name_of(symbol)
        # Left to the file's parser, an undeclared symbol called e or pi would become the constant.
        if (key := canonical(name)) not in self.tables:
            raise InputError(f"unknown symbol {quoted(name)}; add it to `parameters` or `inputs`")
        if (first := self.symbols.setdefault(key, symbol)) != symbol:
            if str(first) == str(symbol):
                raise InputError(
                    f"two different symbols have the same name {quoted(name)}; create it once, and reuse it"
                )
            raise InputError(
                f"{_shown(first)} and {_shown(symbol)} have the same name; use one of them throughout, "
                "or for a function of your own, call a sympy.Lambda"
            )
        if not symbol.is_Symbol:
            self._check_argument(symbol, key)
        return name

    def _check_argument(self, function: sympy.Basic, key: str) -> None:
        """The name drops the argument, so that must be the time, unless it was declared with another."""
        (argument,) = function.free_symbols
        table, as_declared = self.tables[key], self.keys[key] == function
        known = self.tables.get(canonical(str(argument)))
        if as_declared and (
            table in ("definitions", "parameters") or (table != "states" and known == "states")
        ):
            return
        self._time = self._time or argument
        if known or argument != self._time:
            raise InputError(
                f"{_shown(function)} is not a function of time alone; give every such function the same "
                "argument, and declare that nowhere"
            )


def _shown(symbol: Any) -> str:
    return quoted(str(symbol))
