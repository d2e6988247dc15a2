"""Periodic states, jumps and followed boxes in combination: each trap has a twin that is sound."""

from dataclasses import replace

import pytest

import certkit
from certkit.system.time.bounds import FlowBounds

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
