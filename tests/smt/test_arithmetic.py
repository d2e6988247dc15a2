"""No solver may answer "unsat" for a formula that has a solution, however extreme its numbers."""

import math
import os
import sys
import time
from contextlib import closing
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.query import Box, Clock, Query
from certkit.smt.formula import Formula, enclose, number
from certkit.smt.process import SolverProcess
from tests.support.backends import load_backend

FUNCTIONS = {
    name: ([name, "x"], getattr(mpmath, name)) for name in ("exp", "log", "sin", "cos", "atan", "tanh")
}
FUNCTIONS["erf"] = (["erf", "x"], lambda x: mpmath.erf(max(min(x, 99), -99)))
FUNCTIONS |= {
    f"power {p}": (["^", "x", number(p)], lambda x, p=p: x ** mpmath.mpf(p))
    for p in (2, 7, 1075, -2, 0.5, 1.5, 0.3, -1.1)
}
TENTH = number(Fraction(1, 10))
FUNCTIONS["like terms"] = (["+", ["*", number(1e17), "x"], "x", ["*", number(-1e17), "x"]], lambda x: x)
FUNCTIONS["tenth"] = (["*", TENTH, "x", "x"], lambda x: x * x / 10)

DOUBLES = st.one_of(
    st.floats(-1e300, 1e300), st.floats(-800, 800), st.integers(-40, 40).map(lambda k: k * math.pi / 2)
)
WIDTHS = st.sampled_from([0, 1e-15, 1e-3, 1])


@pytest.fixture(scope="module")
def solvers():
    dreal = SolverProcess("certkit.smt.dreal_solver", os.environ.get("CERTKIT_DREAL_PYTHON", sys.executable))
    z3 = SolverProcess("certkit.smt.z3_solver")
    with closing(dreal), closing(z3):
        yield {"dreal": dreal, "z3": z3}


def satisfiable(solvers, name, formula):
    request = load_backend(name).request(formula, 1e-4)
    return solvers[name].ask(request, time.monotonic() + 60)["point"] is not None


def between(low, high):
    ends = ((">=", low), ("<=", high))
    return [[(relation, ["+", "y", number(-end)]) for relation, end in ends if abs(end) < math.inf]]


@pytest.mark.parametrize("name", FUNCTIONS)
@settings(max_examples=60, deadline=None, derandomize=True)
@given(x=DOUBLES, below=WIDTHS, above=WIDTHS)
# With its own exp, log, sin, cos and pow, dReal 4.21.6.2 answers "unsat" on these.
@example(x=-708.5, below=1e-3, above=0)
@example(x=2.764885e-318, below=0, above=0)
@example(x=2 * math.pi, below=1, above=0)
@example(x=-math.pi / 2, below=0, above=1e-15)
@example(x=0.5, below=0, above=0)
@example(x=0.0, below=0, above=0)
def test_dreal_keeps_every_true_solution(solvers, name, x, below, above):
    load_backend("dreal")
    term, function = FUNCTIONS[name]
    assume(x != 0 or not name.startswith(("log", "power -")))
    with mpmath.workprec(200):
        y = function(mpmath.mpf(x))
        assume(isinstance(y, mpmath.mpf))
    ends = math.nextafter(float(y), -math.inf), math.nextafter(float(y), math.inf)
    assert satisfiable(
        solvers, "dreal", Formula({"x": (x - below, x + above)}, {}, {"y": term}, between(*ends))
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_dreal_rejects_a_wrong_value(solvers, name):
    term, function = FUNCTIONS[name]
    y = float(function(mpmath.mpf(1.0625)))
    slack = 100 if name == "like terms" else 1e-5 * y
    for ends in ((y + slack, math.inf), (-math.inf, y - slack)):
        assert not satisfiable(
            solvers, "dreal", Formula({"x": (1.0625,) * 2}, {}, {"y": term}, between(*ends))
        )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    x=st.floats(-1e30, 1e30).filter(bool), exponent=st.integers(-11, 11).filter(bool), scale=st.fractions()
)
def test_smtlib_text_is_exact(solvers, x, exponent, scale):
    term = ["*", number(scale), ["^", "x", number(exponent)]]
    y = scale * Fraction(x) ** exponent
    for value, expected in ((y, True), (y + Fraction(1, 10**400), False)):
        assert (
            satisfiable(solvers, "z3", Formula({"x": (x, x)}, {}, {"y": term}, between(value, value)))
            == expected
        )


@given(st.fractions(), st.integers(-1200, 1200))
def test_a_fraction_is_enclosed_by_its_neighbours(value, exponent):
    value *= Fraction(2) ** exponent
    low, high = enclose(value)
    assert low <= value <= high
    assert high in (low, math.nextafter(low, math.inf))


def test_the_bound_on_erf_holds_everywhere(solvers):
    # Between grid points, the error of the approximation peaks by less than the margin of 5e-8.
    for x in [k / 16 for k in range(64)] + [10.0, 1e3]:
        formula = Formula({"x": (x, x)}, {}, {"y": ["erf", "x"]}, between(math.erf(x) + 5e-8, math.inf))
        assert satisfiable(solvers, "dreal", formula)
        formula = Formula({"x": (x, x)}, {}, {"y": ["erf", "x"]}, between(-math.inf, math.erf(x) - 5e-8))
        assert satisfiable(solvers, "dreal", formula)


@pytest.mark.parametrize("angle", [-3, -1.6, -math.pi / 2, -0.1, 0, 0.8, math.pi / 2, 2, 3])
def test_dreal_finds_atan2_in_every_quadrant(angle):
    x = graph.variable("x", 2)
    box = np.array([math.sin(angle), math.cos(angle)])[:, None] + [-0.01, 0.01]
    distance = graph.absolute(graph.atan2(x[0], x[1]) - angle)
    for goal, holds in ((1e-9 - distance, False), (distance - 0.1, True)):
        outcome = load_backend("dreal").search(Query("target", (x,), Box(box, box), goal), 1.0, 0.0, Clock())
        assert (outcome.level == 1) == holds
