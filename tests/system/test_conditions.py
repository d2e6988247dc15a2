"""Conditions mean what Python's own would, or are refused with their cause."""

import contextlib
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import InputError, graph, parse_system
from certkit.system.conditions import TIME

PLANT = 'states = { a = [-9, 9], b = [-9, 9] }\ndynamics = { a = "b", b = "-a" }\n'
HORIZON = "[require]\ninitial.a = [0, 1]\nhorizon = 9\n"

signs = st.sampled_from(["<", "<=", ">", ">="])
sides = st.sampled_from(["a", "(a + b)", "-(b)*2", "abs(a - 0.3)", "0.7", "(t/3)"])
comparisons = st.one_of(
    st.builds("{} {} 0.31 {} {}".format, sides, signs, signs, sides),
    st.builds("{} {} b + 0.011".format, sides, signs),
    st.builds("t {} {}".format, signs, st.integers(0, 3)),
    st.builds("{} {} t".format, st.integers(0, 3), signs),
)
conditions = st.recursive(
    comparisons,
    lambda inner: st.one_of(
        st.builds("not {}".format, inner),
        st.builds("({})".format, inner),
        st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner),
    ),
    max_leaves=5,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(text=conditions, a=st.integers(-4, 4), b=st.integers(-4, 4), t=st.integers(0, 4))
def test_a_condition_means_what_it_does_in_python(text, a, b, t):
    system = parse_system(f'{PLANT}{HORIZON}always = "{text}"')
    point = {system.x: [a / 4, b / 4], TIME: [t]}
    due = [clause for clause in system.require.always if clause.window.meets(Fraction(t))]
    holds = all(graph.evaluate([clause.least_excess], point)[0][0] < 0 for clause in due)
    assert holds == eval(text, {"a": a / 4, "b": b / 4, "t": t})


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([*"ab()<>=t1-,&", " and ", " or ", "not ", "abs(", "\u2264", " "]), max_size=12)
)
def test_any_text_is_read_or_refused(pieces):
    with contextlib.suppress(InputError):
        system = parse_system(f'{PLANT}{HORIZON}always = "{"".join(pieces)}"')
        assert {"<", ">", "\u2264"} & set(system.require.written["always"])


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        (HORIZON + 'always = "a == 0"', "equality"),
        (HORIZON + 'always = "a < 1 && b < 1"', "write and"),
        (HORIZON + 'always = "a"', "no comparison"),
        (HORIZON + 'always = ""', "no comparison"),
        (HORIZON + 'always = ["a < 1"]', "one condition"),
        (HORIZON + 'always = "t < 10 or a < 1"', "after the horizon"),
        (HORIZON + "settle.a = 1", "use finally"),
        (HORIZON + 'always = "' + " or ".join(["-1 < a < 1"] * 9) + '"', "clauses"),
        (HORIZON + 'always = "' + "(" * 200 + "a < 1" + ")" * 200 + '"', "nested"),
        ('time = { model = "rk4", sample_time = 2 }\n' + HORIZON, "4.5 samples"),
        ("[require]\nhorizon = 1", "initial"),
        ('[require]\ninitial.a = [0, 1]\nhorizon = "pi"', "rational"),
        ('[require]\nfinally = "a < 1"', "add horizon"),
        ('[require]\nalways = "t < 1 or a < 1"', "needs a horizon"),
        ('[require]\nfinaly = "a < 1"', "finally"),
    ],
)
def test_what_is_unclear_or_would_have_no_effect_is_refused(tables, cause):
    with pytest.raises(InputError, match=cause):
        parse_system(PLANT + tables)


def test_a_name_of_the_file_wins_over_the_time():
    system = parse_system(f'parameters.t = 5\n{PLANT}{HORIZON}always = "t \u2264 a"')
    (clause,) = system.require.always
    assert graph.evaluate([clause.least_excess], {system.x: [1, 0]})[0] == [4]
