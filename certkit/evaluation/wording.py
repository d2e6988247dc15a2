"""Scores and protocols as short pieces of text, for any table that shows them."""

import math

from certkit.evaluation.protocol import Protocol
from certkit.evaluation.scores import Score

MISSING = "-"


def spread(score: Score, metric: str, separator: str = "\u00b1") -> str:
    """The mean and the standard deviation between runs."""
    mean, deviation = score.mean(metric), score.deviation(metric)
    if not math.isfinite(mean):
        return MISSING if math.isnan(mean) else "diverges"
    digits = f".{max(1, 3 - math.floor(math.log10(abs(mean))))}f" if 1e-3 < abs(mean) < 1e7 else ".3g"
    return f"{mean:{digits}}" + (f" {separator} {deviation:{digits}}" if math.isfinite(deviation) else "")


def percentage(rate: float) -> str:
    """Only all of the episodes are 100%, and only none of them 0%."""
    if rate in (0, 1):
        return f"{rate:.0%}"
    return "<0.1%" if rate < 0.001 else ">99.9%" if rate > 0.999 else f"{rate:.1%}"


def p_value(p: float | None) -> str:
    return MISSING if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def describe(protocol: Protocol) -> list[tuple[str, str]]:
    """Labelled lines that say what was simulated and what the metrics mean."""
    system = protocol.system
    length = f"{protocol.steps:,} {system.time.step_name} steps"
    if system.time.sample_time or not system.time.period:
        length += f" of {protocol.step:g}" + (", with the input held" if system.inputs else "")
    for verb, chosen in (("wrapped", system.simulation.wrap), ("clipped", system.simulation.clip)):
        length += f"; {', '.join(system.state_names[index] for index in chosen)} {verb}" if chosen else ""
    running = "[cost]" if system.cost else "the squared distance in half-widths of the box"
    unit = " half-widths" if system.simulation.tolerance is None else ""
    return [
        ("episode", length),
        ("cost", f"the {'sum over the steps' if protocol.cost_factor == 1 else 'integral'} of {running}"),
        (
            "converged",
            f"{protocol.dwell} steps in a row within {protocol.tolerance:g}{unit} of the equilibrium",
        ),
        *(("note", note) for note in protocol.notes),
    ]
