"""The finished jobs of a reproduction, as the report reads them."""

from collections.abc import Sequence
from functools import cached_property

from certkit.evaluation import choose_protocol
from certkit.evaluation.statistics import Pair, Statistics, compare
from certkit.model import Model
from certkit.result import Result
from certkit.system.load import builtin_system
from certkit.verification import verify
from certkit_controllers.las_td3.discounted import discounted_lqr
from certkit_controllers.reproduction.folder import Folder
from certkit_controllers.reproduction.plan import BETA, EPS, SYSTEM, Budget, Experiment, dual_name
from certkit_controllers.reproduction.work import ExperimentRecord

# The rows of Table 4.1: each label's job.
HEADLINE = {
    "LQR": "lqr",
    "TD3": "td3",
    "LAS-TD3": dual_name("las-td3"),
    "LAC": "lac",
    "LDP": dual_name("ldp"),
    "LQR, task weights": "lqr-task",
    "LDP, certkit default": "ldp-default",
}


class Results:
    """`outcomes` are by job name and `headline` by label. Both lack the jobs that have not been done."""

    def __init__(self, folder: Folder, budget: Budget, jobs: Sequence[Experiment]) -> None:
        self.budget, self.jobs, self._folder = budget, jobs, folder
        self.outcomes = {job.name: outcome for job in jobs if (outcome := folder.outcome(job))}
        self.missing = [job.name for job in jobs if job.name not in self.outcomes]
        self.headline = {label: self.outcomes[job] for label, job in HEADLINE.items() if job in self.outcomes}
        self.protocol = choose_protocol(builtin_system(SYSTEM))

    @cached_property
    def models(self) -> dict[str, Model]:
        return {label: self._folder.model(outcome.job) for label, outcome in self.headline.items()}

    @cached_property
    def statistics(self) -> dict[str, Statistics]:
        return {
            metric: compare({label: outcome.score.runs[metric] for label, outcome in self.headline.items()})
            for metric in ("cost", "steps")
        }

    @cached_property
    def with_ball(self) -> dict[str, Result]:
        """The certificates proved again under the thesis's own condition."""
        return {label: verify(model, eps=EPS) for label, model in self.models.items() if model.certificate}

    @cached_property
    def local_proof(self) -> Result | None:
        """The discrete-time proof from which LAS-TD3 takes its local level."""
        if "LAS-TD3" not in self.headline:
            return None
        settings = self.headline["LAS-TD3"].job.settings
        local = discounted_lqr(self.protocol, settings["gamma"], settings["Q"], settings["R"])
        return verify(local.regulator.model)

    @property
    def cpu_seconds(self) -> float:
        return sum(each.training_seconds + each.evaluation_seconds for each in self.outcomes.values())

    def pair(self, metric: str, first: str, second: str) -> Pair:
        return next(
            each for each in self.statistics[metric].pairs if {each.first, each.second} == {first, second}
        )

    def seeds(self, ablation: str) -> list[ExperimentRecord | None]:
        return [self.outcomes.get(dual_name("ldp", BETA, ablation, k)) for k in range(self.budget.seeds)]


def area(outcome: ExperimentRecord) -> float:
    """Of the proved region, by sampling; 0 where nothing is proved."""
    return outcome.result["volume"]["estimate"] if outcome.result["claim"] else 0.0
