"""Stable-Baselines3's TD3 on a system, with graphs after its actor and its critics for LAS-TD3's blends."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from certkit import graph
from certkit.errors import InputError
from certkit.evaluation import Protocol, initial_states, simulate
from certkit.evaluation.environment import MISSING_EXTRA, SystemEnv, action_to_input
from certkit.graph import Node
from certkit.training.torch_graph import one_thread
from certkit.training.trainer import Round

try:
    from gymnasium.wrappers import TransformReward
    from stable_baselines3 import TD3
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
    from stable_baselines3.common.vec_env import DummyVecEnv

    from certkit_controllers.td3.agent_networks import GraphPolicy, Heads
except ImportError as error:
    raise InputError(MISSING_EXTRA) from error

if TYPE_CHECKING:
    from certkit_controllers.td3 import Td3Settings

type Wrapper = Callable[[Node], Node]

_UPDATES_A_STEP = 8  # Plants run side by side, which spreads the cost of asking the actor.
_UPDATES_A_REPORT = 200
_MOST_TRANSITIONS = 10**6
_VALIDATION_EPISODES = 96


class Agent:
    def __init__(self, protocol: Protocol, settings: Td3Settings) -> None:
        self.protocol, self.settings, self.system = protocol, settings, protocol.system

    def learn(self, round: Round, policy: Wrapper | None = None, critic: Wrapper | None = None) -> Node:
        """The controller that was cheapest in validation.

        `policy` wraps the actor's input to the plant, and `critic` a critic's discounted cost, in graphs of
        `x` and, for `critic`, `u`.
        """
        settings, system = self.settings, self.system
        starts = initial_states(system, _VALIDATION_EPISODES, round.rng)
        best: tuple[tuple[float, float], Node] | None = None
        with one_thread():
            learner = self._learner(int(round.rng.integers(2**31)), policy, critic)
            learner.learn(learner.learning_starts, log_interval=None)
            done = 0
            losses: dict[str, float] = {}
            for check in range(1, settings.checks + 1):
                while done < settings.updates * check / settings.checks:
                    round.report(done, settings.updates, losses)
                    count = min(_UPDATES_A_REPORT, settings.updates - done)
                    share = 1 - done / settings.updates if settings.anneal else 1.0
                    learner.lr_schedule = lambda _, share=share: share * settings.learning_rate
                    learner.learn(count * settings.steps_per_update, None, None, reset_num_timesteps=False)
                    done += count
                learnt = action_to_input(system, self._actor_graph(learner))
                controller = system.clip(policy(learnt) if policy else learnt)
                costs = simulate(self.protocol, controller, starts).cost
                bounded = np.isfinite(costs)
                merit = 1 - bounded.mean(), costs[bounded].mean() if bounded.any() else math.inf
                losses = {"validation cost": float(costs.mean())}
                if best is None or merit <= best[0]:
                    best = merit, controller
        round.report(done, settings.updates, losses)
        assert best is not None
        return best[1]

    def _learner(self, seed: int, policy: Wrapper | None, critic: Wrapper | None) -> Any:
        settings, system = self.settings, self.system
        plants = _UPDATES_A_STEP * settings.steps_per_update
        horizon = 1 / (1 - settings.gamma)
        environments = [SystemEnv(self.protocol, settings.episode_steps, horizon) for _ in range(plants)]
        # Values are then zero at the equilibrium, and of about unit size in the box.
        rest = {system.x: system.equilibrium_state, system.u: system.equilibrium_input}
        floor = float(graph.evaluate([system.nominal(self.protocol.running_cost)], rest)[0][0])
        unit = (environments[0].typical_cost or 1.0) * horizon
        scaled = [
            TransformReward(each, lambda reward: (float(reward) + floor) / unit) for each in environments
        ]
        warm_up = plants * min(settings.episode_steps, math.ceil(settings.updates / 10 / _UPDATES_A_STEP))
        pull = 1 / (2 * settings.n_steps)  # The noise outlasts a target's rewards, so that its effect shows.
        deviation = np.full(len(system.inputs), settings.noise * math.sqrt(pull * (2 - pull)))
        learner = TD3(
            GraphPolicy,
            DummyVecEnv([lambda each=each: each for each in scaled]),  # type: ignore[misc]
            learning_rate=settings.learning_rate,
            buffer_size=min(
                warm_up + plants + settings.updates * settings.steps_per_update, _MOST_TRANSITIONS
            ),
            learning_starts=warm_up,
            batch_size=settings.batch,
            tau=settings.tau,
            gamma=settings.gamma,
            gradient_steps=_UPDATES_A_STEP,
            action_noise=OrnsteinUhlenbeckActionNoise(0 * deviation, deviation, theta=pull, dt=1.0),
            n_steps=settings.n_steps,
            policy_kwargs={
                "net_arch": settings.hidden,
                "optimizer_kwargs": {"fused": True},
                "heads": Heads(system, unit, policy, critic),
            },
            seed=seed,
            device="cpu",
        )
        learner.set_logger(Logger(None, []))  # The default one leaves a folder behind.
        return learner

    def _actor_graph(self, learner: Any) -> Node:
        system = self.system
        ranges = system.domain.model_ranges
        signal = (system.model_input - ranges.mean(axis=1)) * (2 / np.ptp(ranges, axis=1))
        layers = [layer for layer in learner.actor.mu if isinstance(layer, torch.nn.Linear)]
        for k, layer in enumerate(layers):
            weight, bias = (part.detach().numpy() for part in (layer.weight, layer.bias))
            if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
                raise InputError("TD3's weights are no longer finite; lower learning_rate")
            signal = graph.matmul(weight, graph.relu(signal) if k else signal) + bias
        return graph.tanh(signal)
