"""`train` and `certify` with no hint, on loops that go round or chatter."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import certkit
from certkit import graph

ROTOR = """
states = {{ theta = {theta}, omega = [-6, 6] }}
inputs.u = [-3, 3]
dynamics = {{ theta = "omega", omega = "4*sin(theta) - 0.3*omega + u" }}
"""
PERIODIC = '{ range = ["-pi", "pi"], periodic = true }'
RELAY = """
states = { p = [-1, 1], v = [-2, 2] }
inputs.f = [-4, 4]
dynamics = { p = "v", v = "2*p + f" }
time = { model = "euler", sample_time = 0.02 }
"""


def assert_checked(result):
    verdict = certkit.check((replace(result.model, claim=result.claim), result.proof), workers=1)
    assert verdict.accepted, verdict.reason


@pytest.mark.long
def test_a_torque_too_weak_to_lift_is_trained_to_swing_up():
    system = certkit.parse_system(
        ROTOR.format(theta=PERIODIC) + 'time = { model = "rk4", sample_time = 0.1 }'
    )
    result = certkit.train("ldp", system, settings={"rounds": 2}).result
    assert result.claim.kind == "asymptotic"
    assert result.volume.lower > 0.6 * 2 * np.pi * 12


@pytest.mark.long
def test_a_relay_is_proved_to_end_in_its_chatter():
    system = certkit.parse_system(RELAY + 'policy.action = ["-4*sign(2*p + v)"]')
    run = certkit.certify(system=system, settings={"rounds": 3})
    assert run.result.claim.kind == "reaches-set"
    assert run.share > 0.8
    assert_checked(run.result)
    states = np.random.default_rng(0).uniform([-1, -2], [1, 2], (2000, 2))
    states = states[run.result.claim.cells.contain(states)]
    assert len(states) > 500
    for _ in range(1000):
        p, v = states.T
        states = states + 0.02 * np.c_[v, 2 * p - 4 * np.sign(2 * p + v)]
        assert (np.abs(states) <= [1, 2]).all()
    (value,) = graph.evaluate([run.model.certificate.value], {system.x: states})
    assert value.max() <= run.result.claim.trapping_level


def test_the_share_counts_what_converges_by_way_of_leaving_the_box():
    spiral = (
        'dynamics = { x = "-0.05*x + y", y = "-x - 0.05*y" }\nstates = { x = [-1, 1], y = [-0.25, 0.25] }'
    )
    run = certkit.certify(
        system=certkit.parse_system(spiral), certificate="quadratic", settings={"rounds": 1}
    )
    assert run.basin.volume + run.basin.beyond == pytest.approx(1, rel=0.1)
    assert run.share == pytest.approx(run.result.volume.estimate, rel=0.1)
    assert run.share < 0.3


def test_scores_are_not_taken_for_an_action():
    system = certkit.parse_system(RELAY + 'policy = { action = ["8*y[0] - 4"], output_size = 1 }')
    assert certkit.model_from_torch(system, torch.nn.Linear(2, 1)).controller.size == 1
    with pytest.raises(certkit.InputError, match="export the network with its ArgMax"):
        certkit.model_from_torch(system, torch.nn.Linear(2, 2))
