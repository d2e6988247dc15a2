"""The search for an `asymptotic` or `reaches-set` claim, whose target is an inner sublevel set of V."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from certkit import graph
from certkit.claims import Claim, ellipsoid, hypotheses
from certkit.claims.asymptotic import Asymptotic
from certkit.claims.proof import LocalArgument
from certkit.claims.reaches_set import ReachesSet
from certkit.claims.target import point_target
from certkit.graph import Array
from certkit.query import MOST_STATES_FOR_BOXES
from certkit.search import sampling
from certkit.search.attempt import Attempt, describe, refutation
from certkit.search.equilibria import Equilibrium, find_equilibria
from certkit.search.falsifier import Falsifier, Witness
from certkit.search.final_ellipsoid import narrowed
from certkit.search.gaps import Gap, find_gaps, gap_below
from certkit.search.level_finder import LevelFinder
from certkit.search.local_argument import LocalSearch
from certkit.search.many_states import DirectionalSearch
from certkit.search.refutation import exit_at_level, second_equilibrium, violation_at_level
from certkit.search.value_samples import ValueSamples

# The inner level's height over the highest inner violation's. A final set should be tight.
_MARGIN, _FINAL_SET_MARGIN = 1.2, 1.04
# The least height of the inner level as a share of the gap's top: each is tried if the last fails.
_LEAST_SHARES, _FINAL_SET_SHARES = (1e-2, 1e-4, 1e-7), (1e-20, 1e-15, 1e-12, 1e-9, 1e-6, 1e-3, 3e-2)
_NEAR_SHARE = 0.02  # A violation this low in a gap belongs to the inner set.
_FINEST_SCALE = 1e-12  # A final set is as small as its disturbance, so samples must reach this far down.
_RAISES = 8
_OFF_THE_SEAM = "centre a periodic state's range on it, or write V and the controller in its sin and cos"
_NOT_EXCUSED = ", and no inner set that holds that state could be proved; try a lower level, or none"


def attempts(finder: LevelFinder, level: float | None) -> Iterator[Attempt]:
    """Each with another inner set, the most promising first."""
    loop, system = finder.loop, finder.loop.system
    declared = loop.domain.clip(system.equilibrium_state)
    samples = ValueSamples(loop, declared, finder.hints)
    lowest = samples.points[np.argsort(samples.values)[0], : loop.n]
    if common := bool(system.uncertain) and ellipsoid.is_exact_equilibrium(loop, declared):
        found = [replace(each, state=declared) for each in find_equilibria(loop, declared[None])]
    else:
        found = find_equilibria(loop, np.array([lowest, declared]))
    stable = next((each for each in found if each.slowest_rate > 0), None)
    at_stable = samples.v(loop.domain.with_nominal(stable.state[None]))[0] if stable else math.inf
    in_region = stable and (level is None or at_stable < loop.above(level))
    if stable and np.isin(stable.state - loop.domain.ranges.T, 0).any():
        remedy = _OFF_THE_SEAM if loop.seams else "widen the box"
        yield Attempt(f"the equilibrium {loop.domain.name(stable.state)} is on a face of the box; {remedy}")
    elif system.rounds or (system.uncertain and not common):
        if stable and in_region and not (system.rounds or loop.domain.is_disturbed):
            yield from _Search(finder, level, stable.state, stable).attempts()
        for attempt in _Search(
            finder, level, stable.state if stable and in_region else lowest, None
        ).attempts():
            if stable and in_region and isinstance(attempt.claim, ReachesSet):
                attempt = replace(
                    attempt, claim=narrowed(finder, attempt.claim, stable), least_trap=-math.inf
                )
            yield attempt
    elif stable or loop.cases:
        if stable:
            yield from _Search(finder, level, stable.state, stable).attempts()
        if loop.cases:  # It may chatter for ever.
            yield from _Search(finder, level, lowest, None).attempts()
    elif found:
        kind = "unstable" if found[0].slowest_rate < 0 else "at best marginally stable"
        yield Attempt(
            f"the linearisation at the equilibrium {loop.domain.name(found[0].state)} is {kind}; "
            "with --eps, reaching a ball around it may still be proved"
        )
    else:
        yield Attempt(
            "no isolated equilibrium was found inside the box, near the declared one or V's minimum"
        )


class _Search:
    """A height is a value of V less its minimum. With no `equilibrium`, the claim is reaches-set."""

    def __init__(
        self, finder: LevelFinder, level: float | None, centre: Array, equilibrium: Equilibrium | None
    ) -> None:
        self._loop = loop = finder.loop
        self._finder, self._level, self._centre = finder, level, centre
        self._samples = samples = ValueSamples(loop, centre, finder.hints)
        search = DirectionalSearch if loop.n > MOST_STATES_FOR_BOXES and loop.is_exact else LocalSearch
        self._local = search(finder, samples, equilibrium) if equilibrium else None
        self._least = float(loop.layer.value(samples.bottom))
        self._top = samples.top if level is None else max(samples.top, loop.above(level))
        self._anywhere = Falsifier(hypotheses.decrease_between(loop, -math.inf, self._top))
        finder.hints = samples.points
        self._edge = finder.sampled_limit(hypotheses.boundary(loop, self._top))

    def _height(self, value: float) -> float:
        return float(self._loop.layer.value(value)) - self._least

    def attempts(self) -> Iterator[Attempt]:
        loop, samples, level = self._loop, self._samples, self._level
        ceiling = self._edge.least if self._edge else self._top
        points = [self._anywhere.samples(samples.points), samples.below(ceiling)]
        if self._local is None:
            points.append(sampling.at_all_scales(self._centre, loop.domain, 8000, samples.rng, _FINEST_SCALE))
        band, change = self._anywhere.values(np.vstack(points))
        self._violations = np.vstack(points)[change >= 0]
        # V does not decrease at an equilibrium either.
        heights = loop.layer.value(np.append(band[change >= 0], samples.at_centre)) - self._least
        heights = np.maximum(heights, heights[-1])
        if level is None:
            yield from map(self._try_shares, find_gaps(heights, self._height(ceiling)))
            yield Attempt(
                "V fails to decrease at every level above the equilibrium's, so it has no inner set"
            )
        elif refuted := self._refutation(level, self._violations):
            yield refuted
        elif gap := gap_below(heights, level - self._least):
            attempt = self._try_shares(gap)
            doubtful = attempt.witness and not (attempt.claim or attempt.refuted)
            yield replace(attempt, reason=attempt.reason + _NOT_EXCUSED) if doubtful else attempt
        else:
            yield Attempt("no inner set was found below this level; try a higher level, or none")

    def _refutation(self, level: float, violations: Array) -> Attempt | None:
        loop, inside = self._loop, self._loop.below(level)
        at_centre = hypotheses.below_on_target(loop, point_target(loop, self._centre), loop.above(level))
        witness = self._edge and exit_at_level(loop, level, self._edge)
        witness = witness or violation_at_level(loop, level, violations)
        if witness:
            return refutation(loop, witness)
        # Another centre might do, unless the region is empty.
        witness = Falsifier(at_centre).confirm(self._samples.points[:1])
        if witness and not self._finder.obstacle(
            loop.on_region("target", graph.constant(1.0), loop.above(level))
        ):
            return refutation(loop, witness, ", and the region is empty")
        witness = Falsifier(replace(self._anywhere.query, upper=inside)).highest_violation(violations)
        other = second_equilibrium(loop, self._centre, witness.point) if witness and self._local else None
        if witness and other and other[1] <= inside:
            return refutation(
                loop, witness, f", and the region has a second equilibrium at {loop.domain.name(other[0])}"
            )
        return None

    def _ceiling(self, limit: Witness | None) -> float:
        """A level with a way out of the box cannot hold, and nor can convergence with two equilibria."""
        found = [limit.most] if limit and limit.query.condition == "boundary" else []
        if limit and self._local and (other := second_equilibrium(self._loop, self._centre, limit.point)):
            found.append(other[1])
        return min([*found, self._edge.most if self._edge else math.inf])

    def _try_shares(self, gap: Gap) -> Attempt:
        tried: list[Attempt] = []
        shares = _LEAST_SHARES if self._local else _FINAL_SET_SHARES
        # A share below the inner violations changes nothing, so one of those is enough.
        idle = [share for share in shares if share * gap.above < gap.below]
        for share in (share for share in shares if share not in idle[1:]):
            tried.append(attempt := self._try_gap(gap, share))
            # A final set that is too small leaves violations outside it, which hold the region down.
            place = attempt.obstacle.place if attempt.obstacle else None
            low = (
                place is not None and self._height(self._samples.v(place[None])[0]) < _NEAR_SHARE * gap.above
            )
            if attempt.refuted or (attempt.claim and (self._local or not low)) or self._finder.timed_out:
                break
        best = max(tried, key=lambda each: (each.level, each.refuted, each.has_target))
        if best.claim and self._loop.system.require.initial:
            return replace(best, ceiling=self._ceiling(best.witness))
        return best

    def _try_gap(self, gap: Gap, share: float) -> Attempt:
        """Raises the inner level over any violation that turns up just above it, or below the given level."""
        loop, level, margin = (
            self._loop,
            self._level,
            _MARGIN if self._local or not self._loop.is_exact else _FINAL_SET_MARGIN,
        )
        reach = loop.above(self._least + min(2 * gap.below, 0.5 * (gap.below + gap.above)))
        highest = Falsifier(replace(self._anywhere.query, upper=reach)).highest_violation(self._violations)
        below, tried = max(gap.below, self._height(highest.most) if highest else 0.0), []
        for _ in range(_RAISES):
            height = min(max(margin * below, share * gap.above), 0.5 * (below + gap.above))
            spare = 0.01 * min(height, gap.above - height)
            tried.append(
                self._try_inner_level(
                    loop.layer.short_level(self._least + height, self._least + height + spare)
                )
            )
            witness = tried[-1].witness
            if not witness or self._finder.timed_out:
                break
            if (
                level is not None
                and witness.query.condition == "boundary"
                and (way_out := exit_at_level(loop, level, witness))
            ):
                return refutation(loop, way_out)
            around = np.vstack([self._anywhere.around(witness.point), witness.point])
            if level is not None and (refuted := self._refutation(level, around)):
                return refuted
            if witness.query.condition not in ("decrease", "image"):
                break
            nearby = min(max(4 * below, _NEAR_SHARE * gap.above, 1.5 * height), gap.above / 1.5)
            if witness.query.condition == "image":
                below = min(1.5 * height, 0.5 * (height + gap.above))
            else:
                below = self._height(witness.most)
            if below > (
                gap.above if level is not None or (tried[-1].claim is None and gap.is_narrow) else nearby
            ):
                break
            margin = 1 + 1.5 * (margin - 1)
        best = max(tried, key=lambda each: each.level)
        return replace(best, least_trap=highest.least) if highest and level is not None else best

    def _try_inner_level(self, trapping_level: float) -> Attempt:
        loop, finder, level = self._loop, self._finder, self._level
        trap, top = loop.below(trapping_level), self._top if level is None else loop.above(level)
        first = [hypotheses.defined(loop, loop.above(trapping_level))]
        if self._local is None:
            centre = point_target(loop, self._centre)
            first += [*centre.stays_inside(), hypotheses.below_on_target(loop, centre, trap)]
        first += hypotheses.images_of_inner_set(loop, trapping_level)
        if obstacle := next(filter(None, map(finder.obstacle, first)), None):
            return Attempt(describe(loop, obstacle), obstacle=obstacle)
        local = self._local.argue(trapping_level) if self._local else None
        if isinstance(local, str):
            return Attempt(local)

        edge = self._edge if self._edge and self._edge.most <= top else None
        decrease = hypotheses.decrease_between(loop, trap, top)
        falsifier = Falsifier(replace(decrease, upper=edge.least) if edge else decrease)
        cap = falsifier.lowest_violation(self._violations) or edge
        claim_at = partial(self._claim, trapping_level, local)
        return replace(
            finder.widen(decrease, cap, self._samples.bottom, level, claim_at, local), has_target=True
        )

    def _claim(self, trapping_level: float, local: LocalArgument | None, level: float) -> Claim:
        centre = tuple(self._centre.tolist())
        if local is None or self._local is None:
            return ReachesSet(level, trapping_level, centre)
        return Asymptotic(level, trapping_level, centre, enclosure=self._local.enclosure(local))
