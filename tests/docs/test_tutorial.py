"""Follows docs/tutorial.md: saves its files, runs its commands, and tries the result in Gymnasium."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from certkit import graph, load_model, model_from_torch, parse_system
from certkit_cli.main import main
from tests.support import ROOT

gym = pytest.importorskip("gymnasium")
sb3 = pytest.importorskip("stable_baselines3")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")

TEXT = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"Save this as `(\S+)`.*?```\w+\n(.*?)```", TEXT, re.DOTALL))
SYSTEM = parse_system(FILES["pendulum.toml"])
STATES = np.random.default_rng(0).uniform(*SYSTEM.box.T, (200, 2))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, contents in FILES.items():
        Path(name).write_text(contents, encoding="utf-8")
    yield
    sys.modules.pop("export_policy", None)


def at(node, states):
    return graph.evaluate([node], {SYSTEM.x: states})[0]


def pendulums(states):
    """Gymnasium's environment in each state, and what they show."""
    envs = [gym.make("Pendulum-v1").unwrapped for _ in states]
    for env, state in zip(envs, states, strict=True):
        env.state = state.copy()
    return envs, np.array([env._get_obs() for env in envs])


def step(envs, actions):
    observations = [env.step(action)[0] for env, action in zip(envs, actions, strict=True)]
    return np.array([env.state for env in envs]), np.array(observations)


def starts_in(value, level):
    """States from all over the region, and from just inside its edge."""
    states = np.random.default_rng(1).uniform(*SYSTEM.box.T, (200_000, 2))
    within = at(value, states)[:, 0] <= level
    inner, outer = states[within][:150], states[~within][:150]
    edge = inner
    for _ in range(14):
        middle = (edge + outer) / 2
        inside = at(value, middle) <= level
        edge, outer = np.where(inside, middle, edge), np.where(inside, outer, middle)
    return np.vstack([inner, edge])


def test_the_system_file_is_the_environments_step():
    torques = np.random.default_rng(1).uniform(-3, 3, (len(STATES), 1))
    envs, observations = pendulums(STATES)
    np.testing.assert_allclose(at(SYSTEM.policy.observation, STATES), observations, atol=1e-6)
    torque = graph.variable("torque", 1)
    (ours,) = graph.evaluate([SYSTEM.closed_loop(torque)], {SYSTEM.x: STATES, torque: torques})
    assert (np.abs(ours[:, 1]) == 8).any()
    np.testing.assert_allclose(ours, step(envs, torques)[0], atol=1e-12)


def test_no_start_in_the_proved_region_falls_in_the_environment(folder, capsys):
    lines = "".join(re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL)).splitlines()
    printed = {}
    for program, *arguments in map(shlex.split, lines):
        if program == "python":
            agent = runpy.run_path(arguments[0], run_name="__main__")["agent"]
        else:
            assert program == "certkit"
            assert main(arguments) == 0
            printed[arguments[0]] = capsys.readouterr().out
    assert list(printed) == ["certify", "check", "verify"]
    assert Path("region.png").stat().st_size > 0
    claim = json.loads(Path("run/certificate.json").read_text())["claim"]
    assert claim["kind"] == "asymptotic"

    model = load_model("run/certificate.json")
    value, level = model.certificate.value, claim["level"]
    corners = np.vstack(model.claim.cells.boxes)
    states = np.vstack([starts_in(value, level), np.random.default_rng(2).permutation(corners)[:300]])
    assert len(states) == 600
    assert ((np.cos(states[:, 0]) < -0.5) & (np.abs(states[:, 1]) < 3)).any(), "some must swing up"
    envs, observations = pendulums(states)
    (written,) = onnxruntime.InferenceSession("run/model.onnx").run(["u"], {"x": states.astype(np.float32)})
    np.testing.assert_allclose(written, agent.predict(observations, deterministic=True)[0], atol=1e-4)
    for _ in range(400):
        expected = at(model.system.closed_loop(model.controller), states)
        states, observations = step(envs, agent.predict(observations, deterministic=True)[0])
        np.testing.assert_allclose(states, expected, atol=1e-4)
        assert at(value, states[:300]).max() <= level + 1e-5
    assert np.abs(SYSTEM.domain.difference(states, np.array(model.claim.centre))).max() < 0.05
    assert np.cos(model.claim.centre[0]) > 0.9


SQUASHED = {"use_sde": True, "policy_kwargs": {"squash_output": True}}


@pytest.mark.parametrize(
    ("algorithm", "options", "normalized"),
    [
        *((name, {}, False) for name in ("PPO", "A2C", "SAC", "TD3", "DDPG")),
        *((name, {"use_sde": True}, False) for name in ("PPO", "A2C", "SAC")),
        *((name, SQUASHED, False) for name in ("PPO", "A2C")),
        *((name, {}, True) for name in ("PPO", "SAC", "TD3")),
        ("PPO", SQUASHED, True),
    ],
)
def test_the_export_is_predict(algorithm, options, normalized, folder):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    # Lopsided limits show an offset that is lost, and large weights reach both of them.
    low, high = np.float32([-0.5]), np.float32([1.5])
    env = DummyVecEnv([lambda: gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), low, high)])
    env = VecNormalize(env, clip_obs=1.5) if normalized else env
    sizes = {"net_arch": [8], **options.get("policy_kwargs", {})}
    agent = getattr(sb3, algorithm)(
        "MlpPolicy", env, seed=0, device="cpu", **options | {"policy_kwargs": sizes}
    )
    random = np.random.default_rng(0)
    for weights in agent.policy.parameters():
        weights.data = weights.new_tensor(random.normal(0, 0.5, weights.shape) * (weights.ndim > 1))
    observations = pendulums(STATES)[1]
    if normalized:
        env.obs_rms.update(observations[:20])
        observations = env.normalize_obs(observations)
        agent.save("agent")
        env.save("statistics")
        agent = type(agent).load("agent", env=VecNormalize.load("statistics", env.venv), device="cpu")
    expected = agent.predict(observations, deterministic=True)[0]
    assert np.ptp(expected) > 0.1

    recipe = runpy.run_path("export_policy.py")
    recipe["export"](agent, "policy.onnx")
    for model in (load_model("policy.onnx", SYSTEM), model_from_torch(SYSTEM, recipe["Predict"](agent))):
        np.testing.assert_allclose(at(model.controller, STATES), expected, atol=2e-5)
