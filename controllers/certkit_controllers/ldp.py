"""The Lyapunov dual-policy controller: an LQR near the equilibrium, blended into networks further out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from certkit.system.system import System
from certkit_controllers.parts.actor_critic import ActorCritic
from certkit_controllers.parts.grown import GrownLdp
from certkit_controllers.parts.neural import Fallback, NeuralTrainer
from certkit_controllers.parts.planned import PlannedLdp
from certkit_controllers.parts.settings import PAPER_LDP, LacSettings, LdpSettings


class Ldp(NeuralTrainer):
    settings_type = LdpSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": PAPER_LDP}

    def __init__(self, system: System, settings: LdpSettings) -> None:
        super().__init__(system, settings)
        if settings.algorithm == "actor-critic":
            given = settings.model_dump(include=set(LacSettings.model_fields), exclude_none=True)
            self.learner = ActorCritic(system, LacSettings(**given), settings.beta, settings.blended_critic)
        elif settings.algorithm == "planned":
            self.learner = PlannedLdp(system, settings)
        elif settings.algorithm == "grown" or len(system.states) > 2:
            self.learner = GrownLdp(system, settings)
        else:
            self.learner = Fallback(PlannedLdp(system, settings), GrownLdp(system, settings))
