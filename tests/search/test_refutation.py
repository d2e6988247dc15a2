""" "Refuted" needs a violation that no inner level excuses, and advice must be able to work."""

import re

import pytest

from certkit import certify, graph, parse_system, train, verify
from tests.support.traps import MAP, model_of, proved, refuted, squared_norm, tent


def disturbed(size, more="", equation="d - x"):
    return model_of(equation, tables=f"[disturbances]\nd = [-{size}, {size}]\n{more}")


@pytest.mark.parametrize("size", [0.9, 0.99])
@pytest.mark.parametrize("time", ["", '[time]\nmodel = "euler"\nsample_time = 0.1'])
def test_a_large_disturbance_is_held_by_a_large_inner_set(size, time):
    level = 0.5 * (1 + size**2)
    assert size**2 < proved(disturbed(size, time), "reaches-set", level=level).trapping_level < level
    assert proved(disturbed(size, time), "reaches-set").level >= 1
    refuted(disturbed(size, time), "decrease", level=0.95 * size**2)


@pytest.mark.parametrize("size", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("layer", [lambda v: v, graph.tanh])
def test_a_final_set_is_in_proportion_to_its_disturbance(size, layer):
    tables = f"[disturbances]\nd = [-{size}, {size}]"
    result = verify(model_of("y - x", "d - x - y", v=lambda x: layer(squared_norm(x)), tables=tables))
    assert size < result.final_extent[0][1] < 1.3 * size


def test_a_dent_in_v_is_held_by_an_inner_set_and_a_second_equilibrium_is_not():
    assert (
        proved(model_of("-x", v=lambda x: x**2 - 0.05 * tent(x, 0.5, 0.02)), level=0.8).trapping_level > 0.2
    )
    result = verify(model_of("-x*(x - 0.5)*(x - 0.6)"), level=0.8)
    assert (result.status, "second equilibrium at x = 0.6" in result.reason) == ("refuted", True)


def test_a_ring_of_violations_below_the_level_refutes_nothing():
    gain = "(x^2 + y^2 - 0.2)*(x^2 + y^2 - 0.3)"  # Two cycles, so the claim is false, but no state shows it.
    assert verify(model_of(f"y - x*{gain}", f"-x - y*{gain}"), level=0.8).status == "unknown"
    refuted(model_of(f"y - x*{gain}", f"-x - y*{gain}"), "decrease", level=0.25)


def test_a_step_over_the_level_refutes_it():
    refuted(model_of("x/2 + 0.6*max(0, 1 - abs(x - 0.3)/0.01)", tables=MAP), "decrease", level=0.5)


def test_required_states_beyond_a_dent_are_proved_and_not_refuted():
    dented = lambda x: x**2 - 0.05 * tent(x, 0.5, 0.02)  # noqa: E731
    assert proved(model_of("-x", v=dented, tables="[require]\ninitial = { x = [-0.9, 0.9] }")).level > 0.81


def test_a_requirement_to_settle_is_met_by_a_smaller_region_if_need_be():
    model = disturbed(0.0001, "[require]\nsettle = { x = 0.01 }", "d - 50*x*(x - 0.1)*(x - 0.12)")
    assert proved(model, "reaches-set").level < 0.01


def test_only_a_trajectory_refutes_a_run():
    plant = '[states]\nx = [-2, 2]\n[inputs]\nu = [-1, 1]\n[dynamics]\nx = "x + u"\n[require]\n'
    short = train("lqr", parse_system(plant + "initial = { x = [-1.5, 1.5] }"), settings={"weights": "box"})
    assert (short.result.status, short.result.claim.kind) == ("refuted", "asymptotic")
    assert abs(short.result.counterexample.state[0]) >= 1  # From there the input is too weak.
    stuck = train("lqr", parse_system(plant + "initial = { x = [-1, 1] }"), settings={"weights": "box"})
    assert (stuck.result.status, stuck.result.claim.kind) == ("unknown", "asymptotic")
    outside = train("lqr", parse_system(plant + "initial = { x = [-3, 0] }"), settings={"weights": "box"})
    assert (outside.result.status, outside.result.counterexample.state[0] <= -2) == ("refuted", True)
    away = certify(system=model_of("0.25 - x", tables="[require]\nsettle = { x = 0.1 }").system)
    assert (away.result.status, away.result.counterexample.state) == ("refuted", pytest.approx([0.25]))


@pytest.mark.parametrize(("eps", "word"), [(0.02, "larger"), (0.9, "smaller")])
def test_the_advice_on_a_ball_works(eps, word):
    model = model_of("-x*(x^2 + y^2 - 0.01)*(0.5 - x^2 - y^2)", "-y*(x^2 + y^2 - 0.01)*(0.5 - x^2 - y^2)")
    advice = re.search(r"a (\w+) eps, such as (\S+),", verify(model, eps=eps).reason)
    assert advice[1] == word
    proved(model, eps=float(advice[2]))
    assert "no ball" in verify(model_of("x", "y"), eps=eps).reason


def test_an_equilibrium_that_no_required_start_reaches_refutes_no_run():
    tables = "require = { settle.x = 0.1, initial.x = [0, 0.6] }\ndisturbances.d = [-1e-4, 1e-4]"
    system = parse_system(f'states.x = [-1, 1]\ndynamics.x = "d - 20*x*(x + 0.2)*(x + 0.3)"\n{tables}')
    assert certify(None, system, settings={"rounds": 1}).result.status != "refuted"


def test_a_level_is_not_refuted_by_the_choice_of_a_centre():
    tables = "[disturbances]\nd = [-0.001, 0.001]\n[equilibrium]\nx = 2"
    equation = "d - (x - 2)*(x - 1)*(x + 1)*(x + 1.2)*(x + 0.8)"
    model = model_of(equation, v=lambda x: (x + 1) ** 2, tables=tables, box="[-3, 3]")
    proved(model, "reaches-set", level=0.25)
    assert "empty" in verify(model, level=-1).reason
