"""The thesis's blends of a local and a global part, as the graphs that are trained, proved and exported."""

from __future__ import annotations

import math
from dataclasses import dataclass

from certkit import graph
from certkit.graph import Array, Node


@dataclass(frozen=True)
class Blend:
    """Hands over from a local part to a global one. The global share is `beta` where `local_value` = `level`.

    `local_value` is offset' matrix offset, where the offset is x less the centre and any `shift` of that.
    """

    x: Node
    centre: Array
    matrix: Array
    level: float
    beta: float
    shift: Node | None = None

    @property
    def offset(self) -> Node:
        return self.x - self.centre - self.shift if self.shift else self.x - self.centre

    @property
    def local_value(self) -> Node:
        return graph.quadratic_form(self.matrix, self.offset)

    @property
    def nu(self) -> Node:
        return self.local_value * (1 / self.level)

    def policy(self, local: Node, learnt: Node) -> Node:
        """Eq. 2.25 and 2.27. The share is of second order at the centre, so `local` alone is linearised."""
        return local + graph.tanh(math.atanh(self.beta) * self.nu) * (learnt - local)

    def critic(self, local: Node, learnt: Node) -> Node:
        """Eq. 2.26 and 2.28. The share is of third order at the centre, so the Hessian is that of `local`."""
        return local + graph.tanh(math.atanh(self.beta) * graph.abs_power(self.nu, 1.5)) * (learnt - local)
