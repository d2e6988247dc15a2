"""ArgMax and ArgMin, as nested jumps that have one case for each option."""

from collections.abc import Callable
from typing import Any

import numpy as np

from certkit import graph
from certkit.graph import Node
from certkit.onnx.choices import Choice, Decision
from certkit.onnx.layers import log_sum_exp, shares
from certkit.onnx.tensor import Refusal, Tensor, check_size, without_repeats

MAX_OPTIONS = 256
_MAX_SCORES = 2**14


def _reader(largest: bool) -> Callable[..., Any]:
    def read(x: Any, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        axis = range(x.ndim)[axis]
        if not x.size:
            raise Refusal("it computes with an empty tensor")
        if keepdims not in (0, 1) or select_last_index not in (0, 1):
            raise Refusal("its keepdims and select_last_index must be 0 or 1; export the network again")
        count, numbers = x.shape[axis], x.stored if isinstance(x, Tensor) else x
        if numbers is None and count > 1:
            choice = _choice(x.moved(lambda i: np.moveaxis(i, axis, -1)), largest, bool(select_last_index))
            return choice.moved(lambda places: np.expand_dims(places, axis)) if keepdims else choice
        numbers = np.zeros(x.shape) if numbers is None else numbers
        if np.isnan(numbers).any():
            raise Refusal("it has NaN weights; train or export the network again")
        best: Callable[..., Any] = np.argmax if largest else np.argmin
        if select_last_index:
            return np.asarray(count - 1 - best(np.flip(numbers, axis), axis, keepdims=bool(keepdims)))
        return np.asarray(best(numbers, axis, keepdims=bool(keepdims)))

    return read


argmax, argmin = _reader(largest=True), _reader(largest=False)


def _choice(x: Tensor, largest: bool, last: bool) -> Choice:
    (rows,), count = without_repeats([x]), x.shape[-1]
    if count > MAX_OPTIONS:
        raise Refusal(f"it chooses among {count:,} options, which is above the limit of {MAX_OPTIONS}")
    check_size(rows.shape, _MAX_SCORES)
    scores = [rows[at].node() for at in np.ndindex(rows.shape[:-1])]
    decisions = tuple(Decision(_index(_logits(row), largest, last), row) for row in scores)
    which = np.broadcast_to(np.arange(len(scores)).reshape(rows.shape[:-1]), x.shape[:-1])
    return Choice(decisions, which, np.broadcast_to(np.arange(count), x.shape))


def _index(row: Node, largest: bool, last: bool) -> Node:
    """Each option stands unless a later one beats it, so a tie goes to the option that is asked first."""
    final, *earlier = range(row.size) if last else reversed(range(row.size))
    index, best = graph.constant(final), graph.entry_of(row, final)
    for place in earlier:
        score = graph.entry_of(row, place)
        index = graph.where(best - score if largest else score - best, index, place)
        best = (graph.maximum if largest else graph.minimum)(score, best)
    return index


def _logits(row: Node) -> Node:
    """`row` before any softmax or normalisation, which keep its order and are defined wherever it is."""
    while (earlier := _before_softmax(row) or _before_normalising(row)) is not None:
        row = earlier
    return row


def _before_softmax(row: Node) -> Node | None:
    result = logits = row.args[0] if row.op == "log" else row
    if result.op not in ("sigmoid", "div"):
        return None
    # Equal expressions are one object, so building the softmax again shows whether this is one.
    for _ in range(3):
        logits = logits.args[0] if logits.args else logits
        if logits.size == result.size and shares(logits) is result:
            return logits
    return None


def _before_normalising(row: Node) -> Node | None:
    """y, if `row` is y - logsumexp(y). The subtraction may be that of several rows at once."""
    whole, places = (row.args[0], row.data) if row.op == "take" else (row, range(row.size))
    if whole.op != "sub":
        return None
    logits = graph.take(whole.args[0], places)
    total = log_sum_exp(logits)
    return logits if all(graph.entry_of(whole.args[1], place) is total for place in places) else None
