"""Trajectories converge to one equilibrium."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import add, mul

from flint import arb, arb_mat, fmpq, fmpq_mat

from certkit.checker.balls import evaluate, vector
from certkit.checker.claims.reaching import SetTheorem
from certkit.checker.functions import ZERO
from certkit.checker.primitives import absolute, gradient, power
from certkit.checker.theorem import Condition, require
from certkit.checker.zeros import vanishes
from certkit.claims.proof import LocalArgument
from certkit.graph.node import Node, concat, constant, dot, matmul, take


class ConvergenceTheorem(SetTheorem):
    kind = "asymptotic"

    def progress(self, local: LocalArgument | None) -> Iterator[Condition]:
        require(
            self.claim.enclosure and not self.claim.eps,
            "asymptotic has an enclosure of the equilibrium, and no eps",
        )
        require(local, "the proof has no local argument, which an asymptotic claim needs")
        assert local is not None
        _require_well_formed(local, self.n, self.time.greatest_rate)
        metric = _exact(local.metric)
        inverse = metric.inv()
        unit_reach = vector(arb(inverse[i, i]).sqrt() for i in range(self.n))
        drift = self.time.drift(self.x, self.f)
        if self.uncertain:
            require(vanishes(drift, self.x, self.claim.centre), "the equilibrium moves with the uncertainty")
            distance = ZERO
        else:
            residual = arb_mat(self.n, 1, evaluate(drift, {self.x: self.centre}).tolist())
            distance = (residual.transpose() * arb_mat(metric) * residual)[
                0, 0
            ].abs_upper().sqrt() / local.rate
        require(distance < local.radius, "the ellipsoid's centre is too far from being an equilibrium")
        spread = unit_reach * distance
        for (low, high), centre, reach in zip(self.claim.enclosure or (), self.centre, spread, strict=True):
            holds = reach <= centre - low and reach <= high - centre
            require(holds, "the equilibrium is not shown to lie in its stated enclosure")

        scaled = self.offset * constant(local.radius) ** -1
        ellipsoid = dot(scaled, matmul(local.metric, scaled)) - 1
        yield self.near_centre("target", unit_reach * local.radius, [ellipsoid], self.region)
        for i, row in enumerate(self._contraction(local)):
            yield self.near_centre(f"contraction:{i}", unit_reach * local.radius, [ellipsoid], row)
        yield self.everywhere("inner", [self.trap, 0 - ellipsoid], self.change(self._polynomial(local)))
        yield from self.into_inner_set()

    def settles(self, i: int, tolerance: Node, name: str) -> Iterator[Condition]:
        assert self.claim.enclosure is not None
        distances = (abs(arb(end) - self.declared[i]) for end in self.claim.enclosure[i])
        holds = all(distance <= evaluate(tolerance)[0] for distance in distances)
        require(holds, f"{name} is not met by the equilibrium's enclosure")
        yield from ()

    def _contraction(self, local: LocalArgument) -> Iterator[Node]:
        """For each row of basis' M basis: its diagonal entry plus the absolute values of the others."""
        indices, rate = range(self.n), constant(local.rate)
        basis = [constant(row) for row in local.basis]
        slopes = [matmul(local.basis, gradient(self.f[k], self.x), transposed=True) for k in indices]

        def with_metric(left: list[Node], right: list[Node], i: int) -> Node:
            """Row i of left' P right, for matrices given by their rows."""
            return reduce(add, (dot(local.metric[k], concat(r[i] for r in left)) * right[k] for k in indices))

        for i in indices:
            row = self.time.contraction(partial(with_metric, i=i), basis, slopes, rate)
            yield reduce(add, (row[j] if j == i else absolute(row[j]) for j in indices))

    def _polynomial(self, local: LocalArgument) -> Node:
        scaled, factors = self.offset * constant(local.scale), []
        for i, exponents in enumerate(zip(*local.exponents, strict=True)):
            powers = concat(power(scaled[i], k) for k in range(max(exponents) + 1))
            factors.append(take(powers, exponents))
        return matmul(local.coefficients, reduce(mul, factors))


def _exact(rows: Sequence[Sequence[float]]) -> fmpq_mat:
    return fmpq_mat([[fmpq(*entry.as_integer_ratio()) for entry in row] for row in rows])


def _require_well_formed(local: LocalArgument, n: int, greatest_rate: float) -> None:
    vectors = (local.metric, local.basis, local.scale, *local.metric, *local.basis, *local.exponents)
    fits = (
        all(len(entries) == n for entries in vectors) and len(local.exponents) == len(local.coefficients) > 0
    )
    require(fits, "the local argument does not have the system's dimension")
    require(local.radius > 0, "the ellipsoid's radius is not positive")
    require(0 < local.rate <= greatest_rate, "the contraction rate is out of range")
    require(_exact(local.metric) == _exact(local.metric).transpose(), "the metric is not symmetric")
    minors = (_exact([row[:k] for row in local.metric[:k]]).det() for k in range(1, n + 1))
    require(all(minor > 0 for minor in minors), "the metric is not positive definite")
