"""The claim about a horizon. It needs no V and no equilibrium, and rests on following the initial set."""

import math
from dataclasses import dataclass

from certkit.claims import requirements, rounding
from certkit.claims.claim import Claim
from certkit.claims.figures import range_of
from certkit.claims.proof import LocalArgument, Vector
from certkit.claims.target import Target
from certkit.query import Query
from certkit.system.loop import ClosedLoop
from certkit.system.system import System


@dataclass(frozen=True)
class Safe(Claim):
    """All that it says is in the system's `[require]`. No sublevel set of V belongs to it."""

    level: float = -math.inf
    trapping_level: float = -math.inf
    centre: Vector = ()

    kind = "safe"
    outcome = "meets the requirements below, up to the horizon"
    strength = 2
    has_region = False

    def queries(self, loop: ClosedLoop, local: LocalArgument | None) -> list[Query]:
        """Beside these, the whole initial set must arrive at the horizon."""
        return [*rounding.queries(loop), *requirements.initial_in_the_box(loop)]

    def unmet_premise(self, loop: ClosedLoop, local: LocalArgument | None) -> str | None:
        if loop.system.require.horizon is None:
            return "the system has no horizon"
        return (
            "nothing bounds the loop's rounding" if loop.system.rounds and not loop.bounds.rounding else None
        )

    def target(self, loop: ClosedLoop, local: LocalArgument | None) -> Target:
        raise NotImplementedError

    def progress(self, loop: ClosedLoop, local: LocalArgument | None) -> list[Query]:
        return []

    @property
    def final_level(self) -> None:
        return None

    @property
    def sentence(self) -> str:
        return f"Every trajectory from the initial set stays in the box and {self.outcome}."

    def region_terms(self, system: System) -> dict[str, str]:
        asked = system.require
        starts = (
            range_of(asked.initial[k]) if k in asked.initial else f"{axis.name} = {value + 0.0:.12g}"
            for k, (axis, value) in enumerate(zip(system.states, system.equilibrium_state, strict=True))
        )
        moves = "; those with one value move as [equilibrium] does" * bool(system.domain.shift)
        horizon = f"t = {float(asked.horizon or 0):.12g}; nothing is claimed after it"
        return {"initial set": ", ".join(starts) + moves, "horizon": horizon, **asked.written}

    def terms(self, domain: object) -> dict[str, str]:
        return {}
