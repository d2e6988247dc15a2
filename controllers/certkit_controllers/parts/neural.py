"""A trainer that hands its work to a learner, on one thread."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from certkit.graph import Array
from certkit.model import Model
from certkit.training.torch_graph import one_thread
from certkit.training.trainer import Round, Trainer


class Learner(Protocol):
    def train(self, round: Round) -> Model: ...

    def state(self) -> dict[str, Array]: ...

    def restore(self, state: Mapping[str, Array]) -> None: ...


class NeuralTrainer(Trainer):
    learner: Learner

    def propose(self, round: Round) -> Model:
        with one_thread():
            return self.learner.train(round)

    def state(self) -> dict[str, Array]:
        return self.learner.state()

    def restore(self, state: Mapping[str, Array]) -> None:
        self.learner.restore(state)
