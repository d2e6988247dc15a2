"""The Lyapunov actor-critic of Wang and Fazlyab: a neural policy, and a Zubov function as its critic."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from certkit.system.system import System
from certkit_controllers.parts.actor_critic import ActorCritic
from certkit_controllers.parts.neural import NeuralTrainer
from certkit_controllers.parts.settings import PAPER, LacSettings


class Lac(NeuralTrainer):
    settings_type = LacSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": PAPER}

    def __init__(self, system: System, settings: LacSettings) -> None:
        super().__init__(system, settings)
        self.learner = ActorCritic(system, settings, beta=None, blended_critic=False)
