"""Operators that move or make entries without computing on them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from certkit import graph
from certkit.onnx.arithmetic import all_integers
from certkit.onnx.predicates import Predicate
from certkit.onnx.tensor import (
    MAX_COMPUTED_ENTRIES,
    MAX_PIECES,
    Refusal,
    Tensor,
    align,
    by_rows,
    check_size,
    from_numbers,
    integers,
    real,
    without_repeats,
)


def move(value: Any, rearrange: Callable[[Any], Any]) -> Any:
    if isinstance(value, Tensor | Predicate):
        return value.moved(rearrange)
    return np.asarray(rearrange(value))


def _merge(values: Sequence[Any], combine: Callable[..., Any]) -> Any:
    if all_integers(*values):
        check_size([sum(value.size for value in values)])
        return combine(*values)
    sources, indices = align([real(value) for value in values])
    return Tensor(sources, combine(*indices))


def _listed(*choices: Any) -> list[int] | None:
    """An argument that is an input in new opsets and an attribute in old ones."""
    given = next((choice for choice in choices if choice is not None), None)
    if given is None:
        return None
    check_size(np.shape(given), MAX_PIECES)
    return integers(given).ravel().tolist()


def _required(*choices: Any) -> list[int]:
    values = _listed(*choices)
    if values is None:
        raise Refusal("an argument is missing")
    return values


def _require(valid: bool, fault: str) -> None:
    """For what the specification forbids or leaves open, but numpy would give some meaning."""
    if not valid:
        raise Refusal(f"{fault}; export the network again")


def _single_rows(values: Sequence[Any], axis: int) -> bool:
    """Whether these are vectors along `axis`, which the graph's own take and concat handle as written."""
    if not all(isinstance(value, Tensor) and 0 < value.size <= MAX_COMPUTED_ENTRIES for value in values):
        return False
    first = values[0]
    if axis not in (-1, first.ndim - 1) or any(value.shape[:-1] != first.shape[:-1] for value in values):
        return False
    return math.prod(without_repeats(values)[0].shape[:-1]) == 1


def concat(*values: Any, axis: int) -> Any:
    check_size([sum(math.prod(value.shape) for value in values)])
    if _single_rows(values, axis):
        return by_rows(lambda *rows: graph.concat(rows), *values)
    return _merge(values, lambda *arrays: np.concatenate(arrays, axis))


def gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    chosen, axis = integers(indices), range(x.ndim)[axis]
    check_size((*x.shape[:axis], *chosen.shape, *x.shape[axis + 1 :]))
    if chosen.ndim == 1 and 0 < chosen.size <= MAX_COMPUTED_ENTRIES and _single_rows([x], axis):
        return by_rows(lambda row: graph.take(row, np.arange(row.size)[chosen]), x)
    return move(x, lambda array: np.take(array, chosen, axis))


def _along(indices: Any, axis: int, rank: int) -> tuple[Any, ...]:
    chosen = integers(indices)
    if chosen.ndim != rank:
        raise Refusal("its indices and its data differ in rank")
    key: list[Any] = list(np.indices(chosen.shape, sparse=True))
    key[axis] = chosen
    return tuple(key)


def gather_elements(x: Any, indices: Any, *, axis: int = 0) -> Any:
    return move(x, lambda array: array[_along(indices, axis, x.ndim)])


def _scatter(x: Any, key: tuple[Any, ...], updates: Any, reduction: str) -> Any:
    if reduction != "none":
        raise Refusal("a reduction is not supported")
    check_size((*key[0].shape, *x.shape[len(key) :]))

    def assign(array: Any, new: Any) -> Any:
        places = np.arange(array.size).reshape(array.shape)[key]
        if places.shape != new.shape or np.unique(places).size < places.size:
            raise Refusal("its updates do not fit its indices, or it writes one entry twice")
        result = array.copy()
        result[key] = new
        return result

    return _merge([x, updates], assign)


def scatter_elements(x: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: str = "none") -> Any:
    return _scatter(x, _along(indices, axis, x.ndim), updates, reduction)


def scatter_nd(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    check_size(indices.shape[-1:], x.ndim)
    return _scatter(x, tuple(np.moveaxis(integers(indices), -1, 0)), updates, reduction)


def reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    sides = [
        x.shape[axis] if side == 0 and not allowzero else side for axis, side in enumerate(_required(shape))
    ]
    _require(min(sides, default=0) >= -1, "its shape has a side below -1")
    return move(x, lambda array: array.reshape(sides))


def flatten(x: Any, *, axis: int = 1) -> Any:
    _require(abs(axis) <= x.ndim, "its axis is out of range")
    return move(x, lambda array: array.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def squeeze(x: Any, given: Any = None, *, axes: Any = None) -> Any:
    chosen = _listed(given, axes)
    _require(chosen != [] or 1 not in x.shape, "runtimes differ on an empty list of axes")
    return move(x, lambda array: np.squeeze(array, tuple(chosen) if chosen else None))


def unsqueeze(x: Any, given: Any = None, *, axes: Any = None) -> Any:
    return move(x, lambda array: np.expand_dims(array, tuple(_required(given, axes))))


def transpose(x: Any, *, perm: Any = None) -> Any:
    _require(min(perm or [0]) >= 0, "its permutation has a negative axis")
    return move(x, lambda array: np.transpose(array, perm))


def expand(x: Any, shape: Any) -> Any:
    sides = np.broadcast_shapes(x.shape, tuple(_required(shape)))
    check_size(sides)
    return move(x, lambda array: np.broadcast_to(array, sides))


def tile(x: Any, repeats: Any) -> Any:
    counts = _required(repeats)
    check_size([max(side, 1) * count for side, count in zip(x.shape, counts, strict=True)])
    return move(x, lambda array: np.tile(array, counts))


def slice_(
    x: Any,
    first: Any = None,
    last: Any = None,
    along: Any = None,
    steps: Any = None,
    *,
    starts: Any = None,
    ends: Any = None,
    axes: Any = None,
) -> Any:
    begin, end = _required(first, starts), _required(last, ends)
    key = [slice(None)] * x.ndim
    chosen = _required(along, axes, range(len(begin)))
    _require(len({axis % x.ndim for axis in chosen}) == len(chosen), "it names an axis twice")
    for axis, start, stop, step in zip(chosen, begin, end, _required(steps, [1] * len(begin)), strict=True):
        _require(step > 0 or stop < 2**31 - 1, "runtimes differ on a backward slice that ends at INT_MAX")
        # Going backwards from before the beginning, ONNX starts at entry 0 where Python gives nothing.
        key[axis] = slice(max(start, -x.shape[axis]), stop, step)
    return move(x, lambda array: array[tuple(key)])


def split(
    x: Any,
    given: Any = None,
    *,
    opset: int,
    outputs: int,
    axis: int = 0,
    split: Any = None,
    num_outputs: int = 0,
) -> tuple[Any, ...]:
    check_size([outputs], MAX_PIECES)
    length = x.shape[axis]
    _require(given is None or not num_outputs, "it has both sizes and num_outputs")
    equal = length // outputs if opset < 18 else -(-length // outputs)
    sizes = _listed(given, split) or [equal] * (outputs - 1) + [min(equal, length - equal * (outputs - 1))]
    if sum(sizes) != length or min(sizes) < 0 or len(sizes) != outputs or num_outputs not in (0, outputs):
        raise Refusal("its parts do not add up to its input")
    ends = np.cumsum(sizes).tolist()
    return tuple(slice_(x, [end - size], [end], [axis]) for size, end in zip(sizes, ends, strict=True))


def shape_of(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return np.array(x.shape[start:end], dtype=np.int64)


def size_of(x: Any) -> Any:
    return np.array(math.prod(x.shape))


def constant(
    *,
    value: Any = None,
    value_float: float | None = None,
    value_floats: Any = None,
    value_int: int | None = None,
    value_ints: Any = None,
) -> Any:
    choices = (value, value_float, value_floats, value_int, value_ints)
    _require(sum(choice is not None for choice in choices) == 1, "it must have one value")
    if value is not None:
        return value
    if value_float is not None or value_floats is not None:
        return from_numbers(value_floats if value_float is None else value_float)
    return integers(value_ints if value_int is None else value_int)


def constant_of_shape(shape: Any, *, value: Any = None) -> Any:
    return expand(from_numbers(0.0) if value is None else value.reshape(()), shape)


def integer_range(start: Any, stop: Any, step: Any) -> Any:
    values = range(*(integers(bound).item() for bound in (start, stop, step)))
    check_size([len(values)])
    return np.arange(values.start, values.stop, values.step)


def dropout(
    x: Any,
    share: Any = None,
    training: Any = None,
    *,
    opset: int,
    ratio: float = 0.5,
    seed: int = 0,
    is_test: int = 0,
) -> Any:
    drops_nothing = share is not None and share.stored is not None and not share.stored.any()
    active = not is_test if opset < 7 else training is not None and integers(training).any()
    if active and not drops_nothing:
        raise Refusal("it is in training mode, so the output is random; call .eval() and export again")
    return x
