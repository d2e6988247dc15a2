"""Refuses graphs on which one box would exhaust memory. A file of a few hundred bytes can describe one."""

import math
from collections.abc import Iterable

from certkit.checker.schedule import Schedule
from certkit.errors import InputError
from certkit.graph.node import Node, topological
from certkit.model import Model
from certkit.query import MOST_STATES_FOR_BOXES

# About a gigabyte in Arb, and an eighth of that in doubles.
MAX_BALLS = 1 << 24
MAX_NODES = 1 << 20  # Python's own objects then take about as much.
_EXPONENT_BITS_A_BALL = 256
_MATRIX_PRODUCTS_A_BALL = 32
_NUMBERS_A_NODE, _KEPT_AN_ENTRY, _LIVE_NODES = 1 << 16, 4, 8


def require_small(model: Model) -> None:
    """Before anything is derived from it. Each condition is then measured in its own method's terms."""
    system, value = model.system, model.certificate.value if model.certificate else None
    graphs = [system.dynamics, system.sensors, system.memory, model.controller, value]
    require_checkable(filter(None, graphs), min(len(system.states + system.uncertain), MOST_STATES_FOR_BOXES))


def require_few_nodes(count: int) -> None:
    """Before about so many are made."""
    if count > MAX_NODES:
        raise _too_large(f"a condition needs over {MAX_NODES:,} operations")


def _too_large(cause: str) -> InputError:
    return InputError(
        f"the model is too large for the checker: {cause}; "
        "`certkit verify` can prove its claim again, though not independently"
    )


def require_checkable(outputs: Iterable[Node], dimension: int) -> None:
    terms, balls = math.comb(dimension + 2, 2), 0.0
    bits: dict[Node, int] = {}
    for node in topological(outputs):
        # Arb's exponents never overflow: they grow longer with each product and power.
        bits[node] = max((bits[arg] for arg in node.args), default=0) + (node.op == "mul")
        if node.op.endswith("power"):
            bits[node] += int(node.data).bit_length()
        balls += node.size * (1 if node.is_constant else terms) * (1 + bits[node] / _EXPONENT_BITS_A_BALL)
        if node.op == "matmul":
            balls += node.args[0].size * (2 + terms / _MATRIX_PRODUCTS_A_BALL)
    if balls > MAX_BALLS:
        raise _too_large(f"one box needs over {MAX_BALLS:,} numbers")
    require_few_nodes(len(bits))


def boxes_a_batch(schedule: Schedule) -> int:
    """Enough to outweigh Python's own time, and few enough for the processor's cache and for memory."""
    sizes = [node.size for node in schedule.order if not node.is_constant] or [1]
    # Each entry keeps its slopes and its error to the end, but a whole polynomial only until it is read.
    numbers = sum(sizes) * (schedule.dimension + _KEPT_AN_ENTRY) + _LIVE_NODES * schedule.terms * max(sizes)
    fitting = min(_NUMBERS_A_NODE * len(sizes) // (schedule.terms * sum(sizes)), MAX_BALLS // numbers)
    return max(1, min(fitting, schedule.arithmetic.most_boxes))
