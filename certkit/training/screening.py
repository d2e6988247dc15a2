"""Tells from samples that a round cannot beat the best one, which spares a long proof."""

import numpy as np

from certkit.claims import hypotheses
from certkit.graph import Array
from certkit.model import Model
from certkit.result import Counterexample
from certkit.search.falsifier import Falsifier
from certkit.search.value_samples import ValueSamples
from certkit.volume import measure

_INNER_SHARE = 0.3  # Violations below this share of the best level are left to an inner set.
_BOXES = 100_000  # For the volume: good to a fraction of a percent.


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
