"""Trajectories reach a ball, or an inner set."""

from collections.abc import Iterator

from flint import arb

from certkit.checker.balls import vector
from certkit.checker.functions import ZERO
from certkit.checker.rejection import require
from certkit.checker.theorem import Condition, Theorem
from certkit.claims.proof import LocalArgument
from certkit.graph.node import constant, dot


class BallTheorem(Theorem):
    kind = "reaches-ball"

    def progress(self, local: LocalArgument | None) -> Iterator[Condition]:
        eps = self.claim.eps
        require(
            eps and not self.claim.enclosure, "reaches-ball has an eps, and no enclosure of an equilibrium"
        )
        require(not self.shift, "the ball is fixed, but the equilibrium moves")
        assert eps is not None
        reach, scaled = vector(map(arb, eps)), self.offset * constant(eps) ** -1
        ball = dot(scaled, scaled) - 1
        yield self.near_centre("target", reach, [ball], self.trap)
        yield from (self.near_centre("image", reach, [ball], image) for image in self.images(self.trap))
        yield self.decrease([self.region, 0 - ball])


class SetTheorem(Theorem):
    kind = "reaches-set"
    may_narrow = True

    def progress(self, local: LocalArgument | None) -> Iterator[Condition]:
        require(not (self.claim.eps or self.claim.enclosure), "reaches-set has no eps and no enclosure")
        yield from self.on_target(self.centre * ZERO, [], self.shift)
        if self.claim.final_ellipsoid:
            yield from self.within_one_turn()
            excess = self.final_excess()[0]
            yield self.everywhere("inner", [self.trap, 0 - excess], self.change(excess))
            yield from (
                self.everywhere("image:final", [self.trap, excess], each) for each in self.images(excess)
            )
        yield from self.into_inner_set()

    def into_inner_set(self) -> Iterator[Condition]:
        yield from (self.everywhere("image", [self.trap], image) for image in self.images(self.trap))
        yield self.decrease([self.region, 0 - self.trap])
