"""What the names, functions and operators of an expression stand for, as graphs."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Node
from certkit.graph.node import nearest_double
from certkit.system.names import quoted, suggestion
from certkit.system.spellings import formula_for

MAX_EXPONENT = 10_000
MAX_EXPONENT_TERMS = 2_000

_E = graph.exp(1.0)
CONSTANTS = {"pi": graph.PI, "\u03c0": graph.PI, "e": _E}
# By name: the number of arguments, and the graph.
FUNCTIONS: dict[str, tuple[int, Callable[..., Node]]] = {
    **{
        name: (1, getattr(graph, name))
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "exp", "log", "sqrt", "sign", "erf")
    },
    "abs": (1, graph.absolute),
    "ln": (1, graph.log),
    "log10": (1, lambda x: graph.log(x) / graph.log(10.0)),
    "sinh": (1, lambda x: (graph.exp(x) - graph.exp(-x)) * 0.5),
    "cosh": (1, lambda x: (graph.exp(x) + graph.exp(-x)) * 0.5),
    "atan2": (2, graph.atan2),
    "min": (2, graph.minimum),
    "max": (2, graph.maximum),
    "clip": (3, graph.clip),
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_OTHER_FORMS = {
    ("log", 2): "write log(x)/log(base), and decimals with a point",
    ("atan", 2): "write atan2(y, x), and decimals with a point",
}


def function_remedy(name: str) -> str:
    """What to write for an unknown function. Never the nearest name: that of sind is sin."""
    if formula := formula_for(name):
        return f"write {formula}"
    if name.lower() in FUNCTIONS:
        return f"did you mean {name.lower()!r}?"
    return f"compose it from {', '.join(FUNCTIONS)}"


class Scope:
    """Builds scalar graphs, and refuses a constant that has no finite value as soon as it is built."""

    refuses_ambiguity = False

    def __init__(self, names: dict[str, Node] | None = None) -> None:
        self.names = dict(names or {})
        self._rounded: dict[Node, float] = {}
        self._exponents: dict[Node, Fraction | None] = {}
        self._exponent_terms = 0

    def rounded(self, constant: Node) -> float:
        if constant not in self._rounded:
            is_number = constant.op == "rational"
            value = nearest_double(constant) if is_number else graph.evaluate([constant])[0][0]
            self._rounded[constant] = float(value)
        return self._rounded[constant]

    def number(self, value: Fraction) -> Node:
        node = graph.rational(value)
        if not math.isfinite(self.rounded(node)):
            raise InputError("a number is larger than 1.8e308; rescale it")
        return node

    def lookup(self, name: str) -> Node:
        if node := self.names.get(name) or CONSTANTS.get(name):
            return node
        if name in FUNCTIONS:
            raise InputError(f"{name} is a function; write {name}(...)")
        choices = [*self.names, "pi"] if name.lower() == "pi" else self.names
        remedy = suggestion(name, choices, "declare it under [parameters] or [definitions]")
        raise InputError(f"unknown name {quoted(name)}; {remedy}")

    def call(self, name: str, arguments: Sequence[Node]) -> Node:
        if name not in FUNCTIONS:
            if (name in self.names or name in CONSTANTS) and not formula_for(name):
                raise InputError(f"{name} is not a function; write {name}*(...) for a product")
            raise InputError(f"unknown function {quoted(name)}; {function_remedy(name)}")
        count, function = FUNCTIONS[name]
        if name in ("min", "max") and len(arguments) > count:
            return functools.reduce(functools.partial(self._build, function), arguments)
        if len(arguments) != count:
            remedy = _OTHER_FORMS.get((name, len(arguments)), "check the commas")
            raise InputError(f"{name} takes {count} argument(s), not {len(arguments)}; {remedy}")
        return self._build(function, *arguments)

    def negate(self, operand: Node) -> Node:
        if operand.op in ("constant", "rational"):
            return self.number(-Fraction(operand.data[0] if operand.op == "constant" else operand.data))
        return self._build(operator.neg, operand)

    def combine(self, symbol: str, left: Node, right: Node) -> Node:
        if symbol == "/" and right.is_constant and self.rounded(right) == 0:
            raise InputError("division by zero; check the divisor and the parameters in it")
        return self._build(_ARITHMETIC[symbol], left, right)

    def power(self, base: Node, exponent: Node) -> Node:
        if base is _E:
            return self._build(graph.exp, exponent)
        exact = self._exact(exponent) if exponent.is_constant else None
        if exact is None:
            return self._build(graph.exp, self.combine("*", exponent, self._build(graph.log, base)))
        return self._build(lambda x: x**exact, base)

    def _exact(self, exponent: Node) -> Fraction | None:
        if exponent not in self._exponents:
            self._exponent_terms += len(graph.topological([exponent]))
            if self._exponent_terms > MAX_EXPONENT_TERMS:
                raise InputError(f"the exponents have over {MAX_EXPONENT_TERMS:,} terms; simplify them")
            exact = graph.exact_values(exponent)[0]
            size = abs(self.rounded(exponent)) if exact is None else math.floor(abs(exact))
            if size > MAX_EXPONENT:
                raise InputError(f"an exponent is past the limit of {MAX_EXPONENT:,}; rescale the term")
            self._exponents[exponent] = exact
        return self._exponents[exponent]

    def _build(self, function: Callable[..., Node], *operands: Node) -> Node:
        node = function(*operands)
        if node.is_constant and node not in self._rounded:
            # From the operands' values, so that long chains of constants take linear time.
            value = self.rounded(function(*(graph.constant(self.rounded(each)) for each in operands)))
            if not math.isfinite(value):
                raise InputError(
                    "a constant term is undefined or too large; check its roots, logarithms and powers"
                )
            self._rounded[node] = value
        return node
