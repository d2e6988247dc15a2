"""The search for a local argument: an ellipsoid that contracts, and a polynomial that leads into it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.linalg

from certkit import graph
from certkit.claims import asymptotic, ellipsoid, hypotheses, trim
from certkit.claims.proof import LocalArgument, Matrix, frozen
from certkit.claims.target import Target
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.graph.polynomial import exponents_up_to
from certkit.native.bounds import Bounds
from certkit.search import polynomial_fit
from certkit.search.attempt import describe
from certkit.search.equilibria import Equilibrium
from certkit.search.falsifier import Falsifier
from certkit.search.flow_fit import padded
from certkit.search.level_finder import LevelFinder
from certkit.search.trim_fit import TrimFit
from certkit.search.value_samples import ValueSamples

_SHRINKAGES = np.geomspace(1.0, 2.0**-29, 30)
_RADIUS_TRIES, _FIT_TRIES, _MOST_MONOMIALS = 4, 8, 250
_MOST_FITTED_STATES = 6  # Above this the ellipsoid's own quadratic is tried first, since a fit is costly.
_ROOM = 0.15  # Of the margin of contraction at the centre, which is one, an enclosure leaves this much.
_RATE_SHARE = 0.01  # The rate of contraction that is claimed, as a share of that at the equilibrium.


class LocalSearch:
    """`argue` gives a local argument whose queries are on record as shown, or says why it has none."""

    def __init__(self, finder: LevelFinder, samples: ValueSamples, equilibrium: Equilibrium) -> None:
        self._loop = loop = finder.loop
        self._finder, self._samples, self._jacobian = finder, samples, equilibrium.jacobian
        self._centre, self._rng = equilibrium.state, samples.rng
        self._drift = Function(loop.variables, [loop.drift])
        self._room = np.abs(loop.domain.box.inner[: loop.n] - self._centre[:, None]).min(axis=1)
        known = not (loop.domain.uncertain or loop.time.is_enclosed)
        exact = known or (not loop.domain.shift and ellipsoid.is_exact_equilibrium(loop, self._centre))
        self._fit = None if exact else TrimFit(loop, self._centre)
        self._trim = self._fit.shape if self._fit else None
        self._shift = Function(
            loop.variables, [trim.shift_of(loop.domain, self._trim) or graph.constant(0.0)]
        )

    def enclosure(self, local: LocalArgument) -> Matrix:
        """Of the equilibrium."""
        if self._fit and local.trim:
            return self._fit.enclosure(local.metric, local.trim.distance)
        centre = tuple(self._centre.tolist())
        distance = min(ellipsoid.distance_to_equilibrium(self._loop, centre, local), local.radius)
        return ellipsoid.enclosure(centre, local.metric, distance)

    def argue(self, trapping_level: float) -> LocalArgument | str:
        loop = self._loop
        trap = loop.above(trapping_level)
        if unmet := self._unmet(trap):
            return unmet
        whitening = _whitening(self._offsets(self._samples.below(trap))) if loop.n > 2 else None
        for metrics in self._metrics(whitening):
            starts = filter(None, map(self._rate_and_basis, metrics))
            ladders = filter(None, [self._likely_radii(start, trapping_level) for start in starts])
            for ladder in sorted(ladders, key=lambda ladder: -_log_volume(ladder[0])):
                if local := next(filter(None, (self._shown(each, trapping_level) for each in ladder)), None):
                    return self._with_polynomial(local, trap, whitening)
        return self._no_contraction()

    def _unmet(self, trap: float) -> str | None:
        if self._fit and not self._trim:
            return "for some values of the parameters, no equilibrium was found"
        if any(map(self._finder.obstacle, hypotheses.within_one_turn(self._loop, trap))):
            return "the inner set reaches all the way round a periodic state"
        return None

    def _no_contraction(self) -> str:
        if self._finder.timed_out:
            return "time ran out near the equilibrium; a longer --timeout may succeed"
        place = self._loop.domain.name(self._centre)
        return f"the loop could not be shown to contract around the equilibrium {place}"

    def _metrics(self, whitening: Array | None) -> Iterator[list[Array]]:
        """First from the linearisation; then fitted to nearby motions, for kinks and uncertain values.

        With many states, each halving of the ellipsoid is costly, so the inner set's own shape competes.
        """
        loop, room, solve = self._loop, self._room, self._loop.time.lyapunov_matrix
        shaped = [] if whitening is None else [solve(self._jacobian, whitening), whitening.T @ whitening]
        yield [solve(self._jacobian, np.diag(1 / room)), *shaped]
        offsets = 1e-6 * self._rng.standard_normal((2000, loop.n))
        points = self._moved(loop.domain.with_uncertainty(self._centre + offsets * room, self._rng))
        step = graph.variable("step", loop.n)
        along = Function([*loop.variables, step], [graph.push_forward(loop.drift, loop.x, step)])
        drifts = along(np.hstack([points, offsets * room]))
        coefficients = polynomial_fit.fit_quadratic(loop.time, np.eye(loop.n), offsets, drifts / room)
        if coefficients is not None:
            yield [polynomial_fit.matrix_of(coefficients, loop.n) / np.outer(room, room)]

    def _rate_and_basis(self, matrix: Array) -> LocalArgument | None:
        """An argument with the largest radius that fits the box, and no polynomial yet."""
        # Entries far below the rounding of the rest only make the exact arithmetic on them slow.
        sizes = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal())))
        metric = np.where(np.abs(matrix + matrix.T) < 1e-14 * sizes, 0.0, (matrix + matrix.T) / 2)
        if not ellipsoid.is_positive_definite(frozen(metric)):
            return None
        try:
            rates, vectors = scipy.linalg.eigh(
                self._loop.time.quadratic_decrease(self._jacobian, metric), metric
            )
        except np.linalg.LinAlgError:
            return None
        if not rates[0] > 0:
            return None
        radius = 0.99 * float(np.min(self._room / ellipsoid.half_widths(frozen(metric), 1.0)))
        rate, basis = _RATE_SHARE * float(rates[0]), frozen(vectors / np.sqrt(rates))
        return LocalArgument(frozen(metric), radius, rate, basis, (), (), (), trim=self._trim)

    def _target(self, local: LocalArgument) -> Target:
        return asymptotic.contracting_set(self._loop, self._centre, local)

    def _offsets(self, points: Array) -> Array:
        return points[:, : self._loop.n] - self._centre - self._shift(points)

    def _moved(self, points: Array) -> Array:
        return np.hstack([points[:, : self._loop.n] + self._shift(points), points[:, self._loop.n :]])

    def _on_shells(self, local: LocalArgument, factors: Array) -> Array:
        """As many points on each of the ellipsoids that are these factors larger, before any shift."""
        n = self._loop.n
        directions = self._rng.standard_normal((24 * min(n, 8), n)) @ np.transpose(local.basis)
        directions *= local.radius / np.sqrt(np.sum(directions @ local.metric * directions, axis=1))[:, None]
        states = (self._centre + factors[:, None, None] * directions).reshape(-1, n)
        return self._loop.domain.with_uncertainty(states, self._rng)

    def _likely_radii(self, local: LocalArgument, trapping_level: float) -> list[LocalArgument]:
        """`local` with ever smaller radii at which, by sampling, it contracts and lies in the inner set."""
        loop, trap = self._loop, self._loop.below(trapping_level)
        target, points = self._target(local), self._on_shells(local, _SHRINKAGES)
        queries = [*asymptotic.contraction(loop, target, local), target.query("", loop.v)]
        values = Function(loop.variables, [query.goal for query in queries])(points)
        values[~loop.domain.contains(self._moved(points)[:, : loop.n])] = np.inf
        highest = values.reshape(len(_SHRINKAGES), -1, len(queries)).max(axis=1)
        excess, v = highest[:, :-1].max(axis=1), highest[:, -1]
        # Half of the margin at the centre is left to the proof.
        roomy = (excess < min(0.5 * excess[-1], 0)) & (v < 0.5 * (trap + v[-1]))
        roomy = np.logical_and.accumulate(roomy[::-1])[::-1]
        shrinkages = _SHRINKAGES[roomy][::3][:_RADIUS_TRIES]
        return [replace(local, radius=local.radius * float(shrinkage)) for shrinkage in shrinkages]

    def _shown(self, local: LocalArgument, trapping_level: float) -> LocalArgument | None:
        """`local`, completed, if it contracts about an equilibrium."""
        loop, target, obstacle = self._loop, self._target(local), self._finder.obstacle
        inside = hypotheses.below_on_target(loop, target, loop.below(trapping_level))
        if any(map(obstacle, (*target.stays_inside(), inside))):
            return None
        enclosed = self._with_flow(local) if loop.time.is_enclosed else local
        if enclosed is None or any(map(obstacle, asymptotic.contraction(loop, target, enclosed))):
            return None
        if not (self._fit and local.trim):
            return enclosed
        for distance in self._fit.distances(local):
            near = replace(local.trim, distance=distance)
            enclosure = self._fit.enclosure(local.metric, distance)
            queries = trim.queries(loop, tuple(self._centre.tolist()), local.metric, near, enclosure)
            if not any(map(obstacle, queries)):
                return replace(enclosed, trim=near)
        return None

    def _with_flow(self, local: LocalArgument) -> LocalArgument | None:
        """The first bounds with which it contracts at sample points, with room to spare."""
        loop, target, basis = self._loop, self._target(local), np.array(local.basis)
        points = self._on_shells(local, np.array([0.0, 0.5, 1.0]))
        widths = loop.domain.widths
        sizes = np.outer(
            [1, *np.abs(basis.T / widths).max(axis=1)], widths[: loop.system.dynamics.size]
        ).ravel()
        enclose, moved = partial(loop.time.variation, loop.parts, basis), self._moved(points)
        orders = loop.time.flow_orders(loop.parts)
        for order in (orders[0], orders[-1]):
            coarser = np.inf
            for bounds in padded(enclose, order, sizes, loop, moved):
                _, *rows = asymptotic.contraction(loop, target, replace(local, flow=bounds))
                excess = Bounds(loop.variables, [row.goal for row in rows])(points, points).high.max()
                if excess < -_ROOM:
                    return replace(local, flow=bounds)
                # Each doubling takes off about half of the enclosure's slack, or more. It is infinite at a
                # kink.
                if np.isinf(excess) or 2 * excess - coarser > -_ROOM:
                    break
                coarser = excess
        return None

    def _with_polynomial(
        self, local: LocalArgument, trap: float, whitening: Array | None
    ) -> LocalArgument | str:
        loop, target = self._loop, self._target(local)
        points = self._samples.below(trap, self._moved(self._on_shells(local, np.geomspace(1.0, 32.0, 6))))
        scale = 1 / np.maximum(np.abs(self._offsets(points)).max(axis=0, initial=0), 1e-9 * self._room)
        reason = "no polynomial of degree 2, 4 or 6 decreases on the inner set"
        for degree in (
            d for d in (2, 4, 6) if d == 2 or math.comb(loop.n + d, d) - loop.n <= _MOST_MONOMIALS
        ):
            exponents = exponents_up_to(loop.n, degree, 2)
            for attempt in range(_FIT_TRIES):
                offsets = self._offsets(points)
                outside = np.sum(offsets @ local.metric * offsets, axis=1) > (0.5 * local.radius) ** 2
                motions = offsets[outside] * scale, self._drift(points[outside]) * scale
                coefficients: Array | None
                if loop.n > _MOST_FITTED_STATES and (degree, attempt) == (2, 0):
                    coefficients = polynomial_fit.coefficients_of(local.metric / np.outer(scale, scale))
                elif degree == 2 and whitening is not None:
                    coefficients = polynomial_fit.fit_quadratic(loop.time, whitening / scale, *motions)
                else:
                    coefficients = polynomial_fit.fit(loop.time, exponents, *motions)
                if coefficients is None:
                    break
                fitted = replace(
                    local,
                    scale=tuple(scale.tolist()),
                    exponents=tuple(map(tuple, exponents.tolist())),
                    coefficients=tuple(coefficients.tolist()),
                )
                query = asymptotic.inner(loop, target, fitted, trap)
                obstacle = self._finder.obstacle(query)
                if obstacle is None:
                    return fitted
                reason = describe(loop, obstacle)
                if obstacle.witness is None:
                    return reason
                # Neighbours of the violation, so that the next fit does more than dodge one point.
                nearby = np.tile(obstacle.witness.point, (256, 1))
                nearby[1:, : loop.n] += self._rng.standard_normal((255, loop.n)) * 0.05 / scale
                nearby = np.clip(nearby, *loop.domain.box.inner.T)
                points = np.vstack([points, nearby[Falsifier(query).values(nearby)[1] > -np.inf]])
        return f"{reason}, so convergence is not shown; it may hold a second equilibrium or a cycle"


def _whitening(offsets: Array) -> Array | None:
    """The map under which the last of these offsets, which are spread the widest, fill a round ball."""
    spread = offsets[-2000:]
    if len(spread) < 10 * offsets.shape[1]:
        return None
    try:
        return np.linalg.inv(np.linalg.cholesky(spread.T @ spread / len(spread)))
    except np.linalg.LinAlgError:
        return None


def _log_volume(local: LocalArgument) -> float:
    return float(len(local.metric) * np.log(local.radius) - np.linalg.slogdet(local.metric)[1] / 2)
