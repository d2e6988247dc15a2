"""A trainer that hands its work to a learner, on one thread."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from certkit.graph import Array
from certkit.model import Model
from certkit.training.conditions import LEVEL
from certkit.training.torch_graph import one_thread
from certkit.training.trainer import Round, Trainer

_TRIAL_ROUNDS, _REACHED = 4, 0.9


class Learner(Protocol):
    def train(self, round: Round) -> Model: ...

    def state(self) -> dict[str, Array]: ...

    def restore(self, state: Mapping[str, Array]) -> None: ...


class Fallback:
    """`second` takes over if the first rounds all end far below the level that they were trained for.

    The cheapest policy may need a jump, as a swing-up does. A smooth copy then has a second equilibrium.
    """

    def __init__(self, first: Learner, second: Learner) -> None:
        self._learners, self._active = (first, second), 0

    def train(self, round: Round) -> Model:
        trials = round.history[:_TRIAL_ROUNDS]
        failed = [record for record in trials if (record.level or 0) < _REACHED * LEVEL]
        self._active = int(len(failed) == _TRIAL_ROUNDS)
        return self._learners[self._active].train(round)

    def state(self) -> dict[str, Array]:
        return self._learners[self._active].state() | {"learner": np.array(self._active, dtype=float)}

    def restore(self, state: Mapping[str, Array]) -> None:
        self._learners[int(state["learner"])].restore(state)


class NeuralTrainer(Trainer):
    learner: Learner

    def propose(self, round: Round) -> Model:
        with one_thread():
            return self.learner.train(round)

    def state(self) -> dict[str, Array]:
        return self.learner.state()

    def restore(self, state: Mapping[str, Array]) -> None:
        self.learner.restore(state)
