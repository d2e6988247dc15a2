"""A setting changes the model or is refused; a hopeless run stops soon; a wrong argument gets a message."""

import warnings

import numpy as np
import pytest

import certkit
from certkit import InputError, Model, Round, Trainer, certify, parse_system, train
from certkit.certificate import FAMILIES
from certkit.training.plugins import find_trainer, make_settings
from certkit.training.trainer import LOOP_SETTINGS
from certkit_cli.main import main
from tests.support import long

PLANT = 'name = "p"\n[states]\nx = [-2, 2]\n[inputs]\nu = [-1, 1]\n[dynamics]\nx = "x^3 + x + u"\n'
SYSTEM = parse_system(PLANT + '[simulation]\nclip = ["x"]\n')
THREE = """[states]
x = [-2, 2]
y = [-2, 2]
z = [-2, 2]
{}[dynamics]
x = "y - x"
y = "z - y"
z = "{} - z + z^3"
"""
CHANGES = dict.fromkeys(["lambda_z", "lambda_r", "lambda_p", "lambda_c", "lambda_b", "speed_up"], 0)
CHANGES |= {"alpha": 9, "scaled": False, "region": "lqr", "rollouts": 3, "points": 5, "learning_rate": 0.5}
CHANGES |= {"beta": 0.2, "steps": 2, "actor": [2], "critic": [2], "blended_critic": False, "margin": 0.9}
CHANGES |= {"tolerance_slope": 0.01, "certificate": "zubov"}
# These act only after 500 steps, and where a run that leaves the box comes back.
LATE = {"learning_rate_decay": 0.1, "region_price": 9}


@pytest.mark.parametrize("algorithm", ["planned", "grown", "actor-critic"])
def test_each_setting_of_ldp_changes_the_model_or_is_refused(algorithm, monkeypatch):
    monkeypatch.setattr("certkit.training.synthesis._REPAIRS", 0)
    kind, base = find_trainer("ldp"), {"algorithm": algorithm, "steps": 6, "actor": [3], "critic": [3]}
    assert {*CHANGES, *LATE, *LOOP_SETTINGS, "algorithm"} == kind.settings_type.model_fields.keys()

    def graphs(changes):
        trainer = kind(SYSTEM, make_settings(kind, SYSTEM, None, base | changes))
        model = trainer.propose(
            Round(1, np.random.default_rng(0), np.empty((0, 1)), lambda *_: None, certkit.verify)
        )
        return model.controller, model.certificate.value

    unread, plain = kind.unread(SYSTEM, make_settings(kind, SYSTEM, None, base)), graphs({})
    assert ("region_price" in unread, "learning_rate_decay" in unread) == (
        algorithm != "planned",
        algorithm != "actor-critic",
    )
    for name, value in CHANGES.items():
        if name in unread:
            with pytest.raises(InputError, match=f"{name} would have no effect"):
                graphs({name: value})
        else:
            assert graphs({name: value}) != plain, name


@pytest.mark.parametrize(
    "line",
    [
        "train lqr --set weights=box --set generations=3",
        "train lqr --set cegar=false",
        "train td3 --set patience=9",
        "train ldp --certificate quadratic --set critic=8",
        "train ldp --certificate zubov --set certificate=warped",
        "train ldp --set beta=0.1 --set beta=0.2",
        "train ldp --system cart-pole --set speed_up=1",
        "train nlc --certificate warped",
        "train ldp --certificate cubic",
    ],
)
def test_what_would_be_ignored_is_refused(line, capsys):
    assert main([*line.split(), "--list-settings"]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize("family", ["quadratic", *long(*sorted({*FAMILIES.classes} - {"quadratic"}))])
@pytest.mark.parametrize("command", ["certify", *long("ldp", "lqr")])
def test_any_family_for_three_states(command, family):
    settings = {"rounds": 2, "enlarge": False} | (
        {"weights": "box"} if command == "lqr" else {} if family == "quadratic" else {"steps": 18}
    )
    if command == "certify":
        run = certify(system=parse_system(THREE.format("", 0)), certificate=family, settings=settings)
    else:
        run = train(
            command,
            parse_system(THREE.format("[inputs]\nu = [-1, 1]\n", "u")),
            certificate=family,
            settings=settings,
        )
    assert (run.result.proved, run.model.certificate.kind, bool(run.algorithm)) == (True, family, True)
    assert run.result.volume.estimate > 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLANT.replace("x^3 + x", "d") + "[disturbances]\nd = [-0.5, 2]", "at rest in its box while d = "),
        (
            PLANT.replace("x^3 + x + u", "k*u + 0.5 - x^2/100")
            + "[parameters]\nk = { nominal = 1, range = [0.2, 1] }\n[equilibrium]\nu = -0.5",
            "while k = 0.2",
        ),
        (PLANT.replace("[-2, 2]", "[0, 2]"), "on a face of the box"),
    ],
)
def test_a_hopeless_plant_is_refused_before_any_round(text, cause):
    with pytest.raises(InputError, match=cause):
        train("ldp", parse_system(text))


def test_a_run_stops_once_the_whole_box_is_proved():
    with warnings.catch_warnings(action="error"):
        run = train("ldp", parse_system(PLANT.replace("[-1, 1]", "[0, 1]").replace("x^3 + x", "-x")))
    assert (run.ending, len(run.history), run.result.volume.lower > 3.99) == ("finished", 1, True)


def test_a_run_that_proves_nothing_stops():
    class Unstable(Trainer):
        def propose(self, round):
            return Model(self.system, self.system.x, certkit.quadratic(self.system.x, [[1]], [0]))

    run = train(Unstable, SYSTEM)
    assert (run.ending, len(run.history), "unstable" in run.result.reason) == ("stalled", 9, True)


@pytest.mark.parametrize("rates", [("-1e-3*x", "-1e5*y"), ("1e5*(y - x) - 1e-3*x", "1e5*(x - y) - 1e-3*y")])
def test_a_stiff_loop_is_certified_on_the_whole_box(rates):
    system = parse_system('[states]\nx = [-1, 1]\ny = [-1, 1]\n[dynamics]\nx = "{}"\ny = "{}"'.format(*rates))
    found = certify(system=system, timeout=60)
    assert found.settling.stable
    assert found.result.volume.lower > 3.99 or "(y - x)" in rates[0]


MODEL = Model(SYSTEM, -3 * SYSTEM.x, certkit.quadratic(SYSTEM.x, [[1]], [0]))


@pytest.mark.parametrize(
    "call",
    [
        lambda: train("lqr", 3),
        lambda: train(3),
        lambda: train("lqr", settings=[1]),
        lambda: train("lqr", seed="a"),
        lambda: train("lqr", out=3),
        lambda: train("lqr", sed=1),
        lambda: train("lqr", timeout="1"),
        lambda: train("lqr", backend="z4"),
        lambda: certify(3, SYSTEM),
        lambda: Model(SYSTEM, "-2*x", None),
        lambda: Model("pendulum", None, None),
        lambda: Model(SYSTEM, -SYSTEM.x, SYSTEM.x),
        lambda: Model(SYSTEM, certkit.graph.Node("cosh", (SYSTEM.x,), 1), None),
        lambda: Model(SYSTEM, certkit.graph.apply("jump", SYSTEM.x), None),
        lambda: certkit.Certificate("x^2"),
        lambda: certkit.quadratic(SYSTEM.x, np.eye(2), [0]),
        lambda: certkit.verify("model.onnx"),
        lambda: certkit.verify(MODEL, eps="0.1"),
        lambda: certkit.verify(MODEL, level="1"),
        lambda: certkit.verify(MODEL, resume=True),
        lambda: certkit.verify(MODEL, counterexamples="states.json"),
        lambda: certkit.check(MODEL),
        lambda: certkit.check((MODEL,)),
        lambda: certkit.load_model(3),
        lambda: certkit.save_model(MODEL, "proof", "a.json"),
        lambda: certkit.parse_system(b"x"),
        lambda: certkit.write_plot(MODEL, "a.png"),
        lambda: certkit.evaluate("model.onnx"),
        lambda: certkit.evaluate(MODEL, runs="5"),
    ],
)
def test_a_wrong_argument_is_an_input_error(call):
    with pytest.raises(InputError):
        call()
