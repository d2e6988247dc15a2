"""`certify`, on loops whose basins are known."""

import json
import math

import numpy as np
import pytest
import torch

from certkit import graph
from certkit.errors import InputError
from certkit.evaluation.basin import simulate_basin
from certkit.evaluation.settling import find_settling
from certkit.load import load_model, save_model
from certkit.model import Model
from certkit.system.load import parse_system
from certkit.system.loop import ClosedLoop
from certkit.training.certify import certify
from certkit.training.ellipsoid_growth import EllipsoidGrowth
from certkit_cli.main import main

VAN_DER_POL = {"x": "-y", "y": "x - (1 - x^2)*y"}
VAN_DER_POL_AREA = 13.722  # Inside the limit cycle.
SMALL_CYCLE = {"x": "y + x*(0.04 - x^2 - y^2)", "y": "-x + y*(0.04 - x^2 - y^2)"}
INPUT = "[inputs]\nu = [-1, 1]"


def quick(kind, rounds):
    return {"rounds": rounds} | {"quadratic": {}, "warped": {"steps": 60}}.get(
        kind, {"hidden": [12, 12], "steps": 18}
    )


def text_of(dynamics, more=""):
    states = "\n".join(f"{name} = [-3, 3]" for name in dynamics)
    rates = "\n".join(f'{name} = "{rate}"' for name, rate in dynamics.items())
    return f'name = "plant"\n[states]\n{states}\n[dynamics]\n{rates}\n{more}'


def plant(dynamics, more=""):
    return parse_system(text_of(dynamics, more), "plant.toml")


def saturating(gain, offset=0.0):
    """x' = x + u with |u| <= 1 converges from |x| < 1, under a ReLU form of u = offset - gain x."""
    system = plant({"x": "x + u"}, INPUT)
    return Model(system, offset - gain * (graph.relu(system.x + 5) - 5), None)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(dynamics, *arguments, more=""):
        (tmp_path / "plant.toml").write_text(text_of(dynamics, more))
        status = main(["certify", "--system", "plant.toml", *arguments])
        output = capsys.readouterr()
        return status, json.loads(output.out) if "--json" in arguments else output.out + output.err

    return command


@pytest.mark.parametrize(
    ("dynamics", "more", "settles", "words"),
    [
        ({"x": "-x"}, "", 0.0, None),
        ({"x": "0.25 - x"}, "", 0.25, "settles at x = 0.25, away from the declared equilibrium (x = 0)"),
        ({"x": "0.5*x + 0.1"}, '[time]\nmodel = "map"', 0.2, "settles at x = 0.2, away"),
        (
            {"x": "-x*(x - 1)*(x + 9)"},
            "",
            1.0,
            "unstable at the declared equilibrium (x = 0), with a pole at 9",
        ),
        # Newton's method goes to the unstable one at -0.1, and the nearest stable one is on the wrong side.
        ({"x": "-(x + 0.1)*(x + 0.5)*(x - 2)"}, "", 2.0, "unstable at x = -0.1"),
        ({"x": "x"}, "", None, "leave the box"),
        ({"x": "-1.5*x"}, '[time]\nmodel = "map"', None, "with a pole at -1.5"),
        ({"x": "1"}, "", None, "no isolated equilibrium"),
        ({"x": "y", "y": "-x"}, "", None, "no stable linearisation"),
        (SMALL_CYCLE, "", None, "settle at no equilibrium"),
    ],
)
def test_settling_says_where_the_loop_goes(dynamics, more, settles, words):
    settling = find_settling(ClosedLoop(plant(dynamics, more), None))
    assert (settling.stable and settling.stable.state[0]) == pytest.approx(settles)
    assert settling.notice is None if words is None else words in settling.notice


def test_the_quadratic_search_finds_the_largest_ellipsoid_of_a_badly_scaled_loop():
    rate = "(x^2 + 2500*(y - x)^2 - 1)"  # Negative exactly on a thin, oblique ellipse of area pi / 50.
    system = plant({"x": f"x*{rate}", "y": f"y*{rate}"})
    search, matrix, rng = (
        EllipsoidGrowth(ClosedLoop(system, None), np.zeros(2), 1.0),
        1e5 * np.eye(2),
        np.random.default_rng(0),
    )
    for _ in range(2):
        matrix = search.grow(matrix, np.empty((0, 2)), rng, lambda stage: None)
    assert 0.93 < 50 / math.sqrt(np.linalg.det(matrix)) <= 1


def test_a_basin_of_a_millionth_of_the_box_is_measured_within_its_error():
    half_widths = np.array([0.5, 0.1, 0.05, 0.03])
    # Each state converges from between -0.5 and 1.5 times its half-width.
    system = plant(
        {x: f"{x}*({x}/{h} + 0.5)*({x}/{h} - 1.5)" for x, h in zip("abcd", half_widths, strict=True)}
    )
    home = 0.01 - graph.total((system.x / half_widths) ** 2)
    basin = simulate_basin(ClosedLoop(system, None), home, 3.0, 3000, np.zeros(4), np.eye(4) / 0.02**2)
    assert abs(basin.volume - np.prod(2 * half_widths)) < 4 * basin.error < 0.1 * basin.volume


@pytest.mark.parametrize("kind", ["zubov", "blended"])
def test_a_network_proves_nearly_all_of_the_van_der_pol_basin(kind):
    found = certify(system=plant(VAN_DER_POL), certificate=kind, settings=quick(kind, 2))
    assert (found.result.proved, found.result.claim.kind) == (True, "asymptotic")
    assert found.model.certificate.kind == kind
    assert 0.9 * VAN_DER_POL_AREA < found.result.volume.lower < VAN_DER_POL_AREA
    assert found.basin.volume == pytest.approx(VAN_DER_POL_AREA, rel=0.01)


def test_the_command_certifies_a_relu_policy_that_settles_off_centre(run, tmp_path):
    model = saturating(3.0, offset=0.2)
    save_model(model, None, tmp_path / "policy.onnx")
    status, found = run(
        {"x": "x + u"}, "policy.onnx", "--out", "run", "--json", "--set", "rounds=2", more=INPUT
    )
    assert (status, found["claim"], found["settles_away"]) == (0, "asymptotic", True)
    assert found["equilibrium"] == pytest.approx([0.1])
    assert found["simulated_volume"]["estimate"] == pytest.approx(2, rel=0.01)
    assert 1.9 < found["volume"]["lower"] < 2  # An interval about 0.1 could reach only 1.8.
    states = {model.system.x: np.linspace(-3, 3, 61)[:, None]}
    stored = load_model("run/model.onnx").controller
    np.testing.assert_allclose(
        *graph.evaluate([stored, model.system.clip(model.controller)], states), atol=1e-12
    )
    assert main(["check", "run/certificate.json"]) == 0


def test_the_command_shows_both_volumes_and_keeps_earlier_runs(run, tmp_path):
    status, text = run({"x": "x^3 - x + 0.1"}, "--certificate", "quadratic")
    assert status == 0
    assert "Simulated length: 1.99" in text
    assert "Note: the loop settles at x = 0.101031, away from the declared equilibrium" in text
    before = (tmp_path / "runs/plant-certify/model.onnx").read_bytes()
    status, text = run({"x": "-x"}, "--out", "runs/plant-certify")
    assert (status, "already exists" in text) == (2, True)
    assert (tmp_path / "runs/plant-certify/model.onnx").read_bytes() == before


def test_an_unstable_loop_is_unknown_and_writes_nothing(run, tmp_path):
    status, found = run({"x": "y", "y": "x"}, "--out", "run", "--json")
    assert (status, found["status"], found["declared_is_unstable"]) == (3, "unknown", True)
    assert "unstable at the declared equilibrium" in found["reason"]
    assert not (tmp_path / "run").exists()


def test_a_requirement_to_settle_closely_fails_a_loop_that_does_not(run):
    more = "[require]\nsettle = { x = 0.1 }"
    assert run({"x": "0.25 - x"}, "--certificate", "quadratic", more=more)[0] == 1
    assert run({"x": "0.05 - x"}, "--certificate", "quadratic", more=more)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "more", "words"),
    [
        ((), INPUT, "needs a policy"),
        (("missing.onnx",), INPUT, "missing.onnx"),
        (("--eps", "z=0.1"), "", "one semi-axis for each of x"),
        (("--set", "hiden=8"), "", "hidden"),
        (("--set", "hidden=300,300"), "", "weights"),
        (("--resume",), "", "--out"),
    ],
)
def test_bad_input_gets_one_line(run, arguments, more, words):
    status, text = run({"x": "-x"}, *arguments, more=more)
    assert (status, words in text, text.count("\n")) == (2, True, 1)


@pytest.mark.parametrize("kind", ["quadratic", "warped", None])
def test_with_eps_a_small_limit_cycle_is_reached_but_not_called_stable(kind):
    system = plant(SMALL_CYCLE)
    assert "--eps" in certify(system=system).result.reason
    found = certify(system=system, eps=0.3, certificate=kind, settings=quick(kind, 2))
    assert found.result.claim.kind == "reaches-ball"
    assert found.result.volume.estimate > 35


def test_a_ball_that_misses_the_equilibrium_is_explained():
    found = certify(system=plant({"x": "0.25 - x"}), eps=0.1)
    assert not found.result.proved
    assert "outside the ball" in found.result.reason


@pytest.mark.parametrize(
    ("rate", "more", "claim", "length"),
    [
        ("x^2", '[time]\nmodel = "map"', "asymptotic", 2.0),
        ("x^3 - a*x", "[parameters]\na = { nominal = 1, range = [0.64, 1.2] }", "asymptotic", 1.6),
        ("x^3 - x + d", "[disturbances]\nd = [-0.171, 0.171]", "reaches-set", 1.8),
    ],
)
@pytest.mark.parametrize("kind", ["quadratic", "blended", "warped"])
def test_discrete_and_uncertain_loops_get_their_worst_case_basin(rate, more, claim, length, kind):
    found = certify(system=plant({"x": rate}, more), certificate=kind, settings=quick(kind, 4))
    assert (found.result.proved, found.result.claim.kind) == (True, claim)
    assert 0.9 * length < found.result.volume.lower <= length
    assert found.basin.volume == pytest.approx(length, rel=0.02)


def test_a_loop_too_stiff_to_simulate_still_gets_a_quadratic():
    found = certify(system=plant({"x": "0.01*(x^3 - x)", "y": "4000*(x - y)"}), settings={"rounds": 1})
    assert (found.result.proved, found.model.certificate.kind, found.basin) == (True, "quadratic", None)


def test_a_torch_module_is_certified_without_a_file():
    policy = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(policy.weight, -3.0)
    found = certify(policy, plant({"x": "x + u"}, INPUT))
    assert found.result.volume.lower == pytest.approx(2, rel=0.01)
    assert (found.ending, len(found.history)) == ("finished", 1)


def test_a_resumed_run_equals_an_unbroken_one_and_refuses_another_policy(tmp_path):
    system, options = plant({"x": "y", "y": "x + u"}, INPUT), {"certificate": "zubov", "seed": 3}
    model, other = (Model(system, graph.matmul([[-gain, -2.0]], system.x), None) for gain in (3.0, 2.0))
    settings = {"hidden": [6], "steps": 6, "rounds": 2, "enlarge": False}
    whole = certify(model, settings=settings, **options)
    certify(model, settings=settings | {"rounds": 1}, out=tmp_path, **options)
    with pytest.raises(InputError, match="another policy"):
        certify(other, settings=settings, out=tmp_path, resume=True, **options)
    resumed = certify(model, settings=settings, out=tmp_path, resume=True, **options)
    assert len(whole.history) == 2
    assert [record.level for record in resumed.history] == [record.level for record in whole.history]


def test_running_out_of_time_is_unknown():
    found = certify(system=plant(VAN_DER_POL), timeout=1e-6)
    assert (found.result.status, found.result.timed_out, found.basin) == ("unknown", True, None)


def test_resuming_refuses_a_policy_that_differs_only_between_any_samples(tmp_path):
    system = parse_system('states.x = [-1, 1]\ninputs.u = [-9, 9]\ndynamics.x = "u"')
    options = {"out": tmp_path, "certificate": "quadratic", "settings": {"rounds": 1}}
    assert certify(Model(system, -system.x, None), **options).result.proved
    bumped = graph.relu(1 - 1e6 * graph.absolute(system.x - 0.3)) - system.x
    with pytest.raises(InputError, match="another policy"):
        certify(Model(system, bumped, None), resume=True, **options)
    other = load_model(tmp_path / "model.onnx", parse_system(system.text.replace('"u"', '"u - x"')))
    save_model(other, None, tmp_path / "certificate.json", overwrite=True)
    with pytest.raises(InputError, match="another system"):
        certify(Model(system, -system.x, None), resume=True, **options)
