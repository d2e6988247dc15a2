"""The linear-quadratic regulator, clipped, with its own value function as the certificate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from certkit.errors import InputError
from certkit.model import Model
from certkit.system.system import System
from certkit.training.linear import Linearisation, Regulator, linearise
from certkit.training.trainer import Round, Settings, Trainer
from certkit_controllers.parts.regulator_search import search_regulator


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


class Lqr(Trainer):
    settings_type = LqrSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {"weights": "identity"}}
    settings: LqrSettings

    def __init__(self, system: System, settings: LqrSettings) -> None:
        super().__init__(system, settings)
        self.linearisation = linearise(system)
        searches = settings.weights == "search" and settings.Q is None and settings.R is None
        self.fixed = None if searches else fixed_regulator(self.linearisation, settings)

    def propose(self, round: Round) -> Model | None:
        if self.fixed:
            return self.fixed.model if round.number == 1 else None
        return search_regulator(self.linearisation, self.settings.generations, round.rng, round.report).model


def fixed_regulator(linearisation: Linearisation, settings: LqrSettings) -> Regulator:
    system, matrices = linearisation.system, []
    given = (("Q", settings.Q, system.state_names), ("R", settings.R, system.input_names))
    for (name, diagonal, axes), by_box in zip(given, linearisation.box_weights(), strict=True):
        if diagonal is not None and len(diagonal) != len(axes):
            raise InputError(f"{name} has {len(diagonal)} entries; give one for each of {', '.join(axes)}")
        default = by_box if settings.weights == "box" else np.eye(len(axes))
        matrices.append(default if diagonal is None else np.diag(diagonal))
    try:
        return linearisation.lqr(matrices[0], matrices[1])
    except np.linalg.LinAlgError as error:
        raise InputError(f"{system.name!r} has no LQR with these weights ({error}); try others") from None
