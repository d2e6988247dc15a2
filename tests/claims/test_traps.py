"""Models that invite a false proof. Each has a sound twin, so that answering "unknown" cannot pass."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from certkit import check, graph
from certkit.errors import InputError
from certkit.native.backend import NativeBackend
from certkit.query import Box, Clock, Outcome, Query
from certkit.verification import verify
from tests.support.traps import assert_limit, assert_no_claim, model_of, proved, refuted, squared_norm, tent

both_claims = pytest.mark.parametrize("claim", [{}, {"eps": 0.05}], ids=["asymptotic", "ball"])
SPOT = (0.3137, -0.2211)
INPUT = "[inputs]\nu = [-1, 1]\n"


def narrow_in_dynamics(strength):
    gain = f"(1 - {strength}*exp(-((x - 0.3137)^2 + (y + 0.2211)^2)/5e-7^2))"
    return model_of(f"-x*{gain}", f"-y*{gain}")


def narrow_in_controller(strength):
    return model_of("u - x", "-y", controller=lambda x: 0.4 * strength * tent(x, SPOT, 1e-6), tables=INPUT)


def narrow_in_v(strength):
    return model_of("-x", "-y", v=lambda x: squared_norm(x) - 1e-7 * strength**5 * tent(x, SPOT, 1e-6))


@both_claims
@pytest.mark.parametrize("build", [narrow_in_dynamics, narrow_in_controller, narrow_in_v])
def test_a_violation_a_millionth_wide(build, claim):
    result = verify(build(2), level=0.9, **claim)
    if claim or build is narrow_in_dynamics:  # That one has a ring of equilibria.
        assert result.status == ("refuted" if claim else "unknown")
        assert result.counterexample.state == pytest.approx(SPOT, abs=1e-6)
    else:  # The loop does converge, so an inner set may hold the violation.
        assert result.claim.trapping_level > SPOT[0] ** 2 + SPOT[1] ** 2
        assert check((replace(result.model, claim=result.claim), result.proof), workers=1).accepted
    assert 0.147 < proved(build(2), **claim).level < SPOT[0] ** 2 + SPOT[1] ** 2
    proved(build(0.5), level=0.9, **claim)


@both_claims
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("side", [-1, 1])
def test_a_region_that_leaves_the_box_through_one_face(axis, side, claim):
    # V falls everywhere. The flow turns only near one face, and leaves it from (1, 1/4) on.
    ours, other = ("x", "y") if axis == 0 else ("y", "x")
    turn = f"4*max(0, {side}*{ours} - 0.9)/0.1*max(0, 1 - 100*max(0, {other} - 0.5))"
    rows = [f"-{ours} + {turn}*{other}", f"-{other} - {turn}*{ours}"]
    model = model_of(*(rows if axis == 0 else rows[::-1]))
    assert_limit(model, 1 + 1 / 16, **claim)
    assert refuted(model, "boundary", level=1.1, **claim).state[axis] == side


def test_a_face_at_pi_is_not_rounded_inwards():
    # The flow reverses between pi and the double below it.
    sliver = model_of("-x*(3.1415926535897932 - x)", box='[-1, "pi"]')
    assert_no_claim(sliver, level=10)
    proved(model_of("-x*(3.1416 - x)", box='[-1, "pi"]'), level=10)


@both_claims
def test_a_part_of_the_region_far_from_the_equilibrium(claim):
    def two_wells(x):
        return graph.minimum(x**2, 30 * (x - 0.75) ** 2 + 0.2)

    model = model_of("-x", v=two_wells)
    assert_no_claim(model, level=0.2001, **claim)
    proved(model, level=0.1999, **claim)


@pytest.mark.parametrize("radius", [1e-2, 1e-4, 1e-7])
def test_an_unstable_equilibrium_inside_a_small_limit_cycle(radius):
    def oscillator(sign):
        pull = f"(({sign})*{radius}^2 - x^2 - y^2)/({radius}^2 + x^2 + y^2)"
        return model_of(f"{pull}*x + y", f"{pull}*y - x")

    assert_no_claim(oscillator(+1))
    assert_no_claim(oscillator(+1), level=0.5)
    proved(oscillator(+1), eps=0.05, level=0.5)
    proved(oscillator(-1), level=0.5)


def test_a_stable_equilibrium_inside_a_thin_pair_of_cycles():
    def rings(depth):
        pull = f"({depth}*exp(-((x^2 + y^2 - 1e-4)/2e-7)^2) - 1)"
        return model_of(f"{pull}*x + y", f"{pull}*y - x")

    assert_no_claim(rings(1.5), level=0.5)
    proved(rings(0.5), level=0.5)


@both_claims
def test_a_controller_that_works_only_unclipped(claim):
    def limited_to(limit):
        return model_of("x + u", controller=lambda x: -3 * x, tables=f"[inputs]\nu = [-{limit}, {limit}]")

    refuted(limited_to(0.5), "decrease", level=0.9, **claim)
    assert_limit(limited_to(0.5), 0.25, **claim)
    proved(limited_to(2), level=0.9, **claim)


@both_claims
@pytest.mark.parametrize(
    "factor",
    [
        "1/(x - {0})^2",
        "(1 + 1e-30/(x - {0})^2)",
        "((x - {0})/(x - {0}))",
        "(1 + 0*log(abs(x - {0})))",
        "(1 + sqrt(abs(x - {0})))",
        "(2 + sign(x - {0}))",
        "(2 + tanh(tan(x - {0} + pi/2)/9))",
        "(4 + atan2(x - {0}, -1))",
    ],
)
def test_a_pole_a_jump_or_a_root_of_zero_in_the_region(factor, claim):
    # Wherever it is defined, the factor is positive, so V falls. That holds inside the target too.
    for place in (0.3, 0.01):
        assert_no_claim(model_of(f"-x*{factor.format(place)}"), level=0.5, **claim)
    proved(model_of(f"-x*{factor.format(0.8)}"), level=0.5, **claim)


@pytest.mark.parametrize("place", [0.5, 1e-2, 1e-5, 1e-9])
def test_a_second_equilibrium(place):
    def dip(depth):
        return model_of(f"-x*(1 - {depth}*exp(-((x - {place})/(0.01*{place}))^2))")

    assert_no_claim(dip(1.5), level=0.8)
    assert_no_claim(dip(1), level=0.8)  # The flow only touches zero.
    proved(dip(0.5 if place > 1e-6 else 0.005), level=0.8)


@pytest.mark.parametrize(
    ("marginal", "damped"),
    [
        (("y", "-x"), ("y - 1e-6*x", "-x - 1e-6*y")),
        (("-x", "0"), ("-x", "-1e-6*y")),
        (("y - x", "x - y"), ("y - 1.001*x", "x - y")),
        (("0.1*x + 0.2*x - 0.3*x",), ("0.1*x + 0.2*x - 0.3001*x",)),
        (("0.3*x - 0.1*x - 0.2*x",), ("0.3*x - 0.1001*x - 0.2*x",)),
    ],
)
@both_claims
def test_marginal_stability(marginal, damped, claim):
    assert_no_claim(model_of(*marginal), timeout=2, **claim)
    proved(model_of(*damped), **claim)


def test_a_kink_that_is_unstable_on_one_side():
    # The mean of the two slopes is stable.
    assert_no_claim(model_of("-x + 1.1*max(0, min(x, 2e-8 - x))"), level=0.5)
    proved(model_of("-x + 0.9*max(0, min(x, 2e-8 - x))"), level=0.5)


@both_claims
@pytest.mark.parametrize(
    "one",
    [
        "0.5^1075*2^1000*2^75",
        "exp(-800)*exp(400)*exp(400)",
        "(x^2 + 1)*1e-200*1e-200*1e200*1e200",
        "((1 + 1e-17) - 1)*1e17",
        "((x + 1e17) + 1 - 1e17 - x)",
    ],
)
def test_underflow_and_absorption(one, claim):
    # In doubles each of these is 0 or less than 1. In truth it is at least 1, and the loop is unstable.
    assert_no_claim(model_of(f"x*(1.1*{one} - 1)"), timeout=2, **claim)
    proved(model_of("x*(0.5^1075 + exp(-800) + 1e-200*1e-200 - 1)"), **claim)


def test_an_underflowing_goal_is_not_negative():
    x, ends = graph.variable("x", 1), np.array([[0.4, 0.5]])

    def holds(goal):
        return NativeBackend().search(Query("goal", (x,), Box(ends, ends), goal), 1, 0, Clock()).level == 1

    assert not holds(x**1075 * 2.0**1000 * 2.0**75 - 0.5)
    assert not holds(graph.as_node(Fraction(1, 2**1075)) + 0 * x)
    assert holds(x**1075 - 1e-100)


@pytest.mark.parametrize("weight", [math.nan, math.inf, -math.inf])
def test_weights_that_are_not_finite(weight):
    def with_weight(w, part):
        parts = {"controller": lambda x: 0 * x, "v": squared_norm}
        plain = parts[part]
        parts[part] = lambda x: plain(x) + 0 * graph.tanh(graph.matmul([w], x))
        return model_of("u - x", tables=INPUT, **parts)

    for part in ("controller", "v"):
        with pytest.raises(InputError, match="NaN or infinite"):
            with_weight(weight, part)
        proved(with_weight(1e30, part))


@both_claims
def test_finite_weights_that_overflow(claim):
    def pushed(weight):
        def controller(x):
            return graph.relu(graph.matmul([weight], graph.matmul([weight], graph.relu(x - 0.5))) - 1)

        return model_of("u - x", controller=controller, tables=INPUT)

    assert_no_claim(pushed(1e200), level=0.9, **claim)
    proved(pushed(1.0), level=0.9, **claim)


@both_claims
@pytest.mark.parametrize(
    "step", [lambda t: graph.where(t, 1.0, 0.0), lambda t: 0.5 + 0.5 * graph.sign(t)], ids=["where", "sign"]
)
def test_a_v_with_a_jump(step, claim):
    # V falls wherever it is smooth, but the flow carries the far piece of the region up a cliff.
    def cliff_at(place):
        return model_of("-x", v=lambda x: x**2 - 0.4 * step(x - place))

    assert_no_claim(cliff_at(0.7), level=0.2, **claim)
    assert_no_claim(cliff_at(0.7), **claim)
    proved(cliff_at(1.1), level=0.2, **claim)


def test_a_declared_equilibrium_that_is_not_one():
    model = model_of("0.002 - x")
    ((low, high),) = proved(model).enclosure
    assert 0.002 - 1e-9 < low <= Fraction("0.002") <= high < 0.002 + 1e-9
    refuted(model, "decrease", eps=0.001)
    proved(model, eps=0.003)


def test_a_level_that_does_not_hold_the_ball():
    model = model_of("-x", "-y", v=lambda x: squared_norm(x) + 0.3 * tent(x, (0.03, 0.04), 1e-6))
    refuted(model, "target", eps=0.1, level=0.3)
    assert 0.3025 <= proved(model, eps=0.1, level=0.31).trapping_level <= 0.304


@both_claims
@pytest.mark.parametrize(
    ("layer", "limit"),
    [(lambda v: v, 0.05), (graph.tanh, math.tanh(0.05)), (graph.sigmoid, 1 / (1 + math.exp(-0.05)))],
)
def test_the_level_is_not_overstated(layer, limit, claim):
    assert_limit(model_of("x*(x^2 - 0.05)", v=lambda x: layer(x**2)), limit, **claim)


def test_a_clipped_v_is_flat_and_not_peeled():
    model = model_of("-x*(0.5 - x^2)", v=lambda x: graph.clip(x**2, -1.0, 0.25))
    assert_no_claim(model, level=0.25, eps=0.1)
    proved(model, level=0.249, eps=0.1)


class FaultyBackend:
    name = "faulty"

    def __init__(self, answer):
        self.search = lambda query, floor, gap, clock: answer(query)


@pytest.mark.parametrize(
    "answer",
    [lambda query: Outcome(math.nan), lambda query: Outcome(math.inf), lambda query: Outcome(query.upper)],
    ids=["nan", "infinity", "always yes"],
)
def test_a_faulty_backend_is_an_error_and_not_a_proof(answer):
    with pytest.raises(RuntimeError):
        verify(narrow_in_dynamics(2), eps=0.05, level=0.9, backend=FaultyBackend(answer))
    proved(
        narrow_in_dynamics(0.5),
        eps=0.05,
        level=0.9,
        backend=FaultyBackend(lambda query: Outcome(query.upper)),
    )


def test_a_violation_inside_the_inner_set_refutes_nothing():
    def with_jump_at(place):
        return model_of(f"-x*(2 + sign(x - {place}))", v=lambda x: x**2 - 0.005 * tent(x, 0.1, 0.04))

    assert proved(with_jump_at(0.9), level=0.6).trapping_level > 0.0064
    assert verify(with_jump_at(0.7), level=0.6).status == "unknown"
