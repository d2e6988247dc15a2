"""The jobs of a reproduction. Each trains one controller and evaluates it, and is plain data."""

import hashlib
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, ConfigDict

from certkit.system.load import builtin_system
from certkit.training.plugins import find_trainer, make_settings

SYSTEM = "pendulum"
BETA = 0.9
EPS = 0.25  # The thesis's ball. Training proves convergence instead, and the report shows both.
EVALUATION_SEED = 0

# By name: what the paper preset of LDP changes. The first is what the others are compared with.
ABLATIONS: dict[str, dict[str, Any]] = {
    "": {},
    "no-cegar": {"cegar": False},
    "no-blended-critic": {"blended_critic": False},
}


class Budget(BaseModel):
    """`updates` are TD3's gradient steps, and `rounds` the most rounds of the thesis's LAC and LDP."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    updates: int = 30_000
    rounds: int = 20
    seeds: int = 5
    runs: int = 50
    episodes: int = 500
    betas: tuple[float, ...] = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, BETA)


FULL = Budget()
QUICK = Budget(updates=6000, rounds=3, seeds=2, runs=10, episodes=100, betas=(0.1, 0.5, BETA))


class Experiment(BaseModel):
    """`settings` are all of the trainer's, so a job says the same whatever the defaults become."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    method: str
    settings: dict[str, Any]
    seed: int
    runs: int
    episodes: int
    system: str
    version: str

    @property
    def key(self) -> str:
        """Changes with anything that the outcome depends on, so a stored outcome is never stale."""
        return f"{self.name}-{hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:8]}"


def dual_name(method: str, beta: float = BETA, ablation: str = "", seed: int = 0) -> str:
    return "-".join(filter(None, (method, f"beta{beta}", ablation, f"seed{seed}" if seed else "")))


def plan(budget: Budget) -> list[Experiment]:
    """The controllers of Table 4.1 come first."""
    common = {
        "runs": budget.runs,
        "episodes": budget.episodes,
        "system": builtin_system(SYSTEM).text,
        "version": version("certkit"),
    }
    jobs: dict[str, Experiment] = {}

    def add(name: str, method: str, paper: bool = False, seed: int = 0, **changes: Any) -> None:
        settings = make_settings(
            find_trainer(method), builtin_system(SYSTEM), "paper" if paper else None, changes
        )
        values = settings.model_dump(mode="json")
        jobs[name] = Experiment(name=name, method=method, settings=values, seed=seed, **common)  # type: ignore[arg-type]

    add("lqr", "lqr", paper=True)
    add("lqr-task", "lqr", Q=[1.0, 0.1], R=[0.001])
    add("td3", "td3", updates=budget.updates)
    add("lac", "lac", paper=True, rounds=budget.rounds)
    add("ldp-default", "ldp")
    for beta in sorted(budget.betas, key=lambda each: each != BETA):
        add(dual_name("las-td3", beta), "las-td3", beta=beta, updates=budget.updates)
        add(dual_name("ldp", beta), "ldp", paper=True, beta=beta, rounds=budget.rounds)
    for seed in range(budget.seeds):
        for ablation, changes in ABLATIONS.items():
            name = dual_name("ldp", BETA, ablation, seed)
            add(name, "ldp", paper=True, seed=seed, beta=BETA, rounds=budget.rounds, **changes)
    return list(jobs.values())
