"""The conditions of one certificate, and depth-first work on their pieces."""

from __future__ import annotations

import time

from certkit.checker.balls import precision
from certkit.checker.conditions import RejectedError, Theorem, require
from certkit.checker.cover import Cover, Piece
from certkit.checker.functions import UndefinedError
from certkit.claim import NEGATIVE, Proof
from certkit.model import Model


class Replay:
    """The claim holds once no piece remains of `roots()`."""

    def __init__(self, model: Model, proof: Proof) -> None:
        assert model.certificate
        assert model.claim
        system, trees = model.system, proof.subdivisions
        try:
            with precision(256):
                theorem = Theorem(system, model.controller, model.certificate.value, model.claim)
                conditions = list(theorem.conditions(proof.local))
        except UndefinedError:
            raise RejectedError("the box, or the closed loop at the equilibrium, is not defined") from None
        names = [axis.name for axis in system.states + system.uncertain]
        self.covers = []
        for condition in conditions:
            name = condition.name
            require(name in trees or not trees, f"the proof has a hole: it has no subdivision for {name}")
            self.covers.append(Cover(condition, trees.get(name, bytes([NEGATIVE])), names))

    def roots(self) -> list[Piece]:
        return [cover.root(number) for number, cover in enumerate(self.covers)][::-1]

    def advance(self, pieces: list[Piece], seconds: float) -> tuple[list[Piece], int]:
        """The pieces that remain after about this long, last first, and how many were discharged."""
        stack, discharged, deadline = list(pieces), 0, time.monotonic() + seconds
        with precision(64):
            while stack and time.monotonic() < deadline:
                piece = stack.pop()
                halves = self.covers[piece.condition].refine(piece)
                stack += halves
                discharged += not halves
        return stack, discharged
