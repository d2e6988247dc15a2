"""The checker's arithmetic, judged by Arb at points, and its primitives against the main graph's."""

import math
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, arb_series
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.checker import balls, parabolas
from certkit.checker.arithmetic import TINY, ArbArithmetic
from certkit.checker.doubles import Doubles
from certkit.checker.functions import FUNCTIONS, Stretch
from certkit.checker.parabolas import Fitter, peak
from certkit.checker.primitives import gradient, in_primitives
from certkit.checker.schedule import Schedule
from certkit.checker.taylor import Enclosure, TaylorModel
from certkit.checker.zeros import vanishes
from certkit.graph.node import free

X = graph.variable("x", 3)
PUBLIC = sorted(name for name, operator in graph.OPERATORS.items() if not operator.internal)
EXPONENTS = {
    "power": [Fraction(p) for p in ("0", "1", "2", "3", "4", "7", "-1", "-2", "1/2", "-1/2", "7/3")],
    "abs_power": [Fraction(p) for p in ("3/2", "2", "7/2")],
    "ramp_power": [Fraction(p) for p in ("1/2", "3/2", "3", "9/2")],
}
DOUBLES, ARB = Doubles(), ArbArithmetic()
BOTH = pytest.mark.parametrize("arithmetic", [DOUBLES, ARB], ids=["doubles", "arb"])
CURVES = [(name, p) for name in sorted(FUNCTIONS) for p in EXPONENTS.get(name, [None]) if p != 0]
EACH_CURVE = pytest.mark.parametrize(("name", "p"), CURVES, ids=str)
SMOOTH = [(name, p) for name, p in CURVES if FUNCTIONS[name].fifth]
EXACT = 2400  # Bits: enough for a sum of any two doubles.


@pytest.fixture(autouse=True)
def quietly():
    with np.errstate(all="ignore"), balls.precision(64):
        yield


def as_balls(values):
    return ARB.exact(values)


def exactly(numbers):
    return numbers if numbers.dtype == object else as_balls(numbers)


def enclose(nodes, low, high, arithmetic=DOUBLES):
    return Enclosure(Schedule(arithmetic, (X,), [*nodes, X]), *np.reshape([low, high], (2, 3, -1)))


def basis(t):
    return np.array([1, *t, *(2 * t * t - 1), *(t[i] * t[j] for i in range(3) for j in range(i))], object)


def assert_holds(node, low, high, rng, arithmetic=DOUBLES, truth=None, bits=200):
    """Both the forward and the backward bound, at points of the box, with no tolerance.

    Returns the latter.
    """
    enclosure = enclose([node], low, high, arithmetic)
    found, state = enclosure.polynomials(node), exactly(enclosure.polynomials(X).terms[..., 0])
    if not found.margin[0, 0] < math.inf:
        return math.inf
    middle, half, terms = state[0], state[1:4].diagonal(), exactly(found.terms[:, 0, 0])
    bounds = found.margin[0, 0], enclosure._models[node].deviation[0, 0]
    top = found.upper_bound(3)[0, 0]
    with balls.precision(bits):
        assert not ((middle - half > as_balls(low)) | (middle + half < as_balls(high))).any()
        for t in as_balls([*rng.choice([-1.0, 1.0], (4, 3)), *rng.uniform(-1, 1, (2, 3))]):
            point = middle + half * t
            values = balls.defined_values([node], {X: point})
            assert node in values, "a bound was found where there is no value"
            value = truth(point) if truth else values[node][0]
            assert not any(abs(value - basis(t) @ terms) > bound for bound in bounds)
            assert not value > top
    return float(found.margin[0, 0])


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


@BOTH
@pytest.mark.parametrize("op", PUBLIC)
def test_models_enclose_values_and_gradients(op, arithmetic):
    rng, margins = np.random.default_rng(PUBLIC.index(op)), []
    while len(margins) < (16 if arithmetic is DOUBLES else 4) or min(margins) > 1e-4:
        original = network_around(op, rng)
        ours, weights = in_primitives(original), rng.normal(size=3)
        pairs = [
            (ours, original),
            (graph.dot(weights, gradient(ours, X)), graph.dot(weights, graph.gradient(original, X))),
        ]
        middle, half = rng.normal(size=3), 10 ** rng.uniform(-3, 0.3) * rng.uniform(0.3, 1, 3)
        for node, reference in pairs:
            margins.append(assert_holds(node, middle - half, middle + half, rng, arithmetic))
            if margins[-1] < math.inf:
                expected = graph.evaluate([reference], {X: middle})[0][0]
                at_middle = float(balls.evaluate(node, {X: as_balls(middle)})[0])
                assert at_middle == pytest.approx(expected, rel=1e-9, abs=1e-10)
        assert len(margins) < 100


def any_size(rng, shape):
    """Ordinary, or anything from subnormal to nearly overflowing."""
    exponents = rng.choice([0, 0, 1], shape) * rng.choice(
        [-1070, -1040, -540, -400, -60, 60, 500, 1015], shape
    )
    return np.ldexp(rng.normal(size=shape), exponents)


def random_step(rng, a, b):
    name, p = CURVES[rng.integers(len(CURVES))]
    return rng.choice(
        [
            lambda: a + b,
            lambda: a - b,
            lambda: a * b,
            lambda: a * a,
            lambda: a * any_size(rng, 3),
            lambda: a + any_size(rng, 3),
            lambda: a * (graph.rational("1/3") + 1e40 - 1e40),
            lambda: graph.matmul(any_size(rng, (3, 3)), a),
            lambda: graph.Node("scatter", (a,), 3, (0, 0, 2)),
            lambda: graph.Node("tight", (a - b,), 3),
            lambda: graph.take(graph.concat([a, graph.PI, b]), rng.integers(7, size=3)),
            *[lambda: graph.Node(name, (a,), 3, p)] * 3,
        ]
    )()


@pytest.mark.parametrize("seed", range(4))
def test_rounding_underflow_and_overflow_are_paid_for(seed):
    rng, finite = np.random.default_rng(seed), 0
    for _ in range(250):
        nodes = [X]
        for _ in range(rng.integers(1, 5)):
            nodes.append(random_step(rng, nodes[-1], nodes[rng.integers(len(nodes))]))
        low = any_size(rng, 3)
        high = low + np.abs(any_size(rng, 3)) * rng.choice([0, 0, 1e-12, 1])
        finite += assert_holds(nodes[-1][0], low, high, rng, bits=EXACT) < math.inf
    assert finite > 100


def test_an_underflow_is_remembered_when_it_is_magnified():
    node, rng = (X[0] * X[1]) * 1e300, np.random.default_rng(0)
    assert assert_holds(node, [1e-170] * 3, [1e-170] * 3, rng) < math.inf


def test_a_doubtful_constant_times_a_variable():
    factor = graph.rational("1/3") + 1e40 - 1e40

    def truth(x):
        return x[0] / 3

    assert (
        1 / 3
        < assert_holds(factor * X[0], [-1.0] * 3, [1.0] * 3, np.random.default_rng(0), truth=truth)
        < math.inf
    )


def test_a_model_holds_a_mean_over_free_values_and_signs_cancel():
    rng, inner = np.random.default_rng(0), graph.tanh(X[0] + 0.3 * free("mean", 1))

    def with_mean(x):
        mean = sum((x[0] + 0.3 * arb(share)).tanh() for share in (-1, 1, 0.5)) / 3
        return (mean * x[1]).sin() - mean * mean

    assert (
        assert_holds(graph.sin(inner * X[1]) - inner * inner, [0.1] * 3, [0.2] * 3, rng, truth=with_mean)
        < 0.2
    )
    assert enclose([node := (inner + X[1]) - inner], [0.1] * 3, [0.2] * 3).polynomials(node).margin < 1e-12
    assert enclose([inner], [0.0] * 3, [0.0] * 3).polynomials(inner).margin > math.tanh(0.3)


@pytest.mark.parametrize(("name", "p"), [*SMOOTH, ("power", Fraction(65)), ("power", Fraction(-64))], ids=str)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.floats() | st.floats(-40, 40), min_size=20, max_size=20), st.sampled_from([1e-9, 1.0]))
def test_values_are_within_their_errors_of_arbs(name, p, numbers, radius):
    x = np.reshape(numbers, (1, 1, -1))
    values, errors = (each.ravel().tolist() for each in DOUBLES.values(name, p, x, np.full((1, 1), radius)))
    with balls.precision(EXACT):
        for number, value, error in zip(numbers, values, errors, strict=True):
            if math.isfinite(number) and abs(value) + error < math.inf:
                truth = FUNCTIONS[name].value(arb(number), balls.ball(p))
                assert not abs(truth - value) > error
                assert truth.is_finite() or abs(number) > 1e100 or not number


@pytest.mark.parametrize("name", ["exp", "sin", "tanh", "sech2", "log", "atan", "erf", "softplus"])
def test_values_are_nearly_as_good_as_doubles_allow(name):
    x = np.geomspace(1e-12, 500, 40).reshape(1, 1, -1)
    values, errors = DOUBLES.values(name, None, x, np.full((1, 1), 1e-20))
    assert (errors <= 1e-12 * np.abs(values) + 1e-60).all()


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.floats(-1e300, 1e300), st.floats(TINY, 1e300))
def test_a_span_has_exact_nodes_and_holds_its_range(centre, reach):
    middle, radius, shift = DOUBLES.span(np.float64(centre), np.float64(reach))
    assert abs(Fraction(centre) - Fraction(middle)) <= shift
    assert Fraction(shift) + Fraction(reach) < radius
    for k in range(-8, 9):
        assert middle + k / 8 * radius == Fraction(middle) + Fraction(k, 8) * Fraction(radius)


@EACH_CURVE
def test_parabolas_hold_their_error(name, p):
    rng, s = np.random.default_rng(0), as_balls(np.linspace(-1, 1, 13))
    centres = rng.uniform(-4, 4, (1, 120)) * rng.choice([1, 0.25, 0.01], 120)
    middle, radius, _ = DOUBLES.span(centres, 10 ** rng.uniform(-2, 0.7, (1, 120)))
    fit = Fitter(DOUBLES).fit(name, p, middle, radius)
    assert np.isfinite(fit.flat_error).sum() > 20
    with balls.precision(128):
        for k in np.flatnonzero(np.isfinite(fit.flat_error)):
            truth = balls.vector(
                FUNCTIONS[name].value(x, balls.ball(p)) for x in middle[0, k] + radius[0, k] * s
            )
            assert all(value.is_finite() for value in truth)
            assert not (abs(truth - fit.flat[0, k]) > fit.flat_error[0, k]).any()
            if fit.c:
                c0, c1, c2 = (c[0, k] for c in fit.c)
                assert not (abs(truth - (c0 + c1 * s + c2 * (2 * s * s - 1))) > fit.error[0, k]).any()


@pytest.mark.parametrize(("name", "p"), SMOOTH, ids=str)
def test_fifth_derivatives_are_bounded(name, p):
    curve, exponent = FUNCTIONS[name], balls.ball(p)
    for x in np.linspace(-3, 3, 240):
        if curve.regular(x, x, p) and (x > 0 or name != "ramp_power"):
            series = (curve.series or curve.value)(arb_series([x, 1], prec=6), exponent)
            size = abs(float(curve.value(arb(x), exponent)))
            bound, scale = curve.fifth(Stretch(x, abs(x), abs(x), size, size), p)
            assert abs(float(series[5])) * 120 <= bound / scale**5 * (1 + 1e-9) + 1e-12


def test_the_constants_of_the_quartic():
    s, nodes = np.linspace(-1, 1, 4001), np.array(parabolas._EIGHTHS) / 8
    matrix = np.array(parabolas._TO_CHEBYSHEV.tolist(), float)
    assert np.abs(np.prod(s[:, None] - nodes, axis=1)).max() / 120 < 1 / parabolas._QUARTIC_DIVISOR
    assert np.abs(np.polynomial.chebyshev.chebval(s, matrix)).max() < 2
    assert np.abs(matrix).sum() < 8


@BOTH
@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.floats(-5, 5), st.floats(-5, 5))
def test_the_bound_on_a_parabola_is_its_peak(arithmetic, linear, square):
    t = np.linspace(-1, 1, 2001)
    most = (linear * t + square * (2 * t**2 - 1)).max()
    assert most - 1e-12 <= float(peak(*arithmetic.exact([[linear], [square]]))[0]) <= most + 1e-4


def test_a_bound_pays_for_its_own_rounding():
    enclosure = enclose([X], [0.0] * 3, [0.0] * 3)
    terms = np.array([1.0, *[2.0**-53] * 3]).reshape(4, 1, 1)
    enclosure._models[node := X[0]] = TaylorModel((terms[:1], terms[1:] / 4), terms[0], 0 * terms[0])
    assert enclosure.polynomials(node).upper_bound(3) > 1


@BOTH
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
def test_a_singularity_on_the_edge_of_a_box_is_undefined(node, arithmetic):
    node = graph.concat([X[1], in_primitives(node)])[0]  # It counts even where nothing reads it.
    low, high = np.transpose([[0, -0.125, -0.125], [0.49, 0, 0]]), np.transpose([[0.25] * 3, [0.51, 0, 0]])
    margins = enclose([node], low, high, arithmetic).polynomials(node).margin
    assert (margins < math.inf).tolist() == [[False, True]]


@BOTH
def test_a_kink_on_the_edge_of_a_box_has_both_slopes(arithmetic):
    slope = gradient(in_primitives(graph.absolute(X[0])), X)[0]
    found = enclose([slope], [0.0] * 3, [1.0] * 3, arithmetic).polynomials(slope)
    assert float(found.terms[0, 0, 0] - found.margin[0, 0]) <= -1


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
