"""The search for an `asymptotic` or `reaches-set` claim, whose target is an inner sublevel set of V."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from certkit.claim import Claim, LocalArgument
from certkit.proof import conditions, ellipsoid
from certkit.proof.attempt import Attempt, describe, name_point
from certkit.proof.equilibrium import Equilibrium, find_equilibria
from certkit.proof.falsifier import Falsifier
from certkit.proof.gaps import Gap, find_gaps
from certkit.proof.level import widen
from certkit.proof.local import LocalSearch
from certkit.proof.loop import Loop
from certkit.proof.prover import Obstacle, Prover
from certkit.proof.survey import Survey
from certkit.proof.target import point_target

# The inner level's height over the highest inner violation's. A final set should be tight.
_MARGIN, _FINAL_SET_MARGIN = 1.2, 1.04
# The least height of the inner level as a share of the gap's top: each is tried if the last fails.
_LEAST_SHARES, _FINAL_SET_SHARES = (1e-2, 1e-4, 1e-7), (1e-12, 1e-3, 3e-2)
_RAISES = 8


def search(loop: Loop, prover: Prover, level: float | None) -> Attempt:
    system = loop.system
    declared = np.clip(system.equilibrium_state, *system.box.T)
    survey = Survey(loop, declared, prover.hints)
    lowest = survey.points[np.argsort(survey.values)[0], : loop.n]
    found = find_equilibria(system, loop.evolution, loop.jacobian, np.array([lowest, declared]))
    common = bool(system.uncertain) and ellipsoid.is_exact_equilibrium(loop, declared)
    if common:
        found = [
            replace(e, state=declared)
            for e in find_equilibria(system, loop.evolution, loop.jacobian, declared[None])
        ]
    stable = next((equilibrium for equilibrium in found if equilibrium.margin > 0), None)
    if system.uncertain and not common:
        return _Search(loop, prover, level, stable.state if stable else lowest, None).run()
    if stable:
        return _Search(loop, prover, level, stable.state, stable).run()
    if found:
        kind = "unstable" if found[0].margin < 0 else "at best marginally stable"
        return Attempt(
            f"the linearisation at the equilibrium {name_point(loop, found[0].state)} is {kind}; "
            "with --eps, reaching a ball around it may still be proved"
        )
    return Attempt("no isolated equilibrium was found inside the box, near the declared one or V's minimum")


class _Search:
    """A height is a value of V less its minimum. With no `equilibrium`, the claim is reaches-set."""

    def __init__(
        self,
        loop: Loop,
        prover: Prover,
        level: float | None,
        centre: np.ndarray,
        equilibrium: Equilibrium | None,
    ) -> None:
        self._loop, self._prover, self._level, self._centre = loop, prover, level, centre
        self._survey = survey = Survey(loop, centre, prover.hints)
        self._local = LocalSearch(loop, prover, survey, equilibrium) if equilibrium else None
        self._least = float(loop.scale.value(survey.bottom))
        self._top = survey.top if level is None else max(survey.top, loop.scale.core_above(level))
        self._anywhere = Falsifier(conditions.decrease_between(loop, -math.inf, self._top))
        prover.hints = survey.points

    def _height(self, core: float) -> float:
        return float(self._loop.scale.value(core)) - self._least

    def run(self) -> Attempt:
        loop, survey = self._loop, self._survey
        self._edge = self._prover.sampled_limit(conditions.boundary(loop, self._top))
        ceiling = self._edge.least if self._edge else self._top
        points = np.vstack([self._anywhere.samples(survey.points), survey.below(ceiling)])
        band, change = self._anywhere.values(points)
        self._violations = points[change >= 0]
        # V does not decrease at an equilibrium either, and the survey's first point is the centre.
        heights = loop.scale.value(np.append(band[change >= 0], survey.values[0])) - self._least
        gaps = find_gaps(np.maximum(heights, heights[-1]), self._height(ceiling))
        # Through the core, as the ceiling is, so that rounding cannot lift the level above the last gap.
        height = math.inf if self._level is None else self._height(loop.scale.core_above(self._level))
        # With a level given, the violations that end a lower gap refute it, unless an inner set holds them.
        violated = self._level is not None and any(gap.above < height for gap in gaps)
        failure = None
        for gap in (gap for gap in gaps if self._level is None or gap.below < height <= gap.above):
            attempt = self._try_shares(gap)
            if attempt.claim or attempt.refuted or self._prover.timed_out:
                return attempt
            failure, violated = failure or attempt, violated and not attempt.has_target
        return failure if failure and not violated else self._no_gap()

    def _try_shares(self, gap: Gap) -> Attempt:
        attempts = []
        for share in _LEAST_SHARES if self._local else _FINAL_SET_SHARES:
            attempts.append(attempt := self._try_gap(gap, share))
            witness = attempt.obstacle and attempt.obstacle.witness
            # A final set that is too small leaves violations outside it, which hold the region down.
            held_down = not self._local and witness and self._height(witness.most) < 0.02 * gap.above
            if ((attempt.claim or attempt.refuted) and not held_down) or self._prover.timed_out:
                break
            if self._local and gap.below > share * gap.above:
                break
        return max(attempts, key=lambda a: (a.claim.level if a.claim else -math.inf, a.refuted, a.has_target))

    def _try_gap(self, gap: Gap, share: float) -> Attempt:
        """Raises the inner level over any violation that turns up just above it."""
        scale, margin = self._loop.scale, _MARGIN if self._local else _FINAL_SET_MARGIN
        above = gap.above if self._level is None else self._level - self._least
        reach = scale.core_above(self._least + min(2 * gap.below, 0.5 * (gap.below + above)))
        highest = Falsifier(replace(self._anywhere.query, upper=reach)).highest_violation(self._violations)
        below = max(gap.below, self._height(highest.most) if highest else 0.0)
        best = None
        for _ in range(_RAISES):
            height = min(max(margin * below, share * above), 0.5 * (below + above))
            attempt = self._try_inner_level(self._least + height)
            if best is None or not best.claim or (attempt.claim and attempt.claim.level > best.claim.level):
                best = attempt
            obstacle = attempt.obstacle
            if not (obstacle and obstacle.witness) or obstacle.query.condition not in ("decrease", "image"):
                break
            nearby = min(max(4 * below, 0.02 * above, 1.5 * height), above / 1.5)
            stepped_out = obstacle.query.condition == "image"
            below = 1.5 * height if stepped_out else self._height(obstacle.witness.most)
            if below > nearby or self._prover.timed_out:
                break
            margin = 1 + 1.5 * (margin - 1)
        assert best is not None
        return replace(best, least_trap=highest.least) if highest else best

    def _try_inner_level(self, trapping_level: float) -> Attempt:
        loop, prover, level, scale = self._loop, self._prover, self._level, self._loop.scale
        trap = scale.core_below(trapping_level)
        top = self._top if level is None else scale.core_above(level)
        first = [conditions.defined(loop, scale.core_above(trapping_level))]
        if self._local is None:
            first.append(conditions.below_on_target(loop, point_target(loop, self._centre), trap))
        if loop.discrete:
            first.append(conditions.image_of_inner_set(loop, trapping_level))
        if obstacle := next(filter(None, map(prover.obstacle, first)), None):
            return Attempt(describe(loop, obstacle), obstacle=obstacle)
        local = self._local.argue(trapping_level) if self._local else None
        if isinstance(local, str):
            return Attempt(local)

        edge = self._edge if self._edge and self._edge.most <= top else None
        decrease = conditions.decrease_between(loop, trap, top)
        falsifier = Falsifier(replace(decrease, upper=edge.least) if edge else decrease)
        cap = falsifier.lowest_violation(self._violations) or edge
        claim_at = partial(self._claim, trapping_level, local)
        attempt = widen(loop, prover, decrease, cap, self._survey.bottom, trapping_level, level, claim_at)
        return replace(attempt, local=local, has_target=True)

    def _claim(self, trapping_level: float, local: LocalArgument | None, level: float) -> Claim:
        centre = tuple(self._centre.tolist())
        if local is None:
            return Claim("reaches-set", level, trapping_level, centre)
        distance = min(ellipsoid.distance_to_equilibrium(self._loop, centre, local), local.radius)
        enclosure = ellipsoid.enclosure(centre, local.metric, distance)
        return Claim("asymptotic", level, trapping_level, centre, enclosure=enclosure)

    def _no_gap(self) -> Attempt:
        loop, level, scale = self._loop, self._level, self._loop.scale
        if level is None:
            return Attempt(
                "V fails to decrease at every level above the equilibrium's, so it has no inner set"
            )
        upper = scale.core_below(level)
        witness = self._edge if self._edge and self._edge.most <= upper else None
        witness = witness or Falsifier(replace(self._anywhere.query, upper=upper)).highest_violation(
            self._violations
        )
        if witness is None:
            above = conditions.below_on_target(
                loop, point_target(loop, self._centre), scale.core_above(level)
            )
            witness = Falsifier(above).confirm(self._survey.points[:1])
        if witness is None:
            return Attempt("no inner set was found below this level; try a higher level, or none")
        obstacle = Obstacle(witness.query, witness)
        return Attempt(describe(loop, obstacle), obstacle=obstacle, refuted=True)
