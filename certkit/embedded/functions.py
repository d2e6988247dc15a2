"""The public functions of the C code: for each, what a user must know, its signature and its body."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from certkit import graph
from certkit.embedded import float32
from certkit.embedded.cell_table import cell_test
from certkit.embedded.program import FloatProgram, control_step
from certkit.embedded.statements import Element, Entry, Statements, text_of
from certkit.graph import Node
from certkit.system.system import System

if TYPE_CHECKING:
    from certkit.native.cell_tree import CellTree


@dataclass(frozen=True)
class CFunction:
    """In `signature`, @ stands for the prefix of public names."""

    manual: list[str]
    signature: str
    body: list[str]


def init(system: System) -> CFunction:
    size, body = system.dynamics.size, ["state->unused = 0;"]
    if kept := _kept(system):
        low, high = system.domain.box.inner[size : system.x.size].T
        code = Statements(
            FloatProgram([graph.clip(system.rest_state[size:], low, high)]), _inputs(system, "")
        )
        body = [*code.lines, *_assignments(kept, code.results)]
    manual = [
        "Puts any memory and pending inputs at the declared equilibrium. Call it before the first step."
    ]
    return _function(system, manual, "void @_init(@_state *state{measured})", body)


def step(system: System, controller: Node) -> CFunction:
    program, count = control_step(system, controller), len(system.inputs)
    code, kept = Statements(program, _inputs(system, "readings")), _kept(system)
    remembered = system.shown - system.dynamics.size
    memory, pending = kept[:remembered], kept[remembered:]
    given = [*(Element("readings", k) for k in range(system.dynamics.size)), *_measured(system)]
    low, high = (limit.numbers for limit in program.outputs[0].operands[1:])
    otherwise = [*np.clip(float32.nearest(system.equilibrium_input), low, high).tolist(), *memory]
    names = [f"next{k}" for k in range(len(otherwise))]
    inputs = [Element("input", k) for k in range(count)]
    body = [
        "const int valid = " + "\n        && ".join(f"is_finite({text_of(each)})" for each in given) + ";",
        *code.lines,
        *(
            f"const float {name} = valid ? {result} : {text_of(other)};"
            for name, result, other in zip(names, code.results, otherwise, strict=True)
        ),
        *_assignments([*inputs, *pending, *memory], [*pending, *names]),
        "return valid;",
    ]
    signature = (
        "int @_step(@_state *state, const float readings[@_READINGS]{measured}, float input[@_INPUTS])"
    )
    return _function(system, _step_manual(system), signature, body)


def in_region(system: System, value: FloatProgram, threshold: float, cells: CellTree | None) -> CFunction:
    """Says yes in the box, where the code's `value` is at most `threshold`, or in the `cells`."""
    entries = [*(Element("x", k) for k in range(system.dynamics.size)), *_kept(system), *_measured(system)]
    domain, body = system.domain, []
    for entry, column in zip(entries, domain.model_columns, strict=True):
        clipped = column >= system.dynamics.size and domain.axes[column].saturates
        tests = []
        for end, side, sign in zip(domain.box.inner[column].tolist(), (1, -1), "><", strict=True):
            limit = float32.directed(end, side)
            # A processor may take a subnormal number beyond zero for zero. No clip gives one.
            tests.append(f"{text_of(entry)} {sign}{'=' * (limit != 0 or clipped)} {text_of(limit)}")
        body.append(f"if (!({' && '.join(tests)})) return 0;")
    code = Statements(value, _inputs(system, "x"))
    below = f"{code.results[0]} <= {text_of(threshold)}"
    ending = (
        [f"if ({below}) return 1;", *cell_test(cells, entries[: domain.n])] if cells else [f"return {below};"]
    )
    body += [*code.lines, *ending]
    manual = [
        "Returns 1 only if the plant's state x, with all that the controller keeps and measures, is in the "
        "region of the claim. It returns 0 outside the box, for NaN, and within rounding of the "
        "region's edge." + " Of the region's cells, the smallest are left out." * bool(cells),
        "",
        "Call it at a sample, before the step. x is the true state: near the edge, noisy readings can be in "
        "the region while the state is not.",
    ]
    signature = "int @_in_region(const @_state *state, const float x[@_READINGS]{measured})"
    return _function(system, manual, signature, body)


def _step_manual(system: System) -> list[str]:
    period = system.time.sample_time and float(graph.evaluate([system.time.sample_time])[0][0])
    if period:
        when = (
            f"Call it every {period:.9g} units of the system's time, with the sensors read at that instant."
        )
    else:
        when = "Call it at each step." if system.time.period else "No sample rate is proved for this system."
    timing = [
        "The model has no delay: it takes the time from reading the sensors to applying `input` as zero."
    ]
    if system.delay:
        timing = [
            f"The command that it computes must reach the plant exactly {system.delay} sample(s) "
            "later, so it "
            "waits in state->pending, and `input` is the oldest one there. Do one of these:",
            "- If the delay is time to compute: at each sample, first write state->pending[0] to the "
            "actuator, "
            "then read the sensors and call this. `input` repeats what you wrote.",
            "- If the actuator or its bus is itself late by all of the delay: call this, and then "
            "send the new "
            f"command, state->pending[{system.delay - 1}]. Sending `input` would double the delay.",
        ]
    return [
        f"One sample. {when} `input` gets the input that acts on the plant from now until the next sample.",
        "",
        *timing,
        "",
        "Returns 1. If it is given a NaN or an infinity it returns 0, commands the equilibrium's input and "
        "keeps its memory; no claim covers that. Inputs are always within their ranges.",
    ]


def _function(system: System, manual: list[str], signature: str, body: list[str]) -> CFunction:
    measured = ", const float measured[@_MEASURED]" * bool(system.domain.measured)
    unread = (name for name in ["state", *["measured"] * bool(measured)] if name not in "".join(body))
    return CFunction(
        manual, signature.format(measured=measured), [*(f"(void){each};" for each in unread), *body]
    )


def _kept(system: System) -> list[Element]:
    """Where the struct has each state after the plant's."""
    memory = [Element("state->memory", k) for k in range(system.shown - system.dynamics.size)]
    ages, count = range(system.delay), len(system.inputs)
    return memory + [Element(f"state->pending[{age}]", k) for age in ages for k in range(count)]


def _measured(system: System) -> list[Element]:
    return [Element("measured", k) for k in range(len(system.domain.measured))]


def _inputs(system: System, plant: str) -> dict[Node, list[Entry]]:
    """No model reads an uncertain value that is not measured."""
    known = dict(zip(system.domain.measured, _measured(system), strict=True))
    return {
        system.x: [*(Element(plant, k) for k in range(system.dynamics.size)), *_kept(system)],
        system.w: [known.get(k, "not_measured") for k in range(system.w.size)],
    }


def _assignments(targets: list[Element], values: Sequence[Entry]) -> list[str]:
    return [f"{text_of(target)} = {text_of(value)};" for target, value in zip(targets, values, strict=True)]
