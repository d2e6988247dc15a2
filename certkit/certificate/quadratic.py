"""V = |L z|^2, for the whitened state z. Its regions are ellipsoids."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.certificate.family import Coordinates, Family
from certkit.certificate.function import Certificate
from certkit.certificate.network import Weights
from certkit.errors import InputError
from certkit.graph import Node


class Quadratic(Family):
    kind = "quadratic"
    words = "a quadratic form"
    is_zubov = False

    def __init__(self, coordinates: Coordinates, hidden: Sequence[int]) -> None:
        self.whitened = coordinates.whitened
        self.linear = graph.variable("critic.linear", self.whitened.size**2)
        self.variables = [self.linear]
        self.value = graph.total(graph.matmul(self.linear, self.whitened) ** 2)

    def initial(self, rng: np.random.Generator) -> Weights:
        return {self.linear: np.eye(self.whitened.size).ravel()}


def quadratic(x: Node, matrix: ArrayLike, centre: ArrayLike | Node) -> Certificate:
    """V = (`x` - `centre`)' `matrix` (`x` - `centre`).

    >>> certkit.quadratic(x, [[2, 0], [0, 1]], [0, 0]).kind
    'quadratic'
    """
    shape = (centre.size,) if isinstance(centre, Node) else np.shape(centre)
    if np.shape(matrix) != (x.size, x.size) or shape not in ((x.size,), ()):
        raise InputError(
            f"a quadratic of {x.size} states needs a {x.size} by {x.size} matrix, and as long a centre"
        )
    return Certificate(graph.quadratic_form(matrix, x - centre), "quadratic")
