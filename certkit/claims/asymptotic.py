"""Convergence: V leads into an inner set, a polynomial into an ellipsoid, and there the loop contracts."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.claims import ellipsoid, hypotheses, trim
from certkit.claims.figures import outward, rounded_up
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import LocalArgument
from certkit.claims.reaches_set import ReachesSet
from certkit.claims.target import Target, ellipsoid_target
from certkit.graph import Node
from certkit.graph.polynomial import monomials
from certkit.query import Box, Query
from certkit.system.domain import Domain

_VISIBLE_SHIFT = 1e-3  # Of the box. An enclosure wider than this is given as ranges.
_CELLS = 500  # If contraction takes more, a smaller ellipsoid is the better way.


class Asymptotic(ReachesSet):
    """`centre` is that of the ellipsoid. It and `enclosure` move as the declared equilibrium does."""

    kind = "asymptotic"
    outcome = "converges to one locally asymptotically stable equilibrium"
    strength = 1
    may_narrow = False

    def unmet_premise(self, loop: LyapunovLoop, local: LocalArgument | None) -> str | None:
        if local is None or not (local.radius > 0 and 0 < local.rate <= loop.time.greatest_rate):
            return "there is no local argument"
        if not ellipsoid.is_positive_definite(local.metric):
            return "the ellipsoid's metric is not positive definite"
        if loop.time.is_enclosed and not (local.flow and local.basis):
            return "nothing bounds the slopes of the loop's flow"
        if loop.system.rounds:
            return "rounding keeps the loop from coming to rest"
        return self._unmet_at_centre(loop, local) or super().unmet_premise(loop, local)

    def _unmet_at_centre(self, loop: LyapunovLoop, local: LocalArgument) -> str | None:
        if local.trim:
            near = 0 < local.trim.distance <= trim.FARTHEST * local.radius and self.enclosure
            return (
                None if near and not loop.domain.is_disturbed else "no equilibrium is shown near the centre"
            )
        distance = ellipsoid.distance_to_equilibrium(loop, self.centre, local)
        if loop.domain.shift or not distance < local.radius:
            return "the ellipsoid's centre is too far from an equilibrium"
        if self.enclosure != ellipsoid.enclosure(self.centre, local.metric, distance):
            return "the equilibrium's enclosure is not the one that was proved"
        return None

    def target(self, loop: LyapunovLoop, local: LocalArgument | None) -> Target:
        assert local is not None
        return contracting_set(loop, self.centre, local)

    def progress(self, loop: LyapunovLoop, local: LocalArgument | None) -> list[Query]:
        assert local is not None
        target = self.target(loop, local)
        trap = loop.above(self.trapping_level)
        leads_in = [*hypotheses.within_one_turn(loop, trap), inner(loop, target, local, trap)]
        rests = local.trim and trim.queries(loop, self.centre, local.metric, local.trim, self.enclosure or ())
        return [*super().progress(loop, local), *leads_in, *contraction(loop, target, local), *(rests or ())]

    @property
    def final_level(self) -> None:
        return None

    def at_the_end(self, name: str, loop: LyapunovLoop, goal: Node) -> list[Query]:
        ends, domain = np.array(self.enclosure), loop.domain
        return [Query(name, loop.variables, domain.with_states(Box(ends, ends)), domain.follow(goal))]

    def terms(self, domain: Domain) -> dict[str, str]:
        printed = np.array([float(f"{value:.6g}") for value in self.centre])
        error = np.abs(np.array(self.enclosure or np.inf) - printed[:, None]).max()
        place = f"{domain.name(printed)}, to within {rounded_up(error, 2)}"
        if domain.uncertain and error > _VISIBLE_SHIFT * domain.widths.min():
            place = f"one for each value of the parameters, with {outward(domain, self.enclosure or ())}"
        return {"equilibrium": place + "; that moves as [equilibrium] does" * bool(domain.shift)}


def contracting_set(loop: LyapunovLoop, centre: ArrayLike, local: LocalArgument) -> Target:
    return ellipsoid_target(loop, centre, local.metric, local.radius, trim.shift_of(loop.domain, local.trim))


def inner(loop: LyapunovLoop, target: Target, local: LocalArgument, trap: float) -> Query:
    """The polynomial B decreases on the inner set, outside the ellipsoid or, with a trim, its middle."""
    offset = target.unmoved - target.centre
    if local.exponents:
        polynomial = graph.matmul(local.coefficients, monomials(offset * local.scale, local.exponents))
    else:
        polynomial = graph.quadratic_form(local.metric, offset)
    outside = target.excess + (1 - trim.ARRIVAL**2) if local.trim else target.excess
    return loop.on_region("inner", loop.change(polynomial), trap, excluded=outside)


def contraction(loop: LyapunovLoop, target: Target, local: LocalArgument) -> list[Query]:
    """On the ellipsoid, `LocalArgument`'s matrix is negative definite."""
    queries = list((_by_rows if local.basis else _by_directions)(loop, target, local))
    if loop.cases:  # Slopes say nothing of a jump between two constants.
        continuous = graph.total(0 * graph.concat(loop.switching)) - 1
        queries.insert(int(loop.time.is_enclosed), target.query("contraction:continuous", continuous))
    return queries


def _by_rows(loop: LyapunovLoop, target: Target, local: LocalArgument) -> Iterator[Query]:
    """In the basis, its diagonal is negative and dominant."""
    basis, metric, rate = np.array(local.basis), np.array(local.metric), graph.constant(local.rate)
    rows, stray = loop.time.contraction_matrix(loop.parts, metric, rate, basis, local.flow)
    if stray:
        yield target.query("contraction:flow", stray)
    for i, row in enumerate(rows):
        others = np.delete(range(loop.n), i)
        excess = row[i] + graph.total(graph.absolute(graph.take(row, others))) if len(others) else row
        yield target.query(f"contraction:{i}", excess)


def _by_directions(loop: LyapunovLoop, target: Target, local: LocalArgument) -> Iterator[Query]:
    """A small difference d between two states shrinks, in every direction: those of unit length will do."""
    d = graph.variable("direction", loop.n)
    square, moved = graph.quadratic_form(local.metric, d), graph.push_forward(loop.evolution, loop.x, d)
    query = target.query("contraction", loop.time.change(square, d, moved) + 2 * local.rate * square)
    reach = np.outer(ellipsoid.half_widths(local.metric, 1.0), [-1, 1])
    box = Box(np.vstack([query.box.outer, reach]), np.vstack([query.box.inner, reach]))
    yield replace(
        query, variables=(*query.variables, d), box=box, band=square, lower=1.0, upper=2.0, most_cells=_CELLS
    )
