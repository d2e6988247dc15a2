"""Successive real calls of a torch module, which must be the function that was traced and nothing more."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.graph.rounding import differs
from certkit.onnx.choices import Decision
from certkit.onnx.source import quoted
from certkit.onnx.ties import tied_readings
from certkit.onnx.torch_state import Snapshot
from certkit.onnx.torch_trace import Reading, Traced, input_like, trace
from certkit.onnx.torch_watch import Step, Watch
from certkit.system.system import System

_ROWS = 128
_SINGLE_CALLS = 16
_BATCHES = (2, 3, 3, _ROWS)
_PURE = "it must depend on its input alone, with no memory and no noise"


def sample_rows(module: torch.nn.Module, plant: System, argument: Node) -> torch.Tensor:
    """What the module reads at states inside the box, at its corners, and ever nearer to the equilibrium."""
    random, (low, high) = np.random.default_rng(0), plant.domain.model_ranges.T
    shares = random.uniform(size=(_ROWS, len(low)))
    shares[1::4] = shares[1::4].round()
    states = low + shares * (high - low)
    nearness = 10 ** random.uniform(-6, 0, (_ROWS // 4, 1))
    rest = plant.domain.with_nominal(plant.equilibrium_state[None])[0, plant.domain.model_columns]
    states[3::4] = nearness * states[3::4] + (1 - nearness) * rest
    whole, outputs = plant.domain.of_model_input([argument])
    rows = input_like(module, graph.evaluate(outputs, {whole: states})[0])
    return rows.nan_to_num(0, 0, 0)


def call(
    module: torch.nn.Module, rows: torch.Tensor, reading: Reading, watch: Watch
) -> tuple[Array, set[Step]]:
    """The chosen result, flat, and the steps that led to it."""
    with reading.running(), watch.steps(real=True) as steps:
        results = tree_leaves(module(rows.clone()))
    chosen = (
        results[0]
        if len(results) == 1
        else {str(k): v for k, v in enumerate(results)}.get(str(reading.output))
    )
    if not isinstance(chosen, torch.Tensor):
        return np.zeros(0), steps
    return chosen.detach().cpu().double().numpy().flatten(), steps


def settle(
    module: torch.nn.Module, rows: torch.Tensor, reading: Reading, watch: Watch
) -> tuple[Array, Snapshot]:
    """The first call's result, and the state after it. That call may fill a cache, but the next may not."""
    first = call(module, rows[:1], reading, watch)[0]
    settled = watch.snapshot(module)
    _refuse_memory(reading, watch, settled)
    call(module, rows[1:2], reading, watch)
    _refuse_memory(reading, watch, settled)
    settled.restore()
    return first, settled


def compare(module: torch.nn.Module, node: Node, rows: torch.Tensor, reading: Reading, watch: Watch) -> None:
    """Refuses a module that is not the function `node`, on every call."""
    role, (first, settled) = reading.role, settle(module, rows, reading, watch)
    with watch.steps(real=False) as traced_steps:
        traced = trace(module, reading)
    settled.restore()

    singles = [first]
    strayed: set[Step] = set()
    for place in (*range(1, _SINGLE_CALLS), 0):
        result, steps = call(module, rows[place : place + 1], reading, watch)
        _refuse_memory(reading, watch, settled, traced.frozen)
        singles.append(result)
        strayed |= steps ^ traced_steps
    if traced.node is not node or not np.array_equal(first, singles.pop(), equal_nan=True):
        raise InputError(f"{role} is not the same on every call; {_PURE}")
    if strayed:
        code, line, _ = min(strayed, key=lambda step: (step[0].co_filename, step[1] or 0))
        raise InputError(
            f"{role} takes another path when it is traced, at line {line} of {Path(code.co_filename).name}; "
            "use torch operations alone, with no branch on values or on tracing"
        )
    if mismatch := _mismatch(traced, reading, rows[:_SINGLE_CALLS], singles):
        raise InputError(
            f"{role} {mismatch}; use torch operations alone, in one precision, with no branch on tracing"
        )

    batches: list[torch.Tensor] = []
    results = []
    for size in _BATCHES:
        batch = rows.roll(len(batches) * _SINGLE_CALLS, 0)[:size]
        try:
            results.append(call(module, batch, reading, watch)[0])
            batches.append(batch)
        except InputError:  # It only runs on one row, so it cannot mix any.
            continue
        _refuse_memory(reading, watch, settled, traced.frozen)
    if batches and (mismatch := _mismatch(traced, reading, torch.cat(batches), results)):
        raise InputError(f"{role} mixes the rows of a batch: it {mismatch}; it must act on each state alone")


def refuse_iterator(reading: Reading, watch: Watch) -> None:
    if name := watch.original.iterator:
        raise InputError(f"{reading.role} holds the iterator {quoted(name)}; {_PURE}")


def _refuse_memory(reading: Reading, watch: Watch, settled: Snapshot, frozen: Collection[int] = ()) -> None:
    refuse_iterator(reading, watch)
    if source := watch.original.drawn() or watch.outside:
        raise InputError(f"{reading.role} reads a clock or random numbers ({source}); {_PURE}")
    if name := settled.change(frozen):
        raise InputError(f"{reading.role} changes {quoted(name)} as it runs; {_PURE}")


def _mismatch(traced: Traced, reading: Reading, rows: torch.Tensor, results: list[Array]) -> str | None:
    given = graph.variable("given", reading.argument.size)
    (node,) = graph.substitute([traced.node], {reading.argument: given})
    values, found = {given: rows.cpu().double().numpy()}, np.concatenate(results)
    if found.size != len(rows) * node.size:
        return f"gives {found.size} number(s) for {len(rows)} rows, not {node.size} for each"
    found = found.reshape(len(rows), -1)
    # A cast below single precision is more than rounding, unless the whole module is of that type.
    single = rows.dtype == torch.float64 and torch.float32 in traced.types
    precision = torch.finfo(torch.float32 if single else rows.dtype)
    # Even in doubles, torch's Softplus is 1e-10 from the smooth function.
    eps = max(precision.eps, 1e-11)
    wrong = differs(node, values, found, eps, precision.tiny)
    decisions = [Decision(*graph.substitute(each, {reading.argument: given})) for each in traced.decisions]
    for row in np.flatnonzero(wrong.any(axis=1)):
        point, result = values[given][row : row + 1], found[row : row + 1]
        others = tied_readings(node, decisions, given, point[0], eps)
        if all(differs(other, {given: point}, result, eps, precision.tiny).any() for other in others):
            break
    else:
        return None
    entry = wrong[row].argmax()
    shown = ", ".join(f"{value:.4g}" for value in values[given][row][:8])
    expected = graph.evaluate([node], values)[0][row, entry]
    return f"gives {found[row, entry]:.9g} at ({shown}), where its trace gives {expected:.9g}"
