"""A family of certificates: V as a graph of the state and of weights, with a start for those weights."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from certkit import graph
from certkit.certificate.blend import Blend
from certkit.certificate.function import Certificate
from certkit.certificate.network import Weights
from certkit.graph import Node


@dataclass(frozen=True)
class Coordinates:
    """The state in the forms that a family may read.

    `features` are of about unit size where the region may lie. `whitened` is linear, zero at the equilibrium
    and of unit length on the edge of a first ellipsoid. `blend` has the small set in which a quadratic will
    do. `parameters` are the measured ones, each from -1 to 1.
    """

    features: Node
    whitened: Node
    blend: Blend
    parameters: Sequence[Node] = ()


class Family(ABC):
    """A subclass sets `value`, which is V, and its weights `variables`. `hidden` are its layers' widths."""

    kind: ClassVar[str]
    words: ClassVar[str]
    default_hidden: ClassVar[Sequence[int]] = ()
    is_zubov: ClassVar[bool]  # From 0 to 1, and fitted to trajectories; or else unbounded, and grown outward.
    value: Node
    variables: list[Node]

    @abstractmethod
    def __init__(self, coordinates: Coordinates, hidden: Sequence[int]) -> None: ...

    @abstractmethod
    def initial(self, rng: np.random.Generator) -> Weights: ...

    def certificate(self, weights: Weights) -> Certificate:
        return Certificate(graph.substitute([self.value], weights)[0], self.kind)
