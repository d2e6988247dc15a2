"""A claim in words. The summary, `check`, `show`, the JSON and the plots all take it from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from certkit import graph
from certkit.claims.claim import Claim
from certkit.claims.figures import named, range_of
from certkit.system.loop import ClosedLoop
from certkit.system.system import System

Rows = list[tuple[str, str]]
_FLOAT32 = "the controller is the float32 code of `certkit export --to c`, with its rounding"


@dataclass(frozen=True)
class Statement:
    """`terms` say what the words of `sentence` stand for, and `assumptions` which loop it is about."""

    sentence: str
    terms: dict[str, str]
    assumptions: Rows

    def __str__(self) -> str:
        rows = [*self.terms.items(), *self.assumptions]
        return " ".join([self.sentence, *(f"{label[0].upper()}{label[1:]}: {text}." for label, text in rows)])


def state_claim(loop: ClosedLoop, claim: Claim, meets_requirements: bool = False) -> Statement:
    system = loop.system
    terms, asked = claim.region_terms(system) | claim.terms(system.domain), system.require
    if claim.has_region and "always" in asked.written:
        terms["always"] = f"{asked.written['always']}, all along those trajectories"
    if claim.has_region and meets_requirements and (asked.initial or asked.settle):
        # Under `solve`, the system's text does not show these values.
        declared = named(system.domain, system.equilibrium_state)
        terms["[require]"] = f"is met, about the declared equilibrium {declared}"
        terms["[require]"] += ", as it moves with the measured parameters" * bool(system.domain.shift)
        reached = "; trajectories from its initial set stay in the box, and reach the region"
        terms["[require]"] += reached * bool(asked.initial)
    return Statement(claim.sentence, terms, assumptions_of(loop))


def assumptions_of(loop: ClosedLoop) -> Rows:
    """All that a reader could get wrong about the loop."""
    system = loop.system
    rows = [("time", system.time.words())]
    for axis in system.uncertain:
        how = system.time.disturbance_words if axis.varies else "constant"
        rows.append(
            ("for every", f"{range_of(axis)}, {how}" + ", and known to the controller and V" * axis.measured)
        )
    for place, names in system.nominal_uses.items():
        rows.append(
            ("nominal only", f"{place} sees the nominal value of {', '.join(names)}, not the true one")
        )
    if loop.controller:
        formula = system.policy.formula and system.clip(system.policy.formula)
        wiring = "; it is the model's own, and [policy] is not applied on top" * system.policy.is_given
        wiring = "; it is the formula under [policy]" if formula is system.clip(loop.controller) else wiring
        limits = ", ".join(map(range_of, system.inputs))
        rows.append(("controller", f"reads {_readings(system)}, and is clipped to {limits}{wiring}"))
    if loop.jumps:
        rows.append(("jumps", "at a tie between the controller's choices, any of them is covered"))
    for state in (system.states[k] for k in system.domain.periodic):
        rows.append(("periodic", f"{range_of(state)}, whose ends are one point; it is read in that range"))
    if system.delay:
        pending = ", ".join(system.state_names[system.shown :])
        rows.append(
            ("delay", f"each input acts {system.delay} sample(s) late, so the state includes {pending}")
        )
    if system.memory:
        kept = ", ".join(system.state_names[system.dynamics.size : system.shown])
        rows.append(("memory", f"the state includes the controller's {kept}, which changes only at samples"))
    if confined := sorted({*system.simulation.wrap, *system.simulation.clip}):
        states = ", ".join(system.state_names[index] for index in confined)
        rows.append(("not used", f"[simulation]: the proof neither wraps nor clips {states}"))
    return [*rows, ("arithmetic", _FLOAT32 if system.rounds else "real numbers, with no rounding")]


def _readings(system: System) -> str:
    readings = [graph.entry_of(system.sensors or system.x, k) for k in range(system.x.size)]
    sensed = [name for k, name in enumerate(system.state_names) if readings[k] is not system.x[k]]
    what = f"{', '.join(sensed)} through [sensors], and all else exactly" if sensed else "the exact state"
    return what + " without delay" * (not system.delay)


def with_measured(
    system: System, rows: Sequence[Any] | None, values: Sequence[Any]
) -> tuple[Any, ...] | None:
    """An entry for each of `states` in the JSON. `values` has one for each uncertain quantity."""
    return None if rows is None else (*rows, *(values[k] for k in system.domain.measured))


def claim_fields(loop: ClosedLoop | None, claim: Claim | None, meets_requirements: bool) -> dict[str, Any]:
    """The part of `--json` that says what is claimed, and of which system."""
    system = loop.system if loop else None
    region = claim if claim and claim.has_region else None
    eps, centre, enclosure = (region.eps, region.centre, region.enclosure) if region else (None, None, None)
    if system and system.domain.measured:
        nominal = system.domain.with_nominal(np.empty((1, 0)))[0].tolist()
        centre = with_measured(system, centre, nominal)
        enclosure = with_measured(system, enclosure, [(value, value) for value in nominal])
    return {
        "claim": claim and claim.kind,
        "statement": loop and claim and str(state_claim(loop, claim, meets_requirements)),
        "level": region and region.level,
        "trapping_level": region and region.trapping_level,
        "cells": region and (region.cells.count if region.cells else 0),
        "horizon": system and system.require.horizon and float(system.require.horizon),
        "equilibrium": centre,
        "equilibrium_enclosure": enclosure,
        "eps": eps_field(eps),
        "system": system and system.name,
        "states": system and system.model_input_names,
        "uncertain": system and [axis.name for axis in system.uncertain],
        "time_model": system and system.time.kind,
    }


def eps_field(eps: Sequence[float] | None) -> Sequence[float] | float | None:
    return eps[0] if eps and len(set(eps)) == 1 else eps
