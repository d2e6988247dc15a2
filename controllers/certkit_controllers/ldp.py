"""The Lyapunov dual-policy controller: an LQR near the equilibrium, blended into networks further out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from certkit.system.system import System
from certkit_controllers.parts.actor_critic import ActorCritic
from certkit_controllers.parts.grown import GrownLdp
from certkit_controllers.parts.neural import NeuralTrainer
from certkit_controllers.parts.planned import PlannedLdp
from certkit_controllers.parts.settings import PAPER_LDP, LacSettings, LdpSettings


class Ldp(NeuralTrainer):
    settings_type = LdpSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": PAPER_LDP}

    def __init__(self, system: System, settings: LdpSettings) -> None:
        super().__init__(system, settings)
        algorithm = settings.algorithm or ("planned" if len(system.states) <= 2 else "grown")
        if algorithm == "actor-critic":
            given = settings.model_dump(include=set(LacSettings.model_fields), exclude_none=True)
            self.learner = ActorCritic(system, LacSettings(**given), settings.beta, settings.blended_critic)
        else:
            self.learner = (PlannedLdp if algorithm == "planned" else GrownLdp)(system, settings)
