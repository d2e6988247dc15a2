"""Convergence: V leads into an inner set, a polynomial into an ellipsoid, and there the loop contracts."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import numpy as np

from certkit import graph
from certkit.claims import ellipsoid
from certkit.claims.figures import rounded_up
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import LocalArgument
from certkit.claims.reaches_set import ReachesSet
from certkit.claims.target import Target, ellipsoid_target
from certkit.graph import Node
from certkit.query import Box, Query
from certkit.system.domain import Domain


class Asymptotic(ReachesSet):
    """`centre` is that of the ellipsoid."""

    kind = "asymptotic"
    outcome = "converges to one locally asymptotically stable equilibrium"
    strength = 1

    def unmet_premise(self, loop: LyapunovLoop, local: LocalArgument | None) -> str | None:
        if local is None or not (local.radius > 0 and 0 < local.rate <= loop.time.greatest_rate):
            return "there is no local argument"
        if not ellipsoid.is_positive_definite(local.metric):
            return "the ellipsoid's metric is not positive definite"
        distance = ellipsoid.distance_to_equilibrium(loop, self.centre, local)
        if not distance < local.radius:
            return "the ellipsoid's centre is too far from an equilibrium"
        if self.enclosure != ellipsoid.enclosure(self.centre, local.metric, distance):
            return "the equilibrium's enclosure is not the one that was proved"
        return super().unmet_premise(loop, local)

    def target(self, loop: LyapunovLoop, local: LocalArgument | None) -> Target:
        assert local is not None
        return ellipsoid_target(loop, self.centre, local.metric, local.radius)

    def progress(self, loop: LyapunovLoop, local: LocalArgument | None) -> list[Query]:
        assert local is not None
        target = self.target(loop, local)
        leads_in = inner(loop, target, local, loop.above(self.trapping_level))
        return [*super().progress(loop, local), leads_in, *contraction(loop, target, local)]

    @property
    def final_level(self) -> None:
        return None

    def at_the_end(self, name: str, loop: LyapunovLoop, goal: Node) -> Query:
        ends = np.array(self.enclosure)
        return Query(name, loop.variables, loop.domain.with_states(Box(ends, ends)), goal)

    def terms(self, domain: Domain) -> dict[str, str]:
        printed = np.array([float(f"{value:.6g}") for value in self.centre])
        error = np.abs(np.array(self.enclosure or np.inf) - printed[:, None]).max()
        return {"equilibrium": f"{domain.name(printed)}, to within {rounded_up(error, 2)}"}


def inner(loop: LyapunovLoop, target: Target, local: LocalArgument, trap: float) -> Query:
    """The polynomial B decreases on the inner set, outside the ellipsoid."""
    factors = graph.concat([(loop.x - target.centre) * local.scale, 1.0])
    degree = max(map(sum, local.exponents))
    chosen = np.array(
        [np.repeat(range(loop.n + 1), (*powers, degree - sum(powers))) for powers in local.exponents]
    )
    monomials = reduce(Node.__mul__, (graph.take(factors, column) for column in chosen.T))
    goal = loop.change(graph.matmul(local.coefficients, monomials))
    return Query("inner", loop.variables, loop.domain.box, goal, loop.v, upper=trap, excluded=target.excess)


def contraction(loop: LyapunovLoop, target: Target, local: LocalArgument) -> Iterator[Query]:
    """On the ellipsoid, `LocalArgument`'s matrix has a negative, dominant diagonal: a query a row."""
    basis, metric, rate = np.array(local.basis), np.array(local.metric), graph.constant(local.rate)
    for i, column in enumerate(basis.T):
        image = loop.time.contraction(loop.x, loop.evolution, metric, rate, graph.constant(column))
        row, others = graph.matmul(basis.T, image), np.delete(range(loop.n), i)
        excess = row[i] + graph.total(graph.absolute(graph.take(row, others))) if len(others) else row
        yield Query(f"contraction:{i}", loop.variables, target.box, excess, excluded=-target.excess)
