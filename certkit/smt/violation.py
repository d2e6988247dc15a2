"""The ways in which a query can fail, as formulas. The query holds where none of them has a solution."""

import functools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

import flint
import sympy
from flint import arb

from certkit import graph
from certkit.graph import OPERATORS, Node
from certkit.graph.symbolic import to_sympy
from certkit.query import Query
from certkit.smt.formula import (
    TRANSCENDENTAL,
    Atom,
    Formula,
    Range,
    Term,
    as_fraction,
    leaves,
    number,
    subterms,
)

_EXPANDED = {"tan", "asin", "acos", "where"}
_OPERATORS = {"Add": "+", "Mul": "*", "Pow": "^", "Min": "min", "Max": "max", "Abs": "abs", "sign": "sign"}
_OPERATORS |= {"Pi": "pi", **{name: name for name in TRANSCENDENTAL}}


class Violations:
    """Every case is a conjunction of closed conditions, and every violating point is in one in which all
    terms are defined: where operators are undefined, the case of the innermost of them."""

    def __init__(self, query: Query, deadline: float = math.inf) -> None:
        # Nothing is excluded where `excluded` is zero.
        parts = {"band": query.band, "goal": query.goal, "excluded": query.excluded or graph.constant(0.0)}
        counter = iter(range(len(query.box.outer)))
        symbolic = to_sympy(
            dict(zip(parts, _expand(list(parts.values())), strict=True)),
            {node: [f"x{next(counter)}" for _ in range(node.size)] for node in query.variables},
            deadline,
        )
        names = {symbol: symbol.name for symbol in (*symbolic.variables, *symbolic.definitions)}
        ranges = zip(symbolic.variables, query.box.outer.tolist(), strict=True)
        definitions = {names[symbol]: _term(value, names) for symbol, value in symbolic.definitions.items()}
        constants = _irrational_constants(definitions)
        self.formula = Formula(
            variables={names[symbol]: (low, high) for symbol, (low, high) in ranges},
            constants=constants,
            definitions={name: term for name, term in definitions.items() if name not in constants},
            cases=[],
        )
        faults: dict[str, list[Atom]] = {
            part: [("<=" if isinstance(need, sympy.Gt) else "=", _term(need.lhs, names)) for need in needs]
            for part, needs in symbolic.conditions.items()
        }
        (self._band,), (goal,), (excluded,) = (
            [_term(entry, names) for entry in symbolic.outputs[part]] for part in parts
        )
        self._included: list[Atom] = [*faults["excluded"], (">=", excluded)]
        self._band_faults = faults["band"]
        self._goal_faults: list[Atom] = [fault for fault in faults["goal"] if fault not in faults["band"]]
        self._goal_faults.append((">=", goal))

    def of_band(self) -> list[list[Atom]]:
        """The band is undefined at a point that is not excluded. No level helps then."""
        return [[included, fault] for fault in self._band_faults for included in self._included]

    def of_goal(self, lower: float, upper: float) -> list[list[Atom]]:
        """Given a defined band: between these levels, the goal is undefined or not negative."""
        within: list[Atom] = []
        if lower > -math.inf:
            within.append((">=", ["+", self._band, number(-lower)]))
        if upper < math.inf:
            within.append(("<=", ["+", self._band, number(-upper)]))
        return [[included, *within, fault] for fault in self._goal_faults for included in self._included]


def _expand(outputs: Sequence[Node]) -> list[Node]:
    """The same functions, in the fewer operators that solvers are given."""
    new: dict[Node, Node] = {}
    for node in graph.topological(outputs):
        args = tuple(new[arg] for arg in node.args)
        new[node] = node if args == node.args else Node(node.op, args, node.size, node.data)
        if node.op == "atan2":
            new[node] = _half_angle(*args)
        elif node.op in _EXPANDED and (expansion := OPERATORS[node.op].expansion):
            new[node] = expansion(new[node], *args)
    expanded = [new[output] for output in outputs]
    return expanded if expanded == list(outputs) else _expand(expanded)


def _half_angle(y: Node, x: Node) -> Node:
    """atan2, on which dReal gives a false "unsat". The divisor is radius + x, without its cancellation."""
    radius = graph.sqrt(x**2 + y**2)
    return 2 * graph.atan(y / (2 * graph.relu(x) + y**2 / (radius + graph.absolute(x))))


def _term(value: sympy.Expr, names: Mapping[sympy.Symbol, str]) -> Term:
    if value.is_Symbol:
        return names[value]
    if value.is_Rational:
        return number(Fraction(value.p, value.q))
    if isinstance(value, sympy.Heaviside):
        return ["step", _term(value.args[0], names)]
    return [_OPERATORS[type(value).__name__], *(_term(arg, names) for arg in value.args)]


def _irrational_constants(definitions: Mapping[str, Term]) -> dict[str, Range]:
    """Ranges for the definitions, such as pi or sqrt(2), that are constant but need not be rational."""
    balls: dict[str, arb] = {}
    ranges: dict[str, Range] = {}
    with flint.ctx.workprec(200):
        for name, term in definitions.items():
            if all(leaf in balls for leaf in leaves(term)):
                balls[name] = _ball(term, balls)
                if any(map(_may_be_irrational, subterms(term))):
                    ranges[name] = _range(balls[name])
    return ranges


def _may_be_irrational(term: Term) -> bool:
    if isinstance(term, str):
        return False
    return term[0] in TRANSCENDENTAL or (term[0] == "^" and as_fraction(term[2]).denominator > 1)


def _ball(term: Term, known: Mapping[str, arb]) -> arb:
    if isinstance(term, str):
        return known[term]
    if term[0] == "number":
        return arb(flint.fmpq(*as_fraction(term).as_integer_ratio()))
    args = [_ball(argument, known) for argument in term[1:]]
    match term[0]:
        case "pi":
            return arb.pi()
        case "+":
            return sum(args, arb(0))
        case "*":
            return math.prod(args, start=arb(1))
        case "^":
            return args[0] ** args[1]
        case "min" | "max":
            return functools.reduce(getattr(arb, term[0]), args)
        case "abs":
            return abs(args[0])
        case "sign" | "step":
            side = arb(1) if args[0] > 0 else arb(-1) if args[0] < 0 else arb(0, 1)
            return side if term[0] == "sign" else (side + 1) / 2
    return getattr(args[0], term[0])()


def _range(ball: arb) -> Range:
    if not ball.is_finite():
        return -math.inf, math.inf
    # The step outward covers the rounding of each end to a double.
    return math.nextafter(float(ball.lower()), -math.inf), math.nextafter(float(ball.upper()), math.inf)
