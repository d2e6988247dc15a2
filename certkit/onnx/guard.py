"""Refuses a reading that differs from the file's own evaluation by more than rounding explains.

What rounding explains is measured, by evaluating the reading with random errors of that size in every
operation. A bound would be useless in a deep network, and a fixed tolerance wrong in a badly scaled one.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.graph.evaluate import evaluate_node
from certkit.onnx.elements import HALVES, REALS
from certkit.onnx.reference import Reference
from certkit.onnx.source import quoted
from certkit.onnx.tensor import Tensor
from certkit.onnx.ties import decisions_in, tied_readings
from certkit.onnx.trace import MAX_WORK, Tracer

# The size of each point. A file does not say where its network is meant to work, so they range widely.
_SCALES = np.array([1, 0.3, 3, 10, 1, 0.1, 1, 100, 0.3, 0.01, 1, 1000])
_POSITIVE = slice(3, None, 3)
_TRIALS, _MARGIN = 16, 4
_SINGLE, _DOUBLE, _TINY = 2.0**-24, 2.0**-44, 1e-300
# The reference evaluator computes these, or their constants, in single precision.
_COARSE = {"Erf", "Gelu", "HardSwish", "LayerNormalization"}
# Its errors in these do not shrink with the result: it adds 1 in the first two, and underflows in the last.
_LEAST_SIZE = {"elu": 1.0, "softplus": 1.0, "erf": 2.0**-126}
_EXACT = ("constant", "take", "concat")


class _Library:
    """numpy, with the two functions that would import scipy.special, which takes longer than all the rest."""

    erf = np.vectorize(math.erf, otypes=[float])

    def expit(self, x: Array) -> Array:
        return np.exp(-np.logaddexp(0, -x))

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


def compare(tracer: Tracer, output: str, traced: Mapping[str, Any], x: Node, reading: Node) -> None:
    """`traced` has the values from a trace on entries of `x`, and `reading` is each row of its `output`."""
    # An index says little about the network before it, so the scores are compared too.
    deciding = (node for node in tracer.nodes_for(output) if node.op_type in ("ArgMax", "ArgMin"))
    for name in dict.fromkeys(node.input[0] for node in deciding):
        if isinstance(scores := traced.get(name), Tensor) and not scores.is_constant:
            _compare(tracer, name, traced, x, scores.node())
    _compare(tracer, output, traced, x, reading)


def _compare(tracer: Tracer, output: str, traced: Mapping[str, Any], x: Node, reading: Node) -> None:
    random, nodes = np.random.default_rng(0), graph.topological([reading])
    scales = _SCALES[: max(2, 2 * MAX_WORK // max(tracer.most_work, 1))]
    points = random.normal(size=(len(scales), x.size)) * scales[:, None]
    points[_POSITIVE] = np.abs(points[_POSITIVE])
    place = f"{tracer.path}: the output {quoted(output)}"

    def theirs(rounding: bool = False) -> Array:
        feeds = (
            {name: point[traced[name].index] for name in tracer.inputs if name in traced} for point in points
        )
        results = np.array([reference.run(feed, rounding=rounding) for feed in feeds])
        return results.reshape(len(points), -1, reading.size).swapaxes(0, 1)

    def ours(unit: float = 0, noisy: Callable[[Node], bool] = lambda _: False) -> Array:
        known: dict[Node, Array] = {}
        for node in nodes:
            value = points if node is x else evaluate_node(_Library(), node, [known[a] for a in node.args])
            if noisy(node) and node.op not in _EXACT:
                size = np.abs(value) + _LEAST_SIZE.get(node.op, 0)
                value = value + (unit * size + math.ulp(0)) * random.normal(size=value.shape)
            known[node] = value
        return np.broadcast_to(known[reading], (len(points), reading.size))

    with np.errstate(all="ignore"):
        reference = Reference(tracer, output, traced)
        read, run = ours(), theirs()
        error = np.abs(run - read).max(axis=0)
        decisions = decisions_in(traced.values())
        for row in np.flatnonzero((error > 0).any(axis=1)):
            for other in tied_readings(reading, decisions, x, points[row], _SINGLE):
                distance = np.abs(run[:, row] - graph.evaluate([other], {x: points[row]})[0]).max(axis=0)
                error[row] = min(error[row], distance, key=np.max)
        # A proof shows for itself that the reading is defined wherever it is used.
        compared = np.isfinite(error)
        if np.isfinite(read).any() and not compared.any() and not tracer.own:
            raise InputError(f"{place} is NaN or infinite when the file is run; rescale the weights")
        computes_constants = any(node.is_constant and node.op not in _EXACT for node in nodes)
        if computes_constants and not tracer.own:
            # Doubles lose (1 + 1e-20) - 1 on both sides of the comparison, but a proof would not.
            for _ in range(2):
                error = np.fmax(error, np.abs(ours(2.0**-52, lambda node: node.is_constant) - read))
        largest = np.where(compared, np.abs(read), 0).max(axis=1)
        floor = _DOUBLE * largest[:, None] + _TINY
        if (error > floor)[compared].any():
            unit = max((2.0 ** -REALS[kind].bits for kind in reference.types), default=_SINGLE)
            unit = unit if reference.rounds_constants else min(unit, _SINGLE)
            coarse = computes_constants or any(n.op_type in _COARSE for n in tracer.nodes_for(output))
            unit, spread = _MARGIN * max(unit, _SINGLE if coarse else _DOUBLE), np.zeros(read.shape)
            for _ in range(_TRIALS):
                trial = ours(unit, lambda node: tracer.own or not node.is_constant or node is reading)
                # An error that makes the reading undefined explains anything.
                spread = np.maximum(spread, np.nan_to_num(np.abs(trial - read), nan=np.inf, posinf=np.inf))
                if not (wrong := compared & (error > 2 * spread + unit * np.abs(read) + floor)).any():
                    break
            else:
                at = tuple(np.argwhere(wrong)[0])
                raise InputError(
                    f"{place} is {read[at]:.9g} at a test point, and {error[at]:.2g} away from that when the "
                    "file is run, which rounding of the state does not explain; if the file does arithmetic "
                    "on constants, store the results instead, and otherwise report it"
                )
        if reference.types & set(HALVES):
            lost = ~(
                np.abs(theirs(rounding=True) - run).max(axis=(0, 2)) <= 0.9 * largest + error.max(axis=1)
            )
            usual = (scales >= 0.1) & (scales <= 3) & compared.all(axis=1)
            if 2 * lost[usual].sum() > usual.sum():
                raise InputError(f"{place} is lost to rounding in half precision; export it in float32")
