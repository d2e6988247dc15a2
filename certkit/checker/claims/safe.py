"""Trajectories from the initial set meet the requirements up to the horizon."""

from collections.abc import Iterator, Mapping

from certkit.checker.itinerary import Destination
from certkit.checker.rejection import require
from certkit.checker.theorem import Condition, Theorem
from certkit.claims.proof import LocalArgument
from certkit.system.time.bounds import JourneyBounds


class SafeTheorem(Theorem):
    kind = "safe"

    def progress(self, local: LocalArgument | None) -> Iterator[Condition]:
        yield from ()

    def conditions(self, local: LocalArgument | None) -> Iterator[Condition]:
        require(self.system.require.horizon is not None, "the system has no horizon")
        return self.rounding_conditions()

    def destinations(self, journeys: Mapping[str, JourneyBounds]) -> Iterator[Destination]:
        require("initial" in journeys, "the proof does not follow the initial set")
        yield self.from_initial_set(None)
