"""The record of a run, and the rules that read it: which round is best, and when to stop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certkit.result import Result
from certkit.training.trainer import Settings


@dataclass(frozen=True)
class RoundRecord:
    """One round's proof. `claim` and `level` are None, and `volume` is 0, where nothing was proved.

    For a `reaches-set` claim, `final_width` is the final set's largest width as a share of the box's.
    """

    number: int
    status: str
    claim: str | None
    level: float | None
    volume: float
    seconds: float
    final_width: float | None = None
    boxes: int = 0

    @classmethod
    def of(cls, number: int, result: Result, seconds: float) -> RoundRecord:
        kind = result.claim.kind if result.claim else None
        volume = result.volume.estimate if result.claim and result.volume else 0.0
        width = None
        if kind == "reaches-set" and result.final_extent:
            shares = np.ptp(result.final_extent, axis=1) / np.ptp(result.model.system.box, axis=1)
            width = max(float(shares.max()), 1e-9)
        return cls(number, result.status.value, kind, result.level, volume, seconds, width, result.boxes)

    @property
    def merit(self) -> tuple[bool, bool, bool, float]:
        """Meeting the system's requirements comes first, then the stronger claim, then the volume.

        A final set half as wide is worth 7% of the volume.
        """
        worth = self.volume * (self.final_width or 1.0) ** -0.1
        return self.status == "proved", self.claim is not None, self.claim == "asymptotic", worth


def best_round(history: Sequence[RoundRecord]) -> RoundRecord:
    """The best of the rounds that proved something, and the latest where none did."""
    return max(reversed(history), key=lambda record: record.merit)


def has_stalled(history: Sequence[RoundRecord], settings: Settings) -> bool:
    """The thesis's rule: once there is a meaningful certificate, `patience` rounds in a row without gain."""
    floor = -math.inf if settings.min_level is None else settings.min_level
    best, idle = None, 0
    for record in history:
        meaningful = record.status == "proved" and record.level is not None and record.level > floor
        if meaningful and (best is None or record.volume > best * (1 + settings.min_gain)):
            best, idle = record.volume, 0
        elif best is not None:
            idle += 1
    return idle >= settings.patience
