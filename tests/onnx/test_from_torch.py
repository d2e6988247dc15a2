import numpy as np
import pytest
import torch
from torch import nn

from certkit import graph
from certkit.errors import InputError
from certkit.onnx.from_torch import model_from_torch
from tests.support.onnx_files import plant

FIRST = (torch.tensor([0]),)


class Wrapped(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.net = function, nn.Sequential(*layers)

    def forward(self, x):
        return self.function(self.net, x)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same(module, node, system):
    points = np.random.default_rng(0).uniform(-2, 2, (32, 2))
    expected = module.double().eval()(torch.tensor(points)).detach().numpy().reshape(32, -1)
    np.testing.assert_allclose(
        graph.evaluate([node], {system.x: points})[0], expected, atol=1e-12, rtol=1e-11
    )


def test_layers_match_torch_and_the_module_is_left_as_it_was():
    activations = [
        nn.Tanh(),
        nn.LeakyReLU(),
        nn.ELU(0.7),
        nn.SELU(),
        nn.CELU(2.0),
        nn.GELU(),
        nn.GELU("tanh"),
    ]
    activations += [
        nn.SiLU(),
        nn.Softplus(5),
        nn.Mish(),
        nn.Hardswish(),
        nn.Hardtanh(),
        nn.PReLU(),
        nn.Softsign(),
    ]
    activations += [
        nn.ReLU6(),
        nn.Hardsigmoid(),
        nn.LayerNorm(6),
        nn.BatchNorm1d(6),
        nn.Dropout(),
        nn.Softmax(-1),
    ]
    branches = nn.ModuleList(activations)
    policy = Wrapped(lambda net, x: net[1](torch.cat([f(net[0](x)) for f in net[2]], 1)), nn.Linear(2, 6))
    policy.net.extend([nn.Linear(6 * len(branches), 1), branches])
    branches[17].running_mean.normal_()
    branches[17].eval(), branches[18].eval()
    before = {name: value.clone() for name, value in policy.state_dict().items()}
    system = plant()
    model = model_from_torch(system, policy)
    assert [part for part in policy.modules() if not part.training] == [branches[17], branches[18]]
    assert all(torch.equal(value, before[name]) for name, value in policy.state_dict().items())
    assert "where" not in {node.op for node in graph.topological([model.controller])}
    assert_same(policy, model.controller, system)


def test_tensor_operations_match_torch():
    def value(net, x):
        z = x.new_zeros(x.shape[0], 3)
        z[:, 0], z[:, 1:] = torch.cos(x[:, 0]), x[:, [1, 0]]
        z *= 0.1
        a, b = x.unbind(-1)
        weight = net[0].weight
        square = torch.einsum("bi,ij,bj->b", z, weight.T @ weight + 2 * torch.eye(3, dtype=x.dtype), z)
        picked = torch.where(a >= 0.5, a, -b) + torch.atan2(a, b) + (1 - a).clamp(min=0) + (b > 0).to(x.dtype)
        return (
            square + picked + net(z).norm(dim=1) ** 2 + x.abs().pow(1.5).mean(1) + torch.stack([a, b]).sum(0)
        )

    module, system = Wrapped(value, nn.Linear(3, 3)).double(), plant(inputs=0)
    assert_same(module, model_from_torch(system, certificate=module).certificate.value, system)


def test_weights_are_exact_and_an_offset_keeps_its_exact_zero():
    layers = [nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1)]
    policy = Wrapped(lambda net, x: net(x) - net(torch.zeros_like(x)), *layers)
    system = plant()
    model = model_from_torch(system, policy, nn.Sequential(*layers, nn.Sigmoid()))
    first, second = ((layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in layers[::2])
    hidden = graph.tanh(graph.matmul(first[0], system.x) + first[1])
    assert model.certificate.value is graph.sigmoid(graph.matmul(second[0], hidden) + second[1])
    assert graph.exact_values(graph.substitute([model.controller], {system.x: [0, 0]})[0]) == [0]


def test_integers_and_truth_values_keep_torch_s_types():
    truth = torch.tensor([True])
    policy, system = Wrapped(lambda net, x: 2 ** x[:, :1] * (truth + truth)), plant()
    assert_same(policy, model_from_torch(system, policy).controller, system)


def test_a_cast_of_a_weight_rounds_it():
    weight = torch.tensor([1.001, -0.333])
    policy, system = Wrapped(lambda net, x: (x * weight.bfloat16().float()).sum(1)), plant()
    assert_same(policy, model_from_torch(system, policy).controller, system)


def test_the_policy_table_applies():
    system = plant(policy='observation = ["x0", "x1", "x0*x1"]\naction = ["2*y[0]"]\noutput = "1"')
    policy = Wrapped(lambda net, x: (torch.rand_like(x), net(x)), nn.Linear(3, 1))
    wired = Wrapped(lambda net, x: 2 * net(torch.cat([x, x[:, :1] * x[:, 1:]], 1)), policy.net)
    assert_same(wired, model_from_torch(system, policy).controller, system)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (None, "give a policy"),
        (lambda x: x, "torch.nn.Module"),
        (nn.Linear(3, 1), "2 state"),
        (nn.Linear(2, 2), "gives 2 number"),
        (Wrapped(lambda net, x: x[:, 0] if x.sum() > 0 else x[:, 1]), "not branch"),
        (Wrapped(lambda net, x: (x + torch.randn_like(x)).sum(1)), "random"),
        (Wrapped(lambda net, x: x.floor().sum(1)), "aten.floor"),
        (Wrapped(lambda net, x: x.long().sum(1)), "rounds"),
        (Wrapped(lambda net, x: x.sum(1, dtype=torch.int64).float()), "rounds"),
        (
            Wrapped(lambda net, x: x.where((x > 0).index_put(FIRST, torch.tensor(False)), 0).sum(1)),
            "writes into",
        ),
        (Wrapped(lambda net, x: x.sum(1) * torch.nan), "NaN"),
        (Wrapped(lambda net, x: (x - x.mean(0)).sum(1)), "mixes the rows"),
        (Wrapped(lambda net, x: (x, x)), "returns 2 values"),
    ],
)
def test_refusals_name_the_cause(policy, cause):
    with pytest.raises(InputError, match=cause):
        model_from_torch(plant(), policy)
