"""The discounted LQR of a plant that is stepped as in simulation, and its quadratic action value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from certkit import graph
from certkit.errors import InputError
from certkit.evaluation import Protocol
from certkit.graph import Array, Node
from certkit.system.system import Requirements
from certkit.system.time.integrators import RungeKutta
from certkit.training.linear import Regulator, linearise

_LEAST_WEIGHT = 1e-2  # Of the largest one, in half-widths, for what the cost leaves free.


@dataclass(frozen=True)
class DiscountedLqr:
    """`regulator` belongs to the discrete-time plant, and its matrix is a Lyapunov function's.

    `action_value`, a graph of `x` and `u`, is the discounted cost of applying `u` and then the regulator.
    """

    regulator: Regulator
    action_value: Node


def discounted_lqr(
    protocol: Protocol, gamma: float, Q: Sequence[float] | None = None, R: Sequence[float] | None = None
) -> DiscountedLqr:
    """`Q` and `R` are diagonals. By default they are the weights of the task's cost at the equilibrium."""
    system = protocol.system
    time = system.time if system.time.period else RungeKutta(graph.constant(protocol.step))
    # [require] is asked of the finished controller, not of its local part.
    linearisation = linearise(replace(system, time=time, require=Requirements()))
    (A, B), defaults = (linearisation.A, linearisation.B), task_weights(protocol)
    regulator = linearisation.chosen_lqr(defaults, Q, R, decay=math.log(gamma) / 2)
    weights = [np.diag(given) if given else default for given, default in zip((Q, R), defaults, strict=True)]
    closed, P = A - B @ regulator.gain, regulator.matrix
    if (radius := np.abs(np.linalg.eigvals(closed)).max()) >= 1:
        raise InputError(
            f"with gamma = {gamma}, the discounted LQR does not stabilise {system.name!r} (a pole has the "
            f"size {radius:.6g}); raise gamma towards 1, or Q against R"
        )
    state, action = system.x - system.equilibrium_state, system.u - system.equilibrium_input
    value = (
        graph.quadratic_form(weights[0], state)
        + graph.quadratic_form(weights[1], action)
        + gamma * graph.quadratic_form(P, graph.matmul(A, state) + graph.matmul(B, action))
    )
    # Even under a stabilising gain, the discounted value need not decrease. The undiscounted one does.
    if scipy.linalg.eigvalsh(closed.T @ P @ closed, P)[-1] >= 1:
        stage = weights[0] + regulator.gain.T @ weights[1] @ regulator.gain
        regulator = replace(regulator, matrix=time.lyapunov_matrix(closed, np.eye(len(closed)), stage))
    return DiscountedLqr(regulator, value)


def task_weights(protocol: Protocol) -> tuple[Array, Array]:
    """Q and R: half the cost's Hessian in the states and in the inputs, made positive definite."""
    system, blocks = protocol.system, []
    rest = {system.x: system.equilibrium_state, system.u: system.equilibrium_input}
    scales = system.domain.half_widths, system.input_half_widths
    for (variable, centre), scale in zip(rest.items(), scales, strict=True):
        slope, nudges = graph.gradient(protocol.running_cost, variable), np.diag(1e-4 * scale)
        above, below = (graph.evaluate([slope], rest | {variable: centre + d})[0] for d in (nudges, -nudges))
        block = np.nan_to_num((above - below) * scale / 4e-4)
        blocks.append(np.linalg.eigh((block + block.T) / 2))
    largest = max(values[-1] for values, _ in blocks)
    if not largest > 0:
        raise InputError(f"the cost of {system.name!r} has no curvature at the equilibrium; give Q and R")
    Q, R = (
        vectors
        * np.where(values > 1e-9 * largest, values, _LEAST_WEIGHT * largest)
        @ vectors.T
        / np.outer(scale, scale)
        for (values, vectors), scale in zip(blocks, scales, strict=True)
    )
    return Q, R
