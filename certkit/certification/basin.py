"""The states that really stay in the box and converge, by simulation. Nothing here is proved.

That set may be a tiny share of the box, so half of the samples come from a Gaussian that is fitted to it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import multivariate_normal, norm, qmc

from certkit.certification.settling import nominal_points
from certkit.graph import Array
from certkit.system.system import System
from certkit.training import sampling
from certkit.training.blending import Blend
from certkit.training.points import PointSource
from certkit.training.rollouts import Endings

_FITS, _FIT_SAMPLES = 8, 1024
_REPLICATES, _SAMPLES = 8, 2048
_WIDENING = 1.8  # Of the covariance, so that the Gaussian reaches past the states seen so far.
_UNCERTAIN_DRAWS = 8

Simulate = Callable[[Array], Endings]


@dataclass(frozen=True)
class Basin:
    """`error` is the standard error of `volume`. `undecided` is the volume still under way at the last step.

    `mean` and `covariance` are those of the states that converge.
    """

    box: Array
    mean: Array
    covariance: Array
    volume: float = 0.0
    error: float = 0.0
    undecided: float = 0.0

    def around(self, count: int, rng: np.random.Generator) -> Array:
        """States in the box. The smaller the basin, the more of them are drawn in or around it."""
        share = self.volume / np.ptp(self.box, axis=1).prod()
        near = self._gaussian(rng.standard_normal((count, len(self.box))))
        near = near[self._inside(near)][: int(count * np.clip(1 - 3 * share, 0, 0.8))]
        return np.vstack([near, sampling.in_box(self.box, count - len(near), rng)])

    def weighted_samples(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Quasi-random states in the box, and the volume that each one stands for."""
        (low, high), sobol = self.box.T, qmc.Sobol(len(self.box), seed=rng)
        uniform, normal = sobol.random(count // 2), norm.ppf(sobol.random(count // 2).clip(1e-12))
        states = np.vstack([low + (high - low) * uniform, self._gaussian(normal)])
        states = states[self._inside(states)]
        # In shares of the box, where the covariance is well scaled and the uniform density is 1.
        widths = high - low
        gaussian = multivariate_normal(
            self.mean / widths, _WIDENING * self.covariance / np.outer(widths, widths)
        )
        weights = 1 / (1 + gaussian.pdf(states / widths))
        return states, weights * (widths.prod() / weights.sum())

    def _gaussian(self, normal: Array) -> Array:
        return self.mean + normal @ np.linalg.cholesky(_WIDENING * self.covariance).T

    def _inside(self, states: Array) -> np.ndarray:
        return np.all((self.box[:, 0] <= states) & (states <= self.box[:, 1]), axis=1)


class BasinSource(PointSource):
    """Draws training points where the basin is."""

    def __init__(self, system: System, blend: Blend, innermost: float, basin: Basin) -> None:
        super().__init__(system, blend, innermost)
        self._basin = basin

    def fill(self, count: int, rng: np.random.Generator) -> Array:
        return self._basin.around(count, rng)

    def faces(self, count: int, rng: np.random.Generator) -> Array:
        """Half of them are moved along their face, to beside the basin."""
        rows, half = super().faces(count, rng), count // 2
        across = rows[:half, self.width :] != 0
        rows[:half, : self.n] = np.where(across, rows[:half, : self.n], self.fill(half, rng))
        return rows


def simulate_basin(
    system: System, simulate: Simulate, centre: Array, matrix: Array, rng: np.random.Generator
) -> Basin:
    """The search starts from the ellipsoid d' matrix d <= 1 about `centre`."""
    basin = Basin(system.box, centre, np.linalg.inv(matrix) / (len(centre) + 2))
    for _ in range(_FITS):
        states, weights = basin.weighted_samples(_FIT_SAMPLES, rng)
        basin = _refit(basin, states, weights * simulate(nominal_points(system, states)).arrived)
    volumes, undecided = [], 0.0
    for _ in range(_REPLICATES):
        states, weights = basin.weighted_samples(_SAMPLES, rng)
        arrived, escaped = _fates(system, simulate, states, rng)
        volumes.append(weights @ arrived)
        undecided += float(weights @ ~(arrived | escaped)) / _REPLICATES
    error = float(np.std(volumes, ddof=1) / np.sqrt(_REPLICATES))
    return Basin(system.box, basin.mean, basin.covariance, float(np.mean(volumes)), error, undecided)


def _refit(basin: Basin, states: Array, weights: Array) -> Basin:
    if np.count_nonzero(weights) < 4 * states.shape[1]:
        return Basin(basin.box, basin.mean, basin.covariance / 2)
    # Capped, since one lucky state of the uniform half could outweigh all the others.
    weights = np.minimum(weights, np.quantile(weights[weights > 0], 0.95))
    covariance = np.atleast_2d(np.cov(states.T, aweights=weights))
    return Basin(
        basin.box, np.average(states, axis=0, weights=weights), 0.8 * covariance + 0.2 * basin.covariance
    )


def _fates(
    system: System, simulate: Simulate, states: Array, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A state arrives if it does so at the nominal values and at each of a few draws, mostly of corners."""
    endings = simulate(nominal_points(system, states))
    arrived, escaped = endings.arrived, endings.escaped
    for _ in range(_UNCERTAIN_DRAWS if system.uncertain else 0):
        left = np.flatnonzero(arrived)
        endings = simulate(sampling.with_uncertainty(system, states[left], rng))
        arrived[left], escaped[left] = endings.arrived, endings.escaped
    return arrived, escaped
