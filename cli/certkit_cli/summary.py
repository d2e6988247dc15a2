"""A result in plain words. Bounds are rounded to the side on which they stay true."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from certkit_cli.errors import ExitStatus
from certkit_cli.output import aligned, one_line, print_json

if TYPE_CHECKING:
    from certkit.claim import Claim
    from certkit.result import Result
    from certkit.system.system import System

_OUTCOMES = {
    "asymptotic": "converges to one locally asymptotically stable equilibrium",
    "reaches-ball": "reaches the ball. It may leave that, but not the final set",
    "reaches-set": "reaches the final set, where it remains",
}


def report(
    result: Result,
    *,
    as_json: bool,
    written: Sequence[Path] = (),
    extra: Mapping[str, Any] | None = None,
) -> ExitStatus:
    """Print the result, with `extra` fields if it is JSON, and return the command's exit status."""
    if as_json:
        print_json({**result.to_dict(), "files": [str(path) for path in written], **(extra or {})})
    else:
        click.echo(summarise(result, written))
    return ExitStatus[result.status.name]


def summarise(result: Result, written: Sequence[Path] = ()) -> str:
    system, claim = result.model.system, result.claim
    reason = one_line(result.reason)
    if claim is None:
        lines = [f"{result.status.upper()} for {system.name}: {reason}"]
        if result.status == "refuted":
            lines.append("This certificate fails; that does not show the system to be unstable.")
    elif result.proved:
        lines = [f"PROVED for {system.name}: {claim.kind}", statement(claim)]
    else:
        lines = [
            f"{result.status.upper()} for {system.name}: {reason}",
            f"This much is proved: {claim.kind}",
            statement(claim),
        ]
    rows = _claim_rows(result, claim) if claim else []
    if result.proved:
        rows.append(("limit", reason))
    if example := result.counterexample:
        names = [*system.state_names, *(axis.name for axis in system.uncertain)]
        # For any other condition, `level_upper` is V at another state: the one that caps the level.
        caps = result.level_upper is not None and example.condition in ("decrease", "boundary")
        value = f", where V = {result.level_upper:.6g}" if caps else ""
        place = point(names, (*example.state, *example.uncertain))
        place = "that state" if place in reason else place
        rows.append(("counter-example", f"{example.condition} is confirmed to fail at {place}{value}"))
    rows += system_rows(system)
    boxes = f", {result.boxes:,} boxes" if result.boxes else ""
    late = ", out of time" if result.timed_out else ""
    rows.append(("backend", f"{result.backend}{boxes}, {result.seconds:.2f} s{late}"))
    rows += [("wrote", str(path)) for path in written]
    return "\n".join([*lines, *aligned(rows)])


def statement(claim: Claim) -> str:
    return f"Every trajectory from the region stays in it and {_OUTCOMES[claim.kind]}."


def system_rows(system: System) -> list[tuple[str, str]]:
    """The time model and the uncertainty that a claim is about."""
    from certkit import graph

    time = system.time
    step = f"{graph.evaluate([time.sample_time])[0][0]:g}" if time.sample_time else None
    if time.kind == "continuous":
        model = "continuous"
    elif time.kind == "map":
        model = "discrete, the given map" + (f" with sample time {step}" if step else "")
    else:
        model = f"discrete, one {time.kind} step of {step} with the input held; no claim between samples"
    rows = [("time", model)]
    for axis in system.uncertain:
        ends = (graph.exact_values(end)[0] or graph.evaluate([end])[0][0] for end in (axis.low, axis.high))
        low, high = _inward(*map(float, ends))
        how = "varying arbitrarily in time" if axis.varies else "constant"
        rows.append(("for every", f"{axis.name} in [{low}, {high}], {how}"))
    return rows


def point(names: Sequence[str], values: Sequence[float], *, exact: bool = False) -> str:
    texts = (_in_full(value) if exact else f"{value + 0.0:.6g}" for value in values)
    return ", ".join(f"{name} = {text}" for name, text in zip(names, texts, strict=False))


def _claim_rows(result: Result, claim: Claim) -> list[tuple[str, str]]:
    names = result.model.system.state_names
    # A set below the trapping level is not proved invariant, so the level is never rounded past that.
    trapping_level, level = _inward(claim.trapping_level, claim.level)
    rows = [("region", f"the states in the box with V <= {level}")]
    if result.extent:
        rows.append(("lies within", _ranges(names, result.extent)))
    if volume := result.volume:
        share = volume.estimate / math.prod(high - low for low, high in result.model.system.box.tolist())
        lower = _rounded(volume.lower, ROUND_FLOOR, 4)
        rows.append(
            (
                {1: "length", 2: "area"}.get(len(names), "volume"),
                f"about {volume.estimate:.4g} ({100 * share:.3g}% of the box); at least {lower} is proved",
            )
        )
    if claim.kind == "asymptotic":
        offset = [
            max(abs(end - float(f"{centre:.6g}")) for end in ends)  # From the value as it is printed.
            for centre, ends in zip(claim.centre, claim.enclosure or (), strict=False)
        ]
        error = f", to within {_rounded(max(offset), ROUND_CEILING, 2)}" if offset else ""
        return [*rows, ("equilibrium", point(names, claim.centre) + error)]
    if claim.eps:
        size = f"radius {_in_full(claim.eps[0])}" if len(set(claim.eps)) == 1 else None
        size = size or f"semi-axes {point(names, claim.eps, exact=True)}"
        rows.append(("ball", f"{size}, about {point(names, claim.centre, exact=True)}"))
    within = f", within {_ranges(names, result.final_extent)}" if result.final_extent else ""
    return [*rows, ("final set", f"V <= {trapping_level}{within}")]


def _ranges(names: Sequence[str], ends: Sequence[Sequence[float]]) -> str:
    return ", ".join(
        f"{name} in [{_rounded(low, ROUND_FLOOR, 5)}, {_rounded(high, ROUND_CEILING, 5)}]"
        for name, (low, high) in zip(names, ends, strict=True)
    )


def _inward(low: float, high: float) -> tuple[str, str]:
    """Each rounded towards the other, to six digits or as many as keep them apart."""
    for digits in range(6, 16):
        ends = _rounded(low, ROUND_CEILING, digits), _rounded(high, ROUND_FLOOR, digits)
        if float(ends[0]) < float(ends[1]):
            return ends
    return _in_full(low), _in_full(high)


def _in_full(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")


def _rounded(value: float, direction: str, digits: int) -> str:
    # From the shortest decimal that reads back as this double, so that a level of 0.7 is shown as 0.7.
    return f"{float(Context(digits, direction).plus(Decimal(repr(float(value))))):.{digits}g}"
