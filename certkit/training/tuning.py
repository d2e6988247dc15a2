"""What a trainer hands to the synthesis engine. Unlike that, it loads without torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from certkit.certificate.network import Weights
from certkit.errors import InputError
from certkit.graph import Node

if TYPE_CHECKING:
    from certkit.training.least_squares import Batch

MOST_WEIGHTS = 12_000  # The optimiser factors a matrix with a row and a column for each.


def require_few_weights(count: int) -> None:
    if count > MOST_WEIGHTS:
        raise InputError(f"{count:,} weights are past the limit of {MOST_WEIGHTS:,}; use narrower layers")


class Policy:
    """A controller, as a graph of the state and of the weights `variables`. A frozen one has no weights."""

    def __init__(self, controller: Node | None, variables: Sequence[Node] = ()) -> None:
        self.controller, self.variables = controller, variables

    def initial(self, rng: np.random.Generator) -> Weights:
        return {}

    def batches(self, rng: np.random.Generator) -> list[Batch]:
        """Any losses of the policy's own."""
        return []


@dataclass(frozen=True)
class Tuning:
    """What is None is the objective's or the family's own. A round has `passes`, each of `steps`."""

    hidden: Sequence[int] | None = None
    steps: int | None = None
    margin: float | None = None
    tolerance_slope: float | None = None
    passes: int = 1
