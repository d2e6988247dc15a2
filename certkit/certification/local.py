"""The local set: an ellipsoid about the point where the loop settles, from which everything else grows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from certkit.certification.quadratic import QuadraticSearch, lyapunov_matrix
from certkit.certification.settling import Settling
from certkit.graph import Array, Node
from certkit.system.system import System
from certkit.training.blending import Blend
from certkit.training.ellipsoid import EllipsoidEstimator

STAGES = 60
_SHARE = 0.1  # The local set's level, as a share of the largest ellipsoid's.
_BETA = 0.5
_BALL_FLOOR = 0.24  # Trajectories count as arrived at four times the floor, which is just inside the ball.


@dataclass(frozen=True)
class LocalSet:
    """`largest` is the matrix of the largest ellipsoid that `search` has found so far, by sampling.

    Where the blend's local value is below `floor`, V need not decrease.
    """

    blend: Blend
    floor: float
    search: QuadraticSearch
    largest: Array


def around_equilibrium(
    settling: Settling, controller: Node | None, report: Callable[[int], None]
) -> LocalSet:
    system, equilibrium, rng = settling.system, settling.stable, np.random.default_rng(0)
    assert equilibrium is not None
    centre, no_states = equilibrium.state, np.empty((0, len(equilibrium.state)))
    estimator = EllipsoidEstimator(system, controller, {}, centre, rng)
    search = QuadraticSearch(system, controller, centre, equilibrium.margin, nominal=estimator.drifts)
    largest = search.grow(lyapunov_matrix(system, equilibrium), STAGES, no_states, rng, report)
    matrix = search.centred(largest / _SHARE, rng)
    if not estimator.drifts:
        return LocalSet(Blend(system.x, centre, matrix, 1.0, _BETA), 0.0, search, largest)
    band = estimator.band(matrix, {})
    floor = band.floor or _BALL_FLOOR
    search = QuadraticSearch(
        system, controller, centre, equilibrium.margin, exempt=_within(matrix / (2 * floor))
    )
    blend = Blend(system.x, centre, matrix, max(1.0, floor / _BALL_FLOOR), _BETA)
    return LocalSet(blend, floor, search, matrix / max(0.8 * band.level, 3 * floor))


def around_ball(system: System, controller: Node | None, semi_axes: Array) -> LocalSet:
    """For a loop that need only reach the ball, whatever it does inside."""
    centre, matrix = system.equilibrium_state, np.diag(semi_axes**-2)
    search = QuadraticSearch(system, controller, centre, 0.0, exempt=_within(matrix / 0.9))
    return LocalSet(Blend(system.x, centre, matrix, 1.0, _BETA), _BALL_FLOOR, search, matrix / 2)


def _within(matrix: Array) -> Callable[[Array], np.ndarray]:
    return lambda offsets: np.sum(offsets @ matrix * offsets, axis=1) < 1
