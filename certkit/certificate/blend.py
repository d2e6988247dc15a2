"""The thesis's blends of a local and a global part, as the graphs that are trained, proved and exported."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from certkit import graph
from certkit.graph import Array, Node

_FAR_SIDE = 2.0  # With this, a periodic state's own term is about its square all the way round.


@dataclass(frozen=True)
class Blend:
    """Hands over from a local part to a global one. The global share is `beta` where `local_value` = `level`.

    `local_value` is offset' matrix offset, where the offset is x less the centre and any `shift` of that. A
    state with one of the `periods` enters by its sine, and `local_value` also grows towards its far side.
    """

    x: Node
    centre: Array
    matrix: Array
    level: float
    beta: float
    shift: Node | None = None
    periods: Mapping[int, Node] = field(default_factory=dict)

    @property
    def linear_offset(self) -> Node:
        return self.x - self.centre - self.shift if self.shift else self.x - self.centre

    @property
    def angles(self) -> dict[int, Node]:
        """The offsets of the periodic states, in radians."""
        return {k: self.linear_offset[k] * (2 * graph.PI / period) for k, period in self.periods.items()}

    @property
    def offset(self) -> Node:
        linear = self.linear_offset
        sines = {k: graph.sin(angle) * self._radius(k) for k, angle in self.angles.items()}
        return graph.concat(sines.get(k, linear[k]) for k in range(linear.size)) if sines else linear

    @property
    def local_value(self) -> Node:
        far = (
            _FAR_SIDE * self.matrix[k, k] * (self._radius(k) * (1 - graph.cos(angle))) ** 2
            for k, angle in self.angles.items()
        )
        return graph.sum_of([graph.quadratic_form(self.matrix, self.offset), *far])

    def _radius(self, index: int) -> float:
        return float(graph.evaluate([self.periods[index]])[0][0]) / math.tau

    @property
    def nu(self) -> Node:
        return self.local_value * (1 / self.level)

    def policy(self, local: Node, learnt: Node) -> Node:
        """Eq. 2.25 and 2.27. The share is of second order at the centre, so `local` alone is linearised."""
        return local + graph.tanh(math.atanh(self.beta) * self.nu) * (learnt - local)

    def critic(self, local: Node, learnt: Node) -> Node:
        """Eq. 2.26 and 2.28. The share is of third order at the centre, so the Hessian is that of `local`."""
        return local + graph.tanh(math.atanh(self.beta) * graph.abs_power(self.nu, 1.5)) * (learnt - local)
