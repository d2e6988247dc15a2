"""The five losses, against values worked out from the thesis's Eq. 2.18 to 2.24."""

import math

import numpy as np
import pytest
import torch

from certkit import Round, graph, parse_system
from certkit_controllers.lac import Lac
from certkit_controllers.lac.losses import Losses, Minibatch
from certkit_controllers.lac.settings import PAPER, LacSettings


def test_each_loss_and_their_sum():
    columns = {
        "w_at_origin": 0.1,
        "w_at_starts": [0.5, 0.8],
        "cost_to_go": [math.log(2) / 0.2, math.inf],  # So the targets are tanh(ln 2) = 0.6, and 1.
        "w": [0.5, 0.0],
        "w_change": [-0.5, 0.1],
        "distance": [2.0, 1.0],
        "w_on_edge": [0.7, 1.1],
    }
    losses = Losses.of(
        Minibatch(**{k: torch.tensor(v, dtype=torch.float64) for k, v in columns.items()}), 0.2
    )
    # L_p: the residuals are -0.5 + 0.2 * 0.75 * 2 = -0.2, and 0.1 + 0.2 = 0.3.
    assert [loss.item() for loss in losses] == pytest.approx([0.01, 0.025, 0.065, -0.2, 0.2])
    actor, critic = losses.weighted(LacSettings(lambda_z=2, lambda_r=3, lambda_p=5, lambda_c=7, lambda_b=11))
    assert (actor.item(), critic.item()) == pytest.approx((-1.4, 0.02 + 0.075 + 0.325 + 2.2))


def test_the_minibatch_holds_what_the_losses_speak_of():
    system = parse_system('[states]\nx = [-4, 4]\n[inputs]\nu = [-1, 1]\n[dynamics]\nx = "u - 2*x"')
    trainer = Lac(system, LacSettings(**PAPER, steps=1))
    round = Round(1, np.random.default_rng(0), np.array([[1.5]]), lambda *_: None, None)
    trainer.propose(round)
    state = trainer.state()
    trainer.restore(state | {name: 0 * value for name, value in state.items() if name.startswith("actor")})
    batch, value = trainer._minibatch(round), trainer.model.certificate.value
    w, slope = (
        part[:, 0]
        for part in graph.evaluate([value, graph.gradient(value, system.x)], {system.x: [[0], [1.5]]})
    )
    assert (batch.w_at_origin.item(), batch.w[0].item(), batch.w_at_starts[0].item()) == pytest.approx(
        (w[0], w[1], w[1])
    )
    assert (batch.distance[0].item(), batch.w_change[0].item()) == pytest.approx((1.5, -3 * slope[1]))
    # With u = 0, |x| integrates to (1.5 - 0.05) / 2 before the rollout stops.
    assert batch.cost_to_go[0].item() == pytest.approx(0.725, rel=0.1)
    ends = graph.evaluate([value], {system.x: [[-4], [4]]})[0][:, 0]
    assert np.isclose(batch.w_on_edge.detach().numpy()[:, None], ends).any(axis=1).all()
