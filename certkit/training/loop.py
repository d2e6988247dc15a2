"""The CEGAR loop: train, find the level, store the counter-example, and keep the best proved round."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from certkit.errors import InputError
from certkit.graph import constant
from certkit.model import Model
from certkit.onnx.model_file import read_model
from certkit.proof.verify import DEFAULT_TIMEOUT, verify
from certkit.query import Progress
from certkit.result import Result, Status
from certkit.store.certificate_file import read_certificate
from certkit.system.load import load_system
from certkit.system.system import System
from certkit.training.folder import Checkpoint, RunFolder, RunRecord
from certkit.training.history import RoundRecord, best_round, has_stalled
from certkit.training.plugins import find_trainer, make_settings
from certkit.training.store import CounterexampleStore, StoredCounterexample
from certkit.training.trainer import Round, Trainer

_FREE_ON_RESUME = {"rounds", "patience", "min_gain", "min_level", "boxes"}

Ending = Literal["finished", "stalled", "rounds", "boxes", "timeout", "interrupted"]


@dataclass(frozen=True)
class TrainingProgress:
    """Where a run is. `history` holds the rounds that are complete, and `proof` the verifier's progress."""

    round: int
    stage: Literal["training", "proving", "done"]
    history: tuple[RoundRecord, ...]
    step: int = 0
    steps: int = 0
    losses: Mapping[str, float] = field(default_factory=dict)
    proof: Progress | None = None


@dataclass(frozen=True)
class Run:
    """`result` belongs to the best round. `ending` says why there were no more."""

    result: Result
    history: tuple[RoundRecord, ...]
    ending: Ending
    folder: Path | None
    seconds: float

    @property
    def model(self) -> Model:
        return self.result.model

    @property
    def files(self) -> list[Path]:
        """The model and, where something is proved, its certificate."""
        folder = self.folder and RunFolder(self.folder)
        return [file for file in (folder.model, folder.certificate) if file.exists()] if folder else []

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return self.result.to_dict() | {
            "seconds": self.seconds,
            "timed_out": self.result.timed_out or self.ending == "timeout",
            "rounds": len(self.history),
            "best_round": best_round(self.history).number if self.history else None,
            "ending": self.ending,
            "out": str(self.folder) if self.folder else None,
        }


def train(
    method: str | type[Trainer],
    system: System | str | Path = "pendulum",
    *,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Trains a controller and a certificate with the named trainer. `options` are those of `run_cegar`."""
    trainer = find_trainer(method) if isinstance(method, str) else method
    plant = system if isinstance(system, System) else load_system(system)
    return run_cegar(trainer(plant, make_settings(trainer, preset, settings or {})), **options)


def run_cegar(
    trainer: Trainer,
    *,
    seed: int = 0,
    out: str | Path | None = None,
    resume: bool = False,
    eps: float | Mapping[str, float] | None = None,
    backend: str = "native",
    timeout: float | None = None,
    counterexamples: str | Path | None = None,
    progress: Callable[[TrainingProgress], None] | None = None,
) -> Run:
    """Runs the loop. Without `out` nothing is written; `counterexamples` moves the store out of that folder.

    `timeout` is for the whole run; without it each proof has the default. Running out of time and Ctrl-C end
    the run with the best round so far, as `Run.ending` tells. Ctrl-C before any round is raised as usual.
    """
    if seed < 0:
        raise InputError(f"the seed is {seed}; it must be 0 or more")
    if resume and out is None:
        raise InputError("--resume needs the folder of the run; name it with --out")
    record = RunRecord(
        method=type(trainer).__name__,
        seed=seed,
        settings=trainer.settings.model_dump(mode="json"),
        eps=dict(eps) if isinstance(eps, Mapping) else eps,
        system=trainer.system.text,
    )
    folder = None if out is None else RunFolder(out)
    store = CounterexampleStore(
        counterexamples or (folder.counterexamples if folder else None), trainer.system
    )
    loop = _Loop(trainer, record, folder, store, backend, timeout, progress or (lambda event: None))
    with folder.claim(resume=resume) if folder else nullcontext():
        if folder and resume:
            loop.resume(folder)
        return loop.run()


class _OutOfTime(Exception):
    pass


class _Loop:
    def __init__(
        self,
        trainer: Trainer,
        record: RunRecord,
        folder: RunFolder | None,
        store: CounterexampleStore,
        backend: str,
        timeout: float | None,
        progress: Callable[[TrainingProgress], None],
    ) -> None:
        self.trainer, self.record, self.folder, self.store = trainer, record, folder, store
        self.backend, self.progress = backend, progress
        self.started = time.monotonic()
        self.deadline = self.started + (math.inf if timeout is None else timeout)
        self.history = record.history
        self.best: Result | None = None

    def resume(self, folder: RunFolder) -> None:
        earlier, state, found = folder.load()
        asked, stored = (r.model_dump(exclude={"history", "settings"}) for r in (self.record, earlier))
        asked, stored = asked | self.record.settings, stored | earlier.settings
        changed = [key for key in asked if key not in _FREE_ON_RESUME and asked[key] != stored.get(key)]
        if changed:
            was = "another system" if changed[0] == "system" else f"{changed[0]} = {stored.get(changed[0])}"
            raise InputError(f"the run in {folder.path} has {was}; resume it as it was started")
        self.trainer.restore(state)
        self.history.extend(earlier.history)
        if found:
            self.store.add(found.state, found.condition, found.round)
        if folder.certificate.exists():
            self.best = self._prove(read_certificate(folder.certificate)[0])
        elif folder.model.exists():
            self.best = self._prove(read_model(folder.model))

    def run(self) -> Run:
        ending: Ending | None = None
        try:
            while ending is None:
                ending = self._reason_to_stop() or self._round(len(self.history) + 1)
        except _OutOfTime:
            ending = "timeout"
        except KeyboardInterrupt:
            if self.best is None:
                raise
            ending = "interrupted"
        folder = self.folder.path if self.folder else None
        result = self.best or self._nothing(ending)
        return Run(result, tuple(self.history), ending, folder, time.monotonic() - self.started)

    def _reason_to_stop(self) -> Ending | None:
        if self.history and self.best and self.best.model.certificate is None:
            return "finished"
        if has_stalled(self.history, self.trainer.settings):
            return "stalled"
        if len(self.history) >= self.trainer.settings.rounds:
            return "rounds"
        if self.history and self.history[-1].boxes > self.trainer.settings.boxes:
            return "boxes"
        return "timeout" if time.monotonic() >= self.deadline else None

    def _round(self, number: int) -> Ending | None:
        started = time.monotonic()

        def report(step: int, steps: int, losses: Mapping[str, float]) -> None:
            if time.monotonic() >= self.deadline:
                raise _OutOfTime
            self.progress(TrainingProgress(number, "training", tuple(self.history), step, steps, losses))

        states = self.store.states if self.trainer.settings.cegar else self.store.states[:0]
        rng = np.random.default_rng([self.record.seed, number])
        model = self.trainer.propose(Round(number, rng, states, report, self._verify, tuple(self.history)))
        if model is None:
            return "finished"
        if model.system is not self.trainer.system:
            raise InputError(f"the trainer {self.record.method} proposed a model of another system")
        self.progress(TrainingProgress(number, "proving", tuple(self.history)))
        result = self._prove(model)
        self._keep(result, RoundRecord.of(number, result, time.monotonic() - started))
        self.progress(TrainingProgress(number, "done", tuple(self.history)))
        return "timeout" if result.timed_out else None

    def _keep(self, result: Result, record: RoundRecord) -> None:
        history, found = [*self.history, record], None
        best = result if best_round(history) is record else None
        if point := result.counterexample:
            found = StoredCounterexample(state=point.state, condition=point.condition, round=record.number)
        if self.folder:
            after = self.record.model_copy(update={"history": history})
            self.folder.save(Checkpoint(after, self.trainer.state(), found), best)
        self.best = best or self.best
        self.history.append(record)
        if found:
            self.store.add(found.state, found.condition, found.round)

    def _prove(self, model: Model) -> Result:
        if model.certificate is None:
            reason = "this trainer makes no certificate, so nothing is proved; try `certkit certify`"
            return Result(model, Status.UNKNOWN, reason, self.backend)
        return self._verify(model, eps=self.record.eps, counterexamples=self.store.states)

    def _verify(self, model: Model, **options: Any) -> Result:
        left = DEFAULT_TIMEOUT if math.isinf(self.deadline) else max(self.deadline - time.monotonic(), 1e-3)

        def report(proof: Progress) -> None:
            self.progress(
                TrainingProgress(len(self.history) + 1, "proving", tuple(self.history), proof=proof)
            )

        return verify(model, backend=self.backend, timeout=left, progress=report, **options)

    def _nothing(self, ending: Ending) -> Result:
        """A result for a run without a round: the plant at its equilibrium input, and no certificate."""
        system, late = self.trainer.system, ending == "timeout"
        model = Model(system, constant(system.equilibrium_input) if system.inputs else None, None)
        reason = "time ran out in the first round; raise --timeout" if late else "the trainer made no model"
        return Result(model, Status.UNKNOWN, reason, self.backend, timed_out=late)
