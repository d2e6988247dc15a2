"""Asks dReal about one case of a formula. It runs in the solver's process.

dReal folds constants in floating point, expands shared subexpressions into a tree, and drops the points at
which a function is undefined. So every function's value gets a variable, every equation is a sum of distinct
products of variables, which leaves nothing to fold, and only well-behaved primitives are used.
"""

from __future__ import annotations

import functools
import json
import math
from collections import Counter
from fractions import Fraction
from typing import Any

import dreal

from certkit.smt.formula import Formula, Range, Term, as_fraction, enclose, leaves, number

# erf(x) = 1 - (1 + a1 x + ... + a6 x**6)**-16 within 3e-7 for x >= 0: Abramowitz and Stegun, 7.1.28.
ERF_COEFFICIENTS = (0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638)
ERF_ERROR = 4e-7
_WAVE_ERROR = 1e-14
_TINY = 1e-300
_STEP_DISCOUNT = 8.0
_ZERO, _ONE, _MINUS_ONE = number(0), number(1), number(-1)


def solve(request: dict[str, Any]) -> dict[str, Any]:
    formula = Formula(**request["formula"])
    (case,) = formula.cases
    problem = _Problem(formula)
    for relation, term in case:
        problem.require(relation, term)
    terms = [*formula.definitions.values(), *(term for _, term in case)]
    used = {name for term in terms for name in leaves(term)}
    widths = {name: high - low for name, (low, high) in formula.variables.items() if name in used}
    brancher = _Brancher(
        [(problem.named[name], width) for name, width in widths.items() if width > 0],
        problem.steps,
        request["delta"],
    )
    config = dreal.Config()
    config.precision = _TINY  # An absolute tolerance suits no scale, so the brancher says when to stop.
    config.brancher = brancher
    problem.context.config = config
    for constraint in problem.constraints:
        problem.context.Assert(constraint)
    box = problem.context.CheckSat()
    point = None if box is None else [box[problem.named[name]].mid() for name in formula.variables]
    return {"point": point, "boxes": 2 * brancher.splits + 1}


class _Brancher:
    """Halves the variable that is widest for its range, until all are within `delta` of theirs."""

    def __init__(self, variables: list[tuple[Any, float]], steps: list[Any], delta: float) -> None:
        self.variables, self.steps, self.delta = variables, steps, delta
        self.splits = 0

    def __call__(self, box: Any, _: Any, left: Any, right: Any) -> int:
        shares = [(box[variable].diam() / width, variable) for variable, width in self.variables]
        # Splitting the values of steps is exponential in their number, so it waits while many are open.
        kinks = [(width, step) for step in self.steps if (width := box[step].diam()) > 0]
        shares += [(width * _STEP_DISCOUNT ** -len(kinks), step) for width, step in kinks]
        for share, variable in sorted(shares, key=lambda pair: -pair[0]):
            if share > self.delta and box[variable].is_bisectable():
                halves = box.bisect(variable)
                left.set(halves[0])
                right.set(halves[1])
                self.splits += 1
                return int(box.index(variable))
        return -1


class _Problem:
    """Constraints that have a solution at every point where the formula's terms are defined and hold."""

    def __init__(self, formula: Formula) -> None:
        self.context = dreal.Context()
        self.constraints: list[Any] = []
        self.steps: list[Any] = []
        self.named: dict[str, Any] = {}
        self._known: dict[str, Any] = {}
        self._count = 0
        for name, ends in (formula.variables | formula.constants).items():
            self.named[name] = self._fresh(ends)
        # dReal's set-up is cubic in the number of variables, so a sum only gets one when it needs one.
        self._sums: dict[str, Term] = {}
        for name, term in formula.definitions.items():
            if self._is_flat_sum(term):
                self._sums[name] = term
            else:
                self.named[name] = self._variable(term)

    def _is_flat_sum(self, term: Term) -> bool:
        """A sum that is not constant, and waits on no other sum."""
        names = list(leaves(term))
        return term[0] == "+" and bool(names) and all(name in self.named for name in names)

    def require(self, relation: str, term: Term) -> None:
        value = self._sum(term)
        self.constraints.append({"<=": value <= 0, "=": value == 0, ">=": value >= 0}[relation])

    def _fresh(self, ends: Range = (-math.inf, math.inf)) -> Any:
        self._count += 1
        variable = dreal.Variable(f"v{self._count}")
        self.context.DeclareVariable(variable)
        self.context.SetInterval(variable, *ends)
        return variable

    def _define(self, expression: Any) -> Any:
        variable = self._fresh()
        self.constraints.append(variable == expression)
        return variable

    def _term(self, variable: Any) -> Term:
        self.named[str(variable)] = variable
        return str(variable)

    def _variable(self, term: Term) -> Any:
        if isinstance(term, str):
            if term not in self.named:
                self.named[term] = self._variable(self._sums[term])
            return self.named[term]
        if term[0] == "step":
            return self._step(self._variable(term[1]))
        key = json.dumps(term)
        if key not in self._known:
            self._known[key] = self._build(term)
        return self._known[key]

    def _build(self, term: Term) -> Any:
        match term[0]:
            case "number":
                return self._fresh(enclose(as_fraction(term)))
            case "+" | "*":
                return self._define(self._sum(term))
            case "^":
                return self._power(term[1], as_fraction(term[2]))
            case "sign":
                return self._define(2 * self._step(self._variable(term[1])) - 1)
            case "erf":
                return self._erf(term[1])
            case "tanh" if isinstance(term[1], str) and term[1] not in self.named:
                return self._define(dreal.tanh(self._sum(self._sums[term[1]])))
        args = [self._variable(argument) for argument in term[1:]]
        match term[0]:
            case "min" | "max":
                return self._define(functools.reduce(dreal.Min if term[0] == "min" else dreal.Max, args))
            case "abs":
                return self._define(abs(args[0]))
            # dReal's exp and log are wrong among subnormal numbers, so these keep clear of them.
            case "exp":
                return self._define(dreal.exp(dreal.Max(args[0], -700.0)) + self._fresh((-_TINY, 0.0)))
            case "log":
                return self._define(dreal.log(args[0] + self._fresh((0.0, _TINY))))
            # Its bounds on these can fall short by some ulps, next to a multiple of pi/2.
            case "sin" | "cos":
                value = getattr(dreal, term[0])(args[0])
                return self._define(value + self._fresh((-_WAVE_ERROR, _WAVE_ERROR)))
        return self._define({"tanh": dreal.tanh, "atan": dreal.atan}[term[0]](args[0]))

    def _sum(self, term: Term) -> Any:
        total = dreal.Expression(0.0)
        seen: set[tuple[int, ...]] = set()
        for part in _operands("+", term):
            coefficient, factors = self._monomial(part)
            product = math.prod(factors, start=dreal.Expression(coefficient))
            key = tuple(sorted(factor.get_id() for factor in factors))
            # dReal would add the coefficients of like terms, and round the result.
            total = total + (self._define(product) if key in seen else product)
            seen.add(key)
        return total

    def _monomial(self, term: Term) -> tuple[float, list[Any]]:
        coefficient, factors = Fraction(1), []
        for factor in _operands("*", term):
            if not isinstance(factor, str) and factor[0] == "number":
                coefficient *= as_fraction(factor)
            elif not isinstance(factor, str) and factor[0] == "^" and factor[2] == number(2):
                factors += [self._variable(factor[1])] * 2
            else:
                factors.append(self._variable(factor))
        # dReal makes a power of repeated factors. A square is the only one that it is trusted with.
        if max(Counter(factor.get_id() for factor in factors).values(), default=0) > 2:
            factors = [self._define(factor + 0) for factor in factors]
        low, high = enclose(coefficient)
        return (low, factors) if low == high else (1.0, [self._variable(number(coefficient)), *factors])

    def _power(self, base: Term, exponent: Fraction) -> Any:
        if exponent == 1:
            return self._variable(base)
        if exponent == 2:
            return self._define(self._variable(base) ** 2)
        if exponent == -1:
            return self._define(1 / self._variable(base))
        if exponent == 0.5:
            return self._define(dreal.sqrt(self._variable(base)))
        if exponent < 0:
            return self._variable(_power(_power(base, -1), -exponent))
        if exponent.denominator == 2:
            return self._variable(_power(_power(base, 0.5), 2 * exponent))
        if exponent.denominator > 1:
            # The base may be zero, where the logarithm would lose the point.
            logarithm = ["log", ["max", base, number(_TINY)]]
            excess = self._term(self._fresh((-2 * _TINY ** float(min(exponent, Fraction(1))), 0.0)))
            return self._variable(["+", ["exp", ["*", number(exponent), logarithm]], excess])
        even = _power(_power(base, exponent // 2), 2)
        return self._variable(["*", even, base] if exponent % 2 else even)

    def _step(self, test: Any) -> Any:
        step = self._fresh((0.0, 1.0))
        self.steps.append(step)
        self.constraints += [test * step >= 0, test * (1 - step) <= 0]
        return step

    def _erf(self, x: Term) -> Any:
        def tail(side: Term) -> Term:
            powers = [_power(["max", side, _ZERO], k + 1) for k in range(len(ERF_COEFFICIENTS))]
            terms = [["*", number(a), power] for a, power in zip(ERF_COEFFICIENTS, powers, strict=True)]
            return _power(["+", _ONE, *terms], -16)

        error = self._term(self._fresh((-ERF_ERROR, ERF_ERROR)))
        return self._variable(["+", tail(["*", _MINUS_ONE, x]), ["*", _MINUS_ONE, tail(x)], error])


def _operands(operator: str, term: Term) -> list[Term]:
    return term[1:] if not isinstance(term, str) and term[0] == operator else [term]


def _power(base: Term, exponent: Fraction | float) -> Term:
    return ["^", base, number(exponent)]
