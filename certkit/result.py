"""The answer to a verification."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from certkit.claims import Claim
from certkit.claims.proof import Matrix, Proof, Vector
from certkit.claims.statement import claim_fields, eps_field, with_measured
from certkit.model import Model

RESULT_FORMAT = 1


class Status(StrEnum):
    """Each equals its lower-case string.

    >>> result.status == certkit.Status.PROVED == "proved"
    True
    """

    PROVED = "proved"
    REFUTED = "refuted"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Counterexample:
    """A `state` and `uncertain` values at which sound arithmetic confirms that `condition` fails.

    With a `time`, it is the trajectory from there that fails, at that time.

    >>> result.counterexample.condition
    'decrease'
    """

    state: Vector
    condition: str
    uncertain: Vector = ()
    time: float | None = None


@dataclass(frozen=True)
class Volume:
    """`estimate` is sampled and `lower` is proved.

    >>> result.volume.lower <= result.volume.estimate
    True
    """

    estimate: float
    lower: float


@dataclass(frozen=True)
class Result:
    """`claim` is set only where it is proved. If `[require]` then fails, `status` is still not PROVED.

    `reason` is a sentence on what limits the region, or on why there is none. `level_upper` is V at the
    counter-example. `extent` and `final_extent` enclose the region and the set in which trajectories end.
    With `trajectory_fails`, the trajectory from the counter-example breaks `[require]`, whatever V is.

    >>> result.proved, round(result.level, 2)
    (True, 1.15)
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
    trajectory_fails: bool = False

    @property
    def proved(self) -> bool:
        return self.status is Status.PROVED

    @property
    def level(self) -> float | None:
        return self.claim.level if self.claim and self.claim.has_region else None

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        system, example = self.model.system, self.counterexample
        ranges = list(map(tuple, system.domain.uncertain_ranges.tolist()))
        state = example and {"state": with_measured(system, example.state, example.uncertain)}
        return {
            "format": RESULT_FORMAT,
            "status": self.status.value,
            "reason": self.reason,
            **claim_fields(self.model.loop, self.claim, self.proved),
            "eps": eps_field(self.eps),
            "level_upper": self.level_upper,
            "counterexample": asdict(example) | state if example and state else None,
            "volume": asdict(self.volume) if self.volume else None,
            "extent": with_measured(system, self.extent, ranges),
            "final_extent": with_measured(system, self.final_extent, ranges),
            "certificate": self.model.certificate.kind if self.model.certificate else None,
            "backend": self.backend,
            "boxes": self.boxes,
            "seconds": self.seconds,
            "timed_out": self.timed_out,
        }
