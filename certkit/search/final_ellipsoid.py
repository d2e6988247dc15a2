"""Narrows a final set that is too wide for `[require]`, whatever V's shape near the equilibrium."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.claims import requirements
from certkit.claims.proof import frozen
from certkit.claims.reaches_set import ReachesSet
from certkit.graph import Array
from certkit.search import sampling
from certkit.search.equilibria import Equilibrium
from certkit.search.falsifier import Falsifier
from certkit.search.level_finder import LevelFinder
from certkit.search.value_samples import ValueSamples
from certkit.system.loop import ClosedLoop

_DECAYS = (0.15, 0.3, 0.45, 0.6, 0.8)  # As shares of the slowest pole.
_ROUNDNESS = 0.01  # Uncertainty is also taken to push each state this much, so that no axis vanishes.
_MARGINS = (1.1, 1.3, 2.0)  # The ellipsoid's level over the highest violation that samples find.
_SAMPLES, _FINEST = 4000, 1e-4


def narrowed(finder: LevelFinder, claim: ReachesSet, rest: Equilibrium) -> ReachesSet:
    """The claim with an ellipsoid whose queries are on record, if it needs one and one is found."""
    loop = finder.loop
    if not any(map(finder.obstacle, requirements.settling(loop, claim))):
        return claim
    samples, rng = ValueSamples(loop, rest.state), np.random.default_rng(0)
    points = samples.below(
        loop.above(claim.trapping_level), sampling.at_all_scales(rest.state, loop.domain, _SAMPLES, rng)
    )
    if not len(points):
        return claim
    points = points[rng.integers(len(points), size=_SAMPLES)]
    points[:, : loop.n] -= loop.domain.offsets(points, rest.state) * (
        1 - _FINEST ** rng.random((_SAMPLES, 1)) ** 2
    )

    def sized(shape: Array) -> Array:
        trial = replace(claim, final_ellipsoid=frozen(shape))
        ellipsoid, (falls, *_) = trial.final_form(loop), trial.narrowing(loop)
        within = graph.constant(loop.above(claim.trapping_level)) - loop.v
        highest = Falsifier(replace(falls, band=ellipsoid, upper=1e300, excluded=within)).highest_violation(
            points
        )
        return shape / highest.most if highest else shape

    def width(matrix: Array) -> float:
        reach = np.sqrt(np.diag(np.linalg.inv(matrix)))
        return max(reach[k] / graph.evaluate([most])[0][0] for k, most in loop.system.require.settle.items())

    best = min(map(sized, _shapes(loop, rest)), key=width)
    for margin in _MARGINS:
        trial = replace(claim, final_ellipsoid=frozen(best / margin))
        if not any(map(finder.obstacle, trial.narrowing(loop))):
            return trial
    return claim


def _shapes(loop: ClosedLoop, rest: Equilibrium) -> list[Array]:
    """The least invariant ellipsoids of the linear loop under bounded pushes, for several rates of decay."""
    domain, time, scale = loop.domain, loop.time, np.outer(loop.domain.widths, loop.domain.widths)
    pushes = np.eye(loop.n) * 1e-20
    if domain.uncertain:
        at_rest = {loop.x: rest.state, domain.w: domain.with_nominal(np.empty((1, 0)))[0]}
        (slopes,) = graph.evaluate([graph.jacobian(domain.follow(loop.drift), domain.w)], at_rest)
        columns = slopes.reshape(loop.n, -1) * np.ptp(domain.uncertain_ranges, axis=1)
        pushes += columns @ columns.T / scale
    jacobian, shapes = rest.jacobian * domain.widths / domain.widths[:, None], []
    for share in _DECAYS:
        slower = time.slowed(jacobian, share * rest.slowest_rate).T
        spread = time.solve_lyapunov(slower, pushes)
        spread += time.solve_lyapunov(slower, _ROUNDNESS * rest.slowest_rate * np.diag(np.diag(spread)))
        matrix = np.linalg.inv(spread * scale)
        shapes.append((matrix + matrix.T) / 2)
    return shapes
