"""V = |L z + n(z) - n(0)|^2, with a tanh network n.

It is positive, has bounded regions and is cheap to enclose.
"""

from collections.abc import Sequence

import numpy as np

from certkit import graph
from certkit.certificate.family import Coordinates
from certkit.certificate.network import Network, Weights
from certkit.certificate.quadratic import Quadratic


class Warped(Quadratic):
    kind = "warped"
    words = "the squared length of a linear map plus a tanh network"
    default_hidden = (16,)

    def __init__(self, coordinates: Coordinates, hidden: Sequence[int]) -> None:
        super().__init__(coordinates, hidden)
        z, parameters = self.whitened, coordinates.parameters
        self._network = Network("critic", [z.size + len(parameters), *hidden, z.size])
        self.variables = [*self._network.variables[:-1], self.linear]
        self.value = graph.total(
            (graph.matmul(self.linear, z) + self._network.about_zero(z, parameters)) ** 2
        )

    def initial(self, rng: np.random.Generator) -> Weights:
        return self._network.nearly_zero(rng) | super().initial(rng)
