"""Trajectories converge to one equilibrium."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import add, mul

from flint import arb, arb_mat

from certkit.checker.balls import Balls, evaluate, vector
from certkit.checker.claims.reaching import SetTheorem
from certkit.checker.functions import ZERO
from certkit.checker.loop import ends
from certkit.checker.primitives import absolute, along, power
from certkit.checker.rejection import require
from certkit.checker.size import require_few_nodes
from certkit.checker.theorem import Condition
from certkit.checker.time.rules import slopes_of
from certkit.checker.zeros import vanishes
from certkit.claims.proof import LocalArgument, Trim
from certkit.clock import check_time
from certkit.graph.node import Node, concat, constant, dot, matmul, take, topological, total, variable


class ConvergenceTheorem(SetTheorem):
    kind = "asymptotic"
    may_narrow = False

    def progress(self, local: LocalArgument | None) -> Iterator[Condition]:
        require(
            self.claim.enclosure and not self.claim.eps,
            "asymptotic has an enclosure of the equilibrium, and no eps",
        )
        require(local, "the proof has no local argument, which an asymptotic claim needs")
        assert local is not None
        _require_well_formed(local, self.n, self.time.greatest_rate)
        require(not self.system.rounds, "rounding keeps the loop from coming to rest")
        inverse = arb_mat(local.metric).inv(nonstop=True)
        unit_reach, shift = vector(inverse[i, i].sqrt() for i in range(self.n)), None
        if local.trim:
            fitted = self._fitted(local.trim)
            shift = reduce(add, parts) if (parts := [*filter(None, [self.shift, fitted])]) else None
            yield from self._rests_nearby(local, local.trim, unit_reach, fitted, shift)
        else:
            self._require_small_residual(local, unit_reach)

        reach, ellipsoid = unit_reach * local.radius, self._square(local, local.radius) - 1
        moved, unmoved = (self.x + shift, self.x - shift) if shift else (self.x, self.x)
        yield from self.on_target(reach, [ellipsoid], shift)
        if not local.basis:
            yield self._along_directions(
                local, unit_reach, moved, self.near_centre("", reach, [ellipsoid], ellipsoid)
            )
        for name, goal in self._contraction(local):
            yield self.near_centre(f"contraction:{name}", reach, [ellipsoid], self.at(moved, goal))
        # With a trim, a state must come within 3/4 of the radius, and the equilibrium is within 1/8.
        beyond = self.at(unmoved, (0.5625 - 1 if local.trim else 0) - ellipsoid)
        offset = self.at(unmoved, self.offset)
        if local.exponents:
            polynomial = matmul(
                local.coefficients, _monomials(offset * constant(local.scale), local.exponents)
            )
        else:
            polynomial = dot(offset, matmul(local.metric, offset))
        yield from self.within_one_turn()
        yield self.everywhere("inner", [self.trap, beyond], self.change(polynomial))
        yield from self.into_inner_set()

    def _square(self, local: LocalArgument, radius: float) -> Node:
        scaled = self.offset * constant(radius) ** -1
        return dot(scaled, matmul(local.metric, scaled))

    def _require_small_residual(self, local: LocalArgument, unit_reach: Balls) -> None:
        require(not self.shift, "the equilibrium moves, and the proof does not follow it")
        if self.uncertain or self.time.is_enclosed:
            at_rest = vanishes(self.loop.rest, self.x, self.claim.centre)
            require(at_rest, "the equilibrium moves with the uncertainty, or is not at the centre")
            distance = ZERO
        else:
            residual = arb_mat(self.n, 1, evaluate(self.loop.rest, {self.x: self.centre}).tolist())
            square = residual.transpose() * arb_mat(local.metric) * residual
            distance = square[0, 0].abs_upper().sqrt() / local.rate
        require(distance < local.radius, "the ellipsoid's centre is too far from being an equilibrium")
        spread = unit_reach * distance
        for (low, high), centre, reach in zip(self.claim.enclosure or (), self.centre, spread, strict=True):
            holds = reach <= centre - low and reach <= high - centre
            require(holds, "the equilibrium is not shown to lie in its stated enclosure")

    def _fitted(self, trim: Trim) -> Node | None:
        if not trim.exponents:
            return None
        fits = {len(row) for row in trim.exponents} == {self.uncertain} and len(trim.coefficients) == self.n
        fits = fits and {len(row) for row in trim.coefficients} == {len(trim.exponents)}
        require(fits and self.uncertain, "the trim does not have the system's dimension")
        low, high = ends(self.system.uncertain)
        scaled = (2 * self.variables[-1] - (low + high)) * (high - low) ** -1
        return matmul(trim.coefficients, _monomials(scaled, trim.exponents))

    def _rests_nearby(
        self, local: LocalArgument, trim: Trim, unit_reach: Balls, fitted: Node | None, shift: Node | None
    ) -> Iterator[Condition]:
        """A field that points outwards all over the edge of an ellipsoid is zero somewhere inside."""
        require(not any(axis.varies for axis in self.system.uncertain), "a disturbance moves the equilibrium")
        require(0 < 8 * trim.distance <= local.radius, "the trim's distance is out of range")
        square = {len(trim.inverse), *map(len, trim.inverse)} == {self.n}
        require(square, "the trim does not have the system's dimension")
        reach, shape = unit_reach * trim.distance, self._square(local, trim.distance) - 1
        field = matmul(trim.inverse, self.at(self.x + shift if shift else self.x, self.loop.rest))
        per_distance = constant(trim.distance) ** -1
        normal = matmul(local.metric, self.offset * per_distance)
        goal = dot(normal, (self.offset - field) * per_distance) - 1
        yield self.near_centre("equilibrium", reach, [shape], goal)
        low, high = map(constant, zip(*self.claim.enclosure or (), strict=True))
        for i, side, goal in self.outside(self.x + fitted if fitted else self.x, low, high):
            yield self.near_centre(f"enclosure:{i}:{side}", reach, [shape], goal)

    def settles(self, i: int, tolerance: Node, name: str) -> Iterator[Condition]:
        assert self.claim.enclosure is not None
        distances = (abs(arb(end) - self.declared[i]) for end in self.claim.enclosure[i])
        holds = all(distance <= evaluate(tolerance)[0] for distance in distances)
        require(holds, f"{name} is not met by the equilibrium's enclosure")
        yield from ()

    def _along_directions(self, local: LocalArgument, reach: Balls, moved: Node, on: Condition) -> Condition:
        """d'Md < 0 wherever d'Pd is from 1 to 2, in the box around d'Pd = 1. Each direction has such a d."""
        require(not self.time.is_enclosed, "a sampled loop's contraction needs a basis")
        d = variable("direction", self.n)
        square, pushed = dot(d, matmul(local.metric, d)), self.at(moved, along(self.loop.f, self.x, d))
        # In discrete time this asks for a little more, as 1 - 2 rate is below (1 - rate)^2.
        goal = self.time.change(square, d, pushed) + 2 * (constant(local.rate) * square)
        middle, half = vector([*on.middle, *[ZERO] * self.n]), vector([*on.half, *reach])
        return Condition(
            "contraction", (*on.variables, d), middle, half, (*on.where, 1 - square, square - 2), goal
        )

    def _contraction(self, local: LocalArgument) -> Iterator[tuple[object, Node]]:
        """For each row of basis' M basis: its diagonal entry plus the absolute values of the others."""
        indices, rate = range(self.n), constant(local.rate)
        basis = [constant(row) for row in local.basis]
        plant = self.loop.plant
        if self.cases:
            yield "continuous", total(0 * concat(self.switching)) - 1
        if not basis:
            return
        require_few_nodes(self.n * len(topological([plant.field, *plant.held.values(), *self.loop.others])))
        slopes, premise = self.time.slopes(plant, self.x, local.basis, local.flow)
        slopes += (row for other in self.loop.others for row in slopes_of(other, self.x, local.basis))
        if premise:
            yield "flow", premise

        def with_metric(left: list[Node], right: list[Node], i: int) -> Node:
            """Row i of left' P right, for matrices given by their rows."""
            return reduce(add, (dot(local.metric[k], concat(r[i] for r in left)) * right[k] for k in indices))

        for i in indices:
            check_time()
            row = self.time.contraction(partial(with_metric, i=i), basis, slopes, rate)
            yield i, reduce(add, (row[j] if j == i else absolute(row[j]) for j in indices))


def _monomials(scaled: Node, exponents: Sequence[Sequence[int]]) -> Node:
    factors = []
    for i, column in enumerate(zip(*exponents, strict=True)):
        powers = concat(power(scaled[i], k) for k in range(max(column) + 1))
        factors.append(take(powers, column))
    return reduce(mul, factors)


def _require_well_formed(local: LocalArgument, n: int, greatest_rate: float) -> None:
    vectors = [local.metric, *local.metric, *local.basis, *local.exponents]
    vectors += [local.basis] * bool(local.basis) + [local.scale] * bool(local.exponents)
    fits = all(len(entries) == n for entries in vectors) and len(local.exponents) == len(local.coefficients)
    require(fits, "the local argument does not have the system's dimension")
    require(local.radius > 0, "the ellipsoid's radius is not positive")
    require(0 < local.rate <= greatest_rate, "the contraction rate is out of range")
    require(local.metric == tuple(zip(*local.metric, strict=True)), "the metric is not symmetric")
    # In balls, since fractions of very unequal entries grow to thousands of digits.
    minors = (arb_mat([row[:k] for row in local.metric[:k]]).det() for k in range(1, n + 1))
    require(all(minor > 0 for minor in minors), "the metric is not positive definite")
