"""Neural Lyapunov control, after Chang, Roohi and Gao: a linear policy and a network, trained on Eq. 2.16."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from certkit import graph
from certkit.certificate import Certificate
from certkit.graph import Array
from certkit.model import Model
from certkit.system.system import System
from certkit.training import sampling
from certkit.training.adam import Adam
from certkit.training.linear import linearise
from certkit.training.networks import Candidate, Network
from certkit.training.torch_graph import TorchGraph, one_thread
from certkit.training.trainer import Round, Settings, Trainer
from certkit_controllers.parts.local import choose_local
from certkit_controllers.parts.settings import Layers

_COPIES = 10  # Each counter-example joins the samples as this many states around it.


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
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {"margin": 0.0}}
    settings: NlcSettings

    def __init__(self, system: System, settings: NlcSettings) -> None:
        super().__init__(system, settings)
        linearisation, rng = linearise(system), np.random.default_rng(0)
        regulator = choose_local(linearisation, 0.0, rng).regulator
        self._scale, reach = sampling.half_widths(system.box), sampling.half_widths(system.input_box)
        signal = (system.x - system.equilibrium_state) * (1 / self._scale)
        gain = graph.variable("gain", regulator.gain.size)
        self.network = Network("critic", [signal.size, *settings.critic, 1])
        controller = system.clip(system.equilibrium_input - reach * graph.matmul(gain, signal))
        value = graph.tanh(self.network(signal))
        weights = self.network.initial(rng) | {gain: (regulator.gain * self._scale / reach[:, None]).ravel()}
        self.candidate = Candidate(system, controller, Certificate(value, "neural"), weights)
        self._adam = Adam(weights, [list(weights)])
        rate = float(-linearisation.poles(regulator.gain).real.max())
        change = sampling.value_change(system, value, system.closed_loop(controller)) * (1 / rate)
        margin = settings.margin * graph.dot(signal, signal)
        self._graph = TorchGraph([value, graph.relu(margin - value), graph.relu(change + margin)])

    def propose(self, round: Round) -> Model:
        if round.number == 1:
            self.candidate.weights.update(self.network.initial(round.rng))
        with one_thread():
            for step in range(self.settings.steps):
                losses = self._risk(round)
                self._adam.step([torch.stack(list(losses.values())).sum()], self.settings.learning_rate)
                if step % 20 == 0:
                    round.report(step, self.settings.steps, {name: x.item() for name, x in losses.items()})
        return self.candidate.model

    def state(self) -> dict[str, Array]:
        return self.candidate.state() | self._adam.state()

    def restore(self, state: Mapping[str, Array]) -> None:
        self.candidate.restore(state)
        self._adam.restore(state)

    def _risk(self, round: Round) -> dict[str, torch.Tensor]:
        system, rng, centre = self.system, round.rng, self.system.equilibrium_state
        ball = self.settings.radius * sampling.in_ball(len(centre), self.settings.points, rng)
        stored = np.repeat(round.counterexamples, _COPIES, axis=0)
        nearby = stored + 0.01 * self._scale * rng.standard_normal(stored.shape)
        states = np.vstack([centre, centre + ball * self._scale, nearby]).clip(*system.box.T)
        variables = sampling.point_variables(system)
        points = torch.from_numpy(sampling.with_uncertainty(system, states, rng))
        columns = points.split([variable.size for variable in variables], dim=1)
        value, negative, rising = self._graph(
            self._adam.values() | dict(zip(variables, columns, strict=True))
        )
        return {"positive": negative.mean(), "decrease": rising.mean(), "origin": value[0, 0] ** 2}
