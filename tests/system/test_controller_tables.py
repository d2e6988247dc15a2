"""Delay, sensors, memory and measured parameters, through every part that handles a loop."""

import json
from dataclasses import replace

import numpy as np
import pytest

import certkit
from certkit import InputError, graph
from certkit.evaluation.environment import SystemEnv
from certkit.evaluation.episodes import trajectories
from certkit.evaluation.protocol import choose_protocol
from certkit_cli.main import main

PLANT = """
states.x = [-1, 1]
inputs.u = [-2, 2]
dynamics.x = "x + u"
"""
SAMPLED = 'time = { model = "sampled", sample_time = 0.1 }\n'
EVERYTHING = (
    PLANT
    + """
time = { model = "sampled", sample_time = 0.1, delay = 1 }
parameters.r = { nominal = 0.1, range = [0, 0.2], measured = true }
disturbances.n = [-0.001, 0.001]
sensors.x = "x + n + 0.01"
memory.z = { range = [-1, 1], next = "z + 0.1*(x - r)" }
equilibrium = { x = "r", u = "-r" }
policy.action = ["-r - 4*(x - r) - 2*z"]
simulation.steps = 150
"""
)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ("time.delay = 1", "acts at samples"),
        ('memory.z = { range = [-1, 1], next = "z" }', "acts at samples"),
        ('controller.arithmetic = "float32"', "acts at samples"),
        ('time.model = "sampled"', "sample_time"),
        ('sensors.y = "x"', "a state"),
        ('sensors.x = "x + u"', "depends on an input"),
        ("parameters.k = { nominal = 1, measured = true }", "needs a range"),
        (
            SAMPLED
            + 'parameters.k = { nominal = 1, range = [0, 2] }\nmemory.z = { range = [-1, 1], next = "k*z" }',
            "ambiguous",
        ),
        (
            SAMPLED + 'memory.z = { range = [-1, 1], next = "z" }\nsensors.x = "x + z"',
            "belongs to the controller",
        ),
        (SAMPLED.replace(" }", ", delay = 1 }") + "parameters.u_pending1 = 1", "pending input"),
        (SAMPLED.replace(" }", ", delay = 0.5 }"), "delay"),
    ],
)
def test_what_would_have_no_effect_or_two_meanings_is_refused(tables, cause):
    with pytest.raises(InputError, match=cause):
        certkit.parse_system(PLANT + tables)


def by_hand(x, steps):
    z, pending, rows = 0.0, -0.1, []
    for _ in range(steps + 1):
        rows.append([x, z, pending])
        read = x + 0.01
        command = np.clip(-0.1 - 4 * (read - 0.1) - 2 * z, -2, 2)
        x, z, pending = (x + pending) * np.exp(0.1) - pending, z + 0.1 * (read - 0.1), command
    return np.array(rows)


def test_simulation_is_the_loop_written_out_by_hand():
    model = certkit.load_model(None, certkit.parse_system(EVERYTHING))
    (run,) = trajectories(choose_protocol(model.system), model.controller, [[0.8, 0, -0.1]])
    assert run == pytest.approx(by_hand(0.8, 150), abs=1e-5)
    assert certkit.evaluate(model, runs=2, episodes=20)["controller"].final_distance == pytest.approx(
        0.01, abs=1e-3
    )


def test_the_environment_observes_what_a_model_reads():
    environment = SystemEnv(certkit.parse_system(EVERYTHING))
    first, _ = environment.reset(seed=0, options={"state": [0.5, 0.25, -1]})
    second, *_ = environment.step([0.5])
    assert first[:3] == pytest.approx([0.51, 0.25, -1], abs=1.1e-3)
    assert first[0] != np.float32(0.51)
    assert second == pytest.approx(
        [1.01 - 0.5 * np.exp(0.1), 0.25 + 0.1 * (first[0] - first[3]), 1, first[3]], abs=1.1e-3
    )
    assert environment.observation_space.contains(second)


@pytest.mark.long
@pytest.mark.parametrize("suffix", ["onnx", "json"])
def test_a_proof_is_found_stored_drawn_and_checked(suffix, tmp_path):
    system = certkit.parse_system(EVERYTHING)
    result = certkit.certify(None, system, certificate="quadratic", settings={"rounds": 1}).result
    assert result.proved, result.reason
    assert result.final_extent[0][0] <= -0.01
    for words in (
        "through [sensors]",
        "1 sample(s) late",
        "controller's z",
        "known to the controller",
        "formula",
    ):
        assert words in result.to_dict()["statement"]
    certkit.write_plot(result, tmp_path / "region.png")
    certkit.save_model(
        replace(result.model, claim=result.claim), result.proof, path := tmp_path / f"m.{suffix}"
    )
    assert certkit.check(path, workers=1).accepted
    point = {system.x: [0.3, 0.1, 0.2], system.w: [0.15, 0]}
    before, after = (
        graph.evaluate([m.certificate.value], point)[0] for m in (result.model, certkit.load_model(path))
    )
    assert before == pytest.approx(after)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        pytest.param("ldp", {}, marks=pytest.mark.long),
        ("ldp", {"algorithm": "grown", "steps": 30}),
        ("lqr", {"generations": 2}),
    ],
)
def test_training_follows_a_set_point_through_a_delay(method, settings):
    tables = SAMPLED.replace(" }", ", delay = 1 }") + 'equilibrium = { x = "r", u = "-r" }\n'
    system = certkit.parse_system(
        PLANT + tables + "parameters.r = { nominal = 0, range = [-0.3, 0.3], measured = true }"
    )
    result = certkit.train(method, system, settings={"rounds": 2, "enlarge": False, **settings}).result
    assert result.claim.kind == "asymptotic", result.reason
    assert result.volume.estimate > 1
    assert result.final_extent[0] == pytest.approx((-0.3, 0.3), abs=0.01)


def test_a_required_start_needs_a_value_for_the_pending_inputs():
    late = PLANT.replace("[-2, 2]", "[1, 3]") + SAMPLED.replace(" }", ", delay = 1 }")
    required = late + "require.initial.x = [-0.1, 0.1]\n"
    with pytest.raises(InputError, match=r"give u under \[equilibrium\]"):
        certkit.parse_system(required)
    for text in (late, required + "equilibrium.u = 2"):
        certkit.parse_system(text)


def test_a_model_is_taken_to_a_plant_with_more_states():
    model = certkit.train("lqr", certkit.parse_system(PLANT), preset="paper").model

    def lagging(lag):
        dynamics = f'dynamics = {{ x = "x + force", force = "(u - force)/{lag}" }}'
        return certkit.parse_system(
            f"states = {{ force = [-2, 2], x = [-1, 1] }}\ninputs.u = [-2, 2]\n{dynamics}"
        )

    options = {"certificate": "quadratic", "settings": {"rounds": 1}}
    assert certkit.certify(model, lagging(0.1), **options).result.proved
    assert not certkit.certify(model, lagging(1.1), **options).result.proved
    with pytest.raises(InputError, match="wider range"):
        model.on(certkit.parse_system(PLANT.replace("[-2, 2]", "[-3, 2]")))


def test_a_formula_is_taken_to_a_plant_with_more_states_and_the_same_policy():
    policy = 'policy.action = ["-3*x"]\n'
    model = certkit.load_model(None, certkit.parse_system(PLANT + policy))
    lagging = "states = { force = [-2, 2], x = [-1, 1] }\ninputs.u = [-2, 2]\n"
    lagging += 'dynamics = { x = "x + force", force = "u - force" }\n'
    moved = model.on(certkit.parse_system(lagging + policy))
    assert graph.evaluate([moved.controller], {moved.system.x: [1, 0.5]})[0] == [-1.5]
    with pytest.raises(InputError, match="other wiring"):
        model.on(certkit.parse_system(lagging + policy.replace("*x", "*force")))


def test_formulas_on_the_command_line(tmp_path, capsys):
    (plant := tmp_path / "plant.toml").write_text(
        PLANT + 'policy.action = ["-3*x"]\nparameters.k = { nominal = 1, range = [1, 2] }'
    )
    assert main(["verify", "--system", str(plant), "--lyapunov", "x^2/2", "--level", "0.4", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["certificate"] == "formula"
    for formula, cause in (
        ("k*x^2", "ambiguous"),
        ("x^2 + u^2", "an input"),
        ("y^2", "'y'"),
        ("v.onnx", "no such file"),
    ):
        assert main(["verify", "--system", str(plant), "--lyapunov", formula]) == 2
        assert cause in capsys.readouterr().err
