"""About how long a check takes, on a processor like the one in docs/certificates.md."""

import os

from certkit.checker.rejection import RejectedError
from certkit.checker.replay import Replay
from certkit.claims.proof import Proof
from certkit.errors import InputError
from certkit.model import Model

_SECONDS_TO_START, _SECONDS_A_COEFFICIENT = 1.0, 3e-9


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("CERTKIT_THREADS", "")
    return max(1, min(count, int(limit))) if limit.isdecimal() else count


def expected_seconds(model: Model, proof: Proof) -> float | None:
    """None without stored subdivisions, or if the checker would not get as far as the boxes."""
    try:
        covers = Replay(model, proof).covers if proof.subdivisions else []
    except RejectedError, InputError:
        return None
    work = sum(each.stored / 2 * each.work for each in covers)
    return _SECONDS_TO_START + _SECONDS_A_COEFFICIENT * work / cores() if covers else None
