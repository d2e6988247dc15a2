"""Chooses the local regulator of a dual policy from the plant alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from certkit.errors import InputError
from certkit.training.ellipsoid import RegulatorEstimator
from certkit.training.linear import Linearisation, Regulator

_SMALLEST = 0.15  # How far a faster regulator may shrink the ellipsoid, in length.


@dataclass(frozen=True)
class LocalControl:
    """By sampling, the regulator's V decreases where floor < V <= level. Proofs do not rely on that."""

    regulator: Regulator
    floor: float
    level: float
    fastest_rate: float


def choose_local(linearisation: Linearisation, speed_up: float, rng: np.random.Generator) -> LocalControl:
    """The LQR of Bryson's rule, with every pole left of `speed_up` times its slowest one.

    It does with less of that where the higher gain would leave it next to no room before it saturates.
    """
    system, (Q, R) = linearisation.system, linearisation.box_weights()
    estimator = RegulatorEstimator(system, rng)
    options: list[tuple[float, LocalControl]] = []
    slowest = 0.0
    for share in (0.0, 0.125, 0.25, 0.5, 1.0):
        try:
            regulator = linearisation.lqr(Q, R, decay=share * speed_up * slowest)
        except np.linalg.LinAlgError:
            break
        poles, band = linearisation.poles(regulator.gain), estimator.band(regulator.gain, regulator.matrix)
        slowest = slowest or float(-poles.real.max())
        level = min(0.7 * band.level, max(regulator.unsaturated_level, 9 * band.floor) or np.inf)
        if level > band.floor:
            length = np.sqrt(level / np.exp(np.log(np.linalg.eigvalsh(regulator.matrix)).mean()))
            options.append((length, LocalControl(regulator, band.floor, level, float(np.abs(poles).max()))))
    if not options:
        raise InputError(
            f"no LQR holds {system.name!r} near its equilibrium; narrow any uncertainty, or widen the inputs"
        )
    longest = max(length for length, _ in options)
    return next(local for length, local in reversed(options) if length >= _SMALLEST * longest)
