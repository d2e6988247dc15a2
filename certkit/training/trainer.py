"""The interface of a trainer. It proposes models; only the loop around it can call one proved."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from certkit.certificate import FAMILIES
from certkit.graph import Array
from certkit.model import Model
from certkit.result import Result
from certkit.system.system import System

if TYPE_CHECKING:
    from certkit.training.history import RoundRecord

Layers = Annotated[list[Annotated[int, Field(ge=1, le=256)]], Field(min_length=1, max_length=6)]
FamilyName = Annotated[str, AfterValidator(lambda kind: FAMILIES[kind].kind)]
Report = Callable[[int, int, Mapping[str, float]], None]


class Settings(BaseModel):
    """The settings of the loop. A trainer adds its own in a subclass.

    >>> certkit.Settings(rounds=5).patience
    3
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rounds: int = Field(default=20, ge=1, description="most rounds of training and proof")
    patience: int = Field(default=3, ge=1, description="stop after this many rounds in a row without gain")
    min_gain: float = Field(default=0.01, ge=0, description="relative growth in volume that is a gain")
    min_level: float | None = Field(default=None, description="patience runs only once a level is above this")
    boxes: int = Field(default=50_000_000, ge=1, description="stop after a proof of more boxes than this")
    cegar: bool = Field(default=True, description="hand counter-examples to the trainer")
    enlarge: bool = Field(
        default=True, description="add cells beyond the best sublevel set, up to six states"
    )


LOOP_SETTINGS = frozenset(Settings.model_fields)


@dataclass(frozen=True)
class Round:
    """What a trainer is handed for one round.

    `number` counts from 1. `rng` depends on the seed and `number` alone. `counterexamples` has a state in
    each row, oldest first. `report(step, steps, losses)` shows progress and lets the run's timeout end the
    round. `prove` verifies a model of the trainer's own, such as a local controller, outside the contest.
    `history` tells how the earlier rounds went.

    >>> class Watcher(certkit.Trainer):
    ...     def propose(self, round):
    ...         return model if round.number == 1 else None
    >>> len(certkit.train(Watcher, model.system).history)
    1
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

    It is made with the `system` and its `settings`.

    >>> class Same(certkit.Trainer):
    ...     def propose(self, round):
    ...         return model
    >>> certkit.train(Same, model.system).ending
    'stalled'
    """

    settings_type: ClassVar[type[Settings]] = Settings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def __init__(self, system: System, settings: Settings) -> None:
        self.system = system
        self.settings = settings

    @classmethod
    def unread(cls, system: System, settings: Any) -> set[str]:
        """The settings that the others leave without effect. Changing one of these is refused."""
        return set()

    def describe(self) -> str:
        """The algorithm that made the last proposal, in a few words."""
        return type(self).__name__

    @abstractmethod
    def propose(self, round: Round) -> Model | None:
        """Trains for one round. None ends the run, and so does a model without a certificate."""

    def resumed(self, model: Model) -> Model:
        """The best model of a run that goes on, given the one in its folder."""
        return model

    def state(self) -> dict[str, Array]:
        """Everything that the next round depends on, for `--resume`."""
        return {}

    def restore(self, state: Mapping[str, Array]) -> None:  # noqa: B027
        """Takes up from `state()`, in a new trainer of the same system and settings."""
