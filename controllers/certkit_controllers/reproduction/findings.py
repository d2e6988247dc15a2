"""The thesis's findings, each held against this run's numbers."""

import math
from collections.abc import Iterator, Mapping

from certkit.evaluation.statistics import SIGNIFICANCE
from certkit.evaluation.wording import p_value, percentage
from certkit_controllers.reproduction import thesis
from certkit_controllers.reproduction.plan import BETA, dual_name
from certkit_controllers.reproduction.results import Results, area
from certkit_controllers.reproduction.tables import ReportTable

type Finding = tuple[str, bool, str]  # What the thesis finds, whether it holds here, and the evidence.


def findings(results: Results) -> ReportTable:
    """A finding appears once all the jobs that it needs are done."""
    found = [*_of_controllers(results), *_of_beta(results)]
    rows = [[claim, "yes" if holds else "no", evidence] for claim, holds, evidence in found]
    return ReportTable("The thesis's findings in this run", ["Finding", "Holds", "Here"], rows, labels=3)


def _of_controllers(results: Results) -> Iterator[Finding]:
    if not thesis.CONTROLLERS.keys() <= results.headline.keys():
        return
    five = {label: results.headline[label] for label in thesis.CONTROLLERS}
    cost, rate, steps = (
        {label: outcome.score.mean(metric) for label, outcome in five.items()}
        for metric in ("cost", "convergence_rate", "steps")
    )
    by_cost, converging = _ranked(cost), _ranked(steps)
    yield "LDP costs least of the five", by_cost[0] == "LDP", _listed(cost, by_cost)
    pair = results.pair("cost", "LAC", "LDP")
    yield (
        "LDP and LAC cannot be told apart in cost",
        (pair.welch_holm or 0) > SIGNIFICANCE,
        f"Welch p {p_value(pair.welch_holm)}; paired p {p_value(pair.paired_holm)}",
    )
    for low, high in (("LDP", "LQR"), ("LAC", "LQR"), ("LQR", "LAS-TD3"), ("LAS-TD3", "TD3")):
        yield f"{low} costs less than {high}", cost[low] < cost[high], _listed(cost, [low, high])
    for labels, wanted, text in (
        (["LQR", "LAS-TD3", "LDP"], 1, "LQR, LAS-TD3 and LDP always converge"),
        (["TD3", "LAC"], 0, "TD3 and LAC never converge"),
    ):
        evidence = ", ".join(f"{label} {percentage(rate[label])}" for label in labels)
        yield text, all(rate[label] == wanted for label in labels), evidence
    yield "LDP converges in the fewest steps", converging[:1] == ["LDP"], _listed(steps, converging)
    areas = {label: area(five[label]) for label in ("LQR", "LAC", "LDP")}
    larger = min(areas["LAC"], areas["LDP"]) > areas["LQR"]
    yield "LAC and LDP prove larger regions than LQR", larger, _listed(areas, list(areas))


def _of_beta(results: Results) -> Iterator[Finding]:
    for method, published in thesis.BY_BETA.items():
        names = {beta: dual_name(method, beta) for beta in results.budget.betas if beta in published}
        if not names or not set(names.values()) <= results.outcomes.keys():
            continue
        scores = {beta: results.outcomes[name].score for beta, name in names.items()}
        steps = {f"\u03b2 = {beta}:": score.mean("steps") for beta, score in scores.items()}
        order = _ranked(steps)
        best = order[:1] == [f"\u03b2 = {BETA}:"]
        yield f"{method.upper()} is fastest at \u03b2 = {BETA}", best, _listed(steps, order[:3])
        rates = {beta: score.mean("convergence_rate") for beta, score in scores.items()}
        short = [beta for beta in rates if rates[beta] < 1]
        expected = [beta for beta in rates if published[beta].rate < 1]
        where = "only from \u03b2 = 0.4 on" if expected else "at every \u03b2"
        evidence = ", ".join(f"\u03b2 = {beta}: {percentage(rates[beta])}" for beta in short)
        yield (
            f"{method.upper()} always converges {where}",
            short == expected,
            evidence or "100% at every \u03b2",
        )


def _ranked(values: Mapping[str, float]) -> list[str]:
    return sorted((label for label in values if not math.isnan(values[label])), key=values.__getitem__)


def _listed(values: Mapping[str, float], labels: list[str]) -> str:
    return ", ".join(f"{label} {values[label]:.1f}" for label in labels)
