"""How an episode is simulated and judged: the system's [simulation] table, with its gaps filled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.evaluation.time_scales import time_scales
from certkit.graph import Array, Node
from certkit.system.domain import within_half_a_turn
from certkit.system.system import System

TOLERANCE = 1e-3  # In half-widths of the box.
DWELL = 10
USUAL_STEPS, MOST_DEFAULT_STEPS, MOST_STEPS = 10_000, 100_000, 10**9


@dataclass(frozen=True)
class Protocol:
    """An episode has converged after `dwell` steps in a row with `distance` below `tolerance`.

    `step` is the time that one step takes, and 1 for a map without a sample time. An episode's cost is the
    sum of `running_cost` over its steps, times `cost_factor`. `notes` are warnings for the reader.
    """

    system: System
    step: float
    steps: int
    tolerance: float
    dwell: int
    cost_factor: float
    notes: tuple[str, ...] = ()

    @property
    def offset(self) -> Node:
        """Of the plant's own states from the declared equilibrium."""
        system, domain = self.system, self.system.domain
        offset = (system.x - system.rest_state)[: system.dynamics.size]
        return within_half_a_turn(offset, 0 * domain.middle, {k: domain.widths[k] for k in domain.periodic})

    @property
    def relative_offset(self) -> Node:
        """The same in half-widths of the box."""
        return self.offset * (1 / self.system.domain.half_widths[: self.offset.size])

    @property
    def squared_distance(self) -> Node:
        """In the system's own units if it gives the tolerance, and otherwise in half-widths."""
        offset = self.relative_offset if self.system.simulation.tolerance is None else self.offset
        return graph.dot(offset, offset)

    @property
    def running_cost(self) -> Node:
        """A graph of `x`, `w` and the command `u`. What it prices is the input that acts."""
        return self.system.applied(self.system.cost or graph.dot(self.relative_offset, self.relative_offset))

    @property
    def next_state(self) -> Node:
        """A graph of `x`, `u` and `w`: one step with the input held, then wrapped and clipped."""
        return self.confined(self.system.step(self.step)[0])

    def confined(self, state: Node) -> Node:
        system, turning = self.system, dict.fromkeys(self.system.simulation.wrap, math.tau)
        state = system.domain.wrapped(within_half_a_turn(state, system.equilibrium_state, turning))
        entries = [state[index] for index in range(state.size)]
        for index in system.simulation.clip:
            entries[index] = graph.clip(entries[index], *system.box[index])
        return graph.concat(entries)

    def to_dict(self) -> dict[str, Any]:
        system = self.system
        return {
            "time_model": system.time.kind,
            "step": self.step,
            "steps": self.steps,
            "tolerance": self.tolerance,
            "tolerance_unit": "half-widths" if system.simulation.tolerance is None else "state",
            "dwell": self.dwell,
            "cost_factor": self.cost_factor,
            "wrap": [
                system.state_names[index]
                for index in sorted({*system.simulation.wrap, *system.domain.periodic})
            ],
            "clip": [system.state_names[index] for index in system.simulation.clip],
            "notes": list(self.notes),
        }


def choose_protocol(system: System, controllers: Sequence[Node | None] = ()) -> Protocol:
    """One protocol for all the controllers: fine enough for the fastest and long enough for the slowest."""
    given = system.simulation
    notes: list[str] = []
    step, steps, horizon = system.time.period or given.step, given.steps, given.horizon
    fixed = step is not None
    if step is None or (steps is None and horizon is None):
        scales = [time_scales(system, controller) for controller in controllers or [None]]
        horizon = horizon or max(each.horizon for each in scales) * (system.time.period or 1)
        if step is None:
            fine, coarse = min(each.fine for each in scales), min(each.coarse for each in scales)
            step = _round_down(min(max(min(fine, horizon / 100), horizon / (steps or USUAL_STEPS)), coarse))
    if steps is None:
        assert horizon is not None
        steps = _count_steps(horizon / step, given.horizon is None, notes)
    if system.uncertain:
        notes.append("Uncertain parameters and disturbances are held at their nominal values.")
    if system.rounds:
        notes.append("The controller is simulated in double precision.")
    dwell = given.dwell or DWELL
    if dwell > steps:
        raise InputError(
            f"[simulation] of {system.name!r}: no episode of {steps} steps can dwell for {dwell}; "
            "raise steps or horizon, or lower dwell"
        )
    # A plain sum would change with a step that depends on the controllers, so then the cost is the integral.
    return Protocol(system, step, steps, given.tolerance or TOLERANCE, dwell, 1 if fixed else step, (*notes,))


def _count_steps(needed: float, by_default: bool, notes: list[str]) -> int:
    if not by_default:
        if needed > MOST_STEPS:
            raise InputError(f"[simulation] horizon needs over {MOST_STEPS:,} steps; shorten it, or set step")
        return math.ceil(needed * (1 - 1e-12))
    if needed > MOST_DEFAULT_STEPS:
        notes.append(
            f"The slowest mode needs about {needed:.2g} steps to settle, and episodes stop at "
            f"{MOST_DEFAULT_STEPS:,}; set horizon under [simulation] for longer ones."
        )
    return min(100 * math.ceil(min(needed, MOST_STEPS) / 100), MOST_DEFAULT_STEPS)


def _round_down(length: float) -> float:
    """To 1, 2 or 5 times a power of ten, so that similar controllers get the same step."""
    digits, exponent = f"{length:.9e}".split("e")
    return float(f"{max(first for first in (1, 2, 5) if first <= float(digits))}e{exponent}")


def initial_states(system: System, count: int, seed: int | np.random.Generator = 0) -> Array:
    """Uniform on the plant's box, with the controller at rest.

    A larger `count` begins with the same states.
    """
    states, size = system.domain.sample(count, np.random.default_rng(seed)), system.dynamics.size
    states[:, size:] = system.equilibrium_state[size:]
    return states
