"""Tensors of real numbers, whose entries are entries of graph nodes.

Moving data only rearranges indices, so a dense layer stays one node. Arithmetic is never carried out: it
becomes graph nodes. Integers and truth values, which describe shapes, are plain numpy arrays.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certkit import graph
from certkit.graph import Array, Node

type Indices = NDArray[np.int64]

MAX_ENTRIES = 2**22
MAX_COMPUTED_ENTRIES = 2**18
MAX_PIECES = 4096
_MAX_ROW_WORK = 2**27

_stored_entries: WeakKeyDictionary[Node, Array | None] = WeakKeyDictionary()


class Refusal(Exception):
    """Why an operation cannot be read. Whoever catches it adds the file and the node."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """`index` points into `sources` laid end to end. `exact` is the value of a scalar made from integers."""

    sources: tuple[Node, ...]
    index: Indices
    exact: Fraction | None = None
    known_starts: Indices | None = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape

    @property
    def ndim(self) -> int:
        return self.index.ndim

    @property
    def size(self) -> int:
        return self.index.size

    @cached_property
    def starts(self) -> Indices:
        if self.known_starts is not None:
            return self.known_starts
        return np.cumsum([0, *(source.size for source in self.sources)])

    @cached_property
    def stored(self) -> Array | None:
        """The entries, if they are numbers from the file that no arithmetic has touched."""
        values = np.empty(self.shape)
        owners = self.owners()
        for owner in np.flatnonzero(np.bincount(owners.ravel())):
            source = self.sources[owner]
            if source not in _stored_entries:
                _stored_entries[source] = _stored(source)
            numbers = _stored_entries[source]
            if numbers is None:
                return None
            chosen = owners == owner
            values[chosen] = numbers[self.index[chosen] - self.starts[owner]]
        return values

    @cached_property
    def is_constant(self) -> bool:
        fixed = np.array([source.is_constant for source in self.sources], dtype=bool)
        return bool(fixed.all() or fixed[self.owners()].all())

    def owners(self) -> Indices:
        return np.asarray(np.searchsorted(self.starts, self.index, side="right") - 1)

    def moved(self, rearrange: Callable[[Any], Any]) -> Tensor:
        index = np.asarray(rearrange(self.index))
        check_size(index.shape)
        return Tensor(self.sources, index, self.exact if index.size == 1 else None, self.starts)

    def __getitem__(self, key: Any) -> Tensor:
        return self.moved(lambda index: index[key])

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return self.moved(lambda index: index.reshape(shape))

    def transpose(self, axes: Sequence[int]) -> Tensor:
        return self.moved(lambda index: index.transpose(axes))

    def expand(self, shape: Sequence[int]) -> Tensor:
        return self if tuple(shape) == self.shape else self.moved(lambda index: np.broadcast_to(index, shape))

    def node(self) -> Node:
        """The entries, row by row, as one node."""
        if self.size == 0:
            raise Refusal("it computes with an empty tensor")
        index, owners = self.index.ravel(), self.owners().ravel()
        local = index - self.starts[owners]
        first = self.sources[owners[0]]
        if self.size == first.size and np.array_equal(index - self.starts[owners[0]], np.arange(self.size)):
            return _finite(first)
        if self.stored is not None:
            return _finite(graph.constant(self.stored))
        check_size(self.shape, MAX_COMPUTED_ENTRIES)
        parts = [_pick(self.sources[owner], local[owners == owner]) for owner in np.unique(owners)]
        return graph.take(graph.concat(parts), np.argsort(np.argsort(owners, kind="stable")))


def _pick(source: Node, places: Indices) -> Node:
    if source.op == "constant":
        return _finite(graph.constant(source.data[places]))
    return graph.take(source, places.tolist())


def _stored(node: Node, depth: int = 4) -> Array | None:
    if node.op == "constant":
        return node.data
    if not (depth and node.is_constant and node.op in ("take", "concat") and len(node.args) <= 16):
        return None
    parts = {arg: _stored(arg, depth - 1) for arg in set(node.args)}
    known = [part for arg in node.args if (part := parts[arg]) is not None]
    if len(known) < len(node.args):
        return None
    return known[0][list(node.data)] if node.op == "take" else np.concatenate(known)


def _finite(node: Node) -> Node:
    if node.op == "constant" and not np.isfinite(node.data).all():
        raise Refusal("it has NaN or infinite weights; train or export the network again")
    return node


def check_size(shape: Sequence[int], limit: int = MAX_ENTRIES) -> None:
    # An empty tensor can have huge sides too.
    if math.prod(max(int(side), 1) for side in shape) > limit:
        raise Refusal(f"a tensor of shape {list(map(int, shape))} is above the limit of {limit:,} entries")


def check_fits(whole: Any, *parts: Any) -> None:
    """Some operators broadcast their other inputs to the shape of one, and never that one to theirs."""
    for part in parts:
        if part is not None and np.broadcast_shapes(whole.shape, part.shape) != whole.shape:
            raise Refusal(f"an input of shape {list(part.shape)} does not fit {list(whole.shape)}")


def from_node(node: Node, shape: Sequence[int] = (-1,)) -> Tensor:
    return Tensor((node,), np.arange(node.size).reshape(shape))


def from_numbers(values: ArrayLike) -> Tensor:
    with np.errstate(invalid="ignore"):
        return from_node(graph.constant(values), np.shape(values))


def from_array(numbers: Any) -> Any:
    """Stored numbers as a value: a tensor if they are real, and otherwise as they are."""
    return from_numbers(numbers) if numbers.dtype.kind == "f" else numbers


def from_fraction(value: Fraction, shape: Sequence[int] = ()) -> Tensor:
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > 20_000:
        raise Refusal("it builds a number of more than 20,000 bits")
    return Tensor((graph.rational(value),), np.zeros(shape, dtype=np.int64), value)


def real(value: Any) -> Tensor:
    """`value` as a tensor of reals. Integers and truth values keep their exact value."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, float):
        return from_numbers(value)
    numbers = integers(value)
    if numbers.size == 1:
        return from_fraction(Fraction(numbers.item()), numbers.shape)
    if ((numbers > 2**53) | (numbers < -(2**53))).any():
        raise Refusal("it computes with integers above 2^53")
    return from_numbers(numbers)


def integers(value: Any) -> Indices:
    array = np.asarray(value)
    if array.dtype.kind not in "iub" and array.size:
        raise Refusal("it needs fixed integers where it is given something else")
    return array.astype(np.int64)


def align(tensors: Sequence[Tensor]) -> tuple[tuple[Node, ...], list[Indices]]:
    """Common sources for `tensors`, and each one's indices into them."""
    check_size([sum(tensor.size for tensor in tensors)])
    starts: dict[Node, int] = {}
    end, indices = 0, []
    for tensor in tensors:
        owners = tensor.owners()
        shifts = np.zeros(len(tensor.sources), dtype=np.int64)
        for owner in np.unique(owners):
            source = tensor.sources[owner]
            if source not in starts:
                starts[source], end = end, end + source.size
            shifts[owner] = starts[source] - tensor.starts[owner]
        indices.append(np.asarray(tensor.index + shifts[owners]))
    check_size([len(starts)], MAX_PIECES)
    return tuple(starts), indices


def without_repeats(tensors: Sequence[Tensor], keep: int = 1) -> list[Tensor]:
    """`tensors`, cut to length one along each axis on which all of them repeat, bar the last `keep` axes."""
    for axis in range(tensors[0].ndim - keep):
        if tensors[0].shape[axis] > 1 and all(_repeats(tensor, axis) for tensor in tensors):
            tensors = [tensor[(slice(None),) * axis + (slice(1),)] for tensor in tensors]
    return list(tensors)


def _repeats(tensor: Tensor, axis: int) -> bool:
    entries = tensor.index if tensor.stored is None else tensor.stored
    return bool((entries == entries.take([0], axis)).all())


def elementwise(function: Callable[..., Node], *operands: Any) -> Tensor:
    """`function` of whole nodes, with numpy's broadcasting."""
    tensors = [real(operand) for operand in operands]
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    check_size(shape, MAX_COMPUTED_ENTRIES)
    parts = without_repeats([tensor.expand(shape) for tensor in tensors])
    return from_node(function(*(part.node() for part in parts)), parts[0].shape).expand(shape)


def by_rows(function: Callable[..., Node], *tensors: Tensor) -> Tensor:
    """`function` of each row along the last axis. The other axes of `tensors` agree."""
    parts = without_repeats(tensors)
    leading = parts[0].shape[:-1]
    check_size(leading, MAX_PIECES)
    # `graph.take` spends time on the whole of its source, once for each row.
    computed = (source.size for part in parts for source in part.sources if source.op != "constant")
    if math.prod(leading) * max(computed, default=0) > _MAX_ROW_WORK:
        raise Refusal(f"it splits a large tensor into {math.prod(leading):,} rows, which is above the limit")
    rows = [from_node(function(*(part[at].node() for part in parts))) for at in np.ndindex(leading)]
    sources, indices = align(rows)
    result = Tensor(sources, np.stack(indices).reshape(*leading, -1))
    return result.expand((*tensors[0].shape[:-1], result.shape[-1]))
