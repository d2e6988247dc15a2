"""The search for a local argument: an ellipsoid that contracts, and a polynomial that leads into it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.linalg

from certkit.claim import LocalArgument, Matrix
from certkit.graph import Array
from certkit.native.function import Function
from certkit.proof import barrier, conditions, ellipsoid, sampling
from certkit.proof.attempt import describe, name_point
from certkit.proof.equilibrium import Equilibrium
from certkit.proof.falsifier import Falsifier
from certkit.proof.loop import Loop
from certkit.proof.prover import Prover
from certkit.proof.survey import Survey
from certkit.proof.target import Target, ellipsoid_target

_SHRINKAGES = np.geomspace(1.0, 2.0**-29, 30)
_RADIUS_TRIES, _FIT_TRIES, _MOST_MONOMIALS = 4, 8, 250


class LocalSearch:
    """`argue` gives a local argument whose queries the prover has shown, or says why it has none."""

    def __init__(self, loop: Loop, prover: Prover, survey: Survey, equilibrium: Equilibrium) -> None:
        self._loop, self._prover, self._survey, self._equilibrium = loop, prover, survey, equilibrium
        self._centre, self._rng = equilibrium.state, survey.rng
        self._drift = Function(loop.variables, [loop.drift])
        low, high = loop.box.inner[: loop.n].T
        self._room = np.minimum(self._centre - low, high - self._centre)

    def argue(self, trapping_level: float) -> LocalArgument | str:
        loop = self._loop
        trap, whitening = loop.scale.core_above(trapping_level), None
        if loop.n > 2:
            whitening = _whitening(self._survey.below(trap)[:, : loop.n] - self._centre)
        for metrics in self._metrics(whitening):
            starts = filter(None, map(self._rate_and_basis, metrics))
            ladders = filter(None, [self._likely_radii(start, trapping_level) for start in starts])
            for ladder in sorted(ladders, key=lambda ladder: -_log_volume(ladder[0])):
                if local := next((each for each in ladder if self._contracts(each, trapping_level)), None):
                    return self._with_barrier(local, trap, whitening)
        if self._prover.timed_out:
            return "time ran out near the equilibrium; a longer --timeout may succeed"
        place = name_point(self._loop, self._centre)
        return f"the loop could not be shown to contract around the equilibrium {place}"

    def _metrics(self, whitening: Array | None) -> Iterator[list[Array]]:
        """First from the linearisation; then fitted to nearby motions, for kinks and uncertain values.

        With many states, each halving of the ellipsoid is costly, so the inner set's own shape competes.
        """
        loop, room = self._loop, self._room
        shaped = [] if whitening is None else [self._solve_lyapunov(whitening), whitening.T @ whitening]
        yield [self._solve_lyapunov(np.diag(1 / room)), *shaped]
        offsets, exponents = (
            1e-6 * self._rng.standard_normal((2000, loop.n)),
            barrier.exponents_up_to(loop.n, 2),
        )
        drifts = self._drift(sampling.with_uncertainty(self._centre + offsets * room, loop.box, self._rng))
        coefficients = barrier.fit(exponents, offsets, drifts / room, loop.discrete)
        if coefficients is not None:
            yield [barrier.matrix_of(coefficients, loop.n) / np.outer(room, room)]

    def _solve_lyapunov(self, whitening: Array) -> Array:
        """With the identity on the right, in the coordinates `whitening @ offset`."""
        scaled = whitening @ self._equilibrium.jacobian @ np.linalg.inv(whitening)
        if self._loop.discrete:
            matrix = scipy.linalg.solve_discrete_lyapunov(scaled.T, np.eye(len(scaled)))
        else:
            matrix = scipy.linalg.solve_continuous_lyapunov(scaled.T, -np.eye(len(scaled)))
        return whitening.T @ matrix @ whitening

    def _rate_and_basis(self, matrix: Array) -> LocalArgument | None:
        """An argument with the largest radius that fits the box, and no polynomial yet."""
        metric, jacobian = (matrix + matrix.T) / 2, self._equilibrium.jacobian
        if not ellipsoid.is_positive_definite(_frozen(metric)):
            return None
        product = metric @ jacobian
        loss = metric - jacobian.T @ product if self._loop.discrete else -product - product.T
        try:
            rates, vectors = scipy.linalg.eigh(loss, metric)
        except np.linalg.LinAlgError:
            return None
        if not rates[0] > 0:
            return None
        radius = 0.99 * float(np.min(self._room / ellipsoid.half_widths(_frozen(metric), 1.0)))
        return LocalArgument(
            _frozen(metric), radius, float(rates[0]) / 100, _frozen(vectors / np.sqrt(rates)), (), (), ()
        )

    def _target(self, local: LocalArgument) -> Target:
        return ellipsoid_target(self._loop, self._centre, local.metric, local.radius)

    def _on_shells(self, local: LocalArgument, factors: Array) -> Array:
        """As many points on each of the ellipsoids that are these factors larger."""
        n = self._loop.n
        directions = self._rng.standard_normal((24 * n, n)) @ np.transpose(local.basis)
        directions *= local.radius / np.sqrt(np.sum(directions @ local.metric * directions, axis=1))[:, None]
        states = (self._centre + factors[:, None, None] * directions).reshape(-1, n)
        return sampling.with_uncertainty(
            np.clip(states, *self._loop.box.inner[:n].T), self._loop.box, self._rng
        )

    def _likely_radii(self, local: LocalArgument, trapping_level: float) -> list[LocalArgument]:
        """`local` with ever smaller radii at which, by sampling, it contracts and lies in the inner set."""
        loop, trap = self._loop, self._loop.scale.core_below(trapping_level)
        goals = [query.goal for query in conditions.contraction(loop, self._target(local), local)]
        values = Function(loop.variables, [*goals, loop.v])(self._on_shells(local, _SHRINKAGES))
        highest = values.reshape(len(_SHRINKAGES), -1, loop.n + 1).max(axis=1)
        excess, v = highest[:, :-1].max(axis=1), highest[:, -1]
        # Half of the margin at the centre is left to the proof.
        roomy = (excess < min(0.5 * excess[-1], 0)) & (v < 0.5 * (trap + v[-1]))
        roomy = np.logical_and.accumulate(roomy[::-1])[::-1]
        shrinkages = _SHRINKAGES[roomy][::3][:_RADIUS_TRIES]
        return [replace(local, radius=local.radius * float(shrinkage)) for shrinkage in shrinkages]

    def _contracts(self, local: LocalArgument, trapping_level: float) -> bool:
        loop, target = self._loop, self._target(local)
        inside = conditions.below_on_target(loop, target, loop.scale.core_below(trapping_level))
        return not any(map(self._prover.obstacle, (inside, *conditions.contraction(loop, target, local))))

    def _with_barrier(
        self, local: LocalArgument, trap: float, whitening: Array | None
    ) -> LocalArgument | str:
        loop, target, centre = self._loop, self._target(local), self._centre
        points = self._survey.below(trap, self._on_shells(local, np.geomspace(1.0, 32.0, 6)))
        scale = 1 / np.maximum(np.abs(points[:, : loop.n] - centre).max(axis=0, initial=0), 1e-9 * self._room)
        reason = "no polynomial of degree 2, 4 or 6 decreases on the inner set"
        for degree in (2, 4, 6):
            exponents = barrier.exponents_up_to(loop.n, degree)
            for _ in range(_FIT_TRIES if degree == 2 or len(exponents) <= _MOST_MONOMIALS else 0):
                offsets = points[:, : loop.n] - centre
                outside = np.sum(offsets @ local.metric * offsets, axis=1) > (0.5 * local.radius) ** 2
                drifts = self._drift(points[outside]) * scale
                if degree == 2 and whitening is not None:
                    coefficients = barrier.fit_quadratic(
                        whitening / scale, offsets[outside] * scale, drifts, loop.discrete
                    )
                else:
                    coefficients = barrier.fit(exponents, offsets[outside] * scale, drifts, loop.discrete)
                if coefficients is None:
                    break
                fitted = replace(
                    local,
                    scale=tuple(scale.tolist()),
                    exponents=tuple(map(tuple, exponents.tolist())),
                    coefficients=tuple(coefficients.tolist()),
                )
                query = conditions.inner(loop, target, fitted, trap)
                obstacle = self._prover.obstacle(query)
                if obstacle is None:
                    return fitted
                reason = describe(loop, obstacle)
                if obstacle.witness is None:
                    return reason
                # Neighbours of the violation, so that the next fit does more than dodge one point.
                nearby = np.tile(obstacle.witness.point, (256, 1))
                nearby[1:, : loop.n] += self._rng.standard_normal((255, loop.n)) * 0.05 / scale
                nearby = np.clip(nearby, *loop.box.inner.T)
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


def _frozen(matrix: Array) -> Matrix:
    return tuple(map(tuple, matrix.tolist()))
