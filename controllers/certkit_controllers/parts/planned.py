"""The default LDP: the actor imitates a plan, then it and the critic are refined until the proof holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array
from certkit.model import Model
from certkit.system.system import System
from certkit.training.blending import Blend, blended_zubov
from certkit.training.critic import CriticTrainer, features
from certkit.training.least_squares import Batch, LeastSquares, Residual
from certkit.training.linear import linearise
from certkit.training.networks import Candidate, Network, Weights
from certkit.training.sampling import half_widths
from certkit.training.trainer import Round
from certkit_controllers.parts.local import choose_local
from certkit_controllers.parts.planner import NODES_AN_AXIS, Plan, plan
from certkit_controllers.parts.settings import LdpSettings

_STEPS, _ACTOR, _CRITIC = 60, [12, 12], [24, 24]
_MARGIN, _RELIEF = 0.1, 15.0
_EXAMPLES = 4000
_DECAY = 1e-6
_MOST_STRICTNESS = 30.0
_SATURATED = 0.95  # Beyond this share of its limit a planned input is met by any larger command.


class PlannedLdp:
    def __init__(self, system: System, settings: LdpSettings) -> None:
        if len(system.states) not in NODES_AN_AXIS:
            raise InputError(
                f"the planned algorithm takes at most {max(NODES_AN_AXIS)} states, and {system.name!r} has "
                f"{len(system.states)}; use algorithm=grown"
            )
        self.system, self.settings = system, settings
        self.local = local = choose_local(linearise(system), settings.speed_up, np.random.default_rng(0))
        blend = Blend(system.x, system.equilibrium_state, local.regulator.matrix, local.level, settings.beta)
        signal = features(system, blend)
        self.actor = Network("actor", [signal.size, *(settings.actor or _ACTOR), len(system.inputs)])
        self.critic = Network("critic", [signal.size, *(settings.critic or _CRITIC), 1])
        self._log_alpha = graph.variable("log_alpha", 1)
        self._middle, self._reach = system.input_box.mean(axis=1), half_widths(system.input_box)
        learnt = self._middle + self._reach * self.actor(signal)
        command = blend.policy(system.clip(local.regulator.controller), learnt)
        certificate = blended_zubov(
            blend, graph.exp(self._log_alpha) * (1 / local.level), self.critic(signal)
        )
        weights = self._initial(np.random.default_rng(0))
        self.candidate = Candidate(system, system.clip(command), certificate, weights)
        self._trainer = CriticTrainer(
            self.candidate,
            blend,
            local.fastest_rate,
            local.floor,
            rollout_steps=int(np.clip(20 * local.fastest_rate / local.slowest_rate, 3000, 30_000)),
            margin=settings.margin or _MARGIN,
            relief=settings.relief or _RELIEF,
        )
        aim = graph.variable("aim", 3)  # The planned input, and whether to count errors above and below it.
        errors = (command - self._middle) * (1 / self._reach) - aim[0]
        misses = graph.relu(errors) * aim[1] - graph.relu(-errors) * aim[2]
        self._imitation = [
            Residual("plan", misses[k], [system.x, aim], weights, one_sided=False) for k in range(misses.size)
        ]

    def train(self, round: Round) -> Model:
        weights, rng = self.candidate.weights, round.rng
        imitation, critic = (
            self._imitation_batches(rng),
            dict.fromkeys([*self.critic.variables, self._log_alpha], _DECAY),
        )
        if round.number == 1:
            weights.update(self._initial(rng))
            solver = LeastSquares(weights, dict.fromkeys(self.actor.variables, 10 * _DECAY), rng)
            for step in range(0, 60, 10):
                round.report(step, 60, solver.minimise(imitation, 10))
            self._trainer.fit(critic, 30, rng, round.report)
        strictness = min(0.1 * 2 ** min(round.number, 10), _MOST_STRICTNESS)
        trained = critic | dict.fromkeys(self.actor.variables, _DECAY)
        steps = self.settings.steps or _STEPS
        self._trainer.refine(trained, steps, strictness, round.counterexamples, rng, round.report, imitation)
        return self.candidate.model

    def state(self) -> dict[str, Array]:
        return self._trainer.conditions.state()

    def restore(self, state: Mapping[str, Array]) -> None:
        self._trainer.conditions.restore(state)

    def _initial(self, rng: np.random.Generator) -> Weights:
        weights = {self._log_alpha: np.array([-2.0])}
        for network in (self.actor, self.critic):
            weights |= network.initial(rng, [3.0, *[2.0] * (len(network.layers) - 2), 0.3])
        return weights

    @cached_property
    def _plan(self) -> Plan:
        return plan(self.system, self.local, self.settings.region_price)

    def _imitation_batches(self, rng: np.random.Generator) -> Sequence[Batch]:
        """Half of a node's stake decides whether it is drawn, and the other half is its importance."""
        roots = np.sqrt(self._plan.stakes)
        chosen = rng.choice(len(roots), min(_EXAMPLES, len(roots)), replace=False, p=roots / roots.sum())
        states, importance = (
            self._plan.states[chosen],
            roots[chosen] / roots[chosen].sum(),
        )
        batches = []
        aims = (self._plan.inputs[chosen] - self._middle) / self._reach
        for residual, aim in zip(self._imitation, aims.T, strict=True):
            columns = (
                np.where(np.abs(aim) > _SATURATED, np.sign(aim), aim),
                aim < _SATURATED,
                aim > -_SATURATED,
            )
            batches.append(Batch(residual, np.column_stack([states, *columns]), importance))
        return batches
