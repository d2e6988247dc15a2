"""The hypotheses of the theorem in docs/theorem.md, derived from the system, the networks and the claim."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, mul

from flint import arb, arb_mat, fmpq, fmpq_mat

from certkit.checker.balls import Balls, evaluate, vector
from certkit.checker.functions import ZERO
from certkit.checker.primitives import absolute, clip, gradient, in_primitives, power
from certkit.checker.zeros import vanishes
from certkit.claim import Claim, LocalArgument
from certkit.graph.node import Node, apply, concat, constant, dot, matmul, substitute, take, total, variable
from certkit.system.system import Axis, System


class RejectedError(Exception):
    """The proof does not establish its claim. The message says why."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise RejectedError(otherwise)


@dataclass(frozen=True)
class Condition:
    """Wherever in the box `middle` +- `half` all of `where` are <= 0, `goal` is defined and < 0.

    The first of `where` must be defined all over the box.
    """

    name: str
    variables: tuple[Node, ...]
    middle: Balls
    half: Balls
    where: tuple[Node, ...]
    goal: Node


class Theorem:
    """`conditions` and `requirements` check the hypotheses about numbers, and yield those about boxes."""

    def __init__(self, system: System, controller: Node | None, value: Node, claim: Claim) -> None:
        self.system, self.claim, self.discrete = system, claim, system.time.kind != "continuous"
        self.n, self.uncertain = len(system.states), len(system.uncertain)
        self.x = variable("x", self.n)
        self.variables = (self.x, variable("w", self.uncertain)) if self.uncertain else (self.x,)
        self.low, self.high = _ends(system.states)
        self.lows, self.highs = map(evaluate, _ends(system.states + system.uncertain))
        require(all(self.lows[: self.n] < self.highs[: self.n]), "the box is empty")
        self.f = _closed_loop(system, controller, self.x)
        # A last tanh or sigmoid is strictly increasing, so its argument has the same sublevel sets.
        self.squash = value.op if value.op in ("tanh", "sigmoid") else None
        self.v = in_primitives(value.args[0] if self.squash else value)
        self.offset = self.x - constant(claim.centre)
        self.centre = vector(map(arb, claim.centre))

    def conditions(self, local: LocalArgument | None) -> Iterator[Condition]:
        claim = self.claim
        require(claim.trapping_level < claim.level, "the trapping level is not below the level")
        require(
            (claim.eps is None) != (claim.kind == "reaches-ball"), "reaches-ball, and only it, has an eps"
        )
        require(
            (claim.enclosure is None) != (claim.kind == "asymptotic"),
            "an asymptotic claim, and only that, has an enclosure of the equilibrium",
        )
        region, trap = self._excess(claim.level), self._excess(claim.trapping_level)
        if claim.eps is not None:
            reach = vector(map(arb, claim.eps))
            scaled = self.offset * constant(claim.eps) ** -1
            ball = dot(scaled, scaled) - 1
            yield self._near_centre("target", reach, [ball], trap)
            if self.discrete:
                yield self._near_centre("image", reach, [ball], self._next(trap))
            outside_target = 0 - ball
        else:
            if claim.kind == "asymptotic":
                require(local, "the proof has no local argument, which an asymptotic claim needs")
                assert local is not None
                yield from self._convergence(local, region, trap)
            else:
                yield self._near_centre("target", self.centre * ZERO, [], region)
            if self.discrete:
                yield self._everywhere("image", [trap], self._next(trap))
            outside_target = 0 - trap
        yield self._everywhere("defined", [region], total(0 * self.f) - 1)
        for i in range(self.n):
            yield from self._boundary(i, region)
        yield self._everywhere("decrease", [region, outside_target], self._change(self.v))

    def requirements(self) -> Iterator[Condition]:
        """The system's `[require]` table."""
        asked, declared = self.system.require, self.system.equilibrium_state.tolist()
        if asked.initial:
            at_rest = (Axis("", constant(value), constant(value)) for value in declared)
            yield self._initial([asked.initial.get(i, axis) for i, axis in enumerate(at_rest)])
        for i, tolerance in asked.settle.items():
            name, limit = f"[require] settle for {self.system.states[i].name}", in_primitives(tolerance)
            if self.claim.enclosure:
                distances = (abs(arb(end) - declared[i]) for end in self.claim.enclosure[i])
                holds = all(distance <= evaluate(limit)[0] for distance in distances)
                require(holds, f"{name} is not met by the equilibrium's enclosure")
            else:
                goal = absolute(self.x[i] - declared[i]) - limit
                yield self._of_states(name, [self._excess(self.claim.trapping_level)], goal)

    def _initial(self, axes: Sequence[Axis]) -> Condition:
        condition = self._of_states("[require] initial", [], self._excess(self.claim.level))
        lows, highs = map(evaluate, _ends(axes))
        for i, (asked, state) in enumerate(zip(axes, self.system.states, strict=True)):
            low, high = lows[i], highs[i]
            # Balls cannot tell that 0.1 <= 0.1.
            above = asked.low is state.low or self.lows[i] <= low
            below = asked.high is state.high or high <= self.highs[i]
            require(above and below, f"[require] initial for {state.name} does not lie inside the box")
            extent = ((low + high) / 2, (high - low) / 2) if low < high else (low.union(high), ZERO)
            condition.middle[i], condition.half[i] = extent
        return condition

    def _excess(self, level: float) -> Node:
        """Has the sign of V - level."""
        if self.squash is None:
            return self.v - level
        floor, c = (0 if self.squash == "sigmoid" else -1), constant(level)
        if not floor < level < 1:
            return 0 * self.v + (-1 if level >= 1 else 1)
        if self.squash == "sigmoid":
            return self.v - (apply("log", c) - apply("log", 1 - c))
        return self.v - 0.5 * (apply("log", 1 + c) - apply("log", 1 - c))

    def _next(self, scalar: Node) -> Node:
        return substitute([scalar], {self.x: self.f})[0]

    def _change(self, scalar: Node) -> Node:
        return self._next(scalar) - scalar if self.discrete else dot(gradient(scalar, self.x), self.f)

    def _everywhere(self, name: str, where: Sequence[Node], goal: Node) -> Condition:
        middle, half = (self.lows + self.highs) / 2, (self.highs - self.lows) / 2
        return Condition(name, self.variables, middle, half, tuple(where), goal)

    def _of_states(self, name: str, where: Sequence[Node], goal: Node) -> Condition:
        """For graphs that read no uncertain quantity, so that none is cut."""
        condition = self._everywhere(name, where, goal)
        condition.half[self.n :] = ZERO
        return condition

    def _near_centre(self, name: str, reach: Balls, where: Sequence[Node], goal: Node) -> Condition:
        inside = (self.lows[: self.n] <= self.centre - reach) & (self.centre + reach <= self.highs[: self.n])
        require(all(inside), "the target does not lie inside the box")
        condition = self._everywhere(name, where, goal)
        condition.middle[: self.n], condition.half[: self.n] = self.centre, reach
        return condition

    def _boundary(self, i: int, region: Node) -> Iterator[Condition]:
        for side, outward, end, face in (
            ("low", -1, self.low, self.lows),
            ("high", 1, self.high, self.highs),
        ):
            goal = outward * (self.f[i] - end[i] if self.discrete else self.f[i])
            condition = self._everywhere(f"boundary:{i}:{side}", [region], goal)
            if not self.discrete:
                condition.middle[i], condition.half[i] = face[i], ZERO
            yield condition

    def _convergence(self, local: LocalArgument, region: Node, trap: Node) -> Iterator[Condition]:
        _require_well_formed(local, self.n, self.discrete)
        metric = _exact(local.metric)
        inverse = metric.inv()
        unit_reach = vector(arb(inverse[i, i]).sqrt() for i in range(self.n))
        drift = self.f - self.x if self.discrete else self.f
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
        yield self._near_centre("target", unit_reach * local.radius, [ellipsoid], region)
        for i, row in enumerate(self._contraction(local)):
            yield self._near_centre(f"contraction:{i}", unit_reach * local.radius, [ellipsoid], row)
        yield self._everywhere("inner", [trap, 0 - ellipsoid], self._change(self._polynomial(local)))

    def _contraction(self, local: LocalArgument) -> Iterator[Node]:
        """For each row of basis' M basis: its diagonal entry plus the absolute values of the others."""
        indices, rate = range(self.n), constant(local.rate)
        basis = [constant(row) for row in local.basis]
        slopes = [matmul(local.basis, gradient(self.f[k], self.x), transposed=True) for k in indices]

        def with_metric(left: list[Node], right: list[Node], i: int) -> Node:
            """Row i of left' P right, for matrices given by their rows."""
            return reduce(add, (dot(local.metric[k], concat(r[i] for r in left)) * right[k] for k in indices))

        for i in indices:
            plain = with_metric(basis, basis, i)
            if self.discrete:
                row = with_metric(slopes, slopes, i) - (1 - rate) * (1 - rate) * plain
            else:
                row = with_metric(basis, slopes, i) + with_metric(slopes, basis, i) + 2 * rate * plain
            yield reduce(add, (row[j] if j == i else absolute(row[j]) for j in indices))

    def _polynomial(self, local: LocalArgument) -> Node:
        scaled, factors = self.offset * constant(local.scale), []
        for i, exponents in enumerate(zip(*local.exponents, strict=True)):
            powers = concat(power(scaled[i], k) for k in range(max(exponents) + 1))
            factors.append(take(powers, exponents))
        return matmul(local.coefficients, reduce(mul, factors))


def _ends(axes: Sequence[Axis]) -> tuple[Node, Node]:
    return in_primitives(concat(a.low for a in axes)), in_primitives(concat(a.high for a in axes))


def _closed_loop(system: System, controller: Node | None, x: Node) -> Node:
    """The derivative or the next state, under the clipped input, which an integrator step holds."""
    f, time = in_primitives(system.dynamics), system.time
    if time.kind in ("euler", "rk4"):
        assert time.sample_time is not None
        h, k1 = in_primitives(time.sample_time), f
        if time.kind == "euler":
            f = x + h * k1
        else:
            (k2,) = substitute([k1], {x: x + 0.5 * h * k1})
            (k3,) = substitute([k1], {x: x + 0.5 * h * k2})
            (k4,) = substitute([k1], {x: x + h * k3})
            f = x + h * constant(6.0) ** -1 * (k1 + 2 * k2 + 2 * k3 + k4)
    if controller is None:
        return f
    limits = _ends(system.inputs)
    clipped = controller.op == "clip" and tuple(map(in_primitives, controller.args[1:])) == limits
    action = in_primitives(controller) if clipped else clip(in_primitives(controller), *limits)
    return substitute([f], {variable("u", action.size): action})[0]


def _exact(rows: Sequence[Sequence[float]]) -> fmpq_mat:
    return fmpq_mat([[fmpq(*entry.as_integer_ratio()) for entry in row] for row in rows])


def _require_well_formed(local: LocalArgument, n: int, discrete: bool) -> None:
    vectors = (local.metric, local.basis, local.scale, *local.metric, *local.basis, *local.exponents)
    fits = (
        all(len(entries) == n for entries in vectors) and len(local.exponents) == len(local.coefficients) > 0
    )
    require(fits, "the local argument does not have the system's dimension")
    require(local.radius > 0, "the ellipsoid's radius is not positive")
    require(local.rate > 0 and (local.rate <= 1 or not discrete), "the contraction rate is out of range")
    require(_exact(local.metric) == _exact(local.metric).transpose(), "the metric is not symmetric")
    minors = (_exact([row[:k] for row in local.metric[:k]]).det() for k in range(1, n + 1))
    require(all(minor > 0 for minor in minors), "the metric is not positive definite")
