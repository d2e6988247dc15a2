"""Does one job. Nothing but plain data goes in or comes out, so it may run on any machine."""

import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from certkit.errors import InputError
from certkit.evaluation import Score, evaluate
from certkit.system.load import parse_system
from certkit.training.history import RoundRecord
from certkit.training.loop import train
from certkit_controllers.reproduction.plan import EVALUATION_SEED, Experiment

RECORD, MODEL, CERTIFICATE = "outcome.json", "model.onnx", "certificate.json"


class ExperimentRecord(BaseModel):
    """`result` is what `certkit train --json` prints. The times are CPU seconds."""

    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="strings")

    format: Literal[1] = 1
    job: Experiment
    result: dict[str, Any]
    history: list[RoundRecord]
    score: Score
    training_seconds: float
    evaluation_seconds: float


@dataclass(frozen=True)
class Answer:
    """The job's files by name, or why there are none."""

    files: dict[str, bytes] = field(default_factory=dict)
    refusal: str | None = None


def run_job(description: str) -> Answer:
    """`description` is a job, as JSON."""
    try:
        return Answer(_files(Experiment.model_validate_json(description)))
    except InputError as error:
        return Answer(refusal=str(error))


def _files(job: Experiment) -> dict[str, bytes]:
    started, system = time.process_time(), parse_system(job.system)
    with tempfile.TemporaryDirectory() as scratch:
        run = train(job.method, system, settings=job.settings, seed=job.seed, out=scratch)
        if run.ending == "interrupted":
            raise KeyboardInterrupt
        paths = (Path(scratch, name) for name in (MODEL, CERTIFICATE))
        files = {path.name: path.read_bytes() for path in paths if path.exists()}
    trained = time.process_time()
    evaluation = evaluate({job.name: run.model}, runs=job.runs, episodes=job.episodes, seed=EVALUATION_SEED)
    outcome = ExperimentRecord(
        job=job,
        result=run.to_dict() | {"out": None},
        history=list(run.history),
        score=evaluation[job.name],
        training_seconds=trained - started,
        evaluation_seconds=time.process_time() - trained,
    )
    return files | {RECORD: outcome.model_dump_json(indent=1).encode()}
