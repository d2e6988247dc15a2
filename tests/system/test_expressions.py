import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.errors import InputError
from certkit.system.expression import MAX_NESTING, parse_expression, refuse_ambiguous
from certkit.system.scope import FUNCTIONS, Scope
from certkit.system.spellings import FORMULAS
from certkit.system.tokens import DASHES, DOTS

X = graph.variable("x", 1)
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def parse(text, **names):
    return parse_expression(text, Scope({"x": X, **names}))


def value(text, x=0.5, **names):
    return graph.evaluate([parse(text, **names)], {X: [x]})[0][0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("9.81", Fraction(981, 100)),
        ("1e-400", Fraction(1, 10**400)),
        ("1_000.5 + .5 + 2.", 1003),
        ("1 - 2 - 3", -4),
        ("8/4/2", 1),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-2*3", Fraction(3, 4)),
        ("(-2)^(0.1*30)", -8),
        ("2*-3 - -1 + +1", -4),
        ("max(1, 5, 3) - min(4, 2, 3) + clip(7, 0, 1)", 4),
        ("0.5^1075", Fraction(1, 2**1075)),
    ],
)
def test_arithmetic_is_exact(text, expected):
    assert graph.exact_values(parse(text)) == [expected]


# Each tree is (text, precedence, value), printed with no more brackets than the grammar needs.
def _joined(left, symbol, right):
    if symbol == "/" and right[2] == 0:
        return left
    level = 1 if symbol in "+-" else 2
    a, b = left[2], right[2]
    result = a + b if symbol == "+" else a - b if symbol == "-" else a * b if symbol == "*" else a / b
    return f"{_enclosed(left, level)} {symbol} {_enclosed(right, level + 1)}", level, result


def _enclosed(tree, level):
    return tree[0] if tree[1] >= level else f"({tree[0]})"


TREES = st.recursive(
    st.decimals(0, 100, places=2).map(lambda d: (str(d), 5, Fraction(d))),
    lambda trees: st.one_of(
        st.builds(_joined, trees, st.sampled_from("+-*/"), trees),
        trees.map(lambda t: (f"-{_enclosed(t, 3)}", 3, -t[2])),
        trees.map(lambda t: (f"{_enclosed(t, 5)}^2", 4, t[2] ** 2)),
    ),
    max_leaves=8,
)


@SEEDED
@given(TREES)
def test_precedence_agrees_with_the_tree_that_was_printed(tree):
    assert graph.exact_values(parse(tree[0])) == [tree[2]]


@pytest.mark.parametrize("name", [name for name, (count, _) in FUNCTIONS.items() if count == 1])
def test_functions_have_their_usual_values(name):
    reference = {"abs": abs, "ln": math.log, "sign": lambda x: 1}.get(name) or getattr(math, name)
    assert value(f"{name}(x)", 0.3) == pytest.approx(reference(0.3))


def test_atan2_takes_y_first():
    assert value("atan2(x, -2)") == pytest.approx(math.atan2(0.5, -2))


def test_only_exactly_rational_exponents_are_powers():
    assert parse("x^(n/3)", n=graph.constant(2)) is X ** Fraction(2, 3)
    assert parse("x^pi") is graph.exp(graph.PI * graph.log(X))
    assert parse("2^(0*x)") is graph.exp((0 * X) * graph.log(2))
    assert parse("e^x") is graph.exp(X)


def test_users_names_win():
    three = graph.constant(3)
    assert value("pi + e^2 + exp*exp(0) + lambda", pi=three, e=three, exp=three, **{"lambda": three}) == 18


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("\u2212x \u2013 1e\u22123", "-x - 1e-3"),
        ("2\u00b7x\u00d7\u03c0\u00f73", "2*x*pi/3"),
        ("-x\u00b2 + x\u207b\u00b9", "-x^2 + x^-1"),
        ("x\u00a0+\n\t1", "x + 1"),
        ("x**2", "x^2"),
        ("x\u00b2^3 + 2^x\u00b2", "(x^2)^3 + 2^(x^2)"),
        ("max(0,5*x) + min(x,0, 5)", "max(0, 5*x) + min(x, 0, 5)"),
    ],
)
def test_pasted_typography_means_the_same(typed, clean):
    assert parse(typed) is parse(clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2x", r"between '2' and 'x' .* write \*"),
        ("(x + 1)(x - 1)", r"write \*"),
        ("x(1 - x)", r"x\*\(\.\.\.\)"),
        ("sin x", r"sin\(\.\.\.\)"),
        ("np.sin(x)", "no module"),
        ("Sin(x)", "did you mean 'sin'"),
        ("Log(x)", "log10.*base e"),
        ("lg(x)", "base 10.*base 2"),
        ("log(x, 2)", r"log\(x\)/log\(base\)"),
        ("sat(x)", r"clip\(x, -1, 1\)"),
        ("mod(x, 2)", "wraps an angle"),
        ("phi", "declare it"),
        ("PI", "did you mean 'pi'"),
        ("0,5*x", "decimals with a point"),
        ("max(x, 0,5)", "decimals with a point"),
        ("x\u00b2 \u00b3", r"with \^"),
        ("x\u207f", "unexpected"),
        ("(x", "not closed"),
        ("x +", "ends early"),
        ("", "empty"),
        ("atan2(x)", "takes 2"),
        ("y[0]", r"\[policy\]"),
        ("__import__('os')", "unexpected"),
        ("x/(1 - 1)", "division by zero"),
        ("x^(0*log(-1))", "undefined"),
        ("10^10^10", "exponent is past the limit"),
        ("((9^99)^99)^99", "too large"),
        ("1e999999999", "past the limit"),
        ("1e-999999999", "past the limit"),
        ("1e309", "larger than"),
        pytest.param("9" * 100_000, "past the limit", id="digits"),
        pytest.param("(" * 100_000, "nested", id="brackets"),
        pytest.param("-" * 100_000 + "x", "nested", id="signs"),
        pytest.param("x^" * 100_000 + "x", "nested", id="tower"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_nesting_up_to_the_limit_and_long_sums_are_read():
    assert value("abs(" * MAX_NESTING + "x" + ")" * MAX_NESTING) == 0.5
    assert value("+".join(["x"] * 5000)) == 2500


PIECES = [*"+-*/^(),[]. xe019_", "**", "sin(", "max(", "log(", "pi", "1e9", "\u00b2", "\u2212", "\u0663"]
PIECES += ["\u00b7", "\u2013"]


@SEEDED
@given(st.text(max_size=12) | st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_gives_a_scalar_or_one_line(text):
    try:
        refuse_ambiguous(text)
        outcome = parse(text).size == 1
    except InputError as error:
        outcome = str(error).isprintable()
    assert outcome


@SEEDED
@given(
    st.sampled_from(["", "-", "x*", "sin(x) + x^"]),
    st.integers(0, 999),
    st.sampled_from(DOTS + DASHES),
    st.integers(0, 999),
    st.sampled_from(["", "*x", "e-3"]),
)
def test_a_dot_or_dash_between_digits_is_ambiguous(start, left, sign, right, end):
    with pytest.raises(InputError, match=f"character {len(f'{start}{left}') + 1} is ambiguous"):
        refuse_ambiguous(f"{start}{left}{sign}{right}{end}")


@pytest.mark.parametrize(
    ("text", "stored"),
    [("9\u00b781", 729), ("9 \u22c5 81", 729), ("0.5\u20131.5", -1), ("(-1 \u2013 2)", -3)],
)
def test_ambiguous_text_keeps_its_meaning_for_stored_certificates(text, stored):
    with pytest.raises(InputError, match="ambiguous"):
        refuse_ambiguous(text)
    assert value(text) == stored


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2\u00b7x + x1\u00b72 + x\u00b2\u00b74", 3),
        ("1.5\u00b710^3 + 2\u00b70.5 + 2\u00d73", 1507),
        ("3\u22122 + 3-2 + 1e\u20131", 2.1),
        ("1 \u2013 0.5*x\u2013x", 0.25),
    ],
)
def test_signs_with_one_meaning_are_not_ambiguous(text, expected):
    refuse_ambiguous(text)
    assert value(text, x1=X) == pytest.approx(expected)


def in_degrees(name):
    function = getattr(mpmath, name)
    return lambda *x: math.degrees(function(*x)) if name.startswith("a") else function(math.radians(*x))


REFERENCES = {"tg": math.tan, "sgn": np.sign, "clamp": np.clip, "relu": lambda x: max(x, 0)}
REFERENCES |= {"sigmoid": scipy.special.expit, "softplus": lambda x: np.logaddexp(x, 0)}
REFERENCES |= {name: in_degrees(name[:-1]) for name in FORMULAS if name.endswith("d") and " " not in name}


@pytest.mark.parametrize("names", FORMULAS)
def test_the_formula_that_is_named_for_a_function_equals_it(names):
    first = names.split()[0]
    (formula,) = {advice(name).partition("; write ")[2] for name in names.split()}
    found = (getattr(library, first) for library in (np, scipy.special, mpmath) if hasattr(library, first))
    reference = REFERENCES.get(first) or next(found)
    others = {"y": -2.0, "low": 0.4, "high": 0.6}
    for x in (1.3, 2.7) if first in ("asec", "acsc", "acosh") else (0.3, 0.7):
        arguments = [x, *(number for name, number in others.items() if name in formula)]
        expected = reference(*(arguments[::-1] if "atan2" in formula else arguments))
        constants = {name: graph.constant(number) for name, number in others.items()}
        assert value(formula, x, **constants) == pytest.approx(float(expected), rel=1e-12)


def advice(function):
    with pytest.raises(InputError, match="unknown function") as refusal:
        parse(f"{function}(x)")
    return str(refusal.value)


@SEEDED
@given(st.sampled_from(sorted(FUNCTIONS)), st.sampled_from(["", "a", "arc"]), st.text("cdfhi12", max_size=2))
def test_no_other_function_is_proposed(function, prefix, suffix):
    name = prefix + function + suffix
    assert name in FUNCTIONS or "did you mean" not in advice(name)
