"""What every claim says, and the hypotheses that all of them share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from certkit.claims import ellipsoid, hypotheses, rounding
from certkit.claims.cells import Cells
from certkit.claims.figures import in_full
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.claims.proof import LocalArgument, Matrix, Vector
from certkit.claims.target import Target
from certkit.graph import Node
from certkit.query import Query
from certkit.system.domain import Domain
from certkit.system.system import System


@dataclass(frozen=True)
class Claim(ABC):
    """Every trajectory from R = {x in the box : V(x) <= level} stays in R, and does what `kind` says.

    `trapping_level` is the level of an inner set that trajectories enter, and `centre` a state in that set.
    `eps` has the semi-axes of a ball, and `enclosure` bounds on the equilibrium, where the kind has those.
    With a `final_ellipsoid` P, trajectories also end where d' P d <= 1, with d the offset from the centre.
    Any `cells` enlarge the region: trajectories from them stay in the box, and reach R.

    >>> claim = certkit.verify(model, eps=0.25).claim
    >>> claim.kind, claim.eps
    ('reaches-ball', (0.25, 0.25))
    """

    level: float
    trapping_level: float
    centre: Vector
    eps: Vector | None = None
    enclosure: Matrix | None = None
    final_ellipsoid: Matrix | None = None
    cells: Cells | None = None

    kind: ClassVar[str]
    outcome: ClassVar[str]  # What trajectories do, in words.
    strength: ClassVar[int] = 0  # A run prefers a stronger claim to a larger region.
    may_narrow: ClassVar[bool] = False  # Whether it may have a `final_ellipsoid`.
    has_region: ClassVar[bool] = True  # Whether it is about V's sublevel set.

    def queries(self, loop: LyapunovLoop, local: LocalArgument | None) -> list[Query]:
        """The claim is proved when `unmet_premise` finds nothing and a backend has shown each of these."""
        level, trap = loop.above(self.level), loop.below(self.trapping_level)
        target = self.target(loop, local)
        return [
            *rounding.queries(loop),
            hypotheses.defined(loop, level),
            *hypotheses.boundary(loop, level),
            *target.stays_inside(),
            hypotheses.below_on_target(loop, target, trap),
            *self.progress(loop, local),
        ]

    def unmet_premise(self, loop: LyapunovLoop, local: LocalArgument | None) -> str | None:
        """The hypotheses that are not queries."""
        if loop.system.require.horizon is not None:
            return "this claim says nothing of a horizon"
        if not loop.is_enclosed:
            return "nothing bounds the loop's flow or its rounding"
        if self.enclosure and self.final_level is not None:
            return "only convergence has an enclosure of the equilibrium"
        if self.final_ellipsoid and not (
            self.may_narrow and ellipsoid.is_positive_definite(self.final_ellipsoid)
        ):
            return "the final ellipsoid is not one, or does not belong to this claim"
        if not self.trapping_level < self.level:
            return "the level is not above V on the target"
        return None if self.target(loop, local).lies_inside else "the target leaves the box"

    @abstractmethod
    def target(self, loop: LyapunovLoop, local: LocalArgument | None) -> Target: ...

    @abstractmethod
    def progress(self, loop: LyapunovLoop, local: LocalArgument | None) -> list[Query]:
        """The queries that lead trajectories to the target."""

    @property
    def final_level(self) -> float | None:
        """Of the set in which trajectories end, unless `enclosure` says more."""
        return self.trapping_level

    @property
    def final_box(self) -> Matrix | None:
        """Any box in which trajectories end. It moves as the declared equilibrium does."""
        return self.enclosure

    def at_the_end(self, name: str, loop: LyapunovLoop, goal: Node) -> list[Query]:
        """That `goal`, which is convex in the state, is negative wherever trajectories end."""
        level = loop.above(self.trapping_level)
        return [loop.on_region(name, each, level) for each in (goal, *loop.between_samples(goal))]

    @property
    def sentence(self) -> str:
        stays = "the box, reaches the sublevel set, stays there" if self.cells else "it"
        return f"Every trajectory from the region stays in {stays} and {self.outcome}."

    def region_terms(self, system: System) -> dict[str, str]:
        """What the words for where trajectories start stand for."""
        below = f"the states in the box with V <= {in_full(self.level)}"
        if self.cells:
            cells = f"{self.cells.count:,} boxes of states that the certificate lists"
            return {"region": f"the sublevel set, and {cells}", "sublevel set": below}
        return {"region": below}

    def terms(self, domain: Domain) -> dict[str, str]:
        """What the words of `outcome` stand for."""
        return {"final set": f"V <= {in_full(self.trapping_level)}"}

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self) | {"cells": self.cells.count if self.cells else 0}
        return {"kind": self.kind, **(fields if self.has_region else dict.fromkeys(fields))}
