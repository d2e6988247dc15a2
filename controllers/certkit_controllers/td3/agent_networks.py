"""Stable-Baselines3's actor and critics, reading scaled states and followed by graphs."""

from collections.abc import Callable
from typing import Any

import torch
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.td3.policies import Actor, TD3Policy

from certkit import graph
from certkit.evaluation.environment import action_to_input
from certkit.graph import Node
from certkit.system.system import System
from certkit.training.torch_graph import TorchGraph


class Heads:
    """What follows the networks, whose actions are in [-1, 1] and whose values are -cost / `unit`."""

    def __init__(
        self,
        system: System,
        unit: float,
        policy: Callable[[Node], Node] | None,
        critic: Callable[[Node], Node] | None,
    ) -> None:
        self.system, self.unit = system, unit
        self._action, self._value = graph.variable("action", len(system.inputs)), graph.variable("value", 1)
        applied, self._policy, self._critic = action_to_input(system, self._action), None, None
        self._observed = system.domain.of_model_input([])[0]
        if policy:
            offset = policy(applied) - system.input_box.mean(axis=1)
            self._policy = TorchGraph(
                system.domain.of_model_input([offset * (1 / system.input_half_widths)])[1]
            )
        if critic:
            value = critic(self._value * -unit) * (-1 / unit)
            self._critic = TorchGraph(
                system.domain.of_model_input(graph.substitute([value], {system.u: applied}))[1]
            )

    def action(self, states: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        if self._policy is None:
            return actions
        return self._policy({self._observed: states.double(), self._action: actions.double()})[0].float()

    def values(self, states: torch.Tensor, actions: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """`values` may have a leading axis for the twin critics, which then share the local part's work."""
        if self._critic is None:
            return values
        known = {self._observed: states, self._action: actions, self._value: values}
        return self._critic({node: tensor.double() for node, tensor in known.items()})[0].float()


class _BoxScaling(BaseFeaturesExtractor):
    def __init__(self, observation_space: Any, system: System) -> None:
        ranges = torch.tensor(system.domain.model_ranges)
        super().__init__(observation_space, len(ranges))
        self.middle, self.half_width = ranges.mean(dim=1).float(), (ranges.diff()[:, 0] / 2).float()

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return (observations - self.middle) / self.half_width


class _Actor(Actor):
    heads: Heads

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return self.heads.action(obs, super().forward(obs))


class _Critic(ContinuousCritic):
    heads: Heads

    def forward(self, obs: torch.Tensor, actions: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.heads.values(obs, actions, torch.stack(super().forward(obs, actions))).unbind()

    def q1_forward(self, obs: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        return self.heads.values(obs, actions, super().q1_forward(obs, actions))


class GraphPolicy(TD3Policy):
    def __init__(self, *args: Any, heads: Heads, **options: Any) -> None:
        scaling: dict[str, Any] = {
            "features_extractor_class": _BoxScaling,
            "features_extractor_kwargs": {"system": heads.system},
        }
        super().__init__(*args, **options | scaling)
        for network in (self.actor, self.actor_target, self.critic, self.critic_target):
            network.heads = heads  # type: ignore[assignment]

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        return _Actor(**self._update_features_extractor(self.actor_kwargs, features_extractor))

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> ContinuousCritic:
        return _Critic(**self._update_features_extractor(self.critic_kwargs, features_extractor))
