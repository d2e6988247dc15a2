"""The thesis's claim: V decreases outside a ball about the declared equilibrium."""

from certkit.claims import hypotheses
from certkit.claims.claim import Claim
from certkit.claims.figures import in_full, named
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import LocalArgument
from certkit.claims.target import Target, ball_target
from certkit.query import Query
from certkit.system.domain import Domain


class ReachesBall(Claim):
    kind = "reaches-ball"
    outcome = "reaches the ball. It may leave that, but not the final set"

    def unmet_premise(self, loop: LyapunovLoop, local: LocalArgument | None) -> str | None:
        if loop.domain.shift:
            return "the ball is fixed, but the equilibrium moves"
        return super().unmet_premise(loop, local) if min(self.eps or [0]) > 0 else "it has no ball"

    def target(self, loop: LyapunovLoop, local: LocalArgument | None) -> Target:
        assert self.eps is not None
        return ball_target(loop, self.centre, self.eps)

    def progress(self, loop: LyapunovLoop, local: LocalArgument | None) -> list[Query]:
        ball = self.target(loop, local)
        images = hypotheses.images_of_target(loop, ball, loop.below(self.trapping_level))
        return [hypotheses.decrease_outside(loop, ball, loop.above(self.level)), *images]

    def terms(self, domain: Domain) -> dict[str, str]:
        eps = self.eps or ()
        size = f"radius {in_full(eps[0])}" if len(set(eps)) == 1 else f"semi-axes {named(domain, eps)}"
        return {"ball": f"{size}, about {named(domain, self.centre)}", **super().terms(domain)}
