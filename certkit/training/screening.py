"""Spares a long proof of a round that cannot beat the best one, or cannot be proved in time."""

from dataclasses import replace

import numpy as np

from certkit.claims import hypotheses
from certkit.graph import Array
from certkit.model import Model
from certkit.native.backend import NativeBackend
from certkit.query import Clock, Outcome, Progress, Query
from certkit.result import Counterexample
from certkit.search.falsifier import Falsifier
from certkit.search.value_samples import ValueSamples
from certkit.volume import measure

_INNER_SHARE = 0.3  # Violations below this share of the best level are left to an inner set.
_BOXES = 100_000  # For the volume: good to a fraction of a percent.
_HALVINGS = 7  # Of the level at which a round would be the best.
_OVERRUN = 2.0  # Forecasts are rough, so a proof is given up only if it needs this many times the time left.


class NoBetterError(Exception):
    def __init__(self, limit: Counterexample) -> None:
        self.limit = limit


class TooLongError(Exception):
    pass


class Impatient(NativeBackend):
    """Gives up on a proof that is forecast to overrun, or in which V rises below the level `wanted`."""

    def __init__(self, model: Model, wanted: float | None) -> None:
        super().__init__()
        self._model, self._wanted = model, wanted

    def search(self, query: Query, floor: float, gap: float, clock: Clock) -> Outcome:
        def report(progress: Progress) -> None:
            if progress.seconds_left and progress.seconds_left > _OVERRUN * clock.remaining:
                raise TooLongError
            clock.report(progress)

        watched = replace(clock, report=report)
        if self._wanted is None or query.condition != "decrease":
            return super().search(query, floor, gap, watched)
        loop = self._model.lyapunov_loop
        useful = min(max(floor, loop.above(self._wanted)), query.upper)
        outcome = super().search(query, useful, gap, watched)
        if outcome.level >= useful or outcome.timed_out or outcome.suspect is None:
            return outcome
        point = tuple(outcome.suspect.tolist())
        height = Falsifier(query).values(outcome.suspect[None])[0][0] - query.lower
        if height < _INNER_SHARE * (useful - query.lower):
            return super().search(query, floor, gap, watched)
        raise NoBetterError(Counterexample(point[: loop.n], query.condition, point[loop.n :]))


def level_for(model: Model, level: float, volume: float) -> float:
    """A little below the level at which the model's region has this volume. `level` is a typical one."""
    loop = model.lyapunov_loop
    low, high = 0.0, 1.2 * level
    for _ in range(_HALVINGS):
        middle = 0.5 * (low + high)
        low, high = (middle, high) if measure(loop, middle, _BOXES)[0].estimate < volume else (low, middle)
    return low


def limiting_state(model: Model, level: float, volume: float, hints: Array) -> Counterexample | None:
    """A violation that keeps the model's region below this volume. `level` is a typical one of its V."""
    loop, rng = model.lyapunov_loop, np.random.default_rng(0)
    samples = ValueSamples(loop, loop.system.equilibrium_state, loop.domain.with_uncertainty(hints, rng))
    least = float(loop.layer.value(samples.bottom))
    inner, outer = (loop.above(least + share * (level - least)) for share in (_INNER_SHARE, 1.2))
    points, found = samples.below(min(outer, samples.top)), []
    for query in (
        hypotheses.decrease_between(loop, inner, samples.top),
        *hypotheses.boundary(loop, samples.top),
    ):
        falsifier = Falsifier(query)
        found.append(falsifier.lowest_violation(falsifier.samples(np.vstack([samples.points, points]))))
    witness = min(filter(None, found), key=lambda each: each.most, default=None)
    if witness is None or measure(loop, float(loop.layer.value(witness.most)), _BOXES)[0].estimate > volume:
        return None
    point = tuple(witness.point.tolist())
    return Counterexample(point[: loop.n], witness.query.condition, point[loop.n :])
