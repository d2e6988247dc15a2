"""The Lyapunov actor-critic of Wang and Fazlyab, alone or in the thesis's dual policy."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch

from certkit import graph
from certkit.certificate.blend import Blend
from certkit.certificate.blended import BlendedZubov
from certkit.certificate.family import Coordinates
from certkit.certificate.network import Network, Weights
from certkit.certificate.zubov import Zubov
from certkit.errors import InputError
from certkit.graph import Array
from certkit.model import Model
from certkit.search import sampling
from certkit.search.rollouts import Rollouts
from certkit.system.loop import ClosedLoop
from certkit.system.system import System
from certkit.training.adam import Adam
from certkit.training.linear import linearise
from certkit.training.torch_graph import TorchGraph, point_tensors
from certkit.training.trainer import Round, Trainer
from certkit_controllers.lac.losses import Losses, Minibatch
from certkit_controllers.lac.settings import PAPER, LacSettings

_ROLLOUT_STEPS, _STEPS_A_DECAY = 1000, 500
_ARRIVED, _ARRIVED_IF_SCALED = 0.05, 0.01  # The distance at which a rollout stops.
_TYPICAL_ARGUMENT = 0.4  # Of tanh, on a typical trajectory of the LQR: where it is still steep.
_CROSSINGS = 2.0  # The thesis's weights suit a plant that crosses half its box this often in a unit of time.


class Lac(Trainer):
    """With a `beta` the policy is blended with the LQR, and with `blended_critic` the critic is too."""

    settings_type = LacSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": PAPER}
    settings: LacSettings

    def __init__(
        self, system: System, settings: LacSettings, beta: float | None = None, blended_critic: bool = False
    ) -> None:
        super().__init__(system, settings)
        self.beta, self.blended_critic, linearisation = beta, blended_critic, linearise(system)
        boxed = linearisation.box_weights()
        self.regulator = linearisation.chosen_lqr(
            boxed if settings.scaled else [np.eye(len(m)) for m in boxed], None, None
        )
        offset = system.x - system.equilibrium_state
        self._signal = offset * (1 / system.domain.half_widths) if settings.scaled else offset
        self._distance = graph.sqrt(graph.dot(self._signal, self._signal) + 1e-30)

    def describe(self) -> str:
        return "the thesis's actor-critic" + ", with the LQR in a dual policy" * (self.beta is not None)

    def propose(self, round: Round) -> Model:
        settings = self.settings
        if round.number == 1:
            self._start(round)

        def step(number: int) -> tuple[tuple[torch.Tensor, ...], float, Mapping[str, torch.Tensor]]:
            losses = Losses.of(self._minibatch(round), self.alpha)
            decays = ((round.number - 1) * settings.steps + number) // _STEPS_A_DECAY
            return (
                losses.weighted(settings),
                settings.learning_rate * settings.learning_rate_decay**decays,
                losses._asdict(),
            )

        self._adam.descend(step, settings.steps, round.report)
        return self.model

    @property
    def model(self) -> Model:
        weights = self._adam.weights
        return Model(
            self.system, graph.substitute([self._controller], weights)[0], self._critic.certificate(weights)
        )

    def state(self) -> dict[str, Array]:
        return self._adam.state() | {"local": np.array([self.level, self.alpha])}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.level, self.alpha = state["local"].tolist()
        self._build(np.random.default_rng(0))
        self._adam.restore(state)

    def _start(self, round: Round) -> None:
        self.level = 1.0
        if self.beta is not None or self.settings.region == "lqr":
            local = round.prove(self.regulator.model)
            if local.level is None:
                raise InputError(f"the local LQR of {self.system.name!r} is not proved: {local.reason}")
            self.level = local.level
        self.alpha = self.settings.alpha or self._choose_alpha(round.rng)
        self._build(round.rng)

    def _choose_alpha(self, rng: np.random.Generator) -> float:
        points = self.system.domain.with_uncertainty(self._in_region(500, rng), rng)
        endings = self._make_rollouts(self.regulator.model.loop, {})({}, points, _ROLLOUT_STEPS)
        return _TYPICAL_ARGUMENT / float(
            np.median(endings.integral[endings.arrived if endings.arrived.any() else ...])
        )

    def _build(self, rng: np.random.Generator) -> None:
        system, settings = self.system, self.settings
        blend = Blend(system.x, system.equilibrium_state, self.regulator.matrix, self.level, self.beta or 0.0)
        actor = Network("actor", [system.x.size, *settings.actor, len(system.inputs)])
        command = system.input_box.mean(axis=1) + system.input_half_widths * graph.tanh(actor(self._signal))
        self._controller = system.clip(
            blend.policy(system.clip(self.regulator.controller), command) if self.beta else command
        )
        shape = Coordinates(self._signal, self._signal, blend), settings.critic
        self._critic = critic = BlendedZubov(*shape, self.alpha) if self.blended_critic else Zubov(*shape)
        self._adam = Adam(
            actor.initial(rng) | critic.network.initial(rng), [actor.variables, critic.variables]
        )
        loop = ClosedLoop(system, self._controller)
        self._rollouts = self._make_rollouts(loop, self._adam.weights)
        self._graph = TorchGraph(
            [critic.global_value, critic.value, loop.change(critic.value), self._distance, loop.speed]
        )

    def _make_rollouts(self, loop: ClosedLoop, weights: Weights) -> Rollouts:
        return Rollouts(
            loop,
            weights,
            integrand=self._distance,
            target=(_ARRIVED_IF_SCALED if self.settings.scaled else _ARRIVED) - self._distance,
            bounds=loop.domain.ranges + np.outer(loop.domain.widths, [-1, 1]),
            fastest_rate=self.regulator.equilibrium.fastest_rate,
        )

    def _minibatch(self, round: Round) -> Minibatch:
        settings, rng, count, domain = self.settings, round.rng, self.settings.rollouts, self.system.domain
        inner = self._in_region(count + settings.points, rng)
        stored = round.counterexamples[::-1][: (count + 1) // 2]
        inner[: len(stored)] = stored
        states = np.vstack([inner, self._on_edge(count, rng), self.system.equilibrium_state])
        points = domain.with_uncertainty(states, rng)
        points[:, : domain.n] = states  # R1 and R2 may reach past the box.
        endings = self._rollouts(self._adam.weights, points[:count], _ROLLOUT_STEPS)
        outputs = self._graph(self._adam.values() | point_tensors(domain, points))
        w_global, w, w_change, distance, speed = (output[:, 0] for output in outputs)
        inside = slice(len(inner))
        return Minibatch(
            w_at_origin=w_global[-1],  # The blend is zero there whatever the weights (section 3.3).
            w_at_starts=w[:count],
            cost_to_go=torch.from_numpy(np.where(endings.escaped, np.inf, endings.integral)),
            w=w[inside],
            w_change=w_change[inside],
            distance=distance[inside],
            w_on_edge=w[len(inner) : -1],
            clock=2 * _CROSSINGS / (speed[inside] + speed[inside].median()).detach()
            if settings.scaled
            else 1.0,
        )

    def _in_region(self, count: int, rng: np.random.Generator) -> Array:
        """States in R1."""
        centre = self.system.equilibrium_state
        if self.settings.region == "half-box":
            return (centre + self.system.domain.sample(count, rng)) / 2
        return centre + sampling.from_ball(
            sampling.in_ball(len(centre), count, rng), self.regulator.matrix / self.level
        )

    def _on_edge(self, count: int, rng: np.random.Generator) -> Array:
        """States on the edge of R2 = 2 R1."""
        centre = self.system.equilibrium_state
        if self.settings.region == "half-box":
            return self.system.domain.sample_faces(count, rng)[0]
        return centre + 2 * sampling.from_ball(
            sampling.on_sphere(len(centre), count, rng), self.regulator.matrix / self.level
        )
