"""Wang and Fazlyab's actor-critic on Zubov's equation (Eq. 2.18 to 2.24), alone or in a dual policy."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.model import Model
from certkit.system.system import System
from certkit.training import sampling
from certkit.training.adam import Adam
from certkit.training.blending import Blend, blended_zubov, zubov
from certkit.training.linear import linearise
from certkit.training.networks import Candidate, Network
from certkit.training.rollouts import Rollouts, speed
from certkit.training.torch_graph import TorchGraph
from certkit.training.trainer import Round
from certkit_controllers.parts.settings import LacSettings

_ROLLOUT_STEPS = 1000


class ActorCritic:
    """With a `beta` the policy is blended with the LQR, and with `blended_critic` the critic is too."""

    def __init__(
        self, system: System, settings: LacSettings, beta: float | None, blended_critic: bool
    ) -> None:
        self.system, self.settings, self.beta, self.blended_critic = system, settings, beta, blended_critic
        n, m, linearisation = len(system.states), len(system.inputs), linearise(system)
        try:
            Q, R = linearisation.box_weights() if settings.scaled else (np.eye(n), np.eye(m))
            self.regulator = linearisation.lqr(Q, R)
        except np.linalg.LinAlgError as error:
            raise InputError(f"{system.name!r} has no LQR with these weights ({error}); try `lqr`") from None
        self._fastest_rate = float(np.abs(linearisation.poles(self.regulator.gain)).max())
        self._signal = system.x - system.equilibrium_state
        if settings.scaled:
            self._signal *= 1 / sampling.half_widths(system.box)
        self._distance = graph.sqrt(graph.dot(self._signal, self._signal) + 1e-30)
        self.actor = Network("actor", [n, *settings.actor, m])
        self.critic = Network("critic", [n, *settings.critic, 1])

    def train(self, round: Round) -> Model:
        settings = self.settings
        if round.number == 1:
            self._start(round)
        for step in range(settings.steps):
            losses = self._losses(round)
            weights = (settings.lambda_z, settings.lambda_r, settings.lambda_p, settings.lambda_b)
            critic = sum(w * losses[f"L_{name}"] for w, name in zip(weights, "zrpb", strict=True))
            decays = ((round.number - 1) * settings.steps + step) // 500
            # The critic's losses leave the policy alone, and the actor's loss leaves the critic alone.
            self._adam.step(
                [settings.lambda_c * losses["L_c"], torch.as_tensor(critic)],
                settings.learning_rate * settings.learning_rate_decay**decays,
            )
            if step % 20 == 0:
                round.report(step, settings.steps, {name: loss.item() for name, loss in losses.items()})
        return self.candidate.model

    def state(self) -> dict[str, Array]:
        return self.candidate.state() | self._adam.state() | {"local": np.array([self.level, self.alpha])}

    def restore(self, state: Mapping[str, Array]) -> None:
        level, alpha = state["local"].tolist()
        self._build(level, alpha, np.random.default_rng(0))
        self.candidate.restore(state)
        self._adam.restore(state)

    def _start(self, round: Round) -> None:
        self.level = 1.0
        if self.beta is not None or self.settings.region == "lqr":
            local = round.prove(self.regulator.model)
            round.report(0, self.settings.steps, {})
            if local.level is None:
                raise InputError(f"the local LQR of {self.system.name!r} is not proved: {local.reason}")
            self.level = local.level
        self._build(self.level, self.settings.alpha or self._choose_alpha(round.rng), round.rng)

    def _choose_alpha(self, rng: np.random.Generator) -> float:
        """Puts a typical trajectory of the LQR where tanh is still steep."""
        rollouts = self._make_rollouts(self.regulator.controller, {})
        endings = rollouts({}, self._points(self._in_region(500, rng), rng), _ROLLOUT_STEPS)
        return 0.4 / float(np.median(endings.integral[endings.arrived if endings.arrived.any() else ...]))

    def _build(self, level: float, alpha: float, rng: np.random.Generator) -> None:
        system, self.level, self.alpha = self.system, level, alpha
        reach = sampling.half_widths(system.input_box)
        controller = system.input_box.mean(axis=1) + reach * graph.tanh(self.actor(self._signal))
        certificate = raw = zubov(self.critic(self._signal))
        if self.beta is not None:
            blend = Blend(system.x, system.equilibrium_state, self.regulator.matrix, level, self.beta)
            controller = blend.policy(system.clip(self.regulator.controller), controller)
            certificate = blended_zubov(blend, alpha, raw.value) if self.blended_critic else raw
        weights = self.actor.initial(rng) | self.critic.initial(rng)
        self.candidate = Candidate(system, system.clip(controller), certificate, weights)
        self._adam = Adam(weights, [self.actor.variables, self.critic.variables])
        self._rollouts = self._make_rollouts(controller, weights)
        value, evolution = certificate.value, system.closed_loop(controller)
        change = sampling.value_change(system, value, evolution)
        residual = change + alpha * (1 - value) * (1 + value) * self._distance
        self._graph = TorchGraph([raw.value, value, change, residual, speed(system, evolution)])

    def _make_rollouts(self, controller: Node, weights: dict[Node, Array]) -> Rollouts:
        box = self.system.box
        return Rollouts(
            self.system,
            controller,
            weights,
            integrand=self._distance,
            target=(0.01 if self.settings.scaled else 0.05) - self._distance,
            bounds=box + np.ptp(box, axis=1, keepdims=True) * [-1, 1],
            fastest_rate=self._fastest_rate,
        )

    def _losses(self, round: Round) -> dict[str, torch.Tensor]:
        settings, rng, count = self.settings, round.rng, self.settings.rollouts
        centre = self.system.equilibrium_state
        inner = self._in_region(count + settings.points, rng)
        stored = round.counterexamples[::-1][: (count + 1) // 2]
        inner[: len(stored)] = stored
        points = self._points(np.vstack([inner, self._on_edge(count, rng), centre]), rng)
        endings = self._rollouts(self.candidate.weights, points[:count], _ROLLOUT_STEPS)
        goals = torch.from_numpy(np.where(endings.escaped, 1.0, np.tanh(self.alpha * endings.integral)))
        variables = sampling.point_variables(self.system)
        columns = torch.from_numpy(points).split([variable.size for variable in variables], dim=1)
        values = self._adam.values() | dict(zip(variables, columns, strict=True))
        raw, value, change, residual, pace = (output[:, 0] for output in self._graph(values))
        inside = slice(len(inner))
        # The thesis's weights suit a plant that crosses half its box about twice in a unit of time.
        clock = 4 / (pace[inside] + pace[inside].median()).detach() if settings.scaled else 1.0
        return {
            "L_z": raw[-1] ** 2,
            "L_r": ((value[:count] - goals) ** 2).mean(),
            "L_p": ((residual[inside] * clock) ** 2).mean(),
            "L_c": (change[inside] * clock).mean(),
            "L_b": (value[len(inner) : -1] - 1).abs().mean(),
        }

    def _points(self, states: Array, rng: np.random.Generator) -> Array:
        return sampling.with_uncertainty(self.system, states, rng)

    def _in_region(self, count: int, rng: np.random.Generator) -> Array:
        """States in R1."""
        centre = self.system.equilibrium_state
        if self.settings.region == "half-box":
            return (centre + sampling.in_box(self.system.box, count, rng)) / 2
        ball = sampling.in_ball(len(centre), count, rng)
        return centre + sampling.from_ball(ball, self.regulator.matrix / self.level)

    def _on_edge(self, count: int, rng: np.random.Generator) -> Array:
        """States on the edge of R2 = 2 R1."""
        centre = self.system.equilibrium_state
        if self.settings.region == "half-box":
            return sampling.on_faces(self.system.box, count, rng)[0]
        sphere = sampling.on_sphere(len(centre), count, rng)
        return centre + 2 * sampling.from_ball(sphere, self.regulator.matrix / self.level)
