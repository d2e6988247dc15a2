"""Establishes a condition piece by piece. A piece is only ever discharged, or replaced by both its halves.

So the pieces cover the box whatever the stored tree says.
"""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np
from flint import arb

from certkit.checker import guesses
from certkit.checker.balls import Balls, evaluate, vector
from certkit.checker.functions import UndefinedError
from certkit.checker.rejection import RejectedError, require
from certkit.checker.size import require_checkable
from certkit.checker.taylor import Basis, Enclosure, upper_bound
from certkit.checker.theorem import Condition
from certkit.graph.node import Array, Node, topological
from certkit.query import SPLIT, WITH_EXCLUDED

MAX_HALVINGS = 100
_RESOLUTION = 2.0**-58
_LONGEST_SCAN = 1 << 16


class Piece(NamedTuple):
    """Along variable i, part `parts[i]` of 2 ** `depth[i]`. `place` is in the tree, or -1 beyond it."""

    condition: int
    place: int
    parts: list[int]
    depth: list[int]


class Cover:
    def __init__(self, condition: Condition, program: Basis, tree: bytes, names: list[str]) -> None:
        require_checkable([*condition.where, condition.goal], len(names))
        self.condition, self.program, self.tree, self.names = condition, program, tree, names
        self.wide = [i for i, half in enumerate(condition.half) if not half.is_zero()]
        self.has_free_values = any(node.op == "free" for node in topological([condition.goal]))
        _require_whole(tree, len(names), condition.name)

    def root(self, number: int) -> Piece:
        return Piece(number, 0, [0] * len(self.names), [0] * len(self.names))

    def refine(self, piece: Piece) -> tuple[Piece, ...]:
        """What remains to be shown of `piece`: nothing, or its two halves."""
        if piece.place >= 0 and self.tree[piece.place] >= SPLIT:
            cut = self.tree[piece.place] - SPLIT
            require(piece.depth[cut] < MAX_HALVINGS, f"the subdivision for {self.condition.name} is too deep")
            return self._halves(piece, cut, piece.place + 1, _end_of_subtree(self.tree, piece.place + 1))
        middle, half = self._box(piece)
        blame = np.zeros(len(half))
        with contextlib.suppress(UndefinedError), np.errstate(all="ignore"):
            if self._discharged(Enclosure(self.program, middle, half), piece, blame):
                return ()
        axis = min(self.wide, key=piece.depth.__getitem__, default=None)
        if axis is not None and blame.max() > 0 and not self._starving(piece):
            axis = max(self.wide, key=blame.__getitem__)
        if axis is None or self._is_hopeless(piece, axis, middle, half):
            place = self._describe(middle)
            raise RejectedError(f"{self.condition.name} cannot be shown at {place}, however small the box")
        return self._halves(piece, axis, -1, -1)

    def _is_hopeless(self, piece: Piece, axis: int, middle: Balls, half: Balls) -> bool:
        if piece.depth[axis] >= MAX_HALVINGS or half[axis] < _RESOLUTION * abs(middle[axis]):
            return True
        if self.has_free_values and sum(piece.depth) % 5 == 4:  # No cut narrows those.
            with contextlib.suppress(UndefinedError), np.errstate(all="ignore"):
                point = Enclosure(self.program, middle, half * 0)
                return not self._discharged(point, piece, np.zeros(len(half)))
        return False

    def _starving(self, piece: Piece) -> bool:
        """Now and then a variable that lags far behind is cut, whatever the guess."""
        return sum(piece.depth) % 6 == 0 and np.ptp(np.take(piece.depth, self.wide)) > 8

    def _box(self, piece: Piece) -> tuple[Balls, Balls]:
        shares = vector(arb(2.0**-depth) for depth in piece.depth)
        steps = vector(2 * k + 1 - 2**depth for k, depth in zip(piece.parts, piece.depth, strict=True))
        half = self.condition.half * shares
        return self.condition.middle + steps * half, half

    def _halves(self, piece: Piece, axis: int, *places: int) -> tuple[Piece, ...]:
        halves = tuple(Piece(piece.condition, place, [*piece.parts], [*piece.depth]) for place in places)
        for side, half in enumerate(halves):
            half.parts[axis] = 2 * piece.parts[axis] + side
            half.depth[axis] += 1
        return halves

    def _discharged(self, enclosure: Enclosure, piece: Piece, blame: Array) -> bool:
        n, limits = self.program.dimension, []
        for node in self.condition.where:
            terms, deviation = enclosure.model(node).terms[:, 0], enclosure.deviation(node)
            if upper_bound(-terms, n) + deviation < 0:
                return True
            if not upper_bound(terms, n) + deviation < 0:
                limits.append((node, terms, deviation))
        goal = self.condition.goal
        terms, deviation = enclosure.model(goal).terms[:, 0], enclosure.deviation(goal)
        best, best_terms, parts = upper_bound(terms, n) + deviation, terms, [(goal, 1.0)]
        if best < 0:
            return True
        for node, limit, limit_deviation in limits:
            # Where limit <= 0, goal <= goal - m limit for any m >= 0.
            m = abs(arb(guesses.multiplier(terms, limit, limit_deviation)))
            combined = terms - limit * m
            bound = upper_bound(combined, n) + deviation + m * limit_deviation
            if bound < 0:
                return True
            if bound < best:
                best, best_terms, parts = bound, combined, [(goal, 1.0), (node, float(m))]
        self._reject_if_violated(piece, goal, terms, [limit for _, limit, _ in limits])
        blame += guesses.blame_by_variable(enclosure, best_terms, parts)
        return False

    def _reject_if_violated(self, piece: Piece, goal: Node, terms: Balls, limits: list[Balls]) -> None:
        ends = [(-2 * k - 1, 2 * (2**d - k) - 1) for k, d in zip(piece.parts, piece.depth, strict=True)]
        t = guesses.likely_violation(self.program, terms, limits, np.array(ends, dtype=float).T)
        if t is None:
            return
        middle, half = self._box(piece)
        point, variables = middle + half * t.astype(object), self.condition.variables
        values = dict(zip(variables, np.split(point, [variables[0].size]), strict=False))
        if evaluate(goal, values)[0] >= 0 and all(evaluate(n, values)[0] <= 0 for n in self.condition.where):
            raise RejectedError(f"{self.condition.name} is violated at {self._describe(point)}")

    def _describe(self, point: Balls) -> str:
        return ", ".join(f"{name} = {float(x):.12g}" for name, x in zip(self.names, point, strict=True))


def _require_whole(tree: bytes, dimension: int, name: str) -> None:
    codes = bytes([*range(WITH_EXCLUDED + 1), *range(SPLIT, SPLIT + dimension)])
    require(not tree.translate(None, codes), f"the subdivision for {name} splits an unknown variable")
    end = _end_of_subtree(tree, 0)
    require(end <= len(tree), f"the subdivision for {name} has a hole: it ends before the box is covered")
    require(end == len(tree), f"the subdivision for {name} goes on after its last box")


def _end_of_subtree(tree: bytes, start: int) -> int:
    """The place after the subtree at `start`; past the tree's length if that subtree is cut short.

    A table of these would take a gigabyte and minutes for a tree that compresses to a small file.
    """
    codes, waiting, length = np.frombuffer(tree, np.uint8), 1, 64
    while start < len(tree):
        counts = waiting + np.cumsum(np.where(codes[start : start + length] >= SPLIT, 1, -1))
        if not counts.all():
            return start + int(np.argmax(counts == 0)) + 1
        start, waiting, length = start + length, int(counts[-1]), min(4 * length, _LONGEST_SCAN)
    return len(tree) + 1
