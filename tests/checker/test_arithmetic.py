"""The checker's arithmetic against the main graph's, with which it shares no code."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from flint import arb
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.checker import balls
from certkit.checker.functions import FUNCTIONS, UndefinedError, parabola
from certkit.checker.primitives import gradient, in_primitives
from certkit.checker.taylor import Basis, Enclosure, upper_bound
from certkit.checker.zeros import vanishes

X = graph.variable("x", 3)
PUBLIC = sorted(name for name, operator in graph.OPERATORS.items() if not operator.internal)
EXPONENTS = {
    "power": [Fraction(p) for p in ("0", "1", "2", "3", "4", "7", "-1", "-2", "1/2", "-1/2", "7/3")],
    "abs_power": [Fraction(p) for p in ("3/2", "2", "7/2")],
    "ramp_power": [Fraction(p) for p in ("1/2", "3/2", "3", "9/2")],
}


def as_balls(values):
    return balls.vector(map(arb, np.asarray(values, dtype=float).tolist()))


def enclose(node, middle, half):
    enclosure = Enclosure(Basis((X,)), as_balls(middle), as_balls(half))
    return enclosure, enclosure.model(node)


def basis(t):
    return np.array([1, *t, *(2 * t**2 - 1), *(a * b for a, b in combinations(t, 2))])


def network_around(op, rng):
    def layer(source):
        return graph.matmul(rng.normal(size=(2, source.size)) * 0.5, source) + rng.normal(size=2) * 0.5

    hidden = graph.concat([graph.tanh(layer(X)), X[0] * X[2], X[1], X[0]])
    args = [layer(hidden) for _ in range(graph.OPERATORS[op].arity)]
    if op == "clip":
        args[1:] = [args[1] * 0.1 - 0.7, args[2] * 0.1 + 0.7]
    result = graph.apply(op, *args, data=rng.choice(EXPONENTS[op]) if op in EXPONENTS else None)
    mixed = graph.matmul(rng.normal(size=(2, 3)), result, transposed=True)
    return graph.dot(mixed, graph.take(X, [2, 0, 0]) - Fraction(1, 3)) + graph.PI * result[1]


@pytest.mark.parametrize("op", PUBLIC)
def test_models_enclose_values_and_gradients(op):
    rng, enclosed, tight = np.random.default_rng(PUBLIC.index(op)), 0, 0
    for _ in range(40):
        original = network_around(op, rng)
        ours, weights = in_primitives(original), rng.normal(size=3)
        pairs = [
            (ours, original),
            (graph.dot(weights, gradient(ours, X)), graph.dot(weights, graph.gradient(original, X))),
        ]
        middle, half = rng.normal(size=3), 10 ** rng.uniform(-3, 0.3) * rng.uniform(0.3, 1, 3)
        points = np.concatenate([rng.uniform(-1, 1, (20, 3)), rng.choice([-1.0, 1.0], (12, 3))])
        for node, reference in pairs:
            try:
                enclosure, model = enclose(node, middle, half)
            except UndefinedError:
                continue
            truth = graph.evaluate([reference], {X: middle + half * points})[0][:, 0]
            polynomial = np.array([basis(t) for t in points]) @ model.terms[:, 0].astype(float)
            slack, deviation = 1e-11 * (1 + np.abs(truth).max()), float(enclosure.deviation(node))
            assert np.abs(truth - polynomial).max() <= deviation + slack
            assert deviation <= float(model.deviation[0]) * (1 + 1e-6) + slack
            assert polynomial.max() <= float(upper_bound(model.terms[:, 0], 3)) + slack
            at_middle = balls.evaluate(node, {X: as_balls(middle)})[0]
            assert float(at_middle) == pytest.approx(
                graph.evaluate([reference], {X: middle})[0][0], abs=slack
            )
            enclosed, tight = enclosed + 1, tight + (deviation < 1e-4)
    assert enclosed >= 6
    assert tight >= 2


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
@settings(max_examples=120, deadline=None, derandomize=True)
@given(middle=st.floats(-4, 4), size=st.floats(-4, 0.7), choice=st.integers(0, 100))
def test_parabolas_hold_their_error(name, middle, size, choice):
    exponents = EXPONENTS.get(name, [None])
    p, reach = balls.ball(exponents[choice % len(exponents)]), 10**size
    middle = middle / 4 if name == "asin" else middle
    with balls.precision(64):
        try:
            a, b, c, error = parabola(name, p, arb(middle), arb(reach))
        except UndefinedError:
            assert name in ("power", "log", "asin", "jump")
            return
    with balls.precision(200):
        for d in as_balls(np.linspace(-reach, reach, 21)):
            assert not abs(FUNCTIONS[name].value(middle + d, p) - (a + b * d + c * d * d)) > error


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.floats(-5, 5), min_size=3, max_size=3))
def test_the_bound_on_a_parabola_is_its_peak(terms):
    t = np.linspace(-1, 1, 2001)
    peak = (terms[0] + terms[1] * t + terms[2] * (2 * t**2 - 1)).max()
    assert peak - 1e-12 <= float(upper_bound(as_balls(terms), 1)) <= peak + 1e-4


@pytest.mark.parametrize(
    "node",
    [
        1 / X[0],
        graph.sqrt(X[0]),
        graph.log(X[0]),
        X[0] ** Fraction(5, 2),
        graph.sign(X[0]),
        graph.where(X[0], 1.0, 2.0),
        graph.where(X[1] + 5, 1.0, graph.log(X[0])),
        graph.asin(1 - X[0]),
        graph.tan(X[0] + graph.PI / 2),
        graph.atan2(X[0], X[1] - 2),
        0 * (1 / X[0]),
        (1 / X[0]) ** 0,
    ],
)
def test_a_singularity_on_the_edge_of_a_box_is_undefined(node):
    with pytest.raises(UndefinedError):
        enclose(in_primitives(node), [0.125, 0, 0], [0.125] * 3)
    enclose(in_primitives(node), [0.5, 0, 0], [0.01] * 3)


def test_a_kink_on_the_edge_of_a_box_has_both_slopes():
    slope = gradient(in_primitives(graph.absolute(X[0])), X)[0]
    enclosure, model = enclose(slope, [0.5, 0, 0], [0.5] * 3)
    assert float(model.terms[0, 0] - enclosure.deviation(slope)) <= -1


@pytest.mark.parametrize("op", sorted(set(graph.OPERATORS) - set(PUBLIC)))
def test_internal_operators_are_refused(op):
    with pytest.raises(ValueError, match="does not know"):
        in_primitives(graph.apply(op, X))


def test_exact_zeros():
    w, tenth = graph.variable("w", 1), Fraction(1, 10)

    def zero(node, first=1.0):
        return vanishes(in_primitives(node), X, [first, 0.0, 0.5])

    assert zero(w * graph.sin(X[1]) + graph.tanh(X[1]) / w)
    assert zero(w * (X[0] * tenth / 3 - Fraction(1, 30)))
    assert zero(w * (graph.tanh(X[2]) - graph.tanh(0.5)))
    assert zero(w * (graph.cos(X[1]) - graph.clip(X[0], -tenth, 1.0)))
    assert not zero(w * (X[0] * tenth - 0.1))
    assert not zero(w * (X[0] - 1), first=1 + 2.0**-52)
    assert not zero(graph.sin(w) - graph.cos(w))
    assert not zero(graph.concat([X[1], w]))
