"""Sampled, late, noisy and rounded loops: true proofs are accepted, and falsified ones are not."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import certkit
from certkit import graph
from certkit.search.equilibria import find_equilibria
from certkit.store.certificate_file import certificate_text, content_hash
from certkit_cli.main import main
from tests.checker.test_checker import in_system, scale_weights

PLANT = """
[states]
theta = [-3, 3]
omega = [-8, 8]
[inputs]
u = [-1, 1]
[dynamics]
theta = "omega"
omega = "19.62*sin(theta) + (u - 0.1*omega)/0.0375{push}"
[policy]
action = ["-1.5*theta - 0.15*omega{more}"]
[time]
model = "sampled"
sample_time = 0.02
{tables}
"""
LOOPS = {
    "sampled": ("", "", ""),
    "late": ("", "", "delay = 1"),
    "prompt": ("", "", '[memory]\nu_pending1 = { range = [-1, 1], next = "u" }'),
    "noisy": ("", "", '[disturbances]\nnoise = [-0.001, 0.001]\n[sensors]\ntheta = "theta + noise"'),
    "memory": ("", " - 0.01*z", '[memory]\nz = { range = [-9, 9], next = "0.5*z + theta" }'),
    "windy": (" + d", "", "[disturbances]\nd = [-0.1, 0.1]\n[require]\nsettle = { theta = 0.008 }"),
    "trimmed": (" + d", "", "[parameters]\nd = { nominal = 0, range = [-0.5, 0.5] }"),
    "rounded": ("", "", '[controller]\narithmetic = "float32"'),
}


def text_of(loop):
    return PLANT.format(**dict(zip(("push", "more", "tables"), LOOPS[loop], strict=True)))


@cache
def certificate_of(loop):
    system = certkit.parse_system(text_of(loop), loop)
    model = certkit.Model.of_formulas(system)
    (rest,) = find_equilibria(model.loop, system.equilibrium_state[None])
    matrix = system.time.lyapunov_matrix(rest.jacobian, np.diag(1 / system.domain.half_widths))
    result = certkit.verify(
        replace(model, certificate=certkit.Certificate(graph.quadratic_form(matrix, system.x)))
    )
    assert result.proved, result.reason
    return certificate_text(replace(result.model, claim=result.claim), result.proof)


def stored(tmp_path, loop, edit=lambda document: None):
    document = json.loads(certificate_of(loop))
    edit(document)
    (path := tmp_path / "certificate.json").write_text(
        json.dumps(document | {"sha256": content_hash(document)})
    )
    return path


def scaled(factor, *keys):
    def edit(document):
        for key in keys[:-1]:
            document = document[key]
        document[keys[-1]] = (np.array(document[keys[-1]]) * factor).tolist()

    return edit


@pytest.mark.parametrize("loop", LOOPS)
def test_a_proof_is_accepted_and_a_higher_level_is_not(loop, tmp_path):
    verdict = certkit.check(stored(tmp_path, loop), system=certkit.parse_system(text_of(loop)), workers=1)
    assert verdict.accepted, verdict.reason
    raised = certkit.check(stored(tmp_path, loop, scaled(1.1, "claim", "level")), workers=1, timeout=60)
    assert raised.status == "rejected"


FALSIFIED = {
    "sample time": ("sampled", in_system("0.02", "0.2"), ""),
    "weight": ("sampled", lambda d: scale_weights(d["certificate"]["V"], 4, 3), ""),
    "delay": ("prompt", in_system(LOOPS["prompt"][2], "delay = 1"), ""),
    "noise": ("noisy", in_system("-0.001, 0.001", "-0.1, 0.1"), ""),
    "memory": ("memory", in_system("0.5*z", "1.5*z"), ""),
    "padding": ("sampled", scaled(1e-3, "proof", "flow", "padding"), "defined"),
    "padding of the slopes": (
        "sampled",
        scaled(1e-6, "proof", "local", "flow", "padding"),
        "contraction:flow",
    ),
    "rounding": ("rounded", scaled(0.01, "proof", "rounding"), "rounding"),
    "trim": ("trimmed", scaled(-1, "proof", "local", "trim", "inverse"), "equilibrium"),
    "final ellipsoid": ("windy", scaled(100, "claim", "final_ellipsoid"), ""),
}


@pytest.mark.parametrize("name", FALSIFIED)
def test_a_falsified_certificate_is_rejected_though_the_hash_is_recomputed(name, tmp_path):
    loop, edit, cause = FALSIFIED[name]
    verdict = certkit.check(stored(tmp_path, loop, edit), workers=1, timeout=60)
    assert verdict.status == "rejected"
    assert cause in verdict.reason
    assert "is violated at" in verdict.reason or "cannot be shown at" in verdict.reason


REWRITTEN = """
name = "the same plant, in other words"
time = { sample_time = "0.020", model = "sampled", delay = 1 }
[parameters]
g = 19.62  # Over the length.
[definitions]
torque = "u - omega*0.1"
[dynamics]
omega = "torque/0.0375 + g * sin( theta )"
theta = "omega"
[inputs]
u = { range = [-1.0, 1], unit = "N m" }
[states]
omega = [-8, 8]
theta = [-3, 3]
[simulation]
steps = 5
"""


def answer_for(tmp_path, capsys, loop, text, edit=lambda document: None):
    (tmp_path / "mine.toml").write_text(text)
    status = main(
        ["check", str(stored(tmp_path, loop, edit)), "--system", str(tmp_path / "mine.toml"), "--json"]
    )
    return status, json.loads(capsys.readouterr().out)["reason"]


@pytest.mark.parametrize("policy", ["", '[policy]\naction = ["-1.5*theta - 0.15*omega"]'])
def test_comments_and_layout_make_no_other_system(policy, tmp_path, capsys):
    status, reason = answer_for(tmp_path, capsys, "late", REWRITTEN + policy)
    assert (status, reason.split("; ")[-1]) == (0, "the system is the one given")


@pytest.mark.parametrize(
    ("loop", "old", "new", "named"),
    [
        ("sampled", "19.62", "19.620000000000001", "the dynamics of omega; dynamics.omega is 19.62*"),
        ("sampled", "u - 0.1*omega", "0.1*omega - u", "the dynamics of omega"),
        ("sampled", "[-3, 3]", "[-3, 3.1]", "the state theta; states.theta is [-3, 3] in the certificate"),
        ("sampled", "[-1, 1]", "[-1, 2]", "the input u"),
        ("sampled", "0.02", "0.01", "time.sample_time is 0.02 in the certificate and 0.01 in yours"),
        ("sampled", '"sampled"', '"rk4"', "time.model"),
        ("sampled", "0.02", "0.02\ndelay = 1", "time.delay is missing in the certificate and 1 in yours"),
        ("sampled", "0.02", "0.02\n[require]\nsettle = { theta = 0.1 }", "[require]"),
        ("sampled", "-1.5", "-1.6", "not your formula"),
        ("noisy", "+ noise", "+ 2*noise", "the sensor for theta"),
        ("memory", "0.5*z", "0.6*z", "the next value of z"),
        ("trimmed", "0.5]", "0.6]", "the uncertain quantity d"),
        (
            "trimmed",
            "parameters]\nd = { nominal = 0, range = [-0.5, 0.5] }",
            "disturbances]\nd = [-0.5, 0.5]",
            " d;",
        ),
        ("rounded", "float32", "real", "the arithmetic"),
    ],
)
def test_another_system_is_rejected_and_the_difference_named(loop, old, new, named, tmp_path, capsys):
    status, reason = answer_for(tmp_path, capsys, loop, text_of(loop).replace(old, new))
    assert status == 1
    assert named in reason


def test_it_is_the_stored_controller_that_must_be_the_formula(tmp_path, capsys):
    def edit(document):
        next(node for node in document["controller"] if node.get("values") in ([1.5], [-1.5]))["values"][
            0
        ] *= 1.001

    assert "not your formula" in answer_for(tmp_path, capsys, "sampled", text_of("sampled"), edit)[1]
