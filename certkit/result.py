"""The answer to a verification."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from certkit.claim import Claim, Matrix, Proof, Vector
from certkit.model import Model

RESULT_FORMAT = 1


class Status(StrEnum):
    PROVED = "proved"
    REFUTED = "refuted"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Counterexample:
    """A state, with values of any uncertain quantities, at which sound arithmetic confirms a violation."""

    state: Vector
    condition: str
    uncertain: Vector = ()


@dataclass(frozen=True)
class Volume:
    """`estimate` is sampled and `lower` is proved."""

    estimate: float
    lower: float


@dataclass(frozen=True)
class Result:
    """`claim` is set only where it is proved. If `[require]` then fails, `status` is still not PROVED.

    `reason` is a sentence on what limits the region, or on why there is none. `level_upper` is V at the
    counter-example. `extent` and `final_extent` enclose the region and the set in which trajectories end.
    """

    model: Model
    status: Status
    reason: str
    backend: str
    claim: Claim | None = None
    proof: Proof | None = None
    eps: Vector | None = None
    level_upper: float | None = None
    counterexample: Counterexample | None = None
    volume: Volume | None = None
    extent: Matrix | None = None
    final_extent: Matrix | None = None
    timed_out: bool = False
    boxes: int = 0
    seconds: float = 0.0

    @property
    def proved(self) -> bool:
        return self.status is Status.PROVED

    @property
    def level(self) -> float | None:
        return self.claim.level if self.claim else None

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        claim, system, certificate = self.claim, self.model.system, self.model.certificate
        return {
            "format": RESULT_FORMAT,
            "status": self.status.value,
            "claim": claim.kind if claim else None,
            "level": self.level,
            "level_upper": self.level_upper,
            "volume": asdict(self.volume) if self.volume else None,
            "equilibrium": claim.centre if claim else None,
            "counterexample": asdict(self.counterexample) if self.counterexample else None,
            "boxes": self.boxes,
            "seconds": self.seconds,
            "reason": self.reason,
            "timed_out": self.timed_out,
            "system": system.name,
            "states": system.state_names,
            "uncertain": [axis.name for axis in system.uncertain],
            "eps": self.eps[0] if self.eps and len(set(self.eps)) == 1 else self.eps,
            "trapping_level": claim.trapping_level if claim else None,
            "equilibrium_enclosure": claim.enclosure if claim else None,
            "extent": self.extent,
            "final_extent": self.final_extent,
            "time_model": system.time.kind,
            "certificate": certificate.kind if certificate else None,
            "backend": self.backend,
        }
