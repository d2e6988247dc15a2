"""Any system as a Gymnasium environment. It needs the `rl` extra, so the package does not import it."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certkit import graph
from certkit.errors import InputError
from certkit.evaluation.protocol import Protocol, choose_protocol, initial_states
from certkit.files import PathLike
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.system.domain import uniform
from certkit.system.load import load_system
from certkit.system.system import System

MISSING_EXTRA = 'reinforcement learning needs the extra "rl"; in the certkit folder, run pip install ".[rl]"'

try:
    import gymnasium
except ImportError as error:
    raise InputError(MISSING_EXTRA) from error

ENVIRONMENT_ID = "certkit/System-v0"


def action_to_input(system: System, action: Node) -> Node:
    """From [-1, 1] to each input's range."""
    return system.input_box.mean(axis=1) + system.input_half_widths * action


class SystemEnv(gymnasium.Env):
    """Steps as `certkit evaluate` does. It observes what a model reads, and the reward is minus the cost.

    Actions are from -1 to 1. Uncertain parameters are drawn for each episode, and disturbances for each step.
    An episode is truncated after `steps` steps. It terminates if the state leaves the box, and then pays for
    `exit_steps` more at the box's highest cost, so that leaving does not pay.
    """

    def __init__(
        self, system: System | Protocol | PathLike = "pendulum", steps: int = 0, exit_steps: float = 100.0
    ) -> None:
        self.protocol = system if isinstance(system, Protocol) else choose_protocol(load_system(system))
        self.system = plant = self.protocol.system
        if not plant.inputs:
            raise InputError(f"{plant.name!r} has no input, so nothing for an agent to do; add [inputs]")
        self.steps = steps or self.protocol.steps
        self._uncertain = plant.domain.uncertain_ranges
        self._varies = np.array([axis.varies for axis in plant.uncertain], dtype=bool)
        self._bounds = plant.box.copy()
        for index in plant.simulation.wrap:
            ends = [*plant.box[index], *(plant.equilibrium_state[index] + [-math.pi, math.pi])]
            self._bounds[index] = min(ends), max(ends)
        self._slack = 1e-12 * np.ptp(self._bounds, axis=1)  # Wrapping and clipping round.
        low, high = np.vstack([self._bounds, plant.domain.model_ranges[plant.x.size :]]).T.astype(np.float32)
        if plant.sensors:  # A reading may lie anywhere.
            sensed = [graph.entry_of(plant.sensors, k) is not plant.x[k] for k in range(plant.x.size)]
            low[np.flatnonzero(sensed)], high[np.flatnonzero(sensed)] = -np.inf, np.inf
        self._read = Function(plant.domain.variables, [plant.sensed(plant.model_input)])
        self.observation_space = gymnasium.spaces.Box(low, high)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (len(plant.inputs),))

        action = graph.variable("action", len(plant.inputs))
        outputs = [self.protocol.next_state, self.protocol.running_cost]
        outputs = graph.substitute(outputs, {plant.u: plant.clip(action_to_input(plant, action))})
        self._step = Function([plant.x, action, *([plant.w] if plant.uncertain else [])], outputs)
        ranges = np.vstack([plant.box, np.tile([-1.0, 1.0], (action.size, 1)), self._uncertain])
        costs = self._step(uniform(ranges, 1024, np.random.default_rng(0)))[:, -1]
        costs = np.nan_to_num(costs, posinf=0.0, neginf=0.0)
        self.typical_cost = float(np.abs(costs).mean())
        self._exit_cost = exit_steps * max(float(costs.max()), 0.0)
        self._state, self._values, self._count = plant.equilibrium_state, self._uncertain.mean(axis=1), 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Starts anywhere in the box, or at `options["state"]`."""
        super().reset(seed=seed)
        drawn = initial_states(self.system, 1, self.np_random)[0]
        state = np.array((options or {}).get("state", drawn), dtype=np.float64)
        if state.shape != drawn.shape or not self._is_inside(state):
            raise InputError(f"the start must be a state in the box: {', '.join(self.system.state_names)}")
        self._state, self._count = state, 0
        self._values = np.asarray(self.np_random.uniform(*self._uncertain.T))
        return self._observation(), {}

    def step(self, action: ArrayLike) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        answer = self._step(np.concatenate([self._state, np.ravel(action), self._values])[None])[0]
        state, cost = answer[:-1], float(answer[-1])
        self._count += 1
        left = not (self._is_inside(state) and math.isfinite(cost))
        if left:
            state = np.where(np.isnan(state), self._state, state)
            cost = self._exit_cost + (cost if math.isfinite(cost) else 0.0)
        self._state = np.minimum(np.maximum(state, self._bounds[:, 0]), self._bounds[:, 1])
        if self._varies.any():
            self._values[self._varies] = self.np_random.uniform(*self._uncertain[self._varies].T)
        return self._observation(), -cost, left, self._count >= self.steps and not left, {}

    def _is_inside(self, state: Array) -> bool:
        low, high = self._bounds.T
        return bool(((low - self._slack <= state) & (state <= high + self._slack)).all())

    def _observation(self) -> NDArray[np.float32]:
        exact = not (self.system.sensors or self.system.domain.measured)
        reading = self._state if exact else self._read(np.append(self._state, self._values)[None])[0]
        return reading.astype(np.float32)


gymnasium.register(ENVIRONMENT_ID, entry_point=f"{__name__}:SystemEnv")
