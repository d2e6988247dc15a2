"""The record of a run, and the rules that read it: which round is best, and when to stop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certkit.claims import CLAIMS
from certkit.result import Result
from certkit.training.trainer import Settings

_FINAL_SET_WORTH = 0.1  # A final set half as wide is then worth 7% of the volume.
_EARLY_PATIENCE = 3  # Times `patience`, before there is a meaningful certificate.


@dataclass(frozen=True)
class RoundRecord:
    """One round's proof. `claim` and `level` are None, and `volume` is 0, where nothing was proved.

    Where the loop itself sets the final set, `final_width` is the final set's largest width as a share of the
    box's.
    """

    number: int
    status: str
    claim: str | None
    level: float | None
    volume: float
    seconds: float
    final_width: float | None = None
    boxes: int = 0
    algorithm: str = ""

    @classmethod
    def of(cls, number: int, result: Result, seconds: float, algorithm: str) -> RoundRecord:
        kind = result.claim.kind if result.claim else None
        volume = result.volume.estimate if result.claim and result.volume else 0.0
        width = None
        if result.claim and result.claim.final_level is not None and result.final_extent and not result.eps:
            width = max(
                float(np.max(np.ptp(result.final_extent, axis=1) / result.model.system.domain.widths)), 1e-9
            )
        return cls(
            number, result.status.value, kind, result.level, volume, seconds, width, result.boxes, algorithm
        )

    @property
    def merit(self) -> tuple[bool, int, float]:
        """Meeting the system's requirements comes first, then the stronger claim, then the volume."""
        worth = self.volume * (self.final_width or 1.0) ** -_FINAL_SET_WORTH
        return self.status == "proved", CLAIMS[self.claim].strength if self.claim else -1, worth


def best_round(history: Sequence[RoundRecord]) -> RoundRecord:
    """The best of the rounds that proved something, and the latest where none did."""
    return max(reversed(history), key=lambda record: record.merit)


def has_stalled(history: Sequence[RoundRecord], settings: Settings) -> bool:
    """The thesis's rule: once there is a meaningful certificate, `patience` rounds in a row without gain."""
    floor = -math.inf if settings.min_level is None else settings.min_level
    best, idle = (False, 0.0), 0
    for record in history:
        meaningful = record.status == "proved" and record.level is not None and record.level > floor
        gains = (meaningful, record.volume) > (best[0], best[1] * (1 + settings.min_gain))
        best, idle = ((meaningful, record.volume), 0) if gains else (best, idle + 1)
    return idle >= settings.patience * (1 if best[0] else _EARLY_PATIENCE)
