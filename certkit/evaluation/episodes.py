"""Episodes of a closed loop. A step, with its cost and counters, is one graph that `Function` iterates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.evaluation.protocol import Protocol
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function

DIVERGED = 1e9  # In half-widths of the box.


@dataclass(frozen=True)
class Episodes:
    """One entry for each episode. `steps` is NaN where it did not converge.

    Where it diverged, or reached a state at which the loop is undefined, `cost` and `distance` are infinite.
    `distance` is that of the last state from the declared equilibrium, in the units of the tolerance.
    """

    cost: Array
    steps: Array
    distance: Array

    @property
    def converged(self) -> np.ndarray:
        return ~np.isnan(self.steps)


def simulate(protocol: Protocol, controller: Node | None, starts: ArrayLike) -> Episodes:
    """An episode from each row of `starts`. Every one runs, and pays, until the protocol's last step."""
    x = protocol.system.x
    cost, streak, count = (graph.variable(name, 1) for name in ("cost", "streak", "count"))
    following, running = _closed_step(protocol, controller)
    offset = protocol.relative_offset
    ending = [
        *map(protocol.system.nominal, [protocol.squared_distance, graph.dot(offset, offset) - DIVERGED**2])
    ]
    squared, beyond = graph.substitute(ending, {x: following})
    # The streak and the count both stand still once the streak is complete.
    waiting = graph.sign(protocol.dwell - streak)
    inside = graph.relu(graph.sign(protocol.tolerance**2 - squared))
    fresh = streak + waiting * (inside * (streak + 1) - streak)
    step = Function([x, cost, streak, count], [following, cost + running, fresh, count + waiting, beyond])

    states = np.asarray(starts, dtype=np.float64)
    rows = step.iterate(np.hstack([states, np.zeros((len(states), 3))]), protocol.steps, stop=True)
    costs, streaks, counts = rows[:, x.size :].T
    squares, excess = Function([x], ending)(rows[:, : x.size]).T
    bounded = (excess <= 0) & np.isfinite(costs)
    return Episodes(
        cost=np.where(bounded, costs * protocol.cost_factor, np.inf),
        steps=np.where(bounded & (streaks == protocol.dwell), counts, np.nan),
        distance=np.where(bounded, np.sqrt(squares), np.inf),
    )


def trajectories(protocol: Protocol, controller: Node | None, starts: ArrayLike, every: int = 1) -> Array:
    """The states as [episode, time, state], at the steps 0, every, 2 * every and so on."""
    following, _ = _closed_step(protocol, controller)
    return Function([protocol.system.x], [following]).iterate(starts, protocol.steps, every=every)


def _closed_step(protocol: Protocol, controller: Node | None) -> list[Node]:
    """The next state, and the cost that is taken before the step."""
    system = protocol.system
    return [
        system.nominal(system.under(controller, part))
        for part in (protocol.next_state, protocol.running_cost)
    ]
