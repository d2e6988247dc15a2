"""Integers that depend on the state through an ArgMax, and what a network may do with them.

Each is a table, with a value for every option of one decision. Integer arithmetic acts on the tables,
exactly. All that is made from a decision is a continuous function of its one index, so it never adds a case
to a
proof.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from certkit import graph
from certkit.graph import Node
from certkit.onnx import layers, movement
from certkit.onnx.elements import REALS, rounded
from certkit.onnx.tensor import MAX_PIECES, Indices, Refusal, Tensor, align, check_size, from_node, real

UNSUPPORTED = (
    "it is not supported on the index from an ArgMax or ArgMin, which may only be cast, reshaped, combined "
    "with fixed integers, or looked up in a constant table; end the network at the index, and write the rest "
    "as action under [policy]"
)
_REARRANGING = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Slice", "Split", "Gather"),
}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Min", "Max", "Clip"}


class Decision(NamedTuple):
    """`chosen` is the index of the best of `scores`, which are as the network computes them."""

    chosen: Node
    scores: Node


@dataclass(frozen=True, eq=False)
class Choice:
    """An entry is `table[entry][i]`, where i is the index of `decisions[which[entry]]`.

    The table of a decision with fewer options than the others repeats its last value.
    """

    decisions: tuple[Decision, ...]
    which: Indices
    table: Indices

    def __post_init__(self) -> None:
        check_size(self.shape, MAX_PIECES)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.which.shape

    @property
    def ndim(self) -> int:
        return self.which.ndim

    @property
    def is_constant(self) -> bool:
        return all(self.decisions[place].chosen.is_constant for place in np.unique(self.which))

    def moved(self, rearrange: Callable[[Any], Any]) -> Any:
        """`rearrange` may give several arrays, as a split does."""

        def at(places: Any) -> Choice:
            check_size(np.shape(places), MAX_PIECES)
            rows = self.table.reshape(-1, self.table.shape[-1])
            return Choice(self.decisions, np.asarray(self.which.ravel()[places]), rows[places])

        places = rearrange(np.arange(self.which.size).reshape(self.shape))
        return tuple(map(at, places)) if isinstance(places, tuple | list) else at(places)


def read(operator: str, reader: Callable[..., Any], args: Sequence[Any], kind: int, attributes: Any) -> Any:
    """An ONNX node that is given a choice. `kind` is the type of its result."""
    first, *rest = args
    if operator in ("Shape", "Size") or (operator == "CastLike" and not isinstance(first, Choice)):
        return reader(*args, **attributes)
    if operator in ("Cast", "CastLike") and kind != TensorProto.BOOL:
        return as_reals(first, lambda values: rounded(values, kind)) if kind in REALS else first
    if operator == "Gather" and not isinstance(first, Choice):
        return look_up(first, rest[0], attributes.get("axis", 0))
    if operator in _REARRANGING and not any(isinstance(arg, Choice) for arg in rest):
        return first.moved(lambda places: reader(places, *rest, **attributes))
    if operator == "Concat":
        return joined(args, attributes["axis"])
    if operator in _ARITHMETIC and "axis" not in attributes:
        return computed(lambda *tables: reader(*tables, **attributes), *args)
    raise Refusal(UNSUPPORTED)


def as_reals(value: Any, rounding: Callable[[Any], Any] = lambda values: values) -> Any:
    """A choice as a tensor, and any other value as it is. `rounding` is that of the type it is cast to."""
    if not isinstance(value, Choice):
        return value
    numbers = value.table.astype(np.float64)
    if (np.abs(numbers) >= 2**53).any() or not np.array_equal(rounding(numbers), numbers):
        raise Refusal(
            "it rounds an integer that is made from an index; look the action up in a table instead"
        )
    entries = []
    for at in np.ndindex(value.shape):
        decision = value.decisions[value.which[at]]
        row = numbers[at][: decision.scores.size]
        plain = np.array_equal(row, np.arange(row.size))
        entries.append(from_node(decision.chosen if plain else graph.matmul(row, _one_hot(decision)), ()))
    return _stacked(entries, value.shape)


def computed(function: Callable[..., Any], *operands: Any) -> Choice:
    """An entry-by-entry `function` of integers."""
    if not all(operand is None or isinstance(operand, Choice | np.ndarray) for operand in operands):
        raise Refusal(UNSUPPORTED)
    shape = np.broadcast_shapes(*(operand.shape for operand in operands if operand is not None))
    check_size(shape, MAX_PIECES)
    chosen = _aligned([operand for operand in operands if isinstance(operand, Choice)])
    which = np.broadcast_to(chosen[0].which, shape)
    if any((other.which != which).any() for other in chosen):
        raise Refusal("it combines the indices of two decisions; cast them to floating point first")
    tables = (choice.table for choice in chosen)
    args = [next(tables) if isinstance(x, Choice) else x if x is None else x[..., None] for x in operands]
    return Choice(chosen[0].decisions, which, function(*args))


def joined(parts: Sequence[Any], axis: int) -> Choice:
    if not all(isinstance(part, Choice) for part in parts):
        raise Refusal("it joins an index to other numbers; cast it to floating point first")
    check_size([sum(part.which.size for part in parts)], MAX_PIECES)
    parts, axis = _aligned(parts), range(parts[0].ndim)[axis]
    which, table = (
        np.concatenate(each, axis) for each in zip(*((p.which, p.table) for p in parts), strict=True)
    )
    return Choice(parts[0].decisions, which, table)


def look_up(actions: Any, choice: Choice, axis: int) -> Any:
    """Gather from a constant table of `actions`."""
    if not (isinstance(actions, Tensor) and actions.is_constant) and not isinstance(actions, np.ndarray):
        raise Refusal(
            "it looks an index up in values that depend on the state; use a constant table of actions"
        )
    axis = range(actions.ndim)[axis]
    count, before, after = actions.shape[axis], actions.shape[:axis], actions.shape[axis + 1 :]
    if choice.table.min() < -count or choice.table.max() >= count:
        raise Refusal(f"its index can lie outside its table of {count} action(s); give each option an entry")
    shape = (*before, *choice.shape, *after)
    check_size(shape, MAX_PIECES)
    options = movement.move(
        actions, lambda a: np.moveaxis(np.take(a, choice.table, axis), axis + choice.ndim, -1)
    )
    which = np.broadcast_to(choice.which.reshape(choice.shape + (1,) * len(after)), shape)
    if isinstance(options, np.ndarray):
        if options.dtype.kind == "b":
            raise Refusal(UNSUPPORTED)
        return Choice(choice.decisions, which, options)
    entries = []
    for at in np.ndindex(shape):
        weights = from_node(_one_hot(choice.decisions[which[at]]))
        entries.append(layers.matmul(weights, real(options[at][: weights.size])))
    return _stacked(entries, shape)


def _one_hot(decision: Decision) -> Node:
    """Exact at each index, in floating point too."""
    return graph.relu(1 - graph.absolute(decision.chosen - np.arange(decision.scores.size)))


def _stacked(entries: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    sources, indices = align(entries)
    return Tensor(sources, np.array(indices, dtype=np.int64).reshape(shape))


def _aligned(choices: Sequence[Choice]) -> list[Choice]:
    """The same choices, on one list of decisions."""
    decisions = tuple(dict.fromkeys(decision for choice in choices for decision in choice.decisions))
    places = {decision: place for place, decision in enumerate(decisions)}
    options = np.arange(max(choice.table.shape[-1] for choice in choices))
    return [
        Choice(
            decisions,
            np.asarray(np.array([places[decision] for decision in choice.decisions])[choice.which]),
            choice.table.take(options, -1, mode="clip"),
        )
        for choice in choices
    ]
