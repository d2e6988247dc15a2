"""`[dynamics]` gives the next state."""

from certkit.graph import Node
from certkit.system.time.discrete import Discrete


class Map(Discrete):
    kind = "map"
    has_derivatives = False
    disturbance_words = "changing arbitrarily from step to step"

    def words(self) -> str:
        return "discrete, the given map" + f" with sample time {self.period:.12g}" * bool(self.sample_time)

    def evolution(self, x: Node, dynamics: Node) -> Node:
        return dynamics
