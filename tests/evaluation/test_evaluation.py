import csv
import io
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.errors import InputError
from certkit.evaluation import choose_protocol, evaluate, initial_states, simulate, trajectories
from certkit.evaluation.wording import percentage
from certkit.graph.compiled.function import Function
from certkit.model import Model
from certkit.onnx.model_file import write_model
from certkit.system.load import load_system, parse_system
from certkit_cli.main import main

PENDULUM = load_system("pendulum")
GAIN = [1.97725, 0.97624]


def linear(gain, system=PENDULUM):
    return Model(system, -graph.matmul(np.array(gain, dtype=float), system.x), None)


def free(dynamics, extra="", box="[-1, 1]"):
    return Model(parse_system(f'[states]\nx = {box}\n[dynamics]\nx = "{dynamics}"\n{extra}'), None, None)


def by_hand(state):
    """One episode of the thesis's protocol, written without certkit."""

    def slope(x, u):
        return np.array([x[1], 9.81 / 0.5 * math.sin(x[0]) + (u - 0.1 * x[1]) / (0.15 * 0.25)])

    x, h, cost, streak, steps = np.array(state), 0.003, 0.0, 0, math.nan
    for step in range(1, 3001):
        u = min(max(-GAIN[0] * x[0] - GAIN[1] * x[1], -1), 1)
        cost += x[0] ** 2 + 0.1 * x[1] ** 2 + 0.001 * u**2
        k1 = slope(x, u)
        k2 = slope(x + h / 2 * k1, u)
        k3 = slope(x + h / 2 * k2, u)
        x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(x + h * k3, u))
        x = np.array([(x[0] + math.pi) % math.tau - math.pi, min(max(x[1], -8), 8)])
        streak = streak + 1 if math.hypot(*x) < 5e-4 else 0
        steps = step if streak == 10 and math.isnan(steps) else steps
    return cost, steps


def test_episodes_match_the_protocol_written_by_hand():
    starts = [[3.0, 7.9], [-3.1, -6.0], [0.4, -1.0], [0.0, 0.0]]
    episodes = simulate(choose_protocol(PENDULUM), linear(GAIN).controller, starts)
    costs, steps = zip(*map(by_hand, starts), strict=True)
    np.testing.assert_allclose(episodes.cost, costs, rtol=1e-9, atol=1e-20)
    assert episodes.steps.tolist() == list(steps)


def test_the_lqr_row_of_the_thesis():
    (score,) = evaluate(linear(GAIN)).scores
    assert score.mean("cost") == pytest.approx(809.5, abs=15)
    assert score.mean("convergence_rate") == 1
    assert score.mean("steps") == pytest.approx(2331, abs=10)


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.floats(-1e3, 1e3), st.floats(-1e3, 1e3))
def test_any_state_is_wrapped_and_clipped(theta, omega):
    confine = Function([PENDULUM.x], [choose_protocol(PENDULUM).confined(PENDULUM.x)])
    angle, rate = confine([[theta, omega]])[0]
    assert abs(angle) <= math.pi + 1e-9
    assert math.remainder(angle - theta, math.tau) == pytest.approx(0, abs=1e-9)
    assert rate == pytest.approx(min(max(omega, -8), 8))


def test_a_map_pays_before_each_step_and_counts_to_the_end_of_the_dwell():
    model = free(
        "x/2", '[time]\nmodel = "map"\n[cost]\nrunning = "x^2"\n[simulation]\ntolerance = 0.1\ndwell = 3'
    )
    protocol = choose_protocol(model.system)
    episodes = simulate(protocol, None, [[1.0]])
    assert episodes.cost == pytest.approx([4 / 3])
    assert episodes.steps == [6]  # 1/16, the first state inside, comes with step 4.
    assert trajectories(protocol, None, [[1.0]], every=2)[0, :3, 0].tolist() == [1, 1 / 4, 1 / 16]


def test_a_streak_that_breaks_starts_again():
    text = '[states]\na = [-1, 1]\nb = [-1, 1]\n[dynamics]\na = "100*b"\nb = "a/100"\n[time]\nmodel = "map"\n'
    system = parse_system(text + "[simulation]\nsteps = 50\ntolerance = 0.1\ndwell = 2")
    assert not simulate(choose_protocol(system), None, [[1.0, 0.0]]).converged.any()


def test_a_sample_time_can_destabilise_a_loop():
    text = '[states]\nx = [-1, 1]\n[inputs]\nu = [-100, 100]\n[dynamics]\nx = "u"\n'
    rates = [
        evaluate(linear([30], parse_system(text + time)), runs=1, episodes=24)
        .scores[0]
        .mean("convergence_rate")
        for time in ("", '[time]\nmodel = "rk4"\nsample_time = 0.1')
    ]
    assert rates == [1, 0]


@pytest.mark.parametrize("rate", [0.01, 1, 4000])
@pytest.mark.parametrize("width", [1e-4, 50])
def test_defaults_follow_the_poles_and_the_box(rate, width):
    model = free(f"-{rate}*(x - 350)", "[equilibrium]\nx = 350", f'["350 - {width}", "350 + {width}"]')
    protocol = choose_protocol(model.system)
    episodes = simulate(protocol, None, [[350 + width]])
    assert episodes.cost * rate == pytest.approx([0.5], rel=0.06)
    assert (episodes.steps - 10) * protocol.step * rate == pytest.approx([math.log(1000)], rel=0.02)


def test_a_stiff_loop_stays_stable_and_says_when_it_is_cut_short():
    def stiff(slow):
        return parse_system(f'[states]\na = [-1, 1]\nb = [-1, 1]\n[dynamics]\na = "-4000*a"\nb = "-{slow}*b"')

    assert simulate(choose_protocol(stiff(5)), None, [[1.0, 1.0]]).converged.all()
    assert "set horizon" in choose_protocol(stiff(0.01)).notes[0]


@pytest.mark.parametrize("dynamics", ["-x + x^3", "-x + 0*sqrt(1 - x^2)"])
def test_diverged_and_undefined_episodes_never_look_cheap(dynamics):
    model = free(dynamics, box="[-2, 2]")
    (score,) = evaluate(model, runs=2, episodes=50).scores
    outside = (np.abs(initial_states(model.system, 100)) > 1).mean()
    assert score.mean("cost") == math.inf
    assert score.divergence_rate == outside
    assert score.mean("convergence_rate") == pytest.approx(1 - outside)


def test_uncertain_quantities_are_nominal():
    model = free("-k*x", "[parameters]\nk = { nominal = 1, range = [-5, 2] }")
    evaluation = evaluate(model, runs=1, episodes=24)
    assert evaluation.scores[0].mean("convergence_rate") == 1
    assert "nominal" in evaluation.protocol.notes[0]


def test_results_depend_on_the_seed_alone(monkeypatch):
    def costs(seed, threads):
        monkeypatch.setenv("CERTKIT_THREADS", threads)
        return evaluate(linear(GAIN), runs=2, episodes=60, seed=seed).scores[0].runs["cost"]

    assert costs(1, "1") == costs(1, "2") != costs(2, "1")


def test_models_of_different_systems_are_refused():
    heavier = parse_system(PENDULUM.text.replace("b = 0.1", "b = 0.2"))
    with pytest.raises(InputError, match="differ in their dynamics"):
        evaluate({"a": linear(GAIN), "b": linear(GAIN, heavier)})


def test_names_stay_text_in_csv():
    names = ["=1+1", 'a,"b"\nc']
    text = evaluate(dict.fromkeys(names, linear([0, 0])), runs=1, episodes=2).to_csv()
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [(row["controller"], row["steps"]) for row in rows] == [("'=1+1", ""), (names[1], "")]


def test_only_the_ends_round_to_the_ends():
    assert [percentage(rate) for rate in (0, 1e-5, 0.5, 0.99996, 1)] == [
        "0%",
        "<0.1%",
        "50.0%",
        ">99.9%",
        "100%",
    ]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(linear(GAIN), "run/model.onnx")
    write_model(linear([0, 0]), "idle.onnx")


@pytest.mark.usefixtures("files")
def test_the_command_prints_json_and_writes_csv(capsys, tmp_path):
    arguments = [
        "evaluate",
        "run",
        "idle.onnx",
        "run",
        "--runs",
        "4",
        "--episodes",
        "12",
        "--csv",
        "runs.csv",
    ]
    assert main([*arguments, "--json"]) == 0
    content = json.loads(capsys.readouterr().out)
    lqr, idle, again = content["controllers"]
    assert (lqr["name"], lqr["convergence_rate"], idle["convergence_rate"], idle["steps"]) == (
        "run",
        1,
        0,
        None,
    )
    assert lqr["cost"] == again["cost"] < idle["cost"]
    assert content["statistics"]["cost"]["pairs"][0]["paired_holm"] < 0.001
    assert len((tmp_path / "runs.csv").read_text().splitlines()) == 13
    assert main(arguments) == 2
    assert "already exists" in capsys.readouterr().err
    assert main([*arguments, "--force"]) == 0
    assert f"{lqr['cost']:.1f} +- {lqr['cost_sd']:.1f}" in capsys.readouterr().out


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    "arguments",
    [["none.onnx"], ["run", "--runs", "0"], ["run", "--runs", "10000000"], ["run", "--system", "cart-pole"]],
)
def test_bad_input_gets_one_line(arguments, capsys):
    assert main(["evaluate", *arguments]) == 2
    assert capsys.readouterr().err.count("\n") == 1
