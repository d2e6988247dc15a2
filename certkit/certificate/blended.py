"""The thesis's Eq. 3.3: tanh(alpha V_loc) near the equilibrium, blended into a Zubov network far from it."""

from collections.abc import Sequence

import numpy as np

from certkit import graph
from certkit.certificate.family import Coordinates
from certkit.certificate.network import Weights
from certkit.certificate.zubov import Zubov

_FIRST_LOG_ALPHA = -2.0  # W is then 0.13 on the local set's edge, well below any level that is aimed at.


class BlendedZubov(Zubov):
    """Without an `alpha`, that is a weight too."""

    kind = "blended"
    words = "the blended Zubov function of the thesis's Eq. 3.3"

    def __init__(self, coordinates: Coordinates, hidden: Sequence[int], alpha: float | None = None) -> None:
        super().__init__(coordinates, hidden)
        blend, self._log_alpha = coordinates.blend, graph.variable("log_alpha", 1)
        self.variables = [*self.variables, self._log_alpha] if alpha is None else self.variables
        scale = graph.exp(self._log_alpha) * (1 / blend.level) if alpha is None else alpha
        self.value = blend.critic(graph.tanh(scale * blend.local_value), self.global_value)

    def initial(self, rng: np.random.Generator) -> Weights:
        return super().initial(rng) | {self._log_alpha: np.array([_FIRST_LOG_ALPHA])}
