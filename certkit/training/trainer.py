"""The interface of a trainer. It proposes models; only the loop around it can call one proved."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from certkit.graph import Array
from certkit.model import Model
from certkit.result import Result
from certkit.system.system import System

if TYPE_CHECKING:
    from certkit.training.history import RoundRecord

Report = Callable[[int, int, Mapping[str, float]], None]


class Settings(BaseModel):
    """The settings of the loop. A trainer adds its own in a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rounds: int = Field(default=20, ge=1, description="most rounds of training and proof")
    patience: int = Field(default=3, ge=1, description="stop after this many rounds in a row without gain")
    min_gain: float = Field(default=0.01, ge=0, description="relative growth in volume that is a gain")
    min_level: float | None = Field(default=None, description="patience runs only once a level is above this")
    boxes: int = Field(default=50_000_000, ge=1, description="stop after a proof of more boxes than this")
    cegar: bool = Field(default=True, description="hand counter-examples to the trainer")


@dataclass(frozen=True)
class Round:
    """What a trainer is handed for one round.

    `number` counts from 1. `rng` depends on the seed and `number` alone. `counterexamples` has a state in
    each row, oldest first. `report(step, steps, losses)` shows progress and lets the run's timeout end the
    round. `prove` verifies a model of the trainer's own, such as a local controller, outside the contest.
    `history` tells how the earlier rounds went.
    """

    number: int
    rng: np.random.Generator
    counterexamples: Array
    report: Report
    prove: Callable[[Model], Result]
    history: tuple[RoundRecord, ...] = ()


class Trainer(ABC):
    """Subclass it, and name the subclass in the entry-point group `certkit.trainers`.

    `presets` maps each name to the settings that it changes.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def __init__(self, system: System, settings: Settings) -> None:
        self.system = system
        self.settings = settings

    @abstractmethod
    def propose(self, round: Round) -> Model | None:
        """Trains for one round. None ends the run, and so does a model without a certificate."""

    def state(self) -> dict[str, Array]:
        """Everything that the next round depends on, for `--resume`."""
        return {}

    def restore(self, state: Mapping[str, Array]) -> None:  # noqa: B027
        """Takes up from `state()`, in a new trainer of the same system and settings."""
