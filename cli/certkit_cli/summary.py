"""A result in plain words. Bounds are rounded to the side on which they stay true."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from certkit_cli.errors import ExitStatus
from certkit_cli.output import aligned, one_line, print_json

if TYPE_CHECKING:
    from certkit.result import Result


def report(
    result: Result,
    *,
    as_json: bool,
    written: Sequence[Path] = (),
    extra: Mapping[str, Any] | None = None,
    rows: Sequence[tuple[str, str]] = (),
) -> ExitStatus:
    """Print the result, with `extra` fields in JSON and else with `rows`, and return the exit status."""
    if as_json:
        print_json({**result.to_dict(), "files": [str(path) for path in written], **(extra or {})})
    else:
        click.echo(summarise(result, written, rows))
    return ExitStatus[result.status.name]


def summarise(result: Result, written: Sequence[Path] = (), extra: Sequence[tuple[str, str]] = ()) -> str:
    from certkit.claims.statement import assumptions_of, state_claim

    system, claim, reason = result.model.system, result.claim, one_line(result.reason)
    lines = [
        f"{result.status.upper()} for {system.name}: {claim.kind if claim and result.proved else reason}"
    ]
    rows: list[tuple[str, str]] = []
    if claim:
        statement = state_claim(result.model.loop, claim, result.proved)
        lines += [f"This much is proved: {claim.kind}"] * (not result.proved) + [statement.sentence]
        rows += [*statement.terms.items(), *_measures(result)]
    elif result.status == "refuted" and not result.trajectory_fails:
        lines.append("This certificate fails; that does not show the system to be unstable.")
    if result.proved and result.level is not None:
        rows.append(("limit", reason))
    if (example := result.counterexample) and example.time is None:
        value = "" if result.level_upper is None else f", where V is about {result.level_upper:.9g}"
        place = system.domain.name((*example.state, *example.uncertain))
        place = "that state" if place in reason else place
        rows.append(("counter-example", f"{example.condition} is confirmed to fail at {place}{value}"))
    boxes = f", {result.boxes:,} boxes" if result.boxes else ""
    work = f"{result.backend}{boxes}, {result.seconds:.2f} s" + ", out of time" * result.timed_out
    rows += [
        *assumptions_of(result.model.loop),
        *extra,
        ("backend", work),
        *(("wrote", str(path)) for path in written),
    ]
    return "\n".join([*lines, *aligned(rows)])


def size_word(states: int) -> str:
    return {1: "length", 2: "area"}.get(states, "volume")


def _measures(result: Result) -> list[tuple[str, str]]:
    from certkit.claims.figures import outward, rounded_down

    domain, rows = result.model.system.domain, []
    if result.extent:
        rows.append(("lies within", outward(domain, result.extent)))
    if result.final_extent and result.claim and result.claim.final_level is not None:
        rows.append(("ends within", outward(domain, result.final_extent)))
    if volume := result.volume:
        system = result.model.system
        share = volume.estimate / (system.shown_domain.volume or math.inf)
        text = f"about {volume.estimate:.4g} ({100 * share:.3g}% of the box)"
        at = ["pending inputs at rest"] * bool(system.delay) + ["nominal parameters"] * bool(domain.measured)
        text += f" with {' and '.join(at)}" * bool(at)
        rows.append((size_word(system.shown), f"{text}; at least {rounded_down(volume.lower, 4)} is proved"))
    return rows
