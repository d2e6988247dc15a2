"""`check`: the checker's one entry point, and its verdict."""

import os
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from certkit.checker.difference import first_difference
from certkit.checker.duration import cores
from certkit.checker.rejection import RejectedError
from certkit.checker.replay import Agenda, Covering, Replay
from certkit.checker.size import require_small
from certkit.checker.workers import Errand, Slice, alone, in_parallel, on_cluster
from certkit.claims.proof import Proof
from certkit.claims.statement import claim_fields
from certkit.clock import OutOfTimeError, until
from certkit.errors import InputError, require_callable, require_count, require_number, require_type
from certkit.files import PathLike, read_text
from certkit.float_mode import standard_floats
from certkit.load import is_json, load_with_proof
from certkit.model import Model
from certkit.query import Progress
from certkit.result import RESULT_FORMAT
from certkit.store.certificate_file import MAX_FILE_BYTES, certificate_text, parse_certificate
from certkit.store.record import DamagedError
from certkit.store.subdivision_record import folder_of
from certkit.system.load import load_system
from certkit.system.system import System

# Workers take about a second to start, so a short proof is quicker without them.
SECONDS_ALONE = 2.5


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
    system: System | PathLike | None = None,
    arb: bool = False,
    timeout: float = 3600.0,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Verdict:
    """Replays `certificate`: a file, or a model with its claim and a proof, exactly as they would be stored.

    It is rejected if it is about another plant than any `system` given. With `arb`, all arithmetic is Arb's,
    which is hundreds of times slower. It uses up to `workers` processes, or the Dask cluster at `scheduler`,
    for up to `timeout` seconds, and calls `progress` with each `Progress`.

    >>> certkit.check("run/certificate.json").accepted
    True
    """
    start, model, boxes = time.monotonic(), None, 0
    require_number(timeout, "the timeout", "a positive number of seconds", lambda value: value > 0)
    require_count(1 if workers is None else workers, "the number of workers", 1)
    require_type(arb, bool, "arb", "give True or False")
    require_callable(progress)
    plant, deadline = None if system is None else load_system(system), start + timeout
    try:
        text, model, proof = _read(certificate)
        require_small(model)
        with until(deadline):
            if plant and (difference := first_difference(model, plant)):
                raise RejectedError(f"the certificate is about another system: {difference}")
            replay = Replay(model, proof, arb)
        agenda, tally = Agenda(replay.covers), _Tally(replay.covers)
        if all(time.monotonic() < deadline for cover in replay.covers for _ in cover.inspect()):
            slices = _slices(replay, agenda, Errand(text, arb), workers or cores(), scheduler, deadline)
            with closing(slices), until(deadline):
                for piece, discharged in slices:
                    boxes += discharged
                    if progress:
                        progress(tally.read(piece.condition, discharged))
        is_finished = not agenda.has_more()
    except OutOfTimeError:
        is_finished = False
    except (RejectedError, DamagedError) as error:
        return Verdict("rejected", str(error), model, boxes, time.monotonic() - start)
    seconds = time.monotonic() - start
    if not is_finished:
        return Verdict("unknown", f"out of time after {timeout:g} s; raise --timeout", model, boxes, seconds)
    reason = f"every condition holds, in {replay.arithmetic.words}" + "; the system is the one given" * bool(
        plant
    )
    return Verdict("accepted", reason, model, boxes, seconds)


def _read(certificate: PathLike | tuple[Model, Proof]) -> tuple[str, Model, Proof]:
    """Everything is read from one text, which workers get too. Only large trees come from elsewhere."""
    remedy = "give a file, or the pair (model, proof)"
    given: tuple[Model, Proof | None] | None
    if isinstance(certificate, tuple):
        for part, expected in zip_longest(certificate, (Model, Proof | None), fillvalue=Model):
            require_type(part, expected, "a part of the certificate", remedy)
        origin, folder, given = "the model", Path(), certificate
    else:
        require_type(certificate, str | os.PathLike, "the certificate", remedy)
        origin, folder = os.fspath(certificate), folder_of(certificate)
        given = None if is_json(certificate) else load_with_proof(certificate)
    text = certificate_text(*given) if given else read_text(origin, MAX_FILE_BYTES)
    model, proof = parse_certificate(text, origin, folder)
    has_v = model.certificate or model.system.require.horizon
    if not (has_v and model.claim and proof):
        missing = "V" if not has_v else "claim" if not model.claim else "proof"
        command = "certkit verify --out" if has_v else "certkit certify"
        raise InputError(f"{origin}: it holds no {missing}, so there is nothing to check; run `{command}`")
    if given and given[1]:
        trees = given[1].subdivisions
        whole = {name: replace(each, packed=trees[name].packed) for name, each in proof.subdivisions.items()}
        proof = replace(proof, subdivisions=whole)
    return text, model, proof


def _slices(
    replay: Replay, agenda: Agenda, errand: Errand, workers: int, scheduler: str | None, deadline: float
) -> Generator[Slice]:
    if scheduler is not None:
        yield from on_cluster(errand, agenda, scheduler, deadline)
        return
    yield from alone(
        replay, agenda, deadline if workers == 1 else min(deadline, time.monotonic() + SECONDS_ALONE)
    )
    if agenda.has_more() and time.monotonic() < deadline:
        yield from in_parallel(errand, agenda, workers, deadline)


class _Tally:
    """Counts each condition's boxes against the leaves of its stored tree."""

    def __init__(self, covers: Sequence[Covering]) -> None:
        self._covers, self._counts = covers, [0] * len(covers)

    def read(self, condition: int, discharged: int) -> Progress:
        cover = self._covers[condition]
        self._counts[condition] += discharged
        share = 2 * self._counts[condition] / (cover.stored + 1)
        return Progress(cover.name, sum(self._counts), share if share <= 1 else None)
