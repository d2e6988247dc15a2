"""A torch module is read only if it is one fixed function of its input, and is left as it was."""

import collections
import contextlib
import itertools
import random
import sys
import threading
import time
import types

import numpy as np
import pytest
import torch
from torch import nn

from certkit import graph
from certkit.errors import InputError
from certkit.onnx import torch_table
from certkit.onnx.from_torch import model_from_torch
from tests.support.onnx_files import plant

CALLS = 0
SETTINGS = types.ModuleType("settings")
SETTINGS.calls = 0


class Policy(nn.Module):
    """A linear law, then `after(self, u)`."""

    calls = 0

    def __init__(self, after=lambda self, u: u, **attributes):
        super().__init__()
        self.net, self.after = nn.Linear(2, 1), after
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.after(self, self.net(x))


class Slotted:
    __slots__ = ("calls",)

    def __init__(self):
        self.calls = 0


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def smoothed(self, u):
    if self.last is not None and self.last.shape == u.shape:
        u = 0.9 * self.last + 0.1 * u
    self.last = u.detach()
    return u


def delayed(self, u):
    self.history.append(u)
    return self.history[0] if len(self.history) > 10**6 else u


def counting(owner):
    def after(self, u):
        owner(self).calls += 1
        return u if owner(self).calls < 10**6 else -u

    return after


def counting_globally(self, u):
    global CALLS
    CALLS += 1
    return u if CALLS < 10**6 else -u


def counting_in_a_closure():
    calls = 0

    def after(self, u):
        nonlocal calls
        calls += 1
        return u if calls < 10**6 else -u

    return after


def counting_in_place(self, u):
    self.count += 1
    return u


def latched(self, u):
    self.peak = torch.maximum(self.peak, u.abs().amax() - 1e6)
    return u - self.peak


def latched_in_place(self, u):
    self.peak.data = torch.maximum(self.peak, u.abs().amax() - 1e6)
    return u - self.peak


def latched_through_data(self, u):
    self.peak.data.copy_(torch.maximum(self.peak, u.abs().amax() - 1e6))
    return u - self.peak


def latched_in_a_list(self, u):
    offset = self.peak[0]
    self.peak[0] = torch.maximum(offset, u.abs().amax() - 1e6)
    return u - offset


def once(make):
    def after(self, u):
        if self.offset is None:
            self.offset = make(u)
        return u - self.offset

    return after


def hooked():
    policy = Policy(last=None)
    policy.register_forward_hook(lambda module, inputs, u: smoothed(policy, u))
    return policy


def rare_in_numpy(self, u):
    with contextlib.suppress(Exception):
        u = torch.from_numpy(np.where(np.abs(u.numpy()) > 1e6, 0, u.numpy()))
    return u


def rare_branch(self, u):
    try:
        if u.abs().max().item() > 1e6:
            return -u
    except Exception:
        pass
    return u


def rare_unless_traced(self, u):
    if not torch.compiler.is_compiling():
        u = u.clamp(-1e6, 1e6)
    return u


REFUSED = {
    "smoothing": (lambda: Policy(smoothed, last=None), "changes 'last'"),
    "hook": (hooked, "changes 'last'"),
    "list": (lambda: Policy(delayed, history=[]), "changes 'history'"),
    "deque": (lambda: Policy(delayed, history=collections.deque(maxlen=1)), "changes 'history'"),
    "counter": (lambda: Policy(counting(lambda self: self)), "changes 'calls'"),
    "class": (lambda: Policy(counting(type)), "changes 'calls'"),
    "slots": (lambda: Policy(counting(lambda self: self.part), part=Slotted()), "changes 'calls'"),
    "python module": (lambda: Policy(counting(lambda self: SETTINGS)), "changes 'calls'"),
    "global": (lambda: Policy(counting_globally), "changes 'CALLS'"),
    "closure": (lambda: Policy(counting_in_a_closure()), "changes 'after'"),
    "array": (lambda: Policy(counting_in_place, count=np.zeros(1)), "changes 'count'"),
    "buffer": (lambda: Policy(counting_in_place, count=nn.Buffer(torch.zeros(1))), "changes 'count'"),
    "iterator": (lambda: Policy(lambda self, u: u * (next(self.k) < 10**6), k=itertools.count()), "iterator"),
    "latch": (lambda: Policy(latched, peak=torch.zeros(())), "peak"),
    "latch in place": (lambda: Policy(latched_in_place, peak=torch.zeros(())), "peak"),
    "latch through data": (lambda: Policy(latched_through_data, peak=torch.zeros(())), "peak|traced"),
    "latch in a buffer": (
        lambda: Policy(latched_through_data, peak=nn.Buffer(torch.zeros(()))),
        "peak|traced",
    ),
    "latch in a list": (lambda: Policy(latched_in_a_list, peak=[torch.zeros(())]), "peak"),
    "first input": (lambda: Policy(once(lambda u: u.mean()), offset=None), "not the same on every call"),
    "one draw": (lambda: Policy(once(lambda u: np.random.normal()), offset=None), "random"),
    "random": (lambda: Policy(lambda self, u: u + 1e-30 * random.random()), "random"),
    "rare numpy": (lambda: Policy(lambda self, u: u + (np.random.rand() < 1e-9)), "numpy.random"),
    "fresh numpy": (lambda: Policy(lambda self, u: u + (np.random.default_rng().random() < 1e-9)), "random"),
    "own numpy": (
        lambda: Policy(lambda self, u: u + (self.rng.random() < 1e-9), rng=np.random.default_rng(0)),
        "changes 'rng'",
    ),
    "torch noise": (lambda: Policy(lambda self, u: u + 1e-30 * torch.randn(1)), "random"),
    "clock": (lambda: Policy(lambda self, u: u * (time.monotonic() < 1e12)), "clock"),
    "numpy": (lambda: Policy(rare_in_numpy), "another path.*test_torch_calls.py"),
    "item": (lambda: Policy(rare_branch), "another path"),
    "is_compiling": (lambda: Policy(rare_unless_traced), "another path"),
    "one line": (
        lambda: Policy(lambda self, u: u * (1 if torch.compiler.is_compiling() else 1.01)),
        "trace gives",
    ),
    "short type": (lambda: Policy(lambda self, u: u.bfloat16().float()), "one precision"),
    "batch size": (lambda: Policy(lambda self, u: u / len(u)), "mixes the rows"),
    "dropout": (lambda: nn.Sequential(Policy(), nn.Dropout(1e-9)), r"training mode.*\.eval\(\)"),
    "batch norm": (lambda: nn.Sequential(nn.BatchNorm1d(2), Policy()), "training mode"),
    "training": (lambda: Policy(lambda self, u: u + 1e-30 * self.training), "training mode"),
    "forced dropout": (lambda: Policy(lambda self, u: nn.functional.dropout(u)).eval(), "random"),
    "lazy": (lambda: nn.LazyLinear(1), "cannot be traced"),
}


def visible_state(module):
    parts = [{key: repr(value) for key, value in vars(part).items()} for part in module.modules()]
    generators = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    return (
        parts,
        generators,
        torch.get_rng_state().tolist(),
        CALLS,
        SETTINGS.calls,
        Policy.calls,
        sys.gettrace(),
    )


@pytest.mark.parametrize(("make", "cause"), REFUSED.values(), ids=REFUSED)
def test_what_a_trace_would_drop_or_freeze_is_refused(make, cause, capfd):
    policy = make()
    before = visible_state(policy)
    with pytest.raises(InputError, match=cause) as refusal:
        model_from_torch(plant(), policy)
    assert str(refusal.value).isprintable()
    assert capfd.readouterr() == ("", "")
    assert visible_state(policy) == before


def test_a_misread_operator_is_noticed(monkeypatch):
    monkeypatch.setitem(torch_table._SAME_AS_ONNX, "sin", "Tanh")
    with pytest.raises(InputError, match="trace gives"):
        model_from_torch(plant(inputs=0), certificate=Policy(lambda self, u: (0.2 * u).sin()))


def recomputed(self, u):
    self.gain = self.net.weight @ self.net.weight.T
    return u * self.gain


def scaled_by_a_hook():
    policy = Policy(gain=3.0, lock=threading.Lock())
    policy.register_forward_hook(lambda module, inputs, u: policy.gain * u)
    return policy


def normalised():
    policy = nn.utils.weight_norm(nn.Linear(2, 1))
    policy.weight_g.data *= 2
    return policy


def deep():
    layers = [part for _ in range(6) for part in (nn.Linear(64, 64), nn.LayerNorm(64), nn.ELU())]
    return nn.Sequential(nn.Linear(2, 64), *layers, nn.Softplus(), nn.Linear(64, 1))


ACCEPTED = {
    "deep": deep,
    "cancelling": lambda: Policy(lambda self, u: 1e4 * ((u + 1e3) - 1e3).tanh()),
    "jump": lambda: Policy(lambda self, u: (u - self.net.bias).sign()),
    "single inside": lambda: Policy(lambda self, u: u.float().tanh().to(u.dtype)),
    "one row only": lambda: Policy(lambda self, u: u.view(1)),
    "fx": lambda: torch.fx.symbolic_trace(Policy()),
    "cache": lambda: Policy(once(lambda u: torch.ones(1)), offset=None),
    "recomputed": lambda: Policy(recomputed),
    "hook": scaled_by_a_hook,
    "weight norm": normalised,
    "dropout": lambda: nn.Sequential(Policy(), nn.Dropout()).eval(),
}


def assert_read(policy, system, observe=lambda states: states):
    before = visible_state(policy)
    controller = model_from_torch(system, policy).controller
    assert visible_state(policy) == before
    states = np.random.default_rng(1).uniform(-2, 2, (8, 2))
    rows = torch.tensor(observe(states), dtype=next(policy.parameters()).dtype)
    expected = [policy(row[None]).item() for row in rows]
    assert graph.evaluate([controller], {system.x: states})[0][:, 0] == pytest.approx(expected, 1e-2, 1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("make", ACCEPTED.values(), ids=ACCEPTED)
def test_good_modules_are_read(make, dtype):
    assert_read(make().to(dtype), plant())


def test_an_exported_module_is_read():
    policy = Policy()
    exported = torch.export.export(policy, (torch.zeros(1, 2),)).module()
    assert model_from_torch(plant(), exported).controller is model_from_torch(plant(), policy).controller


class Acting(nn.Module):
    def __init__(self, agent, deterministic):
        super().__init__()
        self.agent, self.policy, self.deterministic = agent, agent.policy, deterministic

    def forward(self, x):
        action = self.policy(x, deterministic=self.deterministic)
        return action[0] if isinstance(action, tuple) else action


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("TD3", {}), ("SAC", {}), ("SAC", {"use_sde": True}), ("PPO", {}), ("PPO", {"use_sde": True})],
)
def test_stable_baselines3_policies_are_read_unless_they_explore(algorithm, options):
    library = pytest.importorskip("stable_baselines3")
    agent = getattr(library, algorithm)(
        "MlpPolicy", "Pendulum-v1", seed=0, device="cpu", policy_kwargs={"net_arch": [8]}, **options
    )
    system = plant(policy='observation = ["cos(x0)", "sin(x0)", "x1"]')
    assert_read(Acting(agent, True), system, lambda x: np.c_[np.cos(x[:, 0]), np.sin(x[:, 0]), x[:, 1]])
    if algorithm != "TD3":
        with pytest.raises(InputError, match="random"):
            model_from_torch(system, Acting(agent, False))
