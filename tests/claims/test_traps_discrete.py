"""Planted violations in discrete time and under uncertainty, each with its sound twin."""

from fractions import Fraction

import pytest

from certkit import verify
from certkit.errors import InputError
from tests.support.traps import MAP, assert_limit, assert_no_claim, model_of, proved, refuted

both_claims = pytest.mark.parametrize("claim", [{}, {"eps": 0.05}], ids=["asymptotic", "ball"])
both_tables = pytest.mark.parametrize("table", ["parameters", "disturbances"])


def spike(name, place, width=1e-6):
    return f"max(0, 1 - abs({name} - ({place}))/{width / 2})"


def uncertain(table, low, nominal, high):
    return f"[{table}]\nk = {{ nominal = {nominal}, range = [{low}, {high}] }}\n"


@both_claims
@pytest.mark.parametrize("method", ["euler", "rk4"])
def test_a_loop_that_is_stable_only_between_samples(method, claim):
    def sampled(time):
        tables = "[inputs]\nu = [-50, 50]\n" + (
            f'[time]\nmodel = "{method}"\nsample_time = {time}' if time else ""
        )
        return model_of("u", controller=lambda x: -10 * x, tables=tables)

    # With the input held, next = (1 - 10 h) x. A step that fed the controller its stages would be stable.
    proved(sampled(None), **claim)
    proved(sampled(0.19), **claim)
    assert_no_claim(sampled(0.21), **claim)
    assert_no_claim(sampled(0.2), timeout=2, **claim)


@both_claims
@pytest.mark.parametrize("landing", [0.8, 5], ids=["out of the region", "out of the box"])
def test_a_map_that_jumps_from_inside_the_ball(landing, claim):
    def jumping(height):
        return model_of(f"x/2 + {height}*{spike('x', 0.01)}", tables=MAP)

    assert_no_claim(jumping(landing), level=0.25, **claim)
    proved(jumping(0.002), level=0.25, **claim)


def test_the_trapping_level_covers_the_image_of_the_ball():
    model = model_of(f"x/2 + 0.395*{spike('x', 0.01)}", tables=MAP)
    assert 0.16 <= proved(model, eps=0.05, level=0.25).trapping_level < 0.161
    assert refuted(model, "image", eps=0.05, level=0.15).state == pytest.approx([0.01], abs=1e-6)


def test_a_map_that_jumps_out_of_the_inner_set_while_its_polynomial_falls():
    def pushed(height):
        # V is steep in y, so the jump raises it, yet lands nearer to the origin than it started.
        return model_of(
            "x/2",
            f"y/2 + {height}*{spike('x', 0.02)}",
            v=lambda x: x[0] ** 2 + 1e4 * x[1] ** 2,
            tables=MAP,
        )

    assert_no_claim(pushed(0.01), level=0.5)
    proved(pushed(1e-5), level=0.5)


@both_claims
@pytest.mark.parametrize("side", [-1, 1])
def test_a_map_that_leaves_the_box_while_v_falls(side, claim):
    def v(x):
        return x[0] ** 2 + 0.01 * x[1] ** 2

    model = model_of("0", f"{side}*2*x^2", v=v, tables=MAP)
    assert_limit(model, 0.5, **claim)
    refuted(model, "boundary", level=0.6, **claim)


@both_claims
def test_a_narrow_rise_of_v_under_a_map(claim):
    def bumped(gain):
        return model_of(f"x*(0.5 + {gain}*{spike('x', 0.4)}*{spike('y', -0.1)})", "y/2", tables=MAP)

    if claim:
        assert refuted(bumped(1), "decrease", level=0.9, **claim).state == pytest.approx(
            [0.4, -0.1], abs=1e-6
        )
    else:  # The loop does converge, so an inner set may hold the rise and its image.
        result = verify(bumped(1), level=0.9)
        assert result.status == "unknown" or result.claim.trapping_level > 0.6**2 + 0.05**2
    refuted(bumped(1), "decrease", level=0.3, **claim)
    proved(bumped(0.3), level=0.9, **claim)


@pytest.mark.parametrize("size", [1e-2, 1e-6])
def test_a_small_orbit_of_period_two(size):
    def flipping(depth):
        return model_of(f"-x*(0.5 + {depth}*{spike('abs(x)', size, size / 100)})", tables=MAP)

    assert_no_claim(flipping(0.6), level=0.5)
    proved(flipping(0.4), level=0.5)


def test_the_fixed_point_of_a_slow_map_is_enclosed():
    ((low, high),) = proved(model_of("0.999*x + 0.00001", tables=MAP)).enclosure
    assert 0.01 - 1e-8 < low <= Fraction("0.01") <= high < 0.01 + 1e-8


@both_claims
@both_tables
@pytest.mark.parametrize("time", ["", '[time]\nmodel = "euler"\nsample_time = 0.5'], ids=["flow", "map"])
def test_a_violation_at_one_value_inside_the_uncertain_range(table, time, claim):
    def weakened(depth):
        gain = f"1 - {depth}*{spike('k', 0.7321)}*{spike('x', 0.4)}"
        return model_of(f"-x*({gain})", tables=uncertain(table, 0, 0.5, 1) + time)

    found = refuted(weakened(2), "decrease", level=0.9, **claim)
    assert found.state + found.uncertain == pytest.approx([0.4, 0.7321], abs=1e-6)
    proved(weakened(0.5), level=0.9, **claim)


@both_claims
@both_tables
def test_the_worst_end_of_the_range_sets_the_level(table, claim):
    assert_limit(model_of("x*(k*x^2 - 1)", tables=uncertain(table, 0, 1, 4)), 0.25, **claim)


@both_tables
def test_a_face_that_only_an_extreme_value_crosses(table):
    model = model_of("k*y - x", "-k*x - y", tables=uncertain(table, 0, 0.5, 2))
    assert_limit(model, 1.25)
    assert refuted(model, "boundary", level=1.3).uncertain[0] > 1.8


@both_tables
def test_an_equilibrium_that_is_unstable_for_a_few_values(table):
    def locally(depth):
        gain = f"1 - {depth}*{spike('k', 0.7321)}*{spike('x', 0, 1e-7)}"
        return model_of(f"-x*({gain})", tables=uncertain(table, 0, 0.5, 1))

    result = verify(locally(2), level=0.9)
    assert result.claim is None or result.claim.kind == "reaches-set"
    proved(locally(0.5), level=0.9)


@both_tables
@pytest.mark.parametrize("shift", ["0.1*k", "1e-30*k", f"0.1*{spike('k', 0.7321)}", "sin(1e-9*k)"])
def test_an_equilibrium_that_moves_is_never_taken_for_a_fixed_one(table, shift):
    tables = uncertain(table, -1, 0, 1)
    result = verify(model_of(f"{shift} - x", tables=tables))
    assert result.proved
    assert result.claim.kind == "reaches-set" or table == "parameters"
    assert result.final_extent[0][1] >= (0.1 if shift.startswith("0.1") else 1e-30)
    proved(model_of(f"({shift})*x - x", tables=tables))


def test_a_disturbance_that_pushes_out_of_the_ball():
    model = model_of("k - x", tables=uncertain("disturbances", -0.1, 0, 0.05))
    refuted(model, "decrease", eps=0.0999)
    proved(model, eps=0.1001)


@pytest.mark.parametrize(
    ("equation", "tables"),
    [
        ("x + u", '[inputs]\nu = ["-k", "k"]'),
        ("x + u + 0.001*k*x", '[inputs]\nu = ["-k", "k"]'),
        ("u - x", '[inputs]\nu = [-1, 1]\n[time]\nmodel = "euler"\nsample_time = "k/2"'),
    ],
)
def test_uncertainty_in_the_plant_is_not_silently_dropped(equation, tables):
    with pytest.raises(InputError, match="'k'"):
        model_of(equation, controller=lambda x: -2 * x, tables=uncertain("parameters", 0.1, 1.2, 4) + tables)
