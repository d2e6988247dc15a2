"""Fits how the loop's equilibrium moves with its parameters, for a `Trim`."""

import math
from collections.abc import Iterator

import numpy as np

from certkit import graph
from certkit.claims import ellipsoid, trim
from certkit.claims.proof import LocalArgument, Matrix, Trim, frozen
from certkit.graph import Array
from certkit.graph.polynomial import exponents_up_to, monomials
from certkit.search.equilibria import RestPoints
from certkit.system.domain import uniform
from certkit.system.loop import ClosedLoop

_SAMPLES, _MOST_TERMS, _HIGHEST_DEGREE = 400, 70, 6
_CLOSE_ENOUGH = 1e-9  # Of the box.
# The first distance to try as a share of the ellipsoid's radius, by the number of parameters. Each halving
# of it takes more boxes along every parameter.
_FIRST_SHARES, _GROWTH = (1e-9, 1e-4, 3e-3, 3e-2), 30.0
_OVER_ERROR, _SPARE_RANGE = 4.0, 0.01


class TrimFit:
    """`shape` is a trim with no distance yet, or None if an equilibrium is not always found."""

    def __init__(self, loop: ClosedLoop, centre: Array) -> None:
        domain, rests, self._centre = loop.domain, RestPoints(loop), centre
        count, self._parameters = _SAMPLES if domain.uncertain else 1, len(domain.uncertain)
        rng, states = np.random.default_rng(0), np.tile(centre, (count, 1))
        points = domain.with_uncertainty(states, rng)
        points[::2, loop.n :] = uniform(domain.uncertain_ranges, len(points[::2]), rng)
        points[:, : loop.n] += domain.shifts(points[:, loop.n :])
        roots, found = rests.from_starts(points)
        self._errors = moves = (roots - points)[:, : loop.n]
        inverse, self.shape = frozen(rests.inverse_slopes(domain.with_nominal(centre[None])[0])), None
        if not found.all():
            return
        self.shape, self._fitted = Trim(0.0, inverse), 0 * moves
        for degree in range(1, _HIGHEST_DEGREE + 1) if domain.uncertain else ():
            close = (np.abs(self._errors) <= _CLOSE_ENOUGH * domain.widths).all()
            if close or math.comb(self._parameters + degree, degree) > _MOST_TERMS:
                break
            exponents = tuple(map(tuple, exponents_up_to(self._parameters, degree).tolist()))
            terms = monomials(trim.scaled_parameters(domain), exponents)
            (rows,) = graph.evaluate([terms], {domain.w: points[:, loop.n :]})
            coefficients = np.linalg.lstsq(rows, moves)[0]
            self.shape, self._fitted = (
                Trim(0.0, inverse, exponents, frozen(coefficients.T)),
                rows @ coefficients,
            )
            self._errors = moves - self._fitted

    def distances(self, local: LocalArgument) -> Iterator[float]:
        """To try, from the least."""
        error = math.sqrt(np.sum(self._errors @ local.metric * self._errors, axis=1).max())
        farthest = trim.FARTHEST * local.radius
        distance = max(_OVER_ERROR * error, _FIRST_SHARES[min(self._parameters, 3)] * local.radius)
        while distance < farthest:
            yield distance
            distance *= _GROWTH
        if error < farthest:
            yield farthest

    def enclosure(self, metric: Matrix, distance: float) -> Matrix:
        low, high = self._fitted.min(axis=0), self._fitted.max(axis=0)
        spare = 1.25 * ellipsoid.half_widths(metric, distance) + _SPARE_RANGE * (high - low)
        return frozen(self._centre[:, None] + np.stack([low - spare, high + spare], axis=1))
