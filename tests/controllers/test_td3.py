import subprocess
import sys

import numpy as np
import pytest
import torch

from certkit import graph
from certkit.certificate.blend import Blend
from certkit.errors import InputError
from certkit.evaluation import choose_protocol, evaluate
from certkit.load import load_model
from certkit.model import Model
from certkit.system.load import load_system, parse_system
from certkit.training.linear import linearise
from certkit.training.loop import train
from certkit.verification import verify
from certkit_controllers.las_td3.discounted import discounted_lqr, task_weights

pytest.importorskip("stable_baselines3")

PENDULUM = choose_protocol(load_system("pendulum"))
# Unstable, and centred on zero in neither its state nor its input.
SHIFTED = parse_system("""
states = { x = [8, 13] }
inputs = { u = [-1, 7] }
dynamics = { x = "0.5*(x - 10) + u - 2" }
equilibrium = { x = 10, u = 2 }
cost = { running = "(x - 10)^2 + 0.01*(u - 2)^2" }
simulation = { step = 0.1, steps = 60, clip = ["x"] }
""")
SMALL = {"hidden": [16, 16], "updates": 800, "batch": 64, "gamma": 0.9, "n_steps": 2, "episode_steps": 20}
SMALL |= {"learning_rate": 0.003, "tau": 0.05, "checks": 2}


def scores(**models):
    return evaluate(models, runs=1, episodes=96).scores


def test_td3_learns_a_small_task_and_says_that_it_has_no_certificate(tmp_path):
    run = train("td3", SHIFTED, settings=SMALL, out=tmp_path)
    assert not run.result.proved
    assert "no certificate" in run.result.reason
    lqr = discounted_lqr(choose_protocol(SHIFTED), 0.999).regulator.controller
    learnt, best = scores(a=load_model(tmp_path / "model.onnx"), b=Model(SHIFTED, lqr, None))
    assert learnt.mean("cost") < 1.2 * best.mean("cost")


def test_las_td3_converges_exactly_and_is_proved():
    run = train("las-td3", SHIFTED, settings=SMALL)
    assert run.result.proved
    assert run.result.claim.kind == "asymptotic"
    assert scores(a=run.model)[0].mean("convergence_rate") == 1


def test_a_seed_fixes_the_policy():
    tiny = SMALL | {"updates": 16}
    first, again, other = (train("td3", SHIFTED, settings=tiny, seed=k).model.controller for k in (1, 1, 2))
    assert first is again is not other


def test_the_blends_in_training_are_the_equations_and_the_exported_policy():
    from certkit.evaluation.environment import action_to_input
    from certkit_controllers.td3 import Td3Settings
    from certkit_controllers.td3.agent import Agent

    protocol = choose_protocol(SHIFTED)
    local, agent = discounted_lqr(protocol, 0.9), Agent(protocol, Td3Settings(**SMALL))
    blend = Blend(SHIFTED.x, SHIFTED.equilibrium_state, local.regulator.matrix, 2.0, 0.7)

    def policy(learnt):
        return blend.policy(SHIFTED.clip(local.regulator.controller), learnt)

    learner = agent._learner(0, policy, lambda learnt: blend.critic(local.action_value, learnt))
    plain = agent._learner(0, None, None)
    states, actions = np.linspace(8, 13, 11)[:, None], np.linspace(-1, 1, 11)[:, None]
    exported = policy(action_to_input(SHIFTED, agent._actor_graph(learner)))
    values = {SHIFTED.x: states, SHIFTED.u: 3 + 4 * actions}
    inputs, nu, local_cost = graph.evaluate([exported, blend.nu, local.action_value], values)
    np.testing.assert_allclose(learner.predict(states, deterministic=True)[0], (inputs - 3) / 4, atol=1e-5)

    batch = torch.tensor(states).float(), torch.tensor(actions).float()
    share, local_value = np.tanh(np.arctanh(0.7) * nu**1.5), -local_cost / learner.critic.heads.unit
    with torch.no_grad():
        for blended, learnt in zip(learner.critic(*batch), plain.critic(*batch), strict=True):
            np.testing.assert_allclose(
                blended, local_value + share * (learnt.numpy() - local_value), atol=1e-6
            )
        np.testing.assert_allclose(learner.critic.q1_forward(*batch), learner.critic(*batch)[0])


def test_the_local_part_solves_the_discounted_bellman_equation_with_the_task_weights():
    Q, R = task_weights(PENDULUM)
    np.testing.assert_allclose([*Q.flat, *R.flat], [1, 0, 0, 0.1, 0.001], atol=1e-9)
    local = discounted_lqr(PENDULUM, 0.99)
    system, gain = local.regulator.system, local.regulator.gain
    plant, start, first = linearise(system), np.array([0.3, -0.2]), np.array([0.5])
    x, u, total = start, first, 0.0
    for step in range(3000):
        total += 0.99**step * (x @ Q @ x + u @ R @ u)
        x = plant.A @ x + plant.B @ u
        u = -gain @ x
    assert graph.evaluate([local.action_value], {system.x: start, system.u: first})[0] == pytest.approx(
        [total]
    )
    result = verify(local.regulator.model)
    assert (result.claim.kind, result.to_dict()["time_model"]) == ("asymptotic", "rk4")


def test_a_discounted_gain_that_does_not_stabilise_is_refused():
    with pytest.raises(InputError, match="does not stabilise"):
        discounted_lqr(PENDULUM, 0.9, [1, 1], [1000])


def test_a_missing_extra_is_named(tmp_path):
    program = (
        "import sys; sys.modules['stable_baselines3'] = sys.modules['gymnasium'] = None\n"
        "from certkit_cli.main import main; sys.exit(main(['train', 'td3']))"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert ".[rl]" in done.stderr
    assert not list(tmp_path.iterdir())
