"""Searches the LQR's weights for the largest ellipsoid."""

import numpy as np

from certkit.errors import InputError
from certkit.graph import Array
from certkit.training.ellipsoid_estimate import RegulatorEstimator
from certkit.training.linear import Linearisation, Regulator
from certkit.training.trainer import Report

NO_LQR = "no LQR holds {!r} near its equilibrium; narrow any uncertainty, or widen the inputs"

_POPULATION, _ELITE = 24, 6
_GENERATIONS_A_WEIGHT = 6
_DECADES = 4.0  # How far a weight may move from Bryson's rule.


def search_regulator(
    linearisation: Linearisation, generations: int | None, rng: np.random.Generator, report: Report
) -> Regulator:
    """The cross-entropy method on the logarithms of the diagonal weights, scored by the sampled volume."""
    estimator = RegulatorEstimator(linearisation.system, rng)
    Q, R = linearisation.box_weights()

    def attempt(decades: Array) -> tuple[float, Array, Regulator | None]:
        try:
            regulator = linearisation.lqr(Q * 10 ** decades[: len(Q)], R * 10 ** decades[len(Q) :])
        except np.linalg.LinAlgError:
            return -1.0, decades, None
        return estimator.band(regulator.gain, regulator.matrix, climb=True).volume, decades, regulator

    size = len(Q) + len(R)
    generations = generations or _GENERATIONS_A_WEIGHT * size
    elite, mean, spread = [attempt(np.zeros(size))], np.zeros(size), np.full(size, 1.5)
    for generation in range(generations):
        trials = np.clip(rng.normal(mean, spread, (_POPULATION, size)), -_DECADES, _DECADES)
        elite = sorted([*elite, *map(attempt, trials)], key=lambda trial: -trial[0])[:_ELITE]
        chosen = np.array([decades for _, decades, _ in elite])
        # The spread follows the elite's distance from the old mean, so it stays wide while the mean travels.
        spread += 1.5 / size * (np.sqrt(((chosen - mean) ** 2).mean(axis=0)) - spread)
        mean = chosen.mean(axis=0)
        report(generation + 1, generations, {"sampled volume": elite[0][0]})
    volume, _, best = elite[0]
    if best is None or not volume > 0:
        raise InputError(NO_LQR.format(linearisation.system.name))
    return best
