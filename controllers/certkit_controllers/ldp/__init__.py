"""The Lyapunov dual-policy controller: an LQR near the equilibrium, blended into networks further out."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from certkit.certificate import FAMILIES
from certkit.errors import InputError
from certkit.graph import Array
from certkit.model import Model
from certkit.system.system import System
from certkit.training.condition_losses import LEVEL
from certkit.training.trainer import Round, Trainer
from certkit_controllers.lac import Lac
from certkit_controllers.lac.settings import LacSettings
from certkit_controllers.ldp.grown import Grown
from certkit_controllers.ldp.planned import Planned
from certkit_controllers.ldp.settings import OWN_SETTINGS, PAPER_LDP, LdpSettings

# The cheapest policy may need a jump, as a swing-up does, and a smooth copy of that has a second equilibrium.
# So a plan is given up if all these rounds end below this share of the level that they were trained for.
_TRIAL_ROUNDS, _REACHED = 4, 0.9


def algorithms(system: System, settings: LdpSettings) -> list[str]:
    """The one that starts, and any that takes over if it fails."""
    if settings.algorithm:
        return [settings.algorithm]
    # With an input at its limit, the plan's policy would have two kinks at the equilibrium.
    has_room = (system.input_box != system.equilibrium_input[:, None]).all()
    plannable = system.shown <= 2 and has_room and FAMILIES[settings.certificate or "blended"].is_zubov
    if plannable and system.domain.periodic:  # Only a plan goes round, and cells take in what V cannot.
        return ["planned"]
    return ["planned", "grown"] if plannable else ["grown"]


def actor_critic(system: System, settings: LdpSettings) -> Lac:
    """The thesis's own LDP."""
    family = settings.certificate or ("blended" if settings.blended_critic else "zubov")
    if not FAMILIES[family].is_zubov or (family == "blended" and not settings.blended_critic):
        raise InputError(
            "the actor-critic's V is zubov, or with blended_critic it is blended; choose another algorithm"
        )
    given = settings.model_dump(include=LacSettings.model_fields.keys() - {"certificate"}, exclude_none=True)
    return Lac(system, LacSettings(**given), settings.beta, blended_critic=family == "blended")


_TRAINERS = {"planned": Planned, "grown": Grown, "actor-critic": actor_critic}


class Ldp(Trainer):
    settings_type = LdpSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": PAPER_LDP}

    def __init__(self, system: System, settings: LdpSettings) -> None:
        super().__init__(system, settings)
        self._trainers: list[Trainer] = [
            _TRAINERS[name](system, settings) for name in algorithms(system, settings)
        ]
        self.active = self._trainers[0]

    @classmethod
    def unread(cls, system: System, settings: LdpSettings) -> set[str]:
        unread = set().union(*OWN_SETTINGS.values()) - OWN_SETTINGS[algorithms(system, settings)[0]]
        return unread | (
            {"critic"}
            if settings.certificate and not FAMILIES[settings.certificate].default_hidden
            else set()
        )

    def describe(self) -> str:
        return self.active.describe()

    def propose(self, round: Round) -> Model | None:
        failed = [
            record for record in round.history[:_TRIAL_ROUNDS] if (record.level or 0) < _REACHED * LEVEL
        ]
        self.active = self._trainers[-1 if len(failed) == _TRIAL_ROUNDS else 0]
        return self.active.propose(round)

    def state(self) -> dict[str, Array]:
        return self.active.state() | {"learner": np.array(self._trainers.index(self.active))}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.active = self._trainers[int(state.get("learner", 0))]
        self.active.restore(state)
