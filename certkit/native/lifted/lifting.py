"""Writes a query as quadratics of its inputs and of *atoms*, which are the values of its nonlinear nodes.

An atom is a function of one *quantity*, or the product of two, and a quantity is affine in the inputs and in
earlier atoms. A product that no quantity reads is no atom: it stays a term of the quadratics.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from certkit.clock import check_time
from certkit.graph import OPERATORS, Array, Node
from certkit.graph.compiled.elementary import TINY, UNIT
from certkit.graph.compiled.program import Indices
from certkit.graph.node import as_matrix, nearest_double
from certkit.native.bounds import constant_bounds
from certkit.native.lifted.forms import UP

# A cell costs about the cube of the number of atoms: a second at this many.
MAX_ATOMS, _MAX_PRODUCTS = 256, 1024
_PRODUCTS = ("mul", "square")


class NotLiftableError(Exception):
    """The graph is too large, has an undefined constant, or has free values, whose means obey no `Fact`."""


class Rows(NamedTuple):
    """Real coefficients within `doubt` of `middle`, of (1, inputs, atoms)."""

    middle: Array
    doubt: Array

    def pick(self, rows: object) -> Rows:
        return Rows(self.middle[rows], self.doubt[rows])  # type: ignore[call-overload]

    @property
    def reads(self) -> np.ndarray:
        return (self.middle != 0) | (self.doubt != 0)


class Group(NamedTuple):
    """Atoms of one operator, whose quantities are known once the earlier layers are."""

    op: str
    exponent: Fraction | None
    atoms: Indices


class Layer(NamedTuple):
    quantities: Indices
    groups: list[Group]


@dataclass(frozen=True, eq=False)
class Lifting:
    """The first `inputs` of the `quantities` are the inputs. An output is the sum of its left times right.

    Atom k reads the quantities `first[k]` and `second[k]`. Output k needs the first `needs[k]` atoms.
    """

    inputs: int
    quantities: Rows
    first: Indices
    second: Indices
    layers: list[Layer]
    outputs: list[tuple[Rows, Rows]]
    needs: list[int]

    @property
    def size(self) -> int:
        return 1 + self.inputs + len(self.first)

    @property
    def groups(self) -> Iterator[Group]:
        return (group for layer in self.layers for group in layer.groups)


@lru_cache(maxsize=8)
def lift(variables: tuple[Node, ...], outputs: tuple[Node, ...]) -> Lifting | None:
    try:
        return _Lifter(variables).lift(outputs)
    except NotLiftableError:
        return None


@lru_cache(maxsize=1024)
def _value(constant: Node) -> tuple[Array, Array]:
    if constant.op == "constant":
        return constant.data, np.zeros(constant.size)
    if constant.op in ("rational", "pi"):
        nearest = np.array([nearest_double(constant)])
        return nearest, 2 * UNIT * np.abs(nearest) + TINY
    low, high = constant_bounds(constant).T
    return low, (high - low) * UP


class _Lifter:
    def __init__(self, variables: Sequence[Node]) -> None:
        self._inputs = n = sum(each.size for each in variables)
        self._quantities, self._numbers = list[Rows](), dict[object, int]()
        self._atoms: list[tuple[str, Fraction | None, int, int]] = []
        self._rows, unit, start = dict[Node, Rows](), Rows(np.eye(n + 1), np.zeros((n + 1, n + 1))), 1
        for node in variables:
            self._rows[node] = unit.pick(slice(start, start := start + node.size))
            self._number(node, np.arange(node.size))

    def lift(self, outputs: Sequence[Node]) -> Lifting:
        ends = []
        for output in outputs:
            self._visit(output)
            ends.append(len(self._atoms))
        n, width = self._inputs, 1 + self._inputs + len(self._atoms)
        table = _padded(_stacked(self._quantities), width)
        is_term = ~table.reads[:, 1 + n :].any(axis=0) & np.isin([op for op, *_ in self._atoms], _PRODUCTS)
        kept, terms = np.flatnonzero(~is_term), np.flatnonzero(is_term)
        if len(kept) > MAX_ATOMS:
            raise NotLiftableError
        columns = (slice(None), np.append(np.arange(1 + n), 1 + n + kept))
        arguments = np.array([atom[2:] for atom in self._atoms], np.int64).reshape(-1, 2)
        table, quadratics = table.pick(columns), []
        for output in outputs:
            row = _padded(self._rows[output], width)
            own = terms[row.reads[0, 1 + n + terms]]
            weights = Rows(row.middle.T[1 + n + own], row.doubt.T[1 + n + own])
            left = _stacked([row.pick(columns), _scaled(table.pick(arguments[own, 0]), weights)])
            quadratics.append((left, _stacked([_constant(1.0, 0.0), table.pick(arguments[own, 1])])))
        used = np.union1d(np.arange(n), arguments[kept])
        first, second = np.searchsorted(used, arguments[kept]).T
        table, needs = table.pick(used), np.searchsorted(kept, ends).tolist()
        quadratics = [(left, _padded(right, left.middle.shape[1])) for left, right in quadratics]
        return Lifting(n, table, first, second, self._layers(table, kept, first, second), quadratics, needs)

    def _layers(self, table: Rows, kept: Indices, first: Indices, second: Indices) -> list[Layer]:
        reads, depths = table.reads[:, 1 + self._inputs :], np.zeros(len(kept), int)
        for k in range(len(kept)):
            depths[k] = depths[reads[first[k]] | reads[second[k]]].max(initial=-1) + 1
        ready, layers = np.where(reads, depths + 1, 0).max(axis=1, initial=0), []
        for depth in range(depths.max(initial=0) + 1):
            groups: dict[tuple[str, Fraction | None], list[int]] = {}
            for k in np.flatnonzero(depths == depth).tolist():
                groups.setdefault(self._atoms[kept[k]][:2], []).append(k)
            own = [Group(*kind, np.array(atoms)) for kind, atoms in groups.items()]
            layers.append(Layer(np.flatnonzero(ready == depth), own))
        return layers

    def _visit(self, output: Node) -> None:
        stack, needs = [output], dict[Node, tuple[Node, ...]]()
        while stack:
            if (node := stack[-1]) in self._rows:
                stack.pop()
            elif node not in needs:
                check_time()
                needs[node] = _operands(node)
                stack.extend(reversed(needs[node]))
            else:
                self._rows[node] = self._translate(node, needs[node])

    def _translate(self, node: Node, operands: tuple[Node, ...]) -> Rows:
        args = [self._rows[each] for each in operands]
        if node.is_constant:
            if not np.isfinite(value := _value(node)).all():
                raise NotLiftableError
            return _constant(*value)
        if node.op == "take":
            return args[0].pick(list(node.data))
        if node.op == "concat":
            return _stacked(args)
        if node.op == "matmul":
            matrix, (middle, doubt) = as_matrix(node, node.args[0].data), args[0]
            # The products come first, or a huge weight could meet a rounding error that has underflowed.
            doubt = np.abs(matrix) @ doubt + 2 * len(middle) * UNIT * (np.abs(matrix) @ np.abs(middle))
            return Rows(matrix @ middle, doubt * UP + TINY * ((matrix != 0) @ args[0].reads))
        if node.op == "tight" or OPERATORS[node.op].expansion:
            return args[0]
        if node.op in ("add", "sub"):
            a, b = (_padded(arg, max(each.middle.shape[1] for each in args)) for arg in args)
            middle = a.middle + b.middle if node.op == "add" else a.middle - b.middle
            rounding = (2 * UNIT * np.abs(middle) + TINY) * np.logical_and(a.middle, b.middle)
            return Rows(middle, (a.doubt + b.doubt + rounding) * UP)
        if node.op == "mul" and any(each.is_constant for each in operands):
            return _scaled(*(args[::-1] if operands[0].is_constant else args))
        return self._nonlinear(node, operands)

    def _nonlinear(self, node: Node, operands: tuple[Node, ...]) -> Rows:
        """Each entry is a new atom, unless it is a product with a constant."""
        a, b = self._rows[operands[0]], self._rows[operands[-1]]
        a_fixed, b_fixed = (~each.reads[:, 1:].any(axis=1) & (node.op in _PRODUCTS) for each in (a, b))
        new, start = np.flatnonzero(~(a_fixed | b_fixed)), 1 + self._inputs + len(self._atoms)
        if len(self._atoms) + len(new) > _MAX_PRODUCTS:
            raise NotLiftableError
        for first, second in zip(
            self._number(operands[0], new), self._number(operands[-1], new), strict=True
        ):
            op = "square" if node.op in _PRODUCTS and first == second else node.op
            self._atoms.append((op, node.data, first, second))
        rows = np.zeros((2, node.size, start + len(new)))
        rows[0, new, start + np.arange(len(new))] = 1.0
        for fixed, factor, other in ((a_fixed, a, b), (b_fixed, b, a)):
            if fixed.any():
                rows[:, fixed] = _padded(
                    _scaled(other.pick(fixed), factor.pick((fixed, slice(1)))), rows.shape[2]
                )
        return Rows(*rows)

    def _number(self, node: Node, entries: Indices) -> list[int]:
        """Two entries are one quantity only if their rows are exact and equal, or they are one node's."""
        rows, numbers, fresh = self._rows[node], [], []
        for k, is_exact in zip(entries.tolist(), ~rows.doubt[entries].any(axis=1), strict=True):
            key = (rows.middle[k] + 0.0).tobytes().rstrip(b"\0") if is_exact else (node, k)
            fresh += [k] * (key not in self._numbers)
            numbers.append(self._numbers.setdefault(key, len(self._numbers)))
        self._quantities.append(rows.pick(fresh))
        return numbers


def _operands(node: Node) -> tuple[Node, ...]:
    if node.op in ("free", "mean", "variable"):
        raise NotLiftableError
    if node.is_constant:
        return ()
    if node.op == "matmul":
        if node.args[0].op != "constant":
            raise NotLiftableError
        return node.args[1:]
    expansion = OPERATORS[node.op].expansion if node.op in OPERATORS else None
    return (expansion(node, *node.args),) if expansion else node.args


def _constant(middle: object, doubt: object) -> Rows:
    return Rows(np.reshape(middle, (-1, 1)), np.reshape(doubt, (-1, 1)))  # type: ignore[call-overload]


def _scaled(rows: Rows, factors: Rows) -> Rows:
    """By a column of constants."""
    middle, size = rows.middle * factors.middle, np.abs(factors.middle) + factors.doubt
    doubt = rows.doubt * size + np.abs(rows.middle) * factors.doubt + 2 * UNIT * np.abs(middle)
    return Rows(middle, doubt * UP + TINY * (rows.reads & (size != 0)))


def _padded(rows: Rows, width: int) -> Rows:
    if rows.middle.shape[1] == width:
        return rows
    wider = np.zeros((2, len(rows.middle), width))
    wider[0, :, : rows.middle.shape[1]], wider[1, :, : rows.middle.shape[1]] = rows
    return Rows(*wider)


def _stacked(parts: Sequence[Rows]) -> Rows:
    width = max(part.middle.shape[1] for part in parts)
    return Rows(*(np.vstack(each) for each in zip(*(_padded(part, width) for part in parts), strict=True)))
