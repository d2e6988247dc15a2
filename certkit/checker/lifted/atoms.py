"""A condition's graphs in terms of (1, variables, atoms). An atom is the value of a nonlinear entry.

Its arguments are *quantities*: rows of real coefficients on those. The first quantities are the variables.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from certkit.checker import balls
from certkit.checker.arithmetic import TINY, Arithmetic
from certkit.checker.lifted.spans import Spans, joined
from certkit.checker.schedule import Schedule
from certkit.clock import check_time
from certkit.graph.node import Node, as_matrix, topological

MOST_ATOMS, _MOST_PRODUCTS, _MOST_NUMBERS = 640, 2048, 1 << 27

Kind = tuple[str, Fraction | None]


class TooManyAtomsError(Exception):
    """Or free values: an average over those is no value of an atom."""


class Atoms:
    """Atom k is of the kind `kinds[k]`, in the quantities `first[k]` and `second[k]`.

    Each of `outputs` is the sum of its left rows times its right rows, of which the first is the number 1.
    All but the last need only the first `before_goal` atoms. An atom of `depths` d reads only lower ones.
    """

    def __init__(self, arithmetic: Arithmetic, variables: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.n = n = sum(each.size for each in variables)
        outputs = _with_ramps(outputs)
        self._zero = zero = Spans(arithmetic, arithmetic.zeros((1, 1)))
        self._found: list[tuple[Kind, int, int]] = []
        unit, starts = zero.of(np.eye(n + 1)[1:]), np.cumsum([0, *(each.size for each in variables)])
        self._table, self._numbers = [unit[[k]] for k in range(n)], dict[object, int]()
        self._numbers.update((self._key(row), k) for k, row in enumerate(self._table))
        rows = {each: unit[start : start + each.size] for each, start in zip(variables, starts, strict=False)}
        constants, before_goal, held = Schedule(arithmetic, tuple(variables), outputs, 1).constants, 0, 0
        for node, (value, doubt) in constants.items():
            rows[node] = Spans(arithmetic, value, None if doubt is None else doubt + TINY * (doubt != 0))
            if not np.isfinite(rows[node].sizes).all():
                raise TooManyAtomsError
        for part in (outputs[:-1], outputs[-1:]):
            before_goal = len(self._found)
            for node in (node for node in topological(part) if node not in rows and not node.is_constant):
                check_time()
                args = [rows[arg] for arg in balls.operands(node)]
                # Before they are made: one node's rows, or the matrix of a scatter, can exhaust memory.
                widths = [
                    max(arg.middle.shape) if node.op == "scatter" else arg.middle.shape[1] for arg in args
                ]
                if held + node.size * max(widths, default=0) > _MOST_NUMBERS:
                    raise TooManyAtomsError
                rows[node] = self._rows(node, args)
                if (held := held + rows[node].middle.size) > _MOST_NUMBERS:
                    raise TooManyAtomsError
        self._finish([rows[each] for each in outputs], before_goal)

    def _finish(self, outputs: list[Spans], before_goal: int) -> None:
        """A product that is no argument's part is put back as a term of the outputs."""
        n, width = self.n, 1 + self.n + len(self._found)
        table = joined([_widened(row, width) for row in self._table], 0)
        is_product = np.array([kind[0] == "mul" for kind, *_ in self._found], bool)
        is_term = is_product & ~table.is_used[:, 1 + n :].any(0)
        kept, pairs = (
            np.flatnonzero(~is_term),
            np.array([each[1:] for each in self._found], int).reshape(-1, 2),
        )
        if len(kept) > MOST_ATOMS:
            raise TooManyAtomsError
        columns = np.append(np.arange(1 + n), 1 + n + kept)
        table, one, self.outputs = table[:, columns], self._zero.of(np.eye(1, len(columns))), []
        for row in (_widened(each, width) for each in outputs):
            terms = np.flatnonzero(is_term & row.is_used[0, 1 + n :])
            left = table[pairs[terms, 0]] * row[0, 1 + n + terms][:, None]
            self.outputs.append(
                (joined([row[:, columns], left], 0), joined([one, table[pairs[terms, 1]]], 0))
            )
        used = np.union1d(np.arange(n), pairs[kept])
        self.quantities, (self.first, self.second) = table[used], np.searchsorted(used, pairs[kept]).T
        self.kinds, self.before_goal = [self._found[k][0] for k in kept], int((kept < before_goal).sum())
        self.depths, reads = np.zeros(len(kept), int), self.quantities.is_used[:, 1 + n :]
        for k, (a, b) in enumerate(zip(self.first, self.second, strict=True)):
            self.depths[k] = 1 + self.depths[reads[a] | reads[b]].max(initial=-1)
        self.known_at = np.where(reads, self.depths + 1, 0).max(1, initial=0)

    def _rows(self, node: Node, args: list[Spans]) -> Spans:
        if node.op in ("free", "variable"):
            raise TooManyAtomsError
        width = max(arg.middle.shape[1] for arg in args)
        a, b = _widened(args[0], width), _widened(args[-1], width)
        match node.op:
            case "take":
                return a[list(node.data)]
            case "scatter":
                return a.of(np.arange(node.size)[:, None] == np.array(node.data)) @ a
            case "concat":
                return joined([_widened(arg, width) for arg in args], 0)
            case "matmul":
                return a.of(as_matrix(node, node.args[0].data)) @ a
            case "add" | "sub":
                return a + b if node.op == "add" else a - b
            case "tight":
                return a
        if node.op == "mul" and (node.args[0].is_constant or node.args[1].is_constant):
            return b * args[0] if node.args[0].is_constant else a * args[1]
        entries = [self._entry(node, k, a[[k]], b[[k]]) for k in range(node.size)]
        return joined([_widened(each, max(e.middle.shape[1] for e in entries)) for each in entries], 0)

    def _entry(self, node: Node, k: int, a: Spans, b: Spans) -> Spans:
        if node.op == "mul" and not (a.is_used[0, 1:].any() and b.is_used[0, 1:].any()):
            return a * b[:, :1] if a.is_used[0, 1:].any() else b * a[:, :1]
        numbers = []
        for row, arg in ((a, node.args[0]), (b, node.args[-1])):
            numbers.append(self._numbers.setdefault(self._key(row) or (arg, k), len(self._table)))
            self._table += [row] * (numbers[-1] == len(self._table))
        self._found.append(((node.op, node.data), *numbers))  # type: ignore[arg-type]
        if len(self._found) > _MOST_PRODUCTS:
            raise TooManyAtomsError
        return a.of(np.eye(1, self.n + len(self._found) + 1, self.n + len(self._found)))

    @staticmethod
    def _key(row: Spans) -> tuple[int] | None:
        """For a row that is exactly one variable or atom."""
        (places,) = np.nonzero(row.is_used[0])
        is_one = len(places) == 1 and row.middle[0, places[0]] == 1 and row.radius[0, places[0]] == 0
        return (int(places[0]),) if is_one else None

    def cell_of(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """[end, quantity, cell], for boxes of the variables."""
        rest = np.full((len(self.known_at) - self.n, low.shape[1]), math.inf)
        return np.stack([np.vstack([low, -rest]), np.vstack([high, rest])])


def _with_ramps(outputs: Sequence[Node]) -> list[Node]:
    """A clip is one atom: for k > 0, relu(k - relu(z)) = k - k ramp(z / k), where a ramp runs from 0 to 1."""
    new: dict[Node, Node] = {}
    for node in topological(outputs):
        new[node] = Node(node.op, tuple(new[arg] for arg in node.args), node.size, node.data)
        if node.op == "relu" and not node.is_constant and node.args[0].op == "sub":
            k, inner = node.args[0].args
            if (
                k.is_constant
                and inner.op == "relu"
                and all(balls.defined_values([k]).get(k, np.zeros(1)) > 0)
            ):
                new[node] = k - k * Node("ramp", (new[inner.args[0]] * k**-1,), node.size)
    return [new[each] for each in outputs]


def _widened(rows: Spans, width: int) -> Spans:
    missing = (len(rows.middle), width - rows.middle.shape[1])
    return joined([rows, Spans(rows.arithmetic, rows.arithmetic.zeros(missing))], 1) if missing[1] else rows
