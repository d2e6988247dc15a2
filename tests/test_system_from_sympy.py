from fractions import Fraction

import numpy as np
import pytest
import sympy

from certkit import graph
from certkit.errors import InputError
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
