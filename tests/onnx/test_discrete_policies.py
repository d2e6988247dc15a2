"""Policies with discrete actions, from torch and Stable-Baselines3 to the files that certkit writes."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

from certkit import graph
from certkit.errors import InputError
from certkit.graph.jumps import cases_of
from certkit.load import load_model
from certkit.onnx import argmax
from certkit.onnx.from_torch import model_from_torch
from certkit.onnx.model_file import read_model
from certkit_cli.main import main
from tests.support.onnx_files import plant, run_onnxruntime

POINTS = np.random.default_rng(0).uniform(-2, 2, (200, 2)).astype(np.float32)
ACTIONS = torch.tensor([[1000.0, 1], [0, 2], [0.1, 3]])


class Policy(nn.Module):
    def __init__(self, choose, net=None):
        super().__init__()
        torch.manual_seed(0)
        self.choose, self.net = choose, net or nn.Linear(2, 3, bias=False)

    def forward(self, x):
        return self.choose(self.net, x)


def values(model):
    return graph.evaluate([model.controller], {model.system.x: POINTS.astype(float)})[0]


def exported(module, path):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, (torch.zeros(1, 2),), path, dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "N"}}
        )
    return path


@pytest.mark.parametrize(
    "choose",
    [
        lambda net, x: net(x).argmax(1),
        lambda net, x: net(x).argmin(-1, keepdim=True).int().float(),
        lambda net, x: net(x).max(1).indices.view(-1, 1),
        lambda net, x: 2 * net(x).log_softmax(1).argmax(1).unsqueeze(1) - 1,
        lambda net, x: 0.5 * net(x).argmax(1) - 1,
        lambda net, x: ACTIONS[net(x).softmax(1).argmax(1)],
        lambda net, x: ACTIONS.index_select(0, 2 - net(x).argmax(1)),
        lambda net, x: nn.functional.embedding(net(x).argmax(1), ACTIONS),
    ],
)
def test_a_module_and_its_export_agree_with_torch(tmp_path, choose):
    module = Policy(choose).eval()
    expected = module(torch.tensor(POINTS)).detach().numpy().reshape(len(POINTS), -1)
    system = plant(inputs=expected.shape[1])
    for model in (
        model_from_torch(system, module),
        read_model(exported(module, tmp_path / "p.onnx"), system),
    ):
        np.testing.assert_array_equal(values(model), expected)
        assert len(cases_of([model.controller])) == 3


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda net, x: (net(x).argmax(1) == 1).float(), "not supported on the index"),
        (lambda net, x: net(x).gather(1, net(x).argmax(1, keepdim=True)), "not supported on the index"),
        (lambda net, x: (net(x).argmax(1).to(torch.int8) * 100).float(), "overflows"),
        (lambda net, x: net(x).argmax(), "mixes the rows"),
    ],
)
def test_refused_modules(choose, message):
    with pytest.raises(InputError, match=message):
        model_from_torch(plant(), Policy(choose))


def test_calls_of_the_module_allow_ties_and_catch_a_wrong_index(monkeypatch):
    model_from_torch(plant(inputs=2), Policy(lambda net, x: ACTIONS[(1e-9 * net(x)).softmax(1).argmax(1)]))
    right = argmax._index
    monkeypatch.setattr(argmax, "_index", lambda row, largest, last: right(row[:2], largest, last))
    with pytest.raises(InputError, match="where its trace gives"):
        model_from_torch(plant(), Policy(lambda net, x: net(x).softmax(1).argmax(1)))


@pytest.mark.parametrize(("method", "options"), [("PPO", [3]), ("DQN", [3]), ("PPO", [2, 3])])
def test_stable_baselines3(tmp_path, method, options):
    library, gym = pytest.importorskip("stable_baselines3"), pytest.importorskip("gymnasium")
    env = gym.Env()
    env.observation_space = gym.spaces.Box(-2, 2, (2,))
    env.action_space = gym.spaces.MultiDiscrete(options) if options[1:] else gym.spaces.Discrete(*options)
    agent = getattr(library, method)("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, seed=1, device="cpu")
    module = Policy(lambda net, x: net._predict(x, deterministic=True), agent.policy).eval()
    expected = agent.predict(POINTS, deterministic=True)[0].reshape(len(POINTS), -1)
    assert len(np.unique(expected)) > 1
    system = plant(inputs=len(options))
    for model in (
        model_from_torch(system, module),
        read_model(exported(module, tmp_path / "p.onnx"), system),
    ):
        np.testing.assert_array_equal(values(model), expected)
        assert len(cases_of([model.controller])) == np.prod(options)
        assert not {"exp", "sigmoid", "softplus"} & {
            node.op for node in graph.topological([model.controller])
        }


SYSTEM = """
name = "switched"
[states]
a = [-2, 2]
b = [-2, 2]
[inputs]
u = [-2000, 2000]
[dynamics]
a = "b"
b = "u"
[time]
model = "euler"
sample_time = 0.1
[policy]
action = ["10*y[0] - 10"]
"""


@pytest.mark.parametrize("to", ["onnx", "json"])
@pytest.mark.parametrize(
    "choose", [lambda net, x: net(x).argmax(1), lambda net, x: ACTIONS[net(x).argmin(1)] / 8]
)
def test_export_gives_back_the_same_controller(tmp_path, to, choose):
    (system := tmp_path / "system.toml").write_text(SYSTEM)
    source, out = exported(Policy(choose).eval(), tmp_path / "policy.onnx"), tmp_path / f"wired.{to}"
    assert main(["export", str(source), "--system", str(system), "--to", to, "--out", str(out)]) == 0
    first, second = read_model(source, system), load_model(out)
    assert second.controller in (first.controller, first.system.clip(first.controller))
    if to == "onnx":
        np.testing.assert_allclose(run_onnxruntime(out, POINTS)[0], values(first), rtol=1e-6)
