"""Periodic states, jumps and followed boxes in combination: each trap has a twin that is sound."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import certkit
from certkit import graph
from certkit.claims.cells import Cells
from certkit.system.time.bounds import FlowBounds, JourneyBounds

LINE, CIRCLE = "states.x = [-1, 1]\n", 'states.x = { range = ["-pi", "pi"], periodic = true }\n'
MAP, SAMPLED = 'time.model = "map"\n', 'time = { model = "sampled", sample_time = 0.1 }\n'


def scalar(head, dynamics, action, asked="", v=None):
    text = f'{head}inputs.u = [-9, 9]\ndynamics.x = "{dynamics}"\npolicy.action = ["{action}"]\n'
    return certkit.load_model(None, certkit.parse_system(f"{text}[require]\n{asked}"), v)


def verdict_on(result, model=None):
    return certkit.check((replace(model or result.model, claim=result.claim), result.proof), workers=1)


def checked(model, **options):
    result = certkit.verify(model, **options)
    assert result.proved, result.reason
    assert (verdict := verdict_on(result)).accepted, verdict.reason
    assert result.to_dict()["statement"]
    return result


@pytest.mark.parametrize(
    ("dynamics", "asked"),
    [("0.5*x + u - 0.01*sign(x)", ""), ("0.5*x + u", 'always = "abs(100*u - sign(x)) < 0.5"')],
)
def test_a_choice_at_a_tie_binds_only_the_controller(dynamics, asked):
    # At x = 0 the controller may give 0.01, while any other sign(x) is 0.
    twin = checked(scalar(LINE + MAP, "0.5*x + u", "0.01*sign(x)", v="x^2"))
    trap = scalar(LINE + MAP, dynamics, "0.01*sign(x)", asked, "x^2")
    assert not certkit.verify(trap).proved
    assert verdict_on(twin, trap).status == "rejected"


def test_following_needs_no_list_of_cases():
    steps = " + ".join(f"0.001*sign(x - 0.0{k})" for k in range(1, 7))
    checked(scalar(LINE + MAP, "0.5*x + u", steps, "initial.x = [0.8, 0.9]\nhorizon = 2"))


@pytest.mark.parametrize(
    ("action", "v", "more"),
    [
        ("-sin(x)", "x^2", ""),
        ("-x", "x^2", ""),
        ("-x", "x^2", "horizon = 3"),
        ("-sin(x)", "x^2", "horizon = 3"),
    ],
)
def test_a_periodic_start_is_in_the_box_on_any_turn(action, v, more):
    for starts in ("[3.5, 3.7]", "[6, 6.5]"):
        checked(scalar(CIRCLE + SAMPLED, "u", action, f"initial.x = {starts}\n{more}", v))


def test_a_start_past_a_seam_is_read_within_the_range():
    # From 3.5 the controller reads -2.8, and so turns upwards. Unwrapped, it would turn downwards.
    def asked(condition):
        return scalar(
            CIRCLE + SAMPLED, "u", "-x", f'initial.x = [3.5, 3.7]\nhorizon = 1\nalways = "{condition}"'
        )

    twin, trap = checked(asked("u > 0")), asked("u < 0")
    refuted = certkit.verify(trap)
    assert (refuted.status, refuted.counterexample.condition) == ("refuted", "always")
    assert 3.5 <= refuted.counterexample.state[0] <= 3.7
    assert verdict_on(twin, trap).status == "rejected"


def test_a_low_value_of_v_past_its_seam_is_not_in_the_region():
    # V is low again near 3 pi, which is the other equilibrium.
    def starting(starts):
        return scalar(CIRCLE + SAMPLED, "u", "-sin(x)", f"initial.x = {starts}", "min(x^2, (x - 3*pi)^2)")

    twin, trap = checked(starting("[-0.1, 0.1]")), starting("[9.3, 9.5]")
    assert not certkit.verify(trap, timeout=1).proved
    assert verdict_on(twin, trap).status == "rejected"


@pytest.mark.parametrize(("time", "flow"), [(MAP, FlowBounds(1, 2, (1.0,))), (SAMPLED, None)])
def test_exported_cells_are_followed_in_the_systems_own_time_model(time, flow, tmp_path):
    # In the map, starts from 0.5 diverge. With each input held for two steps they would not.
    dynamics = "u - 0.5*x" if time == MAP else "u - x"
    result = checked(scalar(LINE + time, dynamics, "-0.55*x*min(1, 4*x^2)", v="x^2"), level=0.2)
    ranks = np.array([0, 0, 1, 0, 0], "<u4").tobytes()
    cells = Cells(((-1.0, 1.0),), bytes([8, 0, 8, 0, 8, 8, 0, 0, 0]), ranks)
    model = replace(result.model, claim=replace(result.claim, cells=cells))
    proof = replace(result.proof, journeys={"cells": JourneyBounds(Fraction(1), 50, flow)})
    with pytest.raises(certkit.InputError, match="time model"):
        certkit.export_c(model, proof, tmp_path / "trap.c")
    twin = replace(result.model, claim=result.claim)
    assert certkit.export_c(twin, result.proof, tmp_path / "twin.c").has_region_test


def test_time_may_run_out_on_the_rounding_before_a_horizon():
    head = f'{LINE}{SAMPLED}controller.arithmetic = "float32"\n'
    model = scalar(head, "u", "-tanh(x)", "initial.x = [-0.5, 0.5]\nhorizon = 1")
    assert certkit.verify(model, timeout=1e-9).timed_out
    checked(model)


def test_a_long_chain_of_jumps_is_refused_promptly():
    twin = checked(scalar(LINE + MAP, "0.5*x + u", "0.01*sign(x)", v="x^2"))
    controller = twin.model.system.x
    for k in range(1100):
        controller = graph.apply("sign", controller - k)
    trap = replace(twin.model, controller=controller)
    with pytest.raises(certkit.InputError, match="over 64 cases"):
        certkit.verify(trap, timeout=10)
    assert certkit.check((replace(trap, claim=twin.claim), twin.proof), timeout=0.5).status != "accepted"


def test_a_claim_about_a_horizon_survives_onnx_without_a_v(tmp_path):
    result = checked(scalar(LINE + SAMPLED, "u", "-x", "initial.x = [0.4, 0.5]\nhorizon = 1"))
    certkit.save_model(
        replace(result.model, claim=result.claim), result.proof, path := tmp_path / "safe.onnx"
    )
    assert certkit.check(path, system=result.model.system).accepted
    longer = certkit.parse_system(result.model.system.text + "0")
    assert certkit.check(path, system=longer).status == "rejected"
    assert certkit.load_model(path, longer).claim is None


@pytest.mark.parametrize("condition", ["x < 0.7", "cos(x) > 0.8", "abs(u) < 1 or x^3 < 0.3"])
def test_a_sampled_region_that_always_limits_is_accepted(condition):
    result = checked(
        scalar(LINE + SAMPLED, "0.3*sin(3*x) + u", "-2*sin(x)", f'always = "{condition}"', "x^2")
    )
    assert "always" in result.reason
    higher = replace(result, claim=replace(result.claim, level=1.1 * result.level))
    assert verdict_on(higher).status == "rejected"


def test_the_checker_asks_always_at_each_phase_of_a_sample():
    # The input is held while x falls, so the product is 0 at a sample, and 0.8 x^2 just before the next.
    def asking(limit):
        return scalar(LINE + SAMPLED, "u", "-2*x", f'always = "u*(u + 2*x) < {limit}"', "x^2")

    twin = checked(asking(0.21), level=0.25)
    assert verdict_on(twin, asking(0.199)).status == "rejected"


def test_the_checker_asks_always_for_each_later_disturbance():
    def asking(limit):
        head = f"{LINE}{SAMPLED}disturbances.d = [-0.05, 0.05]\n"
        return scalar(head, "u + d", "-2*x", f'always = "cos(x + 3*d) > {limit}"', "x^2")

    twin = checked(asking(0.7))
    assert verdict_on(twin, asking(0.72)).status == "rejected"
