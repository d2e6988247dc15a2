"""Each trainer must really learn: regions are compared with the LQR's."""

import json

import numpy as np
import onnxruntime
import pytest
import scipy.integrate

from certkit import InputError, Round, evaluate, graph, load_system, parse_system, train
from certkit.graph.compiled.function import Function
from certkit.training.history import RoundRecord
from certkit.training.linear import linearise
from certkit.training.plugins import find_trainer, make_settings
from certkit_cli.main import main
from certkit_controllers.ldp import Ldp
from tests.support import ROOT

PLANTS = ROOT / "benchmarks" / "plants"
PENDULUM = load_system("pendulum")
LQR_AREA = 16.9


def slope_at_rest(system, controller):
    return graph.evaluate([graph.jacobian(controller, system.x)], {system.x: system.equilibrium_state})[0]


def test_the_lqr_of_the_thesis():
    result = train("lqr", preset="paper").result
    assert slope_at_rest(PENDULUM, result.model.controller) == pytest.approx([-1.97725, -0.97624], rel=1e-5)
    assert result.level == pytest.approx(1.1527, abs=1e-4)
    assert result.volume.estimate == pytest.approx(LQR_AREA, abs=0.1)


def test_the_search_beats_fixed_weights():
    def volume(**settings):
        return train("lqr", settings=settings | {"enlarge": False}).result.volume

    assert volume(rounds=1).lower > max(volume(weights=weights).estimate for weights in ("box", "identity"))


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    return train("ldp", out=tmp_path_factory.mktemp("ldp"))


def test_the_default_ldp_proves_most_of_the_box_and_is_cheap(default_run):
    assert default_run.result.claim.kind == "asymptotic"
    assert 88 < default_run.result.volume.lower < 95.1
    scores = evaluate({"ldp": default_run.model, "lqr": train("lqr", preset="paper").model}, runs=5)
    assert scores["ldp"].mean("convergence_rate") == 1
    assert scores["ldp"].mean("steps") < 700
    assert scores["ldp"].mean("cost") < 0.9 * scores["lqr"].mean("cost")


def test_the_written_model_stands_alone(default_run, capsys):
    path, model = str(default_run.folder / "model.onnx"), default_run.model
    assert main(["verify", path, "--eps", "0.25", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["level"] == pytest.approx(default_run.result.level, abs=1e-3)
    session, states = onnxruntime.InferenceSession(path), np.random.default_rng(0).uniform(-3, 3, (100, 2))
    given = session.get_inputs()[0]
    theirs = session.run(
        ["u", "V"], {given.name: states.astype(np.float32 if "float" in given.type else float)}
    )
    ours = graph.evaluate([model.controller, model.certificate.value], {model.system.x: states})
    np.testing.assert_allclose(theirs, ours, atol=1e-4)


@pytest.mark.parametrize(
    ("preset", "changes"), [(None, {"algorithm": "planned"}), (None, {"algorithm": "grown"}), ("paper", {})]
)
def test_the_dual_policy_has_the_linearisation_of_its_lqr_whatever_the_weights(preset, changes):
    kind, rng = find_trainer("ldp"), np.random.default_rng(0)
    trainer = kind(PENDULUM, make_settings(kind, PENDULUM, preset, changes | {"steps": 6}))
    prove = lambda model: train("lqr", preset="paper").result  # noqa: E731
    trained = trainer.propose(Round(1, rng, np.empty((0, 2)), lambda *_: None, prove))
    gain, state = -slope_at_rest(PENDULUM, trained.controller), trainer.state()
    assert linearise(PENDULUM).poles(gain[None]).real.max() < 0
    for scale in (0, 1, 100):
        weights = {
            name: scale * rng.normal(size=value.shape) for name, value in state.items() if "actor" in name
        }
        assert weights
        trainer.restore(state | weights)
        controller = getattr(trainer.active, "engine", trainer.active).model.controller
        assert -slope_at_rest(PENDULUM, controller) == pytest.approx(gain, rel=1e-12)


@pytest.mark.parametrize(
    ("method", "preset"),
    [*(pytest.param(each, "paper", marks=pytest.mark.long) for each in ("ldp", "lac")), ("nlc", None)],
)
def test_the_methods_of_the_thesis_learn_more_than_the_lqr(method, preset):
    result = train(method, preset=preset, settings={"rounds": 3, "enlarge": False}).result
    assert result.proved
    assert result.volume.lower > 2 * LQR_AREA


@pytest.mark.parametrize("plant", ["predator-prey", "levitation"])
@pytest.mark.long
def test_other_plants_need_no_tuning(plant):
    path = PLANTS / f"{plant}.toml"
    settings = {"rounds": 1, "enlarge": False}
    lqr, ldp = (train(method, path, settings=settings).result for method in ("lqr", "ldp"))
    assert ldp.claim.kind == "asymptotic"
    assert ldp.volume.lower > 2 * lqr.volume.estimate


@pytest.mark.parametrize(
    ("method", "settings"),
    [("ldp", {"algorithm": "planned"}), ("ldp", {"algorithm": "grown"}), ("lac", {}), ("nlc", {})],
)
def test_a_seed_repeats_its_weights_even_across_a_resume(method, settings, tmp_path):
    def weights(folder, rounds, **options):
        changes = settings | {"steps": 6, "rounds": rounds, "enlarge": False}
        train(method, "double-integrator", settings=changes, out=tmp_path / folder, **options)
        with np.load(tmp_path / folder / "checkpoint.npz") as arrays:
            return np.concatenate([arrays[name] for name in sorted(arrays) if name.startswith("critic.")])

    whole = weights("whole", 2)
    assert not np.array_equal(weights("halves", 1), whole)
    assert np.array_equal(weights("halves", 2, resume=True), whole)
    assert not np.array_equal(weights("other", 2, seed=1), whole)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [([0.2, None, 0.3], "first"), ([0.2, None, 0.3, 0.5], "second"), ([0.2, 0.91, 0.3, 0.5, 0.1], "first")],
)
def test_growth_takes_over_only_from_a_plan_that_keeps_failing(levels, expected):
    class Named(str):
        def propose(self, round):
            return self

    history = tuple(RoundRecord(k, "proved", "asymptotic", level, 1.0, 0.0) for k, level in enumerate(levels))
    round = Round(len(levels) + 1, None, None, None, None, history)
    trainer = Ldp(PENDULUM, Ldp.settings_type())
    trainer._trainers = [Named("first"), Named("second")]
    assert trainer.propose(round) == expected


@pytest.mark.long
def test_robust_training_holds_in_simulation_at_the_corners_and_between():
    result = train("ldp", PLANTS / "pendulum-uncertain.toml", settings={"rounds": 3, "enlarge": False}).result
    assert result.claim.kind == "asymptotic"
    assert result.volume.lower > 70
    model, system, rng = result.model, result.model.system, np.random.default_rng(0)
    value = Function([system.x], [model.certificate.value])
    flow = Function([system.x, system.w], [system.closed_loop(model.controller)])
    states = rng.uniform(*system.box.T, (400, 2))
    states = states[value(states)[:, 0] <= result.level]
    shares = np.where(
        np.arange(len(states))[:, None] % 2,
        rng.uniform(-1, 1, (len(states), 3)),
        rng.choice([-1, 1], (len(states), 3)),
    )
    parameters = [0.15, 0.5, 0.1] * (1 + 0.1 * shares)
    paths = scipy.integrate.solve_ivp(
        lambda _, flat: flow(np.hstack([flat.reshape(-1, 2), parameters])).ravel(),
        (0, 15),
        states.ravel(),
        rtol=1e-7,
        atol=1e-9,
    ).y.T.reshape(-1, len(states), 2)
    assert (np.abs(paths) <= system.box[:, 1]).all()
    assert np.abs(paths[-1]).max() < 1e-3


def test_training_against_a_disturbance_gives_a_small_final_set():
    result = train("ldp", PLANTS / "pendulum-disturbed.toml", settings={"enlarge": False}).result
    assert result.claim.kind == "reaches-set"
    assert result.volume.lower > 70
    assert np.abs(result.final_extent[0]).max() < 0.1


@pytest.mark.parametrize("algorithm", ["planned", "grown"])
def test_a_sampled_loop_is_trained_and_proved_in_discrete_time(algorithm):
    system = parse_system(
        PENDULUM.text.partition("# For eval")[0] + '[time]\nmodel = "euler"\nsample_time = 0.01\n'
    )
    result = train("ldp", system, settings={"rounds": 2, "algorithm": algorithm, "enlarge": False}).result
    assert result.claim.kind == "asymptotic"
    assert result.volume.lower > 70


@pytest.mark.parametrize("method", ["lqr", "ldp", "lac", "nlc"])
@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        (("x", "u"), r"not stabilisable.* mostly in x"),
        (("y", "u + x - 0.5 + 3"), r"is not one.*nearest true one is x = -2"),
    ],
)
def test_a_plant_that_cannot_be_held_is_refused(method, rates, cause):
    text = 'name = "p"\n[states]\nx = [-4, 4]\ny = [-1, 1]\n[inputs]\nu = [-1, 1]\n'
    text += '[dynamics]\nx = "{}"\ny = "{}"'
    with pytest.raises(InputError, match=cause):
        train(method, parse_system(text.format(*rates)))
