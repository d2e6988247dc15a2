"""Dynamic programming on a grid: the inputs that bring each state home cheaply without leaving the box.

The value is Kruzhkov's transform exp(-cost / scale), which is 1 at the equilibrium and 0 where no input
helps: the complement of a Zubov function, for the best policy instead of a given one.
"""

import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from certkit import graph
from certkit.clock import check_time
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.system.domain import uniform
from certkit.system.system import System
from certkit.training.linear import Regulator
from certkit.training.local_set import LocalSet

NODES_AN_AXIS = {1: 401, 2: 161, 3: 41, 4: 19}

_ITERATIONS = 200
_EFFORT = 0.2  # Without a cost in the system: the price of a full input, beside a state at its limit.
_CELLS_A_STEP = 2.5
_COST_SCALE = 20.0  # In slow time constants: long enough that the transform tells long runs apart.
# A node matters by the regret of a wrong input there, in costs of a step. In the local set the LQR acts
# anyway.
_LOCAL_IMPORTANCE, _LEAST_IMPORTANCE, _MOST_REGRET = 0.3, 0.05, 20.0
_TIME_PRICE = 0.05  # Relative to the mean running cost. It keeps the last stretch from being slow.
_SOFTNESS = 0.03  # Inputs that lose less than this share of a step's cost are averaged, for smoothness.


@dataclass(frozen=True)
class GridPolicy:
    """For each node of the grid: the best inputs, and how much it matters to apply them."""

    states: Array
    inputs: Array
    importance: Array

    def examples(self, system: System, chosen: np.ndarray, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points, and the commands to give there, for these nodes.

        A command acts once the pending inputs have, so it is the plan's for the state that they lead to.
        """
        domain, shown, inputs = system.domain, system.shown, self.inputs[chosen]
        aims, nodes = _with_pending_at_rest(system, self.states[chosen]), self.states
        if system.delay:
            pending = domain.ranges[shown:]
            drawn = uniform(pending + np.outer(np.ptp(pending, axis=1), [-0.25, 0.25]), len(aims), rng)
            aims[:, shown:] = np.clip(drawn, *pending.T)
            held = graph.substitute([system.nominal(system.evolution)], {system.u: system.equilibrium_input})
            ahead = partial(Function([system.x], held).iterate, steps=system.delay)
            aims[:, :shown] = domain.clip(2 * aims - ahead(aims))[:, :shown]  # About that many samples back.
            reached = domain.clip(np.nan_to_num(ahead(aims)))[:, :shown]
            inputs = _interpolation([np.unique(column) for column in nodes.T], reached) @ self.inputs
        points = domain.with_uncertainty(aims, rng, follow=True)
        (rests,) = graph.evaluate([system.rest_input], {system.w: points[:, domain.n :]})
        return points, inputs + rests - system.equilibrium_input


def plan(regulator: Regulator, local: LocalSet, region_price: float) -> GridPolicy:
    """Leaving the box is failure, unless the system's simulation wraps or clips the state that leaves.

    Then it costs `region_price` times the mean cost of a run, since such a run is lost to the proved region.
    """
    system = regulator.system
    axes = _axes(system, local)
    states = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    cells = np.stack(np.meshgrid(*map(np.gradient, axes), indexing="ij"), axis=-1).reshape(states.shape)
    whole = _with_pending_at_rest(system, states)
    offsets = system.domain.difference(whole, system.equilibrium_state)
    nu = np.einsum("ki,ij,kj->k", offsets, local.blend.matrix, offsets) / local.blend.level
    inputs = np.repeat(_choices(system)[:, None], len(states), axis=1)
    local_law = system.nominal(system.clip(regulator.controller))
    inputs[:, nu < 1] = graph.evaluate([local_law], {system.x: whole[nu < 1]})[0]
    following, costs, mean_speed = _transitions(system, states, inputs, cells, local.fastest_rate)
    left, lost = _bring_back(system, following)
    moves, home = _interpolation(axes, following), nu <= max(0.25, nu.min())
    scale = _COST_SCALE / min(mean_speed, local.slowest_rate)
    kept = np.exp(-costs / scale) * ~lost
    value = _solve(moves, kept, home, len(axes))
    if (left & ~lost).any():
        mean_cost = np.average(-np.log(value.clip(1e-3)), weights=cells.prod(axis=1) * value)
        kept *= np.exp(-region_price * mean_cost * left)
        value = _solve(moves, kept, home, len(axes))
    worth = kept * (moves @ value).reshape(kept.shape) + 1e-300
    regret = np.log(worth.max(axis=0) / worth) * scale / costs.min(axis=0)
    shares = np.exp(-regret / _SOFTNESS)
    best = np.einsum("ak,akm->km", shares / shares.sum(axis=0), inputs)
    importance = np.where(
        nu < 1, _LOCAL_IMPORTANCE, _LEAST_IMPORTANCE + np.log1p(regret.mean(axis=0).clip(0, _MOST_REGRET))
    )
    return GridPolicy(states, best, importance * (value + 1e-4) ** 0.5)


def _with_pending_at_rest(system: System, states: Array) -> Array:
    return np.hstack([states, np.tile(system.equilibrium_state[system.shown :], (len(states), 1))])


def _axes(system: System, local: LocalSet) -> list[Array]:
    """Nodes along each axis: one at the equilibrium, and closer together there if the local set is small."""
    count, axes = NODES_AN_AXIS[system.shown], []
    radii = np.sqrt(local.blend.level / np.diag(local.blend.matrix))
    for (low, high), centre, radius in zip(
        system.shown_domain.ranges, system.equilibrium_state, radii, strict=False
    ):
        knee = max(6 * radius, (high - low) / 20)
        ends = np.arcsinh((np.array([low, high]) - centre) / knee)
        below = int(np.clip(round((count - 1) * ends[0] / (ends[0] - ends[1])), 1, count - 2))
        warped = np.append(np.linspace(ends[0], 0, below + 1), np.linspace(0, ends[1], count - below)[1:])
        axes.append(np.unique(np.clip(centre + knee * np.sinh(warped), low, high)))
    return axes


def _choices(system: System) -> Array:
    """Inputs to try: each one's limits and equilibrium value, and values between where inputs are few."""
    shares = np.linspace(0, 1, {1: 5, 2: 3}.get(len(system.inputs), 2) if system.shown < 4 else 2)
    levels = [
        np.unique(rest + np.outer(limits - rest, shares))
        for limits, rest in zip(system.input_box, system.equilibrium_input, strict=True)
    ]
    return np.array(list(itertools.product(*levels)))


def _transitions(
    system: System, states: Array, inputs: Array, cells: Array, fastest_rate: float
) -> tuple[Array, Array, float]:
    """For each choice and node: the next state and the step's cost. Then the typical speed."""
    x, u, length = graph.variable("x", system.shown), system.u, graph.variable("length", 1)
    half_widths, whole = system.shown_domain.half_widths, graph.concat([x, *[u] * system.delay])

    def undelayed(expression: Node) -> Node:
        return graph.substitute([system.nominal(expression)], {system.x: whole})[0][: system.shown]

    effort = (u - system.equilibrium_input) * (1 / system.input_half_widths)
    offset = (x - system.equilibrium_state[: x.size]) * (1 / half_widths)
    cost = system.cost or graph.dot(offset, offset) + _EFFORT * graph.dot(effort, effort)
    rows = np.concatenate([np.broadcast_to(states, (len(inputs), *states.shape)), inputs], axis=2)
    rows = rows.reshape(-1, rows.shape[2])
    found = Function([x, u], [undelayed(cost), undelayed(system.drift)])(rows).reshape(*inputs.shape[:2], -1)
    found = np.nan_to_num(found, nan=0.0, posinf=0.0, neginf=0.0)
    running, drifts = found[..., 0] - found[..., 0].min(), found[..., 1:]
    lengths = 1 / np.maximum(np.abs(drifts / cells).max(axis=(0, 2)) / _CELLS_A_STEP, fastest_rate)
    step = Function([x, u, length], [undelayed(part) for part in system.step(length)])
    stepped = step(np.column_stack([rows, np.tile(lengths, len(inputs))])).reshape(found.shape)
    costs = (running / (running.mean() or 1.0) + _TIME_PRICE) * stepped[..., -1]
    return (
        stepped[..., :-1],
        costs,
        float(np.median(np.linalg.norm(drifts / half_widths, axis=-1))),
    )


def _bring_back(system: System, following: Array) -> tuple[np.ndarray, np.ndarray]:
    """Moves states into the box as a simulation would. Returns which had left, and which are lost."""
    following[:] = system.shown_domain.wrap(following)
    (low, high), left = system.shown_domain.ranges.T, ~system.shown_domain.contains(following)
    for index in system.simulation.wrap:
        centre, angle = system.equilibrium_state[index], following[..., index]
        outside = (angle < low[index]) | (angle > high[index])
        angle[outside] = (angle[outside] - centre + np.pi) % (2 * np.pi) + centre - np.pi
    for index in system.simulation.clip:
        following[..., index] = following[..., index].clip(low[index], high[index])
    lost = ~system.shown_domain.contains(following)
    following[lost] = low
    return left, lost


def _interpolation(axes: list[Array], points: Array) -> scipy.sparse.csr_array:
    """The matrix that takes values at the nodes to multilinear values at the points."""
    flat = points.reshape(-1, len(axes))
    columns, weights = np.zeros((len(flat), 1), np.int32), np.ones((len(flat), 1))
    for axis, values in zip(axes, flat.T, strict=True):
        cell = (np.searchsorted(axis, values) - 1).clip(0, len(axis) - 2).astype(np.int32)[:, None]
        share = (values[:, None] - axis[cell]) / (axis[cell + 1] - axis[cell])
        columns = np.hstack([columns * len(axis) + cell, columns * len(axis) + cell + 1])
        weights = np.hstack([weights * (1 - share), weights * share])
    starts = np.arange(0, weights.size + 1, weights.shape[1], dtype=np.int32)
    return scipy.sparse.csr_array(
        (weights.ravel(), columns.ravel(), starts), (len(flat), math.prod(map(len, axes)))
    )


def _solve(moves: scipy.sparse.csr_array, kept: Array, home: np.ndarray, dimension: int) -> Array:
    """Modified policy iteration, rising from below."""
    nodes, value = np.arange(len(home)), np.zeros(len(home))
    for iteration in range(_ITERATIONS):
        check_time()
        chosen = (kept * (moves @ value).reshape(kept.shape)).argmax(axis=0)
        policy, factors, before = moves[chosen * len(value) + nodes], kept[chosen, nodes], value
        if dimension <= 2 and iteration >= 60 and iteration % 8 == 0:
            # A stiff plant is still far from done. In the plane its policy can be evaluated exactly.
            matrix = scipy.sparse.eye_array(len(home)) - policy * (factors * ~home)[:, None]
            value = scipy.sparse.linalg.spsolve(matrix.tocsc(), home * 1.0).clip(0, 1)
        for _ in range(20):
            value = np.where(home, 1.0, factors * (policy @ value))
        if np.abs(value - before).max() < 1e-5:
            break
    return value
