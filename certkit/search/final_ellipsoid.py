"""Narrows a final set that is too wide for `[require]`, whatever V's shape near the equilibrium."""

import itertools
from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.claims import requirements
from certkit.claims.proof import frozen
from certkit.claims.reaches_set import ReachesSet
from certkit.graph import Array
from certkit.native.bounds import Bounds
from certkit.search import sampling
from certkit.search.equilibria import Equilibrium
from certkit.search.level_finder import LevelFinder
from certkit.search.value_samples import ValueSamples
from certkit.system.loop import ClosedLoop

_DECAYS = (0.2, 0.45, 0.7)  # As shares of the slowest pole.
_ROUNDNESS = (0.01, 0.3)  # Uncertainty is also taken to push each state this much, so that no axis vanishes.
_MARGINS = (1.15, 1.5, 2.5)  # The ellipsoid's level over the highest violation that samples find.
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
        goals = [trial.final_form(loop), *(query.goal for query in trial.narrowing(loop)[:1])]
        found = Bounds(loop.variables, goals)(points, points)
        return shape / found.high[found.high[:, 1] >= 0, 0].max(initial=found.high[:, 0].min() + 1e-300)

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
    for share, roundness in itertools.product(_DECAYS, _ROUNDNESS):
        slower = time.slowed(jacobian, share * rest.slowest_rate).T
        spread = time.solve_lyapunov(slower, pushes)
        spread += time.solve_lyapunov(slower, roundness * rest.slowest_rate * np.diag(np.diag(spread)))
        matrix = np.linalg.inv(spread * scale)
        shapes.append((matrix + matrix.T) / 2)
    return shapes
