"""From graphs to sympy, with constants exact and shared subexpressions named."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import sympy
from sympy import Expr, Symbol

from certkit import graph
from certkit.errors import InputError
from certkit.graph import OPERATORS, Node
from certkit.graph.node import as_matrix

_MAX_BITS = 20_000
_POLYNOMIAL = {"add", "sub", "neg", "mul"}
_CHOICES = {"min", "max", "clip"}
_NEEDS = {"sqrt": "positive", "log": "positive", "reciprocal": "nonzero", "sign": "nonzero"}


@dataclass(frozen=True)
class Symbolic:
    """The entries of some graphs. As from `sympy.cse`, each definition may use the ones before it.

    `outputs[name]` equals its graph wherever all of `conditions[name]` hold, and the graph is undefined
    elsewhere. The expressions cannot tell: sympy turns x/x into 1. At zero, each `Heaviside` stands for
    every value from 0 to 1.
    """

    variables: tuple[Symbol, ...]
    definitions: dict[Symbol, Expr]
    outputs: dict[str, list[Expr]]
    conditions: dict[str, list[sympy.Rel]]

    def inline(self, expression: Expr) -> Expr:
        """`expression` in the variables alone. Its printed form can be exponentially long."""
        inlined: dict[Symbol, Expr] = {}
        # Evaluation is off because Max and Min compare their arguments, which takes minutes on a network.
        with sympy.evaluate(False):
            for symbol, value in self.definitions.items():
                inlined[symbol] = value.xreplace(inlined)
            return expression.xreplace(inlined)


def to_sympy(
    outputs: Mapping[str, Node], names: Mapping[Node, Sequence[str]], deadline: float = math.inf
) -> Symbolic:
    """`names` names the entries of each variable. Raises TimeoutError once `time.monotonic` is past due."""
    needs = {name: _requirements(node) for name, node in outputs.items()}
    roots = [*outputs.values(), *(node for needed in needs.values() for node, _ in needed)]
    variables = {node: [Symbol(name, real=True) for name in entries] for node, entries in names.items()}
    exporter = _Exporter(variables)
    exporter.add(roots, deadline)
    return Symbolic(
        variables=tuple(symbol for symbols in variables.values() for symbol in symbols),
        definitions=exporter.definitions,
        outputs={name: exporter.entries[node] for name, node in outputs.items()},
        conditions={name: _conditions(needed, exporter.entries) for name, needed in needs.items()},
    )


def _requirements(output: Node) -> list[tuple[Node, str]]:
    """What must be positive or nonzero, read from the primitives that the operators expand into."""
    found: dict[tuple[Node, str], None] = {}
    seen: set[Node] = set()
    stack = [output]
    while stack:
        node = stack.pop()
        if node in seen:
            continue
        seen.add(node)
        stack.extend(node.args)
        if node.op in OPERATORS and (expansion := OPERATORS[node.op].expansion):
            stack.append(expansion(node, *node.args))
        elif node.op in _NEEDS and node.args[0].op not in ("sqrt", "exp"):  # Both are positive if defined.
            found[node.args[0], _NEEDS[node.op]] = None
    return list(found)


def _conditions(needed: list[tuple[Node, str]], entries: Mapping[Node, list[Expr]]) -> list[sympy.Rel]:
    found: dict[sympy.Rel, None] = {}
    for node, need in needed:
        relation = sympy.Gt if need == "positive" else sympy.Ne
        for entry in entries[node]:
            if not (entry.is_Rational and relation(entry, 0)):
                found[relation(entry, 0, evaluate=False)] = None
    return list(found)


class _Exporter:
    """Names every shared value and every function's argument and result, so that sympy only sees small
    expressions, and never evaluates a function at a number where it may be undefined."""

    def __init__(self, variables: Mapping[Node, list[Symbol]]) -> None:
        self.entries: dict[Node, list[Expr]] = dict(variables)
        self.definitions: dict[Symbol, Expr] = {}
        self._names: dict[Expr, Symbol] = {}

    def add(self, roots: Sequence[Node], deadline: float = math.inf) -> None:
        order = graph.topological(roots)
        uses = Counter([*roots, *roots, *(arg for node in order for arg in node.args)])
        for node in order:
            if time.monotonic() > deadline:
                raise TimeoutError
            if node not in self.entries:
                shared = uses[node] > 1 or node.op == "take"
                self.entries[node] = [self._keep(entry, shared) for entry in self._node(node)]

    def _keep(self, entry: Expr, shared: bool) -> Expr:
        if entry.is_Rational:
            return self._name(entry) if max(abs(entry.p), entry.q).bit_length() > _MAX_BITS else entry
        return self._name(entry) if shared else entry

    def _name(self, value: Expr) -> Symbol:
        if value.is_Symbol:
            return value
        # Two steps at one kink take their values independently.
        if value not in self._names or isinstance(value, sympy.Heaviside):
            self._names[value] = sympy.Dummy(f"t{len(self.definitions)}", real=True)
            self.definitions[self._names[value]] = value
        return self._names[value]

    def _node(self, node: Node) -> Iterable[Expr]:
        args = [self.entries[arg] for arg in node.args]
        match node.op:
            case "variable":
                raise ValueError(f"no names for the variable {node.data}")
            case "free":
                raise InputError("sampled loops and float32 have no exact formula; use the native backend")
            case "constant":
                return [sympy.Rational(*value.as_integer_ratio()) for value in node.data.tolist()]
            case "rational":
                return [sympy.Rational(node.data)]
            case "pi":
                return [self._name(sympy.pi)]
            case "take":
                return [args[0][index] for index in node.data]
            case "concat":
                return [entry for arg in args for entry in arg]
            case "matmul":
                rows = as_matrix(node, np.array(args[0], dtype=object))
                vector = [self._keep(entry, shared=True) for entry in args[1]]
                return [sympy.Add(*(w * x for w, x in zip(row, vector, strict=True) if w)) for row in rows]
        operator = OPERATORS[node.op]
        if operator.symbolic is None:
            assert operator.expansion is not None
            self.add([expansion := operator.expansion(node, *node.args)])
            return self.entries[expansion]
        return [self._element(node, operands) for operands in zip(*args, strict=True)]

    def _element(self, node: Node, operands: Sequence[Expr]) -> Expr:
        form = OPERATORS[node.op].symbolic
        assert form is not None
        if node.op in _POLYNOMIAL or (node.op == "div" and operands[1].is_Rational and operands[1] != 0):
            product = node.op in ("mul", "div")
            return form(sympy, *(self._name(x) if product and x.is_Add else x for x in operands))
        if all(x.is_Rational for x in operands):
            numbers = [graph.rational(Fraction(x.p, x.q)) for x in operands]
            if (exact := graph.exact_values(graph.apply(node.op, *numbers, data=node.data))[0]) is not None:
                return sympy.Rational(exact)
        named = [x if x.is_Rational and node.op in _CHOICES else self._name(x) for x in operands]
        value = form(sympy, *named, *(() if node.data is None else (node.data,)))
        return self._keep(value, shared=True)
