"""The report's tables, as text in cells, from which both HTML and Markdown are written."""

import math
from dataclasses import dataclass

import numpy as np

from certkit.evaluation import Score
from certkit.evaluation.statistics import SIGNIFICANCE, compare
from certkit.evaluation.wording import MISSING, p_value, percentage, spread
from certkit_controllers.reproduction import thesis
from certkit_controllers.reproduction.plan import ABLATIONS, BETA, EPS, dual_name
from certkit_controllers.reproduction.results import HEADLINE, Results, area
from certkit_controllers.reproduction.work import ExperimentRecord

NOT_RUN = "not run"
ABLATION_LABELS = dict(zip(ABLATIONS, ("LDP", "without CEGAR", "without the blended critic"), strict=True))


class Best(str):
    """A cell that is set in bold."""


@dataclass(frozen=True)
class ReportTable:
    """The first `labels` columns are words. A heading that starts with "Thesis" marks the thesis's values."""

    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    labels: int = 1

    def to_markdown(self) -> str:
        rule = ["---" if column < self.labels else "--:" for column in range(len(self.header))]
        rows = ([f"**{cell}**" if isinstance(cell, Best) else cell for cell in row] for row in self.rows)
        lines = "\n".join(f"| {' | '.join(row)} |" for row in (self.header, rule, *rows))
        return f"### {self.title}\n\n{lines}\n\n{self.caption}".rstrip() + "\n"


def performance(results: Results) -> ReportTable:
    rows = []
    for label in HEADLINE:
        ours, theirs = _ours(results.headline.get(label)), _theirs(thesis.CONTROLLERS.get(label))
        for metric in ("cost", "steps"):
            ours[metric] = Best(ours[metric]) if label in _best(results, metric) else ours[metric]
        rows.append([label, *(side[key] for key in ("cost", "rate", "steps") for side in (ours, theirs))])
    return ReportTable(
        "Table 4.1: cost and convergence",
        ["Controller", "Cost", "Thesis", "Converged", "Thesis", "Steps", "Thesis"],
        rows,
        f"Mean \u00b1 standard deviation between {results.budget.runs} runs of {results.budget.episodes} "
        f"episodes; \u03b2 = {BETA} for LAS-TD3 and LDP. Bold: the lowest mean, and any that Welch's test "
        "with Holm's correction cannot tell from it. The last two rows are not in the thesis.",
    )


def regions(results: Results) -> ReportTable:
    rows = []
    for label, outcome in results.headline.items():
        result, published = outcome.result, thesis.CONTROLLERS.get(label)
        claim = result["claim"] or ("nothing proved" if result["certificate"] else "no certificate")
        level = rounded_down(result["level"], 4) if result["claim"] else MISSING
        theirs = f"{published.level:g}" if published and published.level else MISSING
        areas = [MISSING] * 2
        if result["claim"]:
            areas = [f"{area(outcome):.2f}", rounded_down(result["volume"]["lower"], 2)]
        ball = results.with_ball.get(label)
        areas.append(MISSING if not ball else f"{ball.volume.estimate:.2f}" if ball.volume else ball.status)
        rows.append([label, claim, level, theirs, *areas, f"{outcome.training_seconds:.0f}"])
    caption = (
        "All claims are about the continuous-time loop in the box, whose area is 100.5. The thesis asks V to "
        f"decrease everywhere outside a ball of radius {EPS}; asymptotic lets it rise in an inner set that "
        "is proved to converge in another way. Training includes proofs."
    )
    if (proof := results.local_proof) and proof.claim and proof.volume:
        caption += (
            f" LAS-TD3's row is its LQR's quadratic under the blended policy. The blend takes its level, "
            f"{rounded_down(proof.claim.level, 4)} (area {proof.volume.estimate:.2f}), from a discrete-time "
            f"proof of the LQR alone, for one RK4 step of {results.protocol.step:g} s with its input held."
        )
    header = ["Controller", "Claim", "Level", "Thesis", "Area, sampled", "Area, proved"]
    header += ["Area, with the ball", "Training (CPU s)"]
    return ReportTable("Proved regions", header, rows, caption, labels=2)


def sensitivity(results: Results, method: str) -> ReportTable:
    rows = []
    for beta in results.budget.betas:
        outcome = results.outcomes.get(dual_name(method, beta))
        ours, theirs = _ours(outcome), _theirs(thesis.BY_BETA[method].get(beta))
        both = (side[key] for key in ("steps", "rate") for side in (ours, theirs))
        rows.append([f"{beta:g}", *both, ours["cost"], f"{area(outcome):.2f}" if outcome else MISSING])
    return ReportTable(
        f"Table 4.2, {method.upper()}: the blending factor",
        ["\u03b2", "Steps", "Thesis", "Converged", "Thesis", "Cost", "Area"],
        rows,
        "One training run for each \u03b2, all with one seed. The deviations are between runs of the "
        "evaluation, and say nothing of how much another seed would change.",
    )


def ablations(results: Results) -> ReportTable:
    metrics = ("area", "rounds", "cost", "convergence_rate", "steps")
    samples = {label: _by_seed(results.seeds(name), metrics) for name, label in ABLATION_LABELS.items()}
    base, rows = ABLATION_LABELS[""], []
    for label, values in samples.items():
        score, areas = Score(label, values, 0.0, 0.0), np.array(values["area"])
        if np.isnan(areas).all():
            rows.append([label, NOT_RUN, *[MISSING] * 7])
            continue
        tests = [
            compare({base: samples[base][metric], label: values[metric]}).pairs[0].paired
            if label != base
            else None
            for metric in ("area", "cost")
        ]
        rows.append(
            [
                label,
                f"{(areas > 0).sum()} of {(areas >= 0).sum()}",
                *(spread(score, "area"), p_value(tests[0]), f"{score.mean('rounds'):.1f}"),
                *(spread(score, "cost"), p_value(tests[1])),
                *(percentage(score.mean("convergence_rate")), spread(score, "steps")),
            ]
        )
    return ReportTable(
        "Ablations of the thesis's LDP",
        ["Variant", "Proved", "Area", "p", "Rounds", "Cost", "p", "Converged", "Steps"],
        rows,
        f"Mean \u00b1 standard deviation between {results.budget.seeds} training seeds. A seed that proves "
        "nothing counts as area 0. p is from a t-test against LDP, paired by seed and not corrected.",
    )


def significance(results: Results) -> ReportTable:
    cost, steps = results.statistics.values()
    rows = []
    for pairs in zip(cost.pairs, steps.pairs, strict=True):
        rows.append([pairs[0].first, pairs[0].second])
        for pair in pairs:
            difference = MISSING if pair.difference is None else f"{pair.difference:+.1f}"
            rows[-1] += [difference, p_value(pair.welch_holm), p_value(pair.paired_holm)]
    checks = [
        f"{metric}, least Shapiro-Wilk p {p_value(tests.least_shapiro)}, Levene p {p_value(tests.levene)}"
        for metric, tests in results.statistics.items()
    ]
    return ReportTable(
        "Differences between the controllers of Table 4.1",
        ["First", "Second", "Cost", "Welch p", "Paired p", "Steps", "Welch p", "Paired p"],
        rows,
        "First less second, with Holm's correction over all pairs. The tests compare these trained "
        f"controllers, not the methods that made them. Assumptions: {'; '.join(checks)}.",
        labels=2,
    )


def rounded_down(proved: float, places: int) -> str:
    """So that what is shown is proved too."""
    return f"{math.floor(proved * 10**places) / 10**places:.{places}f}"


def _by_seed(outcomes: list[ExperimentRecord | None], metrics: tuple[str, ...]) -> dict[str, list[float]]:
    def value(outcome: ExperimentRecord, metric: str) -> float:
        own = {"area": area(outcome), "rounds": len(outcome.history)}
        return own[metric] if metric in own else outcome.score.mean(metric)

    return {metric: [value(each, metric) if each else math.nan for each in outcomes] for metric in metrics}


def _best(results: Results, metric: str) -> set[str]:
    means = {label: outcome.score.mean(metric) for label, outcome in results.headline.items()}
    ranked = sorted((label for label in means if math.isfinite(means[label])), key=means.__getitem__)
    ties = (
        label
        for label in ranked[1:]
        if (results.pair(metric, ranked[0], label).welch_holm or 0) > SIGNIFICANCE
    )
    return {*ranked[:1], *ties}


def _ours(outcome: ExperimentRecord | None) -> dict[str, str]:
    if outcome is None:
        return dict.fromkeys(("cost", "rate", "steps"), NOT_RUN)
    score = outcome.score
    rate = percentage(score.mean("convergence_rate"))
    return {"cost": spread(score, "cost"), "rate": rate, "steps": spread(score, "steps")}


def _theirs(published: thesis.Published | None) -> dict[str, str]:
    if published is None:
        return dict.fromkeys(("cost", "rate", "steps"), MISSING)
    cost, steps = (
        "{:.1f} \u00b1 {:.1f}".format(*v) if v else MISSING for v in (published.cost, published.steps)
    )
    return {"cost": cost, "rate": percentage(published.rate), "steps": steps}
