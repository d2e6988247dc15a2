"""Loads the kernels from the cache, or compiles them, so that no timeout or timing has to pay for it."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from certkit import graph
from certkit.clock import until
from certkit.graph.compiled.compiler import on_compilation
from certkit.graph.compiled.function import Function
from certkit.native.backend import NativeBackend
from certkit.native.bounds import Bounds
from certkit.query import MOST_STATES_FOR_BOXES, Box, Clock, Progress, Query


def warm_up(report: Callable[[Progress], None], states: int = 1) -> None:
    with on_compilation(lambda: report(Progress("compiling the verifier (first run only)"))), until(math.inf):
        _run_each_kernel()
        if states > MOST_STATES_FOR_BOXES:
            _run_lifted_kernels()


@cache
def _run_each_kernel() -> None:
    x, origin = graph.variable("x", 1), np.zeros((1, 1))
    Function([x], [x])(origin)
    Bounds([x], [x])(origin, origin)
    NativeBackend().search(Query("", (x,), Box(np.zeros((1, 2)), np.zeros((1, 2))), x - 1), 1.0, 0.0, Clock())


@cache
def _run_lifted_kernels() -> None:
    x = graph.variable("x", MOST_STATES_FOR_BOXES + 1)
    ends, square = np.tile([-1.0, 1.0], (x.size, 1)), graph.dot(x, x)
    NativeBackend().search(Query("", (x,), Box(ends, ends), square - 2, square), 1.0, 0.0, Clock())
