"""Graphs in sympy: the same values, exact constants, sharing, and where they are defined."""

from fractions import Fraction

import numpy as np
import pytest
import sympy
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.certificate import Certificate
from certkit.graph import OPERATORS
from certkit.model import Model
from certkit.smt.symbolic import model_to_sympy, to_sympy
from certkit.system.load import load_system

x = graph.variable("x", 2)
EXPONENTS = {"power": Fraction(-3, 2), "abs_power": Fraction(5, 4), "signed_power": Fraction(1, 2)}


def export(node):
    return to_sympy({"y": node}, {x: ["a", "b"]})


def values_at(symbolic, point):
    known = dict(zip(symbolic.variables, map(sympy.Rational, point), strict=True))
    for symbol, value in symbolic.definitions.items():
        known[symbol] = value.xreplace(known).evalf(40)
    return known


@pytest.mark.parametrize("op", OPERATORS)
@settings(max_examples=8, deadline=None, derandomize=True)
@given(point=st.tuples(st.floats(0.05, 0.95), st.floats(-2, 2)))
def test_every_operator_keeps_its_value(op, point):
    operands = (x, x[1] + 0.3, 2.5)[: OPERATORS[op].arity]
    node = graph.apply(op, *operands, data=EXPONENTS.get(op))
    if op in ("log", "sqrt", "asin", "acos", "power"):
        node = graph.substitute([node], {x: graph.concat([x[0], x[0] * x[0]])})[0]
    assume(min(abs(point[1]), abs(point[1] + 0.3)) > 1e-3)
    symbolic = export(node)
    known = values_at(symbolic, point)
    found = [float(entry.xreplace(known)) for entry in symbolic.outputs["y"]]
    assert found == pytest.approx(graph.evaluate([node], {x: point})[0], rel=1e-9, abs=1e-12)
    assert all(condition.xreplace(known) for condition in symbolic.conditions["y"])


def test_constants_are_exact():
    symbolic = export(Fraction("9.81") * x[0] + 0.1 * x[1] + graph.PI)
    a, b = symbolic.variables
    expected = sympy.Rational(981, 100) * a + sympy.Rational(*(0.1).as_integer_ratio()) * b + sympy.pi
    assert symbolic.inline(symbolic.outputs["y"][0]).doit() == expected


def test_shared_subexpressions_stay_shared():
    node = x[0]
    for _ in range(200):
        node = graph.maximum(graph.sin(node), node * node + x[1])
    symbolic = export(node)
    assert sum(value.count_ops() for value in symbolic.definitions.values()) < 10 * 200


@pytest.mark.parametrize(
    "node",
    [x[0] / x[0], 0 * graph.log(x[0]), graph.sqrt(x[0]) ** 2, (1 / x[0]) ** 0, graph.where(x[0], 1.0, 1.0)],
)
def test_conditions_survive_simplification(node):
    symbolic = export(node)
    for first, defined in ((0, False), (1, True)):
        known = values_at(symbolic, (first, 1))
        holds = [c.lhs.xreplace(known).is_positive for c in symbolic.conditions["y"]]
        assert all(holds) == defined


def test_an_undefined_constant_is_a_false_condition():
    symbolic = export(x[0] / 0.0 + graph.log(graph.constant(-1.0)))
    assert [bool(condition.doit()) for condition in symbolic.conditions["y"]] == [False, False]


def test_a_tower_of_powers_is_not_computed():
    node = graph.rational(Fraction(3, 7))
    for _ in range(60):
        node = node * node
    assert len(export(node + x[0]).definitions) < 60


def test_a_model_exports_its_closed_loop_under_its_own_names():
    system, random = load_system("pendulum"), np.random.default_rng(0)
    hidden = graph.tanh(graph.matmul(random.normal(size=(4, 2)), system.x) + random.normal(size=4))
    model = Model(system, 3 * graph.total(hidden), Certificate(graph.dot(hidden, hidden)))
    symbolic = model_to_sympy(model)
    assert [symbol.name for symbol in symbolic.variables] == ["theta", "omega"]
    value = model.certificate.value
    graphs = {
        "f": system.closed_loop(model.controller),
        "u": system.clip(model.controller),
        "V": value,
        "gradient": graph.gradient(value, system.x),
    }
    for name, node in graphs.items():
        function = sympy.lambdify(symbolic.variables, [symbolic.inline(e) for e in symbolic.outputs[name]])
        for point in random.normal(size=(5, 2)):
            assert function(*point) == pytest.approx(graph.evaluate([node], {system.x: point})[0])
