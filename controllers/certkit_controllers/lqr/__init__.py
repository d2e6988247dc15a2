"""The linear-quadratic regulator, clipped, with its own value function as the certificate."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from certkit.certificate import FAMILIES
from certkit.model import Model
from certkit.system.system import System
from certkit.training.linear import Regulator
from certkit.training.trainer import LOOP_SETTINGS, FamilyName, Round, Settings
from certkit.training.tuning import Tuning
from certkit_controllers.lqr.around_regulator import AroundRegulator
from certkit_controllers.lqr.regulator_search import search_regulator


class LqrSettings(Settings):
    rounds: int = Field(default=3, ge=1, description="independent searches, each with its proof")
    weights: Literal["search", "box", "identity"] = Field(
        default="search", description="search for the largest region, Bryson's rule, or Q = I and R = I"
    )
    Q: list[PositiveFloat] | None = Field(default=None, description="the diagonal of Q; no search if given")
    R: list[PositiveFloat] | None = Field(default=None, description="the diagonal of R; no search if given")
    generations: int | None = Field(
        default=None, ge=1, description="steps of a search; by default 6 a weight"
    )
    certificate: FamilyName = Field(
        default="quadratic", description="the family of V; the LQR's own is quadratic"
    )

    @property
    def searches(self) -> bool:
        return self.weights == "search" and self.Q is None and self.R is None

    @property
    def learns(self) -> bool:
        return self.certificate != "quadratic"


class Lqr(AroundRegulator):
    settings_type = LqrSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {"weights": "identity", "enlarge": False}}
    settings: LqrSettings

    def __init__(self, system: System, settings: LqrSettings) -> None:
        super().__init__(system, settings, FAMILIES[settings.certificate], Tuning())
        boxed = self.linearisation.box_weights()
        defaults = boxed if settings.weights == "box" else [np.eye(len(matrix)) for matrix in boxed]
        self.fixed = (
            None if settings.searches else self.linearisation.chosen_lqr(defaults, settings.Q, settings.R)
        )

    @classmethod
    def unread(cls, system: System, settings: LqrSettings) -> set[str]:
        one_round = LOOP_SETTINGS - {"rounds", "enlarge"}
        loop = set() if settings.learns else {"cegar"} if settings.searches else one_round
        return {
            *loop,
            *["generations"] * (not settings.searches),
            *["weights"] * bool(settings.Q and settings.R),
        }

    def describe(self) -> str:
        return "a clipped LQR" + ", with its weights searched for the largest region" * self.settings.searches

    def choose_regulator(self, round: Round) -> Regulator:
        return self.fixed or search_regulator(
            self.linearisation, self.settings.generations, round.rng, round.report
        )

    def propose(self, round: Round) -> Model | None:
        if self.settings.learns:
            return super().propose(round)
        return None if self.fixed and round.number > 1 else self.choose_regulator(round).model
