"""The claim for a loop whose equilibrium moves with the uncertainty."""

from certkit.claims import hypotheses
from certkit.claims.claim import Claim
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import LocalArgument
from certkit.claims.target import Target, point_target
from certkit.query import Query


class ReachesSet(Claim):
    kind = "reaches-set"
    outcome = "reaches the final set, where it remains"

    def target(self, loop: LyapunovLoop, local: LocalArgument | None) -> Target:
        return point_target(loop, self.centre)

    def progress(self, loop: LyapunovLoop, local: LocalArgument | None) -> list[Query]:
        decrease = hypotheses.decrease_between(loop, loop.below(self.trapping_level), loop.above(self.level))
        return [decrease, *hypotheses.images_of_inner_set(loop, self.trapping_level)]
