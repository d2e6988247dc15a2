"""The conditions of one certificate, and depth-first work on their pieces."""

from __future__ import annotations

import time

from certkit.checker.balls import precision
from certkit.checker.claims import THEOREMS
from certkit.checker.cover import Cover, Piece
from certkit.checker.functions import UndefinedError
from certkit.checker.rejection import RejectedError, require
from certkit.checker.size import require_checkable
from certkit.checker.taylor import Basis
from certkit.claims.proof import Proof
from certkit.model import Model
from certkit.query import NEGATIVE

_UNCUT = bytes([NEGATIVE])


class Replay:
    """The claim holds once no piece remains of `roots()`."""

    def __init__(self, model: Model, proof: Proof) -> None:
        assert model.certificate
        assert model.claim
        system, trees = model.system, proof.subdivisions
        value, names = model.certificate.value, [axis.name for axis in system.states + system.uncertain]
        require_checkable(
            filter(None, [system.dynamics, system.sensors, system.memory, model.controller, value]),
            len(names),
        )
        self.covers: list[Cover] = []
        try:
            with precision(256):
                theorem = THEOREMS[model.claim.kind](
                    system, model.controller, value, model.claim, proof.bounds
                )
                program = Basis(theorem.variables)
                for condition in theorem.conditions(proof.local):
                    name = condition.name
                    hole = f"the proof has a hole: it has no subdivision for {name}"
                    require(name in trees or not trees, hole)
                    self.covers.append(Cover(condition, program, trees.get(name, _UNCUT), names))
                self.covers += (Cover(each, program, _UNCUT, names) for each in theorem.requirements())
        except UndefinedError:
            raise RejectedError(
                "the box, a requirement, or the closed loop at the equilibrium is not defined"
            ) from None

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
