from fractions import Fraction

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.errors import InputError
from certkit.system import from_sympy
from certkit.system.from_sympy import system_from_sympy
from certkit.system.load import parse_system

x, v, u, m = sympy.symbols("x v u m")


def test_values_agree_with_sympy():
    shared = sympy.sqrt(2 + sympy.sin(x) * sympy.exp(-v))
    rows = [
        v / shared - 2**x + sympy.Max(x, v, -u) / sympy.sec(x) - sympy.E * sympy.Abs(x - 1),
        (u - shared ** sympy.Rational(-3, 7)) / m
        + sympy.atan2(x, v + 3) * sympy.pi
        - (-x) ** 3 * sympy.sinh(v),
    ]
    system = system_from_sympy(
        {x: (-sympy.pi, sympy.pi), v: np.array([-0.5, 0.5])},
        sympy.Matrix(rows),
        inputs={u: (-1, 1)},
        parameters={m: {"nominal": 2, "range": (Fraction(3, 2), "2.1")}},
        name='a "quoted" name',
    )
    assert parse_system(system.text).dynamics is system.dynamics
    assert system.name == 'a "quoted" name'
    for point in np.random.default_rng(0).uniform(-0.5, 0.5, (5, 3)):
        ours = graph.evaluate([system.dynamics], {system.x: point[:2], system.u: point[2:], system.w: [1.7]})
        theirs = [float(row.subs(dict(zip((x, v, u, m), (*point, 1.7), strict=True)))) for row in rows]
        assert ours[0] == pytest.approx(theirs, rel=1e-12)


@pytest.mark.parametrize(
    ("number", "exact"),
    [(0.1, Fraction(0.1)), (5e-324, Fraction(5e-324)), (sympy.Rational("-9.81"), Fraction(-981, 100))],
)
def test_numbers_are_exact(number, exact):
    system = system_from_sympy({x: (-1, 1)}, {x: number * x})
    assert graph.exact_values(graph.substitute([system.dynamics], {system.x: 1.0})[0]) == [exact]


def test_symbols_named_like_constants_stay_apart_from_them():
    pi, e = sympy.symbols("pi e")
    system = system_from_sympy({pi: (-1, 1), e: (-1, 1)}, [pi + sympy.pi, e + sympy.E])
    assert graph.evaluate([system.dynamics], {system.x: [1, 1]})[0] == pytest.approx([1 + np.pi, 1 + np.e])


def test_functions_of_time_are_states():
    q = sympy.Function("q")(sympy.Symbol("t"))
    system = system_from_sympy({q: (0, 2), q.diff(): (-1, 1)}, [q.diff(), 1 - q], equilibrium={"solve": [q]})
    assert system.state_names == ["q", "q_dot"]
    assert system.equilibrium_state == pytest.approx([1, 0])


def test_deep_and_shared_terms_keep_the_text_small():
    deep = shared = x
    for _ in range(150):
        deep = sympy.sin(deep, evaluate=False)
    for _ in range(12):
        shared = sympy.Add(
            sympy.sin(shared, evaluate=False), sympy.cos(shared, evaluate=False), evaluate=False
        )
    assert len(system_from_sympy({x: (-1, 1), v: (-1, 1)}, [deep, shared]).text) < 2000


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([sympy.Symbol("e") * x], "unknown symbol 'e'"),
        ([sympy.floor(x)], "floor is not supported"),
        ([sympy.I * x], "finite real numbers"),
        ([sympy.Function("x")(sympy.Symbol("t") - 1)], "delays are not supported"),
        ([x, x], "2 equation"),
        ([object()], "not a number"),
    ],
)
def test_mistakes_are_named(rows, message):
    with pytest.raises(InputError, match=message):
        system_from_sympy({x: (-1, 1)}, rows)


t, s = sympy.symbols("t s")
k, q, p = sympy.symbols("k q p", cls=sympy.Function)
UNIT = (-1, 1)
positive, whole = sympy.Symbol("x", positive=True), sympy.Symbol("n", integer=True)
first, second = sympy.Dummy("z"), sympy.Dummy("z")


@pytest.mark.parametrize(
    ("states", "rows", "tables", "message"),
    [
        ([x, v], [k(x), k(v)], {"definitions": {k(x): x}}, r"'k\(x\)' and 'k\(v\)'.*Lambda"),
        ([x, v], [x, k(v)], {"definitions": {"k": x}}, "not a function of time"),
        ([x], [k(x)], {"parameters": {sympy.Symbol("k"): 2}}, "same name"),
        ([q(t)], [-q(s)], {}, "same name"),
        ([q(t)], {q(s): -q(t)}, {}, "same name"),
        ([q(t)], [-q(t)], {"equilibrium": {q(s): 0}}, "same name"),
        ([q(t), p(s)], [-q(t), -p(s)], {}, "not a function of time"),
        (["q", "p"], [-q(t), -p(s)], {}, "not a function of time"),
        ([x, q(x)], [-x, -q(x)], {}, "not a function of time"),
        ([q(t)], [p(s)], {"inputs": {p(s): UNIT}}, "not a function of time"),
        ([q(t), q(t).diff()], [sympy.Derivative(q(t), s), -q(t)], {}, "not the derivative"),
        ([q(t), q(t).diff()], [q(s).diff(), -q(t)], {}, "same name"),
        ([q(t), q(t).diff()], [-q(t), q(t).diff()], {}, "order of `dynamics`"),
        ([x], [sympy.Derivative(x**2, x)], {}, "doit"),
        ([x], [sympy.Subs(v**2, v, x)], {}, "Subs.*doit"),
        ([first], [-second], {}, "two different symbols"),
        ([first, second], [-first, -second], {}, "two different symbols"),
        ([x], [-sympy.Abs(positive)], {}, "two different symbols"),
        ([positive], [-sympy.Abs(positive)], {}, "assumed positive=True, but it can be -1"),
        ([x], [sympy.sin(sympy.pi * whole) - x], {"parameters": {whole: 0.5}}, "assumed integer"),
        ([x], [-sympy.E * x], {"parameters": {sympy.E: 200}}, "cannot be a name"),
        ([x], [-k(t) * x], {"parameters": {k(t): {"nominal": 1, "range": (1, 2)}}}, "disturbances"),
        ([x, v], {-x, -2 * v}, {}, "in order"),
        ([x], -x, {}, "in order"),
        ([x], [sympy.asinh(x)], {}, r"write log\(x \+ sqrt"),
    ],
)
def test_what_a_name_would_lose_is_refused(states, rows, tables, message):
    with pytest.raises(InputError, match=message):
        system_from_sympy(dict.fromkeys(states, UNIT), rows, **tables)


@pytest.mark.parametrize(
    ("states", "rows", "tables", "expected"),
    [
        ([x, v], [k(x), -v], {"definitions": {k(x): 3 * x}}, [1.5, -0.25]),
        ([x, v], [sympy.Lambda(x, 3 * x)(v), x], {}, [0.75, 0.5]),
        ([x, v], sympy.Dict({v: -x, x: v}), {}, [0.25, -0.5]),
        (["x", first], [first, "-m*x"], {"parameters": {sympy.Symbol("m", positive=True): 2}}, [0.25, -1]),
        ([q(t), q(t).diff()], [q(t) + q(t).diff(), 0], {"time": {"model": "map"}}, [0.75, 0]),
    ],
)
def test_what_has_one_meaning_takes_effect(states, rows, tables, expected):
    system = system_from_sympy(dict.fromkeys(states, UNIT), rows, **tables)
    assert graph.evaluate([system.dynamics], {system.x: [0.5, 0.25]})[0].tolist() == expected


@pytest.mark.parametrize(
    "tables",
    [
        {"dynamics": [sympy.sinh(x)]},
        {"dynamics": [m], "definitions": {m: sympy.sinh(x / 100)}},
        {"dynamics": [-x], "inputs": {u: (0, sympy.sinh(1))}},
        {"dynamics": [-x], "inputs": {u: (0, 1)}, "policy": {"observation": [sympy.sinh(x)]}},
    ],
)
def test_a_misprinted_expression_is_noticed(tables, monkeypatch):
    monkeypatch.setitem(from_sympy._SPELLINGS, sympy.sinh, "sin")
    with pytest.raises(InputError, match="values that sympy gives"):
        system_from_sympy({x: UNIT}, **tables)


UNARY = [sympy.sin, sympy.tanh, sympy.atan, sympy.erf, sympy.Abs, sympy.sign, sympy.sinh, lambda a: a**3]
UNARY += [lambda a: 1 / (2 + sympy.cos(a)), lambda a: sympy.log(1 + a**2), lambda a: (a + 10**9) / 7]
BINARY = [sympy.Add, sympy.Mul, lambda a, b: a - b, lambda a, b: sympy.atan2(a, 1 + b**2)]
real_x, real_v = sympy.symbols("x v", real=True)
TERMS = st.recursive(
    st.sampled_from([real_x, real_v, real_x / 3, real_v - 0.1, sympy.pi * real_x]),
    lambda terms: (
        st.builds(lambda f, a: f(a), st.sampled_from(UNARY), terms)
        | st.builds(lambda f, a, b: f(a, b), st.sampled_from(BINARY), terms, terms)
    ),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(TERMS)
def test_rounding_is_not_taken_for_a_misreading(term):
    system = system_from_sympy({real_x: UNIT, real_v: (0, 1e-3)}, [term, -real_v])
    assert system.dynamics.size == 2
