"""The CEGAR loop: train, find the level, store the counter-example, and keep the best proved round."""

import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from certkit import graph
from certkit.clock import OutOfTimeError, check_time, deadline, time_left, until
from certkit.errors import InputError, require_callable, require_count, require_type
from certkit.files import PathLike
from certkit.load import load_model
from certkit.model import Model
from certkit.native.warm_up import warm_up
from certkit.query import MOST_STATES_FOR_BOXES, Backend, Progress
from certkit.reachability import enlarge
from certkit.result import Result, Status
from certkit.search.counterexample_store import CounterexampleStore, StoredCounterexample
from certkit.system.load import load_system
from certkit.system.system import Requirements, System
from certkit.training.folder import Checkpoint, RunFolder, RunRecord
from certkit.training.history import RoundRecord, best_round, has_stalled
from certkit.training.plugins import find_trainer, make_settings, with_family
from certkit.training.screening import Impatient, NoBetterError, TooLongError, level_for, limiting_state
from certkit.training.trainer import Round, Trainer
from certkit.verification import DEFAULT_TIMEOUT, find_backend, require_timeout, semi_axes_of, verify

_FREE_ON_RESUME = {"rounds", "patience", "min_gain", "min_level", "boxes", "enlarge"}
_LONG_PROOF, _LONG_LIFTED_PROOF = 500_000, 500  # Boxes, and cells.
_WHOLE_BOX = 0.9999  # Of its volume: more than a proved bound can reach is not asked for.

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
    """`result` is the best round of `history`. `ending` says why there were no more; `folder` has the files.

    >>> run.ending, [file.name for file in run.files]
    ('finished', ['model.onnx', 'certificate.json'])
    """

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
        return RunFolder(self.folder).results if self.folder else []

    @property
    def algorithm(self) -> str | None:
        """What made the best round, in words."""
        return best_round(self.history).algorithm or None if self.history else None

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return self.result.to_dict() | {
            "seconds": self.seconds,
            "timed_out": self.result.timed_out or self.ending == "timeout",
            "rounds": len(self.history),
            "best_round": best_round(self.history).number if self.history else None,
            "ending": self.ending,
            "algorithm": self.algorithm,
            "out": str(self.folder) if self.folder else None,
        }


def train(
    method: str | type[Trainer],
    system: System | PathLike = "pendulum",
    *,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    certificate: str | None = None,
    **options: Any,
) -> Run:
    """Trains a controller and a V for `system` with the trainer `method`, and proves each round.

    `settings` change those of the `preset`, and `certificate` is the family of V. `options` are those of
    `RunOptions`: seed, out, resume, eps, backend, timeout, counterexamples and progress.

    >>> certkit.train("lqr", "pendulum", preset="paper").result.proved
    True
    """
    with Cegar(plant := load_system(system), RunOptions.of(options)) as cegar:
        trainer = find_trainer(method)
        chosen = make_settings(trainer, plant, preset, with_family(settings, certificate))
        _require_full_state(plant)
        return cegar.run(lambda: trainer(plant, chosen))


def _require_full_state(system: System) -> None:
    """A trained controller reads the whole state, which is only fair if the policy's observation holds it."""
    if observation := system.policy.observation:
        states = system.domain.sample(16, np.random.default_rng(0))
        jacobian = system.nominal(graph.jacobian(observation, system.x))
        slopes = np.nan_to_num(graph.evaluate([jacobian], {system.x: states})[0])
        if np.linalg.matrix_rank(slopes.reshape(len(states), -1, system.x.size)).max() < system.x.size:
            raise InputError(
                f"[policy] of {system.name!r} observes only part of the state, but a trained controller "
                "reads all of it; remove that table, or certify a policy of your own"
            )


@dataclass(frozen=True)
class RunOptions:
    """Without `out` nothing is written; `counterexamples` moves the store out of that folder.

    `timeout` is for the whole run; without it each proof has the default.
    """

    seed: int = 0
    out: PathLike | None = None
    resume: bool = False
    eps: float | Mapping[str, float] | None = None
    backend: str = "native"
    timeout: float | None = None
    counterexamples: PathLike | None = None
    progress: Callable[[TrainingProgress], None] | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> RunOptions:
        if unknown := sorted(options.keys() - cls.__annotations__.keys()):
            raise InputError(
                f"there is no option {unknown[0]!r}; choose from {', '.join(cls.__annotations__)}"
            )
        return cls(**options)

    def __post_init__(self) -> None:
        require_count(self.seed, "the seed", 0)
        for path in (self.out, self.counterexamples):
            require_type(path, str | os.PathLike | None, "a file or a folder", "give its path")
        require_callable(self.progress)
        if self.resume and self.out is None:
            raise InputError("--resume needs the folder of the run; name it with --out")


class Cegar(ExitStack):
    """The time runs inside `with Cegar(...)`.

    Its end, and Ctrl-C after any round, keep the best round so far.
    """

    def __init__(self, system: System, options: RunOptions) -> None:
        super().__init__()
        self.system, self.options, self.progress = system, options, options.progress or (lambda event: None)
        self.semi_axes = None if options.eps is None else np.array(semi_axes_of(system, options.eps))
        self.folder = None if options.out is None else RunFolder(os.fspath(options.out))
        self.history: list[RoundRecord] = []
        self.best: Result | None = None
        timeout = math.inf if options.timeout is None else require_timeout(options.timeout)
        find_backend(options.backend, self, None, None)
        warm_up(self._report_proof, system.domain.n)
        self.started = time.monotonic()
        self.enter_context(until(self.started + timeout))

    def run(self, make_trainer: Callable[[], Trainer]) -> Run:
        ending: Ending | None = None
        try:
            self._start(make_trainer())
            while ending is None:
                ending = self._reason_to_stop() or self._round(len(self.history) + 1)
            self._enlarge()
        except OutOfTimeError:
            ending = "timeout"
        except KeyboardInterrupt:
            if self.best is None:
                raise
            ending = "interrupted"
        result = self.best or self._nothing(ending)
        folder = self.folder.path if self.folder else None
        return Run(result, tuple(self.history), ending, folder, time.monotonic() - self.started)

    def _enlarge(self) -> None:
        if self.best and self.trainer.settings.enlarge and self.system.shown <= MOST_STATES_FOR_BOXES:
            larger = enlarge(
                self.best,
                deadline() if self.options.timeout else time.monotonic() + DEFAULT_TIMEOUT,
                self._report_proof,
            )
            if self.folder and larger is not self.best:
                with until(math.inf):
                    self.folder.save(self.folder.load(), larger)
            self.best = larger

    def _start(self, trainer: Trainer) -> None:
        self.trainer, options, folder = trainer, self.options, self.folder
        self.record = RunRecord(
            method=type(trainer).__name__,
            seed=int(options.seed),
            settings=trainer.settings.model_dump(mode="json"),
            eps=dict(options.eps) if isinstance(options.eps, Mapping) else options.eps,
            system=self.system.text,
        )
        path = options.counterexamples or (folder.counterexamples if folder else None)
        if folder and path and Path(path).resolve() in (folder.model.resolve(), folder.certificate.resolve()):
            raise InputError(f"{path} is a file of the run itself; give another for the counter-examples")
        self.store = CounterexampleStore(os.fspath(path) if path else None, self.system)
        if folder:
            self.enter_context(folder.claim(resume=options.resume))
        if folder and options.resume:
            self._resume(folder)

    def _resume(self, folder: RunFolder) -> None:
        earlier, state, found = folder.load()
        asked, stored = (
            r.model_dump(exclude={"format", "history", "settings"}) for r in (self.record, earlier)
        )
        asked, stored = asked | self.record.settings, stored | earlier.current_settings()
        changed = [key for key in stored if key not in _FREE_ON_RESUME and asked.get(key) != stored[key]]
        if changed:
            was = "another system" if changed[0] == "system" else f"{changed[0]} = {stored[changed[0]]}"
            raise InputError(f"the run in {folder.path} has {was}; resume it as it was started")
        self.trainer.restore(state)
        self.history.extend(earlier.history)
        if found:
            self.store.add(found.state, found.condition, found.round)
        if file := next(filter(Path.exists, (folder.certificate, folder.model)), None):
            if (model := load_model(file)).system.text != self.system.text:
                raise InputError(f"{file} is of another system than its run; restore it, or start a new run")
            self.best = self._prove(self.trainer.resumed(model))

    def _reason_to_stop(self) -> Ending | None:
        settings, best = self.trainer.settings, self.best
        if (
            self.history
            and best
            and (best.model.certificate is None or (best.claim and not best.claim.has_region))
        ):
            return "finished"
        converges = best and best.proved and best.claim and best.claim.final_level is None
        if (
            converges
            and best
            and best.volume
            and best.volume.lower >= _WHOLE_BOX * self.system.shown_domain.volume
        ):
            return "finished"
        if has_stalled(self.history, settings):
            return "stalled"
        if len(self.history) >= settings.rounds:
            return "rounds"
        return "boxes" if self.history and self.history[-1].boxes > settings.boxes else None

    def _round(self, number: int) -> Ending | None:
        started = time.monotonic()

        def report(step: int, steps: int, losses: Mapping[str, float]) -> None:
            check_time()
            self.progress(TrainingProgress(number, "training", tuple(self.history), step, steps, losses))

        def prove(model: Model) -> Result:
            if model.system.require.horizon:  # A trainer asks for a level.
                model = replace(model, system=replace(model.system, require=Requirements()))
            if (result := self._verify(model)).timed_out:
                raise OutOfTimeError
            return result

        check_time()
        states = self.store.states if self.trainer.settings.cegar else self.store.states[:0]
        rng = np.random.default_rng([self.record.seed, number])
        with np.errstate(all="ignore"):
            model = self.trainer.propose(Round(number, rng, states, report, prove, tuple(self.history)))
        if model is None:
            return "finished"
        if not isinstance(model, Model) or model.system is not self.trainer.system:
            raise InputError(f"the trainer {self.record.method} proposed no model of its own system")
        self.progress(TrainingProgress(number, "proving", tuple(self.history)))
        try:
            result = self._contest(model)
        except TooLongError:
            return "boxes"
        with until(math.inf):
            self._keep(
                result, RoundRecord.of(number, result, time.monotonic() - started, self.trainer.describe())
            )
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
        self.best, self.history = best or self.best, history
        if found:
            self.store.add(found.state, found.condition, found.round)

    def _contest(self, model: Model) -> Result:
        """Where proofs are long, a round that shows itself no better than the best is not proved."""
        best, backend = self.best, self.options.backend
        if not (best and best.proved and best.claim and best.volume and model.certificate):
            return self._prove(model)
        is_lifted = self.system.domain.n > MOST_STATES_FOR_BOXES and best.model.lyapunov_loop.is_exact
        is_long = best.boxes > (_LONG_LIFTED_PROOF if is_lifted else _LONG_PROOF)
        wanted, level = best.volume.estimate * (1 + self.trainer.settings.min_gain), None
        try:
            # With a final set, a smaller one would count too.
            if is_long and (best.claim.final_level is None or best.eps):
                if found := limiting_state(model, best.claim.level, wanted, self.store.states):
                    raise NoBetterError(found)
                level = level_for(model, best.claim.level, wanted) if is_lifted else None
            return self._prove(model, Impatient(model, level) if backend == "native" else None)
        except NoBetterError as error:
            return Result(model, Status.UNKNOWN, "no better", backend, counterexample=error.limit)

    def _prove(self, model: Model, backend: Backend | None = None) -> Result:
        if model.certificate is None and model.system.require.horizon is None:
            reason = "this trainer makes no certificate, so nothing is proved; try `certkit certify`"
            return Result(model, Status.UNKNOWN, reason, self.options.backend)
        result = self._verify(model, backend, eps=self.options.eps, counterexamples=self.store.states)
        # Without a trajectory only this V is refuted, and the run is free to find another.
        only_v = result.status == Status.REFUTED and not result.trajectory_fails
        return replace(result, status=Status.UNKNOWN) if only_v else result

    def _verify(self, model: Model, backend: Backend | None = None, **options: Any) -> Result:
        left = DEFAULT_TIMEOUT if math.isinf(time_left()) else max(time_left(), 1e-3)
        chosen = backend or self.options.backend
        return verify(model, backend=chosen, timeout=left, progress=self._report_proof, **options)

    def _report_proof(self, proof: Progress) -> None:
        self.progress(TrainingProgress(len(self.history) + 1, "proving", tuple(self.history), proof=proof))

    def _nothing(self, ending: Ending) -> Result:
        """A result for a run without a round: the plant at its equilibrium input, and no certificate."""
        system, late = self.system, ending == "timeout"
        model = Model(system, graph.constant(system.equilibrium_input) if system.inputs else None, None)
        reason = "time ran out in the first round; raise --timeout" if late else "the trainer made no model"
        return Result(model, Status.UNKNOWN, reason, self.options.backend, timed_out=late)
