"""The claim for a loop that a disturbance, or rounding, keeps from coming to rest."""

from dataclasses import replace

from certkit import graph
from certkit.claims import ellipsoid, hypotheses
from certkit.claims.claim import Claim
from certkit.claims.figures import outward
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import LocalArgument, Matrix
from certkit.claims.target import Target, point_target
from certkit.graph import Node
from certkit.query import Query
from certkit.system.domain import Domain


class ReachesSet(Claim):
    """Any `final_ellipsoid` is about `centre`, and moves as the declared equilibrium does."""

    kind = "reaches-set"
    outcome = "reaches the final set, where it remains"
    may_narrow = True

    def target(self, loop: LyapunovLoop, local: LocalArgument | None) -> Target:
        return point_target(loop, self.centre)

    def progress(self, loop: LyapunovLoop, local: LocalArgument | None) -> list[Query]:
        decrease = hypotheses.decrease_between(loop, loop.below(self.trapping_level), loop.above(self.level))
        return [decrease, *hypotheses.images_of_inner_set(loop, self.trapping_level), *self.narrowing(loop)]

    def final_form(self, loop: LyapunovLoop) -> Node:
        return graph.quadratic_form(self.final_ellipsoid or (), loop.x - loop.system.following(self.centre))

    def narrowing(self, loop: LyapunovLoop) -> list[Query]:
        """In the inner set, the ellipsoid's form falls until it is below 1, and stays there."""
        if not self.final_ellipsoid:
            return []
        form, trap = self.final_form(loop), loop.above(self.trapping_level)
        images = (
            loop.on_region("image:final", each - 1, trap, excluded=1 - form) for each in loop.images(form)
        )
        falls = loop.on_region("inner", loop.change(form), trap, excluded=form - 1)
        return [falls, *images, *hypotheses.within_one_turn(loop, trap)]

    def at_the_end(self, name: str, loop: LyapunovLoop, goal: Node) -> list[Query]:
        room = self.final_ellipsoid and 1 - self.final_form(loop)
        return [replace(query, excluded=room or None) for query in super().at_the_end(name, loop, goal)]

    @property
    def final_box(self) -> Matrix | None:
        matrix = self.final_ellipsoid
        return ellipsoid.enclosure(self.centre, matrix, 1.0) if matrix else super().final_box

    def terms(self, domain: Domain) -> dict[str, str]:
        terms = super().terms(domain)
        if self.final_ellipsoid and ellipsoid.is_positive_definite(self.final_ellipsoid):
            moves = ", which moves as [equilibrium] does" * bool(domain.shift)
            terms["final set"] += f", in an ellipsoid within {outward(domain, self.final_box or ())}{moves}"
        return terms
