"""`check`: the checker's one entry point, and its verdict."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

from certkit.checker.cover import Piece
from certkit.checker.rejection import RejectedError
from certkit.checker.replay import Replay
from certkit.checker.workers import SLICE_SECONDS, Slice, in_parallel, on_cluster
from certkit.claims.proof import Proof
from certkit.claims.statement import claim_fields
from certkit.errors import InputError, require_count, require_number, require_type
from certkit.files import PathLike, read_text
from certkit.float_mode import standard_floats
from certkit.load import is_json, load_with_proof
from certkit.model import Model
from certkit.query import Progress
from certkit.result import RESULT_FORMAT
from certkit.store.certificate_file import MAX_FILE_BYTES, certificate_text, parse_certificate
from certkit.store.records import DamagedError

# Starting workers takes about this long, so a short proof is quicker without them.
SECONDS_ALONE = 1.0


@dataclass(frozen=True)
class Verdict:
    """The checker's `status` and `reason`, after `boxes` in `seconds`. `model` is what was read, if anything.

    >>> certkit.check("run/certificate.json").status
    'accepted'
    """

    status: Literal["accepted", "rejected", "unknown"]
    reason: str
    model: Model | None
    boxes: int
    seconds: float

    @property
    def accepted(self) -> bool:
        return self.status == "accepted"

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints. The claim's terms are the file's, and hold only if accepted."""
        system, claim = (self.model.system, self.model.claim) if self.model else (None, None)
        return {
            "format": RESULT_FORMAT,
            "status": self.status,
            "reason": self.reason,
            **claim_fields(self.model.loop if self.model else None, claim, self.accepted),
            "system_text": system and system.text,
            "boxes": self.boxes,
            "seconds": self.seconds,
        }


@standard_floats
def check(
    certificate: PathLike | tuple[Model, Proof],
    *,
    timeout: float = 3600.0,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Verdict:
    """Replays `certificate`: a file, or a model with its claim and a proof, exactly as they would be stored.

    It uses up to `workers` processes, or the Dask cluster at `scheduler`, for up to `timeout` seconds, and
    calls `progress` with each `Progress`.

    >>> certkit.check("run/certificate.json").accepted
    True
    """
    start, model, boxes = time.monotonic(), None, 0
    require_number(timeout, "the timeout", "a positive number of seconds", lambda value: value > 0)
    require_count(1 if workers is None else workers, "the number of workers", 1)
    origin = "the model" if isinstance(certificate, tuple) else str(certificate)
    text = _text_of(certificate)
    try:
        model, proof = parse_certificate(text, origin)
        if not (model.certificate and model.claim and proof):
            missing = "V" if not model.certificate else "claim" if not model.claim else "proof"
            command = "certkit verify --out" if model.certificate else "certkit certify"
            raise InputError(
                f"{origin}: it holds no {missing}, so there is nothing to check; run `{command}`"
            )
        replay = Replay(model, proof)
        remaining = replay.roots()
        with closing(_slices(replay, text, workers or _cores(), scheduler, start + timeout)) as slices:
            for remaining, discharged in slices:
                boxes += discharged
                if progress and remaining:
                    progress(_progress(replay, remaining, boxes))
    except (RejectedError, DamagedError) as error:
        return Verdict("rejected", str(error), model, boxes, time.monotonic() - start)
    seconds = time.monotonic() - start
    if remaining:
        return Verdict("unknown", f"out of time after {timeout:g} s; raise --timeout", model, boxes, seconds)
    return Verdict("accepted", "every condition holds in ball arithmetic", model, boxes, seconds)


def _text_of(certificate: PathLike | tuple[Model, Proof]) -> str:
    remedy = "give a file, or the pair (model, proof)"
    if isinstance(certificate, tuple):
        for part, expected in zip_longest(certificate, (Model, Proof | None), fillvalue=Model):
            require_type(part, expected, "a part of the certificate", remedy)
        return certificate_text(*certificate)
    require_type(certificate, str | os.PathLike, "the certificate", remedy)
    if is_json(certificate):
        return read_text(certificate, MAX_FILE_BYTES)
    return certificate_text(*load_with_proof(certificate))


def _slices(
    replay: Replay, text: str, workers: int, scheduler: str | None, deadline: float
) -> Generator[Slice, None, None]:
    pieces = replay.roots()
    if scheduler is not None:
        yield from on_cluster(text, pieces, scheduler, deadline)
        return
    alone_until = deadline if workers == 1 else min(deadline, time.monotonic() + SECONDS_ALONE)
    while pieces and (left := alone_until - time.monotonic()) > 0:
        pieces, discharged = replay.advance(pieces, min(left, SLICE_SECONDS))
        yield pieces, discharged
    if pieces and time.monotonic() < deadline:
        yield from in_parallel(text, pieces, workers, deadline)


def _progress(replay: Replay, remaining: list[Piece], boxes: int) -> Progress:
    first = min(piece.condition for piece in remaining)
    left = sum(2.0 ** -sum(piece.depth) for piece in remaining if piece.condition == first)
    return Progress(replay.covers[first].condition.name, boxes, 1 - left)


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("CERTKIT_THREADS", "")
    return max(1, min(cores, int(limit))) if limit.isdecimal() else cores
