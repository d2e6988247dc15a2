"""The states that really stay in the box and converge, by simulation. Nothing here is proved.

That set may be a tiny share of the box, so half of the samples come from a Gaussian that is fitted to it.
"""

from dataclasses import dataclass, replace

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.search.rollouts import Rollouts
from certkit.system.domain import Axis, Domain
from certkit.system.loop import ClosedLoop
from certkit.system.periodicity import repeats
from certkit.system.system import Requirements

_FITS, _FIT_SAMPLES = 8, 1024
_REPLICATES, _SAMPLES = 8, 2048
_WIDENING = 1.8  # Of the covariance, so that the Gaussian reaches past the states seen so far.
_UNCERTAIN_DRAWS = 8
_NEW_SHARE = 0.8  # Of each fit. The rest of the last one keeps the covariance from collapsing.
_DETOURS, _DETOUR_STEPS, _FAR = 1024, 3000, 10.0  # Starts, their steps, and half-widths that they may stray.
_LARGE_SHARE = 1 / 3  # Of the box. Even samples find a basin of this size well enough.


@dataclass(frozen=True)
class Basin:
    """`error` is the standard error of `volume`. `undecided` is the volume still under way at the last step.

    `mean` and `covariance` are those of the states that converge. Volumes are of the first `shown` states.
    `beyond` is the volume that converges too, but not within the box or `always`, where that was simulated.
    """

    domain: Domain
    mean: Array
    covariance: Array
    volume: float = 0.0
    error: float = 0.0
    undecided: float = 0.0
    shown: int | None = None
    beyond: float = 0.0

    def around(self, count: int, rng: np.random.Generator) -> Array:
        """States in the box. The smaller the basin, the more of them are drawn in or around it."""
        wanted = int(
            count * np.clip(1 - self.volume / self.domain.widths[: self.shown].prod() / _LARGE_SHARE, 0, 0.8)
        )
        near = self._gaussian(rng.standard_normal((count, self.domain.n)))
        near = near[self.domain.contains(near)][:wanted]
        return np.vstack([near, self.domain.sample(count - len(near), rng)])

    def weighted_samples(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Quasi-random states in the box, and the volume that each one stands for."""
        from scipy.stats import norm, qmc  # Slow to import, and most trainers do without it.

        domain, sobol = self.domain, qmc.Sobol(self.domain.n, seed=rng)
        uniform, normal = sobol.random(count // 2), norm.ppf(sobol.random(count // 2).clip(1e-12))
        states = np.vstack([domain.ranges[:, 0] + domain.widths * uniform, self._gaussian(normal)])
        states = states[domain.contains(states)]
        factor = np.linalg.cholesky(_WIDENING * self.covariance)
        squares = np.sum(np.linalg.solve(factor, (states - self.mean).T) ** 2, axis=0)
        # The Gaussian's density over the uniform one.
        ratio = np.exp(np.log(domain.widths / factor.diagonal() / np.sqrt(2 * np.pi)).sum() - squares / 2)
        return states, domain.volume / (1 + ratio) / np.sum(1 / (1 + ratio))

    def _gaussian(self, normal: Array) -> Array:
        return self.mean + normal @ np.linalg.cholesky(_WIDENING * self.covariance).T


def simulate_basin(
    loop: ClosedLoop, home: Node, fastest_rate: float, steps: int, centre: Array, matrix: Array
) -> Basin:
    """A state has arrived where `home` is positive.

    The search starts from d' matrix d <= 1 about `centre`.
    """
    domain, rng = loop.domain, np.random.default_rng(0)
    rollouts = Rollouts(loop, {}, integrand=graph.constant(0.0), target=home, fastest_rate=fastest_rate)
    basin = Basin(domain, centre, np.linalg.inv(matrix) / (len(centre) + 2))
    for _ in range(_FITS):
        states, weights = basin.weighted_samples(_FIT_SAMPLES, rng)
        basin = _refit(basin, states, weights * rollouts({}, domain.with_nominal(states), steps).arrived)
    volumes, undecided = [], 0.0
    shown = loop.system.shown
    section = Basin(loop.system.shown_domain, basin.mean[:shown], basin.covariance[:shown, :shown])
    for _ in range(_REPLICATES):
        states, weights = section.weighted_samples(_SAMPLES, rng)
        states = np.hstack([states, np.tile(centre[shown:], (len(states), 1))])
        endings = rollouts({}, domain.with_nominal(states), steps)
        arrived, escaped = endings.arrived, endings.escaped
        # A state arrives if it does so at the nominal values and at each of a few draws, mostly of corners.
        for _ in range(_UNCERTAIN_DRAWS if len(domain.uncertain) > len(domain.measured) else 0):
            left = np.flatnonzero(arrived)
            points, known = domain.with_uncertainty(states[left], rng), domain.model_columns
            points[:, known] = domain.with_nominal(states[left])[:, known]
            endings = rollouts({}, points, steps)
            arrived[left], escaped[left] = endings.arrived, endings.escaped
        volumes.append(weights @ arrived)
        undecided += float(weights @ ~(arrived | escaped)) / _REPLICATES
    error = float(np.std(volumes, ddof=1) / np.sqrt(_REPLICATES))
    return replace(basin, volume=float(np.mean(volumes)), error=error, undecided=undecided, shown=shown)


def volume_beyond(loop: ClosedLoop, home: Node, fastest_rate: float, steps: int) -> float:
    """Of the states that leave the box and still arrive, also by whole turns of any angle."""
    system, rng, steps = loop.system, np.random.default_rng(1), min(steps, _DETOUR_STEPS)
    states = loop.domain.sample(_DETOURS, rng)
    states[:, system.shown :] = system.equilibrium_state[system.shown :]
    points, still = loop.domain.with_nominal(states), graph.constant(0.0)
    endings = Rollouts(loop, {}, integrand=still, target=home, fastest_rate=fastest_rate)({}, points, steps)
    axes = list(system.states)
    for k, centre in enumerate(system.equilibrium_state[: system.dynamics.size]):
        turn = Axis(axes[k].name, centre - graph.PI, centre + graph.PI, periodic=True)
        around = Domain((*axes[:k], turn, *axes[k + 1 :]), system.uncertain)
        is_angle = k in system.simulation.wrap or repeats(loop.drift, around, k)
        axes[k] = turn if is_angle and not axes[k].periodic else axes[k]
    free = ClosedLoop(replace(system, states=tuple(axes), require=Requirements()), loop.controller)
    far = loop.domain.middle[:, None] + _FAR * np.outer(loop.domain.half_widths, [-1, 1])
    detours = Rollouts(free, {}, integrand=still, target=home, fastest_rate=fastest_rate, bounds=far)
    return float(
        detours({}, points[endings.escaped], steps).arrived.sum() / _DETOURS * system.shown_domain.volume
    )


def _refit(basin: Basin, states: Array, weights: Array) -> Basin:
    if np.count_nonzero(weights) < 4 * states.shape[1]:
        return replace(basin, covariance=basin.covariance / 2)
    # Capped, since one lucky state of the uniform half could outweigh all the others.
    weights = np.minimum(weights, np.quantile(weights[weights > 0], 0.95))
    covariance = (
        _NEW_SHARE * np.atleast_2d(np.cov(states.T, aweights=weights)) + (1 - _NEW_SHARE) * basin.covariance
    )
    return Basin(basin.domain, np.average(states, axis=0, weights=weights), covariance)
