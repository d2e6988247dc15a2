"""Holds the native verifier's enclosures against Arb: the interval, the polynomial and the gradient."""

import math
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.graph import OPERATORS
from certkit.graph.compiled.elementary import TINY, VALUE_ERROR
from certkit.graph.compiled.function import Function
from certkit.graph.compiled.program import PRIMITIVES
from certkit.native.bounds import Bounds, constant_bounds
from certkit.native.branch import DEPTH_FIRST
from certkit.native.job import Job, Task
from certkit.query import Box, Query
from soundness import arb_oracle

# Enough to resolve a difference quotient whose step is far below the verifier's absolute error.
BITS, STEP = 2600, arb(2) ** -1100
EXPONENTS = {
    "power": ["0", "1", "2", "3", "7", "-1", "-2", "1/2", "-3/2", "1/3"],
    "abs_power": ["3/2", "9/8", "3", "11/2"],
    "signed_power": ["1/2", "1/8", "2", "9/2"],
}
CASES = [(op, exponent) for op in OPERATORS for exponent in EXPONENTS.get(op, [None])]
SEEDS = st.integers(0, 2**32)


def examples(count):
    return settings(
        max_examples=count, derandomize=True, database=None, deadline=None, report_multiple_bugs=False
    )


def applied(op, exponent):
    x = graph.variable("x", OPERATORS[op].arity)
    return x, graph.apply(op, *(x[i] for i in range(x.size)), data=exponent and Fraction(exponent))


def random_boxes(rng, count, n):
    """Ordinary, tiny, huge and degenerate boxes, many of them with a kink or a pole at an end or inside."""
    shape = (count, n)

    def sizes(*ranges):
        return 10.0 ** rng.uniform(
            *np.array(ranges)[rng.integers(len(ranges), size=shape)].transpose(2, 0, 1)
        )

    centres = sizes((-1, 0.3), (-1, 0.3), (0, 1), (0, 3), (-20, 0), (-320, 100)) * rng.choice(
        [-1, 1, 1], shape
    )
    centres = np.where(rng.random(shape) < 0.15, rng.choice([0, 1, -1, math.pi / 2], shape), centres)
    widths = sizes((-1, 0.5), (-1, 1.3), (-4, 0), (-17, -4), (-320, 100))
    widths *= np.where(rng.random(shape) < 0.5, np.abs(centres), 1) * (rng.random((count, 1)) > 0.2)
    low = centres - widths * rng.choice([0, 0.5, 1, 0.3], shape)
    return low, low + widths


def extreme(rng, shape):
    """Doubles of every size and both signs, with many at either end of the range."""
    ranges = np.array([(-1074, -1070), (-1074, -1000), (-1074, 1020), (-3, 3), (280, 310), (960, 1021)])
    exponents = rng.integers(*np.moveaxis(ranges[rng.integers(len(ranges), size=shape)], -1, 0))
    return np.ldexp(rng.choice([1, 3, 1 + rng.random()], shape), exponents) * rng.choice([-1, 1], shape)


def extreme_boxes(rng, count, n):
    centres, halves = extreme(rng, (count, n)), np.abs(extreme(rng, (count, n)))
    centres *= rng.random((count, n)) < 0.5
    return centres - halves * (rng.random((count, n)) < 0.8), centres + halves


def points_in(rng, low, high, count):
    if (low == high).all():
        return [low]
    shares = np.vstack([np.zeros_like(low), np.ones_like(low), rng.uniform(-0.1, 1.1, (count, len(low)))])
    return [*np.clip(low + (high - low) * shares, low, high), np.clip(0.0, low, high)]


def polynomial(coefficients, t):
    cross = [t[i] * t[j] for i in range(len(t)) for j in range(i)]
    basis = [1, *t, *(2 * each * each - 1 for each in t), *cross]
    return sum(arb(c) * term for c, term in zip(coefficients.tolist(), basis, strict=True))


def check(x, output, low, high, rng, *, truth=None, samples=4):
    """Asserts that the enclosures hold the true values, and returns how many of them were finite."""
    found, n = Bounds([x], [x, output])(low, high), x.size
    truth = truth or (lambda point: arb_oracle.evaluate(output, {x: point}))
    finite = np.isfinite(found.low[:, n:])
    with ctx.workprec(BITS):
        for box in np.flatnonzero(finite.any(axis=1)):
            # The variables' own polynomials say how the box is mapped to [-1, 1]^n.
            frame = [(float(row[0]), float(row[1 + i])) for i, row in enumerate(found.coefficients[box, :n])]
            for point in points_in(rng, low[box], high[box], samples):
                t = [
                    (arb(at) - mid) / half if half else arb(0)
                    for at, (mid, half) in zip(point, frame, strict=True)
                ]
                assert not any(abs(each) > 1 for each in t)
                for k, value in enumerate(truth(point), start=n):
                    if finite[box, k - n]:
                        where = (
                            f"output {k - n} at {point.tolist()} in {low[box].tolist()}, {high[box].tolist()}"
                        )
                        model, slack = (
                            polynomial(found.coefficients[box, k], t),
                            float(found.remainder[box, k]),
                        )
                        least, most = float(found.low[box, k]), float(found.high[box, k])
                        assert least <= value <= most, where
                        assert abs(value - model) <= slack if slack else value.overlaps(model), where
                        assert least <= model - slack <= model + slack <= most or not slack, where
    return int(finite.sum())


def check_gradient(x, scalar, low, high, rng):
    """Both one-sided derivatives must be enclosed, so a kink needs its whole generalised gradient."""

    def slopes(point):
        return [
            arb_oracle.slope(scalar, x, point, axis, side * STEP)
            for side in (1, -1)
            for axis in np.eye(x.size)
        ]

    # Only where the function itself is defined does a proof use its gradient.
    defined = np.isfinite(Bounds([x], [scalar])(low, high).low[:, 0])
    gradient = graph.gradient(scalar, x)
    return check(x, graph.concat([gradient] * 2), low[defined], high[defined], rng, truth=slopes, samples=1)


def test_no_operator_is_left_out():
    assert set(arb_oracle.DEFINITIONS) == set(OPERATORS) == {op for op, _ in CASES}
    assert {op for op, operator in OPERATORS.items() if operator.expansion is None} == {*PRIMITIVES, "tight"}


@pytest.mark.parametrize(("op", "exponent"), CASES)
def test_an_operator_and_its_gradient_are_enclosed(op, exponent):
    x, output = applied(op, exponent)
    rng = np.random.default_rng(0)
    low, high = random_boxes(rng, 150, x.size)
    assert check(x, output, low, high, rng) >= 15
    if not OPERATORS[op].internal:
        assert check_gradient(x, output, low[:60], high[:60], rng) >= 6


def test_operators_are_enclosed_between_any_doubles():
    doubles, finite = st.floats(-8e307, 8e307) | st.floats(-4, 4) | st.floats(-1e-322, 1e-322), []

    @examples(300)
    @given(st.sampled_from(CASES), st.lists(doubles, min_size=6, max_size=6))
    def enclosed(case, ends):
        x, output = applied(*case)
        low, high = np.sort(np.reshape(ends, (2, 3))[:, : x.size], axis=0)
        boxes = np.array([low, low, high]), np.array([high, low, high])
        finite.append(check(x, output, *boxes, np.random.default_rng(0)))

    enclosed()
    assert sum(finite) >= len(finite)


@pytest.mark.parametrize(("op", "exponent"), CASES)
def test_an_operator_is_enclosed_between_extreme_weights(op, exponent):
    """The weights after it magnify whatever it loses to underflow."""
    rng, finite = np.random.default_rng(0), 0
    x, output = applied(op, exponent)
    for _ in range(12):
        inner = graph.concat([x[i] * graph.constant(extreme(rng, 1)) for i in range(x.size)])
        outputs = [output, *graph.substitute([output], {x: inner})]
        scaled = graph.concat([each * 2.0**power for each in outputs for power in (0, 1000)])
        finite += check(x, scaled, *extreme_boxes(rng, 20, x.size), rng, samples=1)
    assert finite >= 10


def test_polynomials_with_extreme_weights_are_enclosed():
    rng, x, finite = np.random.default_rng(0), graph.variable("x", 2), 0
    for _ in range(150):
        nodes = [x[0], x[1], x[0] * 2.0 ** rng.integers(700, 1020) * 2.0 ** rng.integers(700, 1020)]
        for _ in range(6):
            a, b = (nodes[k] for k in rng.integers(len(nodes), size=2))
            weights = extreme(rng, 2)
            nodes.append(
                [a * b, a * b, a - b, a * weights[0], graph.matmul(weights, graph.concat([a, b]))][
                    rng.integers(5)
                ]
            )
        finite += check(x, graph.concat(nodes[2:]), *extreme_boxes(rng, 6, 2), rng, samples=1)
    assert finite >= 2000


@pytest.mark.parametrize("units", [1, 3, 5, 2**52 - 1])
def test_a_subnormal_times_a_huge_number_is_enclosed(units):
    x, half = graph.variable("x", 2), np.full((1, 2), units * math.ulp(0.0))
    huge = x * 2.0**1000 * 2.0**900
    products = graph.concat([x * huge, huge * x, x[0] * huge[1], huge[0] * x[1]])
    for low in (-half, 0 * half, half):
        assert check(x, products, low, half, np.random.default_rng(0)) == 6


def test_a_box_whose_middle_could_round_to_an_end_is_not_split():
    x, ends = graph.variable("x", 1), np.array([[0, 3 * math.ulp(0.0)]])
    job = Job.of(Query("", (x,), Box(ends, ends), x), -math.inf, 0.0)
    report = job(Task(job.root, 1.0, 1000, DEPTH_FIRST))
    assert (len(report.open_boxes), len(report.log)) == (0, 1)
    assert report.level < 0


@pytest.mark.parametrize(("op", "exponent"), CASES)
def test_an_enclosure_is_tight_on_a_small_box(op, exponent):
    x, output = applied(op, exponent)
    centre = np.array([[0.6, 0.3, 0.9][: x.size]])
    found = Bounds([x], [output])(centre - 1e-4, centre + 1e-4)
    assert found.high - found.low < 1e-2
    assert found.remainder < 1e-7


@pytest.mark.parametrize(
    ("op", "low", "high"),
    [
        ("div", [1, -1], [1, 1]),
        ("div", [0, 0], [0, 1]),
        ("sqrt", [0], [1]),
        ("log", [0], [1]),
        ("tan", [1.5], [1.6]),
        ("asin", [0.5], [1]),
        ("acos", [-1], [0]),
        ("atan2", [-1e-300, -2], [1e-300, -1]),
        ("atan2", [0, 0], [1, 1]),
        ("sign", [0], [1]),
        ("where", [-1e-300, 1, 2], [1, 1, 2]),
        ("clip", [0, 1, -1], [0, 1, -1]),
        ("exp", [0], [710]),
    ],
)
def test_nothing_hides_a_pole_a_jump_or_an_overflow(op, low, high):
    x, bad = applied(op, None)
    masks = [
        bad,
        0 * bad,
        bad - bad,
        bad**0,
        graph.tanh(bad),
        graph.relu(-1 - bad**2),
        graph.matmul([0], bad),
    ]
    found = Bounds([x], masks)(np.array([low], dtype=float), np.array([high], dtype=float))
    assert (found.low == -np.inf).all()
    assert (found.high == np.inf).all()


@pytest.mark.parametrize(
    ("op", "exponent"), [case for case in CASES if case[0] in PRIMITIVES and OPERATORS[case[0]].arity == 1]
)
def test_elementary_functions_keep_to_a_quarter_of_their_error_budget(op, exponent):
    x, output = applied(op, exponent)
    rng = np.random.default_rng(0)
    sizes = [
        *(rng.uniform(0, top, 250) for top in (1, 20, 709)),
        10.0 ** rng.uniform(-300, 90, 250),
        np.arange(1, 400) * math.log(2) / 4,  # Where range reduction changes its multiple.
        np.arange(1, 50) * math.pi / 2,
    ]
    points = np.concatenate(sizes)
    points = np.concatenate([points, -points])
    with ctx.workprec(300):
        for point, value in zip(points, Function([x], [output])(points[:, None])[:, 0].tolist(), strict=True):
            true = arb_oracle.evaluate(output, {x: [point]})[0]
            if abs(true) < 8e307:
                assert abs(true - value) <= (abs(true) * VALUE_ERROR + TINY) / 4, point
            else:
                assert not abs(value) < 8e307 or point == 0, point


@examples(40)
@given(SEEDS, st.integers(1, 70), st.integers(1, 9), st.floats(0, 17))
def test_dense_layers_survive_cancellation(seed, width, rows, digits):
    rng, x = np.random.default_rng(seed), graph.variable("x", 2)
    first = rng.standard_normal((width, 2))
    hidden = graph.matmul(np.vstack([first, first]), x) + np.tile(rng.standard_normal(width), 2)
    large = rng.standard_normal((rows, width)) * 10**digits
    second = np.hstack([large, rng.standard_normal((rows, width)) - large])
    outputs = [
        graph.matmul(second, hidden) + rng.standard_normal(rows),
        graph.matmul(second.T, graph.tanh(hidden), transposed=True),
        graph.matmul([10**digits, -(10**digits)], x) + 0.1,
    ]
    low, high = random_boxes(rng, 4, 2)
    point = rng.standard_normal() + np.array([[0, 1e-9]])
    assert check(x, graph.concat(outputs), np.vstack([low, point]), np.vstack([high, point]), rng, samples=1)


def random_graph(rng, x, size):
    """Later nodes reuse earlier ones, so remainders meet again and may cancel."""
    public = [case for case in CASES if not OPERATORS[case[0]].internal]
    cases = public + [("add", None), ("sub", None), ("mul", None)] * 8
    nodes = [x[i] for i in range(x.size)]
    for _ in range(size):
        op, exponent = cases[rng.integers(len(cases))]
        args = [nodes[-1], *(nodes[k] for k in rng.integers(len(nodes), size=OPERATORS[op].arity - 1))]
        if op in ("log", "sqrt", "power") and rng.random() < 0.8:
            args[0] = args[0] ** 2 + Fraction(1, 3)
        if op in ("asin", "acos", "tan"):
            args[0] = 0.9 * graph.sin(args[0])
        if op == "clip":
            args[1:] = Fraction(-7, 10), graph.PI / 4
        nodes.append(graph.apply(op, *args, data=exponent and Fraction(exponent)))
        if rng.random() < 0.5:
            nodes.append(
                graph.matmul(rng.standard_normal(len(nodes)), graph.concat(nodes)) + rng.standard_normal()
            )
    return nodes[-1]


def test_composite_graphs_and_their_gradients_are_enclosed():
    finite = []

    @examples(120)
    @given(SEEDS, st.integers(1, 4), st.integers(2, 8))
    def enclosed(seed, n, size):
        rng, x = np.random.default_rng(seed), graph.variable("x", n)
        output, centres = random_graph(rng, x, size), rng.standard_normal((8, n))
        halves = rng.random((8, n)) * 10.0 ** rng.uniform(-3, 0.5, (8, 1))
        boxes = (centres - halves, centres + halves), random_boxes(rng, 3, n), extreme_boxes(rng, 2, n)
        low, high = np.concatenate(boxes, axis=1)
        values = check(x, output, low, high, rng, samples=3)
        finite.append((values, check_gradient(x, output, low[:2], high[:2], rng)))

    enclosed()
    assert (np.mean(finite, axis=0) >= (6, 4)).all()


@examples(60)
@given(st.fractions(-(10**9), 10**9), st.integers(-1100, 900))
def test_constants_that_are_not_doubles_are_enclosed(fraction, scale):
    value, x = fraction * Fraction(2) ** scale, graph.variable("x", 1)
    origin = np.zeros((1, 1))
    assert check(x, graph.concat([value, graph.PI]), origin, origin, np.random.default_rng(0)) == 2
    ((low, high),) = constant_bounds(graph.rational(value)).tolist()
    assert low <= value <= high <= math.nextafter(low, math.inf)


@examples(100)
@given(SEEDS, st.sampled_from([0.0, 1.0, -0.5]))
def test_exact_values_agree_with_arb(seed, at):
    x = graph.variable("x", 1)
    output = graph.substitute([random_graph(np.random.default_rng(seed), x, 3)], {x: at})[0]
    (value,) = graph.exact_values(output)
    with ctx.workprec(BITS):
        (true,) = arb_oracle.evaluate(output, {})
        assert value is None or not true.is_finite() or true.overlaps(arb_oracle.exact(value))
