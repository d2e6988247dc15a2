"""`evaluate`: the scores of several controllers over runs of episodes, as objects, plain data and CSV."""

from __future__ import annotations

import csv
import io
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from certkit.errors import InputError, require_count, require_type
from certkit.evaluation.episodes import Episodes, simulate
from certkit.evaluation.protocol import Protocol, choose_protocol, initial_states
from certkit.graph import Array
from certkit.model import Model
from certkit.system.system import System

if TYPE_CHECKING:
    from certkit.evaluation.statistics import Statistics

EVALUATION_FORMAT = 1
METRICS = ("cost", "convergence_rate", "steps")
MAX_EPISODES = 10**7

_EPISODES_A_REPORT = 2400


@dataclass(frozen=True)
class Score:
    """`runs` has, for each of METRICS, the mean over each run's episodes.

    A run's steps are over the episodes that converged, and NaN if none did. Its cost is infinite if one
    diverged. `final_distance` is the median over all episodes.
    """

    name: str
    runs: Mapping[str, Sequence[float]]
    divergence_rate: float
    final_distance: float

    @classmethod
    def of(cls, name: str, episodes: Episodes, runs: int) -> Score:
        converged = episodes.converged.reshape(runs, -1)
        with np.errstate(invalid="ignore"):
            steps = np.nansum(episodes.steps.reshape(runs, -1), axis=1) / converged.sum(axis=1)
        means = episodes.cost.reshape(runs, -1).mean(axis=1), converged.mean(axis=1), steps
        by_metric = {metric: values.tolist() for metric, values in zip(METRICS, means, strict=True)}
        return cls(
            name, by_metric, float(np.isinf(episodes.cost).mean()), float(np.median(episodes.distance))
        )

    def mean(self, metric: str) -> float:
        """Over the runs that have a value, and NaN if none has."""
        values = self._known(metric)
        return float(values.mean()) if values.size else math.nan

    def deviation(self, metric: str) -> float:
        """The sample standard deviation between runs."""
        values = self._known(metric)
        return float(values.std(ddof=1)) if values.size > 1 and np.isfinite(values).all() else math.nan

    def _known(self, metric: str) -> Array:
        values = np.array(self.runs[metric])
        return values[~np.isnan(values)]


@dataclass(frozen=True)
class Evaluation:
    """The `scores` of `runs` of `episodes` under one `protocol`. Index it by a model's name.

    >>> certkit.evaluate({"lqr": model}, runs=2, episodes=10).to_csv().split(",")[0]
    'controller'
    """

    protocol: Protocol
    scores: tuple[Score, ...]
    runs: int
    episodes: int
    seed: int
    seconds: float

    def __getitem__(self, name: str) -> Score:
        return {score.name: score for score in self.scores}[name]

    @cached_property
    def statistics(self) -> dict[str, Statistics]:
        """By metric. Only this imports scipy's tests, which takes a while."""
        from certkit.evaluation.statistics import compare

        return {metric: compare({s.name: s.runs[metric] for s in self.scores}) for metric in METRICS}

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints, with null for each number that is not finite."""
        return {
            "format": EVALUATION_FORMAT,
            "controllers": [summary(score, self.protocol) for score in self.scores],
            "statistics": {metric: asdict(tests) for metric, tests in self.statistics.items()},
            "system": self.protocol.system.name,
            "protocol": self.protocol.to_dict(),
            "runs": self.runs,
            "episodes": self.episodes,
            "seed": self.seed,
            "seconds": self.seconds,
        }

    def to_csv(self) -> str:
        return runs_as_csv(self.scores)


def summary(score: Score, protocol: Protocol) -> dict[str, Any]:
    return {
        "name": score.name,
        **{metric: score.mean(metric) for metric in METRICS},
        **{f"{metric}_sd": score.deviation(metric) for metric in METRICS},
        "time": score.mean("steps") * protocol.step,
        "divergence_rate": score.divergence_rate,
        "final_distance": score.final_distance,
    }


def runs_as_csv(scores: Sequence[Score]) -> str:
    """A line for each controller and run. A missing value is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["controller", "run", *METRICS])
    for score in scores:
        # A spreadsheet would run a name that starts like a formula.
        name = "'" + score.name if score.name.lstrip().startswith(tuple("=+-@")) else score.name
        for run, values in enumerate(zip(*(score.runs[metric] for metric in METRICS), strict=True), start=1):
            writer.writerow([name, run, *("" if math.isnan(value) else value for value in values)])
    return text.getvalue()


def evaluate(
    models: Mapping[str, Model] | Model,
    *,
    runs: int = 50,
    episodes: int = 500,
    seed: int = 0,
    progress: Callable[[str, float], None] | None = None,
) -> Evaluation:
    """Simulates each model from the same `runs` times `episodes` initial states, uniform on the box.

    `progress` is given a model's name and the share of its episodes that is done.

    `models` is one, or a dict of them by name, and `seed` picks the states.

    >>> certkit.evaluate(model, runs=2, episodes=10)["controller"].mean("convergence_rate")
    1.0
    """
    named = {"controller": models} if isinstance(models, Model) else models
    require_type(named, Mapping, "the models", "give a Model, or a dict of them by name")
    for model in named.values():
        require_type(model, Model, "a model", "read one with certkit.load_model")
    for what, count, least in (("runs", runs, 1), ("episodes", episodes, 1), ("the seed", seed, 0)):
        require_count(count, what, least)
    if runs * episodes > MAX_EPISODES:
        raise InputError(f"{runs:,} runs of {episodes:,} are over {MAX_EPISODES:,} episodes; ask for fewer")
    started, system = time.monotonic(), _common_system(named)
    protocol = choose_protocol(system, [model.controller for model in named.values()])
    starts = initial_states(system, runs * episodes, seed)
    scores = []
    for name, model in named.items():
        parts = []
        for begin in range(0, len(starts), _EPISODES_A_REPORT):
            if progress:
                progress(name, begin / len(starts))
            parts.append(vars(simulate(protocol, model.controller, starts[begin:][:_EPISODES_A_REPORT])))
        whole = Episodes(**{field: np.concatenate([part[field] for part in parts]) for field in parts[0]})
        scores.append(Score.of(name, whole, runs))
    return Evaluation(protocol, tuple(scores), runs, episodes, seed, time.monotonic() - started)


def _common_system(models: Mapping[str, Model]) -> System:
    if not models:
        raise InputError("there is no model to evaluate; give at least one")
    (first, system), *others = ((name, model.system) for name, model in models.items())
    for name, other in others:
        ours, theirs = _task(system), _task(other)
        if differences := [part for part in ours if ours[part] != theirs[part]]:
            raise InputError(
                f"the systems of {first} and {name} differ in their {differences[0]}; "
                "choose one for all the models with --system"
            )
    return system


def _task(system: System) -> dict[str, Any]:
    """All that an episode depends on. Equal graphs are the same object."""
    return {
        "dynamics": (system.nominal(system.evolution), system.time),
        "ranges": (system.box.tolist(), system.input_box.tolist()),
        "equilibrium": system.equilibrium_state.tolist(),
        "[cost]": system.cost,
        "[simulation]": system.simulation,
    }
