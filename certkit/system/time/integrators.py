"""The differential equation, stepped once a sample with the input and the disturbances held."""

from certkit.graph import Node
from certkit.system.time.discrete import IntegratorStep
from certkit.system.time.model import runge_kutta_step


class Euler(IntegratorStep):
    kind = "euler"

    def evolution(self, x: Node, dynamics: Node) -> Node:
        return x + self.sample_time * dynamics


class RungeKutta(IntegratorStep):
    kind = "rk4"

    def evolution(self, x: Node, dynamics: Node) -> Node:
        return runge_kutta_step(x, dynamics, self.sample_time)
