"""The conditions of one certificate, and depth-first work on their boxes."""

import contextlib
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from certkit.checker.arithmetic import ArbArithmetic, Arithmetic
from certkit.checker.balls import precision
from certkit.checker.boxes import together
from certkit.checker.claims import THEOREMS
from certkit.checker.cover import Cover
from certkit.checker.doubles import Doubles
from certkit.checker.functions import UndefinedError
from certkit.checker.itinerary import Itinerary
from certkit.checker.lifted.atoms import TooManyAtomsError
from certkit.checker.ranked_cells import RankedCells
from certkit.checker.rejection import RejectedError, require
from certkit.checker.route import Route
from certkit.checker.size import require_small
from certkit.checker.theorem import Condition
from certkit.claims.proof import Proof
from certkit.graph.node import Array, constant
from certkit.model import Model
from certkit.query import CUT, LEAF, MOST_STATES_FOR_BOXES, Subdivision

_UNCUT = Subdivision.of([bytes([LEAF])])
_UNCUT_CELL = Subdivision((zlib.compress(np.array((-1, 0), CUT).tobytes()),), 1, method="lifted")
_SLICE_SECONDS, _BATCHES_A_PIECE = 0.25, 16


class Covering(Protocol):
    """Of one condition. `work` is a box's, and `stored` counts the boxes of its tree."""

    name: str
    stored: int
    batch: int
    work: int

    def inspect(self) -> Iterator[object]: ...

    def leaves(self) -> Iterator[Array]: ...

    def refine(self, boxes: Array) -> tuple[Array, int]: ...


def cover_for(
    condition: Condition, cuts: Subdivision | None, arithmetic: Arithmetic, names: list[str]
) -> Covering:
    """By the stored method, where that applies to this checker's own graphs."""
    if cuts.method == "lifted" if cuts else condition.variables[0].size > MOST_STATES_FOR_BOXES:
        from certkit.checker.lifted.cover import LiftedCover  # Its guesses load numba.

        with contextlib.suppress(TooManyAtomsError):
            return LiftedCover(condition, cuts or _UNCUT_CELL, arithmetic, names)
        cuts = None
    return Cover(condition, cuts or _UNCUT, arithmetic, names)


class Piece(NamedTuple):
    """Boxes on which a condition, by its number, is still to be shown."""

    condition: int
    boxes: Array


class Replay:
    """The claim holds once nothing remains of any cover's leaves."""

    def __init__(self, model: Model, proof: Proof, in_arb: bool = False) -> None:
        assert model.claim
        system, stored = model.system, proof.subdivisions
        value, names = (
            model.certificate.value if model.certificate else constant(0.0),
            [axis.name for axis in system.states + system.uncertain],
        )
        require_small(model)
        self.arithmetic = ArbArithmetic() if in_arb else Doubles()
        self.covers: list[Covering] = []
        try:
            with precision(256):
                theorem = THEOREMS[model.claim.kind](
                    system, model.controller, value, model.claim, proof.bounds
                )
                for condition in theorem.conditions(proof.local):
                    hole = f"the proof has a hole: it has no subdivision for {condition.name}"
                    require(condition.name in stored or not stored or theorem.cases, hole)
                    self.covers.append(
                        cover_for(condition, stored.get(condition.name), self.arithmetic, names)
                    )
                for to in theorem.destinations(proof.journeys):
                    plan = Itinerary(system, theorem.loop, proof.journeys[to.name], to)
                    cells = model.claim.cells if to.name == "cells" else None
                    require(
                        cells or to.name in stored, "the proof has a hole: it does not cut the initial set"
                    )
                    self.covers.append(
                        Route(plan, RankedCells(cells) if cells else stored[to.name], self.arithmetic, names)
                    )
                for condition in theorem.requirements("initial" in proof.journeys):
                    self.covers.append(cover_for(condition, None, self.arithmetic, names))
        except UndefinedError:
            raise RejectedError(
                "the box, a requirement, or the closed loop at the equilibrium is not defined"
            ) from None

    def advance(self, piece: Piece) -> tuple[Piece, int]:
        """What remains after a short while, or once it fills no batch; and the number of boxes discharged."""
        cover, boxes, discharged = self.covers[piece.condition], piece.boxes, 0
        deadline = time.monotonic() + _SLICE_SECONDS
        with precision(64), np.errstate(all="ignore"):
            while True:
                rest, count = cover.refine(boxes[..., -cover.batch :])
                boxes, discharged = together(boxes[..., : -cover.batch], rest), discharged + count
                if boxes.shape[2] < cover.batch or time.monotonic() > deadline:
                    return Piece(piece.condition, boxes), discharged


class Agenda:
    """All that remains, but for the pieces that have been taken. The stored trees are read as needed."""

    def __init__(self, covers: Sequence[Covering]) -> None:
        self._covers, self._stack = covers, list[Piece]()
        self._unread: Iterator[Piece] = (
            Piece(number, boxes)
            for number, cover in enumerate(covers)
            for boxes in cover.leaves()
            if boxes.size
        )

    def put(self, piece: Piece) -> None:
        self._stack += [piece] * bool(piece.boxes.size)

    def has_more(self) -> bool:
        if not self._stack and (piece := next(self._unread, None)):
            self.put(piece)
        return bool(self._stack)

    def take(self) -> Piece:
        """The boxes that were put last, so that the search goes deep and the stack stays small."""
        condition, parts = self._stack[-1].condition, []
        room = _BATCHES_A_PIECE * self._covers[condition].batch
        while room > 0 and self.has_more() and self._stack[-1].condition == condition:
            boxes = self._stack.pop().boxes
            self.put(Piece(condition, boxes[..., :-room]))
            parts.append(boxes[..., -room:])
            room -= boxes.shape[2]
        return Piece(condition, together(*parts[::-1]))
