"""A Zubov function W, from 0 to 1: a tanh network that ends in a sigmoid."""

from collections.abc import Sequence

import numpy as np

from certkit import graph
from certkit.certificate.family import Coordinates, Family
from certkit.certificate.network import Network, Weights


class Zubov(Family):
    kind = "zubov"
    words = "a Zubov function: a tanh network that ends in a sigmoid"
    default_hidden = (24, 24)
    is_zubov = True

    def __init__(self, coordinates: Coordinates, hidden: Sequence[int]) -> None:
        self.network = Network("critic", [coordinates.features.size, *hidden, 1])
        self.variables = self.network.variables
        self.value = self.global_value = graph.sigmoid(self.network(coordinates.features))

    def initial(self, rng: np.random.Generator) -> Weights:
        return self.network.spread_out(rng)
