"""Neural Lyapunov control, after Chang, Roohi and Gao: a linear policy and a network, trained on Eq. 2.16."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from certkit import graph
from certkit.certificate import Certificate
from certkit.certificate.network import Network
from certkit.graph import Array
from certkit.model import Model
from certkit.search import sampling
from certkit.system.loop import ClosedLoop
from certkit.system.system import System
from certkit.training.adam import Adam
from certkit.training.linear import linearise
from certkit.training.torch_graph import TorchGraph, point_tensors
from certkit.training.trainer import Layers, Round, Settings, Trainer
from certkit_controllers.lqr.local_regulator import local_regulator

_COPIES = 10  # Each counter-example joins the samples as this many states around it.
_SPREAD = 0.01  # Of those, in half-widths.


class NlcSettings(Settings):
    steps: int = Field(default=500, ge=1, description="training steps a round")
    patience: int = Field(default=5, ge=1, description="stop after this many rounds in a row without gain")
    critic: Layers = Field(default=[6], description="widths of V's hidden layers")
    points: int = Field(default=500, ge=1, le=10**6, description="states a step (N)")
    radius: float = Field(default=1.0, gt=0, le=2, description="of the ball of states, in half-widths")
    learning_rate: float = Field(default=0.01, gt=0, description="Adam's")
    margin: float = Field(default=0.2, ge=0, description="by which V is positive and falls; 0 is Eq. 2.16")


class Nlc(Trainer):
    settings_type = NlcSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {"margin": 0.0, "enlarge": False}}
    settings: NlcSettings

    def __init__(self, system: System, settings: NlcSettings) -> None:
        super().__init__(system, settings)
        (regulator, local), rng = local_regulator(linearise(system), 0.0), np.random.default_rng(0)
        self._scale, reach = system.domain.half_widths, system.input_half_widths
        signal = (system.x - system.equilibrium_state) * (1 / self._scale)
        gain = graph.variable("gain", regulator.gain.size)
        self.network = Network("critic", [signal.size, *settings.critic, 1])
        controller = system.clip(system.equilibrium_input - reach * graph.matmul(gain, signal))
        value = graph.tanh(self.network(signal))
        weights = self.network.initial(rng) | {gain: (regulator.gain * self._scale / reach[:, None]).ravel()}
        self._parts, self._adam = [controller, value], Adam(weights, [list(weights)])
        change = ClosedLoop(system, controller).change(value) * (1 / local.slowest_rate)
        margin = settings.margin * graph.dot(signal, signal)
        self._graph = TorchGraph([value, graph.relu(margin - value), graph.relu(change + margin)])

    def describe(self) -> str:
        return "neural Lyapunov control, with a linear policy"

    def propose(self, round: Round) -> Model:
        if round.number == 1:
            self._adam.weights.update(self.network.initial(round.rng))

        def step(_: int) -> tuple[list[torch.Tensor], float, Mapping[str, torch.Tensor]]:
            losses = self._risk(round)
            return [torch.stack(list(losses.values())).sum()], self.settings.learning_rate, losses

        self._adam.descend(step, self.settings.steps, round.report)
        controller, value = graph.substitute(self._parts, self._adam.weights)
        return Model(self.system, controller, Certificate(value, "neural"))

    def state(self) -> dict[str, Array]:
        return self._adam.state()

    def restore(self, state: Mapping[str, Array]) -> None:
        self._adam.restore(state)

    def _risk(self, round: Round) -> dict[str, torch.Tensor]:
        system, rng, centre = self.system, round.rng, self.system.equilibrium_state
        ball = self.settings.radius * sampling.in_ball(len(centre), self.settings.points, rng)
        stored = np.repeat(round.counterexamples, _COPIES, axis=0)
        nearby = stored + _SPREAD * self._scale * rng.standard_normal(stored.shape)
        points = system.domain.with_uncertainty(np.vstack([centre, centre + ball * self._scale, nearby]), rng)
        value, negative, rising = self._graph(self._adam.values() | point_tensors(system.domain, points))
        return {"positive": negative.mean(), "decrease": rising.mean(), "origin": value[0, 0] ** 2}
