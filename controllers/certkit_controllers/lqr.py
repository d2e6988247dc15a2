"""The linear-quadratic regulator, clipped, with its own value function as the certificate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from certkit.errors import InputError
from certkit.graph import Array
from certkit.model import Model
from certkit.system.system import System
from certkit.training.ellipsoid import RegulatorEstimator
from certkit.training.linear import Linearisation, Regulator, linearise
from certkit.training.trainer import Round, Settings, Trainer

_POPULATION, _ELITE = 24, 6
_DECADES = 4.0  # How far a weight may move from Bryson's rule.


class LqrSettings(Settings):
    rounds: int = Field(default=3, ge=1, description="independent searches, each with its proof")
    weights: Literal["search", "box", "identity"] = Field(
        default="search", description="search for the largest region, Bryson's rule, or Q = I and R = I"
    )
    Q: list[PositiveFloat] | None = Field(default=None, description="the diagonal of Q; no search if given")
    R: list[PositiveFloat] | None = Field(default=None, description="the diagonal of R; no search if given")
    generations: int = Field(default=12, ge=1, description="steps of one search")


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
        return search_regulator(self.linearisation, self.settings.generations, round).model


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


def search_regulator(linearisation: Linearisation, generations: int, round: Round) -> Regulator:
    """The cross-entropy method on the logarithms of the diagonal weights, scored by the sampled volume."""
    estimator = RegulatorEstimator(linearisation.system, round.rng)
    Q, R = linearisation.box_weights()

    def attempt(decades: Array) -> tuple[float, Array, Regulator | None]:
        try:
            regulator = linearisation.lqr(Q * 10 ** decades[: len(Q)], R * 10 ** decades[len(Q) :])
        except np.linalg.LinAlgError:
            return -1.0, decades, None
        return estimator.band(regulator.gain, regulator.matrix).volume, decades, regulator

    size = len(Q) + len(R)
    elite, mean, spread = [attempt(np.zeros(size))], np.zeros(size), np.full(size, 1.5)
    for generation in range(generations):
        trials = np.clip(round.rng.normal(mean, spread, (_POPULATION, size)), -_DECADES, _DECADES)
        elite = sorted([*elite, *map(attempt, trials)], key=lambda trial: -trial[0])[:_ELITE]
        chosen = np.array([decades for _, decades, _ in elite])
        mean, spread = chosen.mean(axis=0), (spread + chosen.std(axis=0)) / 2
        round.report(generation + 1, generations, {"sampled volume": elite[0][0]})
    best = elite[0][2]
    if best is None:
        raise InputError(f"{linearisation.system.name!r} is too close to unstabilisable for any LQR")
    return best
