"""Chooses the local regulator of a dual policy from the plant alone."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from certkit.errors import InputError
from certkit.graph import Array
from certkit.training.ellipsoid import RegulatorEstimator
from certkit.training.linear import Linearisation, Regulator
from certkit.training.sampling import half_widths

_SMALLEST = 0.15  # How far a faster regulator may shrink the ellipsoid, in length.


@dataclass(frozen=True)
class LocalControl:
    """By sampling, the regulator's V decreases where floor < V <= level. Proofs do not rely on that."""

    regulator: Regulator
    floor: float
    level: float
    slowest_rate: float
    fastest_rate: float

    @property
    def length(self) -> float:
        """The geometric mean of the ellipsoid's semi-axes."""
        return float(
            np.sqrt(
                self.level
                / np.exp(np.linalg.slogdet(self.regulator.matrix)[1] / self.regulator.gain.shape[1])
            )
        )


def choose_local(linearisation: Linearisation, speed_up: float, rng: np.random.Generator) -> LocalControl:
    """The LQR of Bryson's rule, with every pole left of `speed_up` times its slowest one.

    It does with less of that where the higher gain would leave it next to no room before it saturates.
    """
    system, (Q, R) = linearisation.system, linearisation.box_weights()
    estimator = RegulatorEstimator(system, rng)

    def measure(regulator: Regulator) -> LocalControl:
        poles, band = linearisation.poles(regulator.gain), estimator.band(regulator.gain, regulator.matrix)
        level = min(0.7 * band.level, max(regulator.unsaturated_level, 9 * band.floor) or np.inf)
        rates = float(-poles.real.max()), float(np.abs(poles).max())
        return LocalControl(regulator, band.floor, level if level > band.floor else 0.0, *rates)

    options: list[LocalControl] = []
    for share in (0.0, 0.125, 0.25, 0.5, 1.0):
        try:
            regulator = linearisation.lqr(Q, R, share * speed_up * options[0].slowest_rate if options else 0)
            balanced = replace(regulator, matrix=_balanced_matrix(linearisation, regulator.gain))
        except np.linalg.LinAlgError:
            break
        own, other = measure(regulator), measure(balanced)
        stiff = own.fastest_rate > 10 * own.slowest_rate
        options.append(other if stiff and other.length > own.length else own)
    longest = max((local.length for local in options), default=0.0)
    if not longest > 0:
        raise InputError(
            f"no LQR holds {system.name!r} near its equilibrium; narrow any uncertainty, or widen the inputs"
        )
    return next(local for local in reversed(options) if local.length >= _SMALLEST * longest)


def _balanced_matrix(linearisation: Linearisation, gain: Array) -> Array:
    """A Lyapunov matrix in which fast and slow modes weigh alike. A stiff plant's LQR gives a needle."""
    system, (Q, R) = linearisation.system, linearisation.box_weights()
    scale = half_widths(system.box)
    squares = np.outer(scale, scale)
    loop = (linearisation.A - linearisation.B @ gain) * scale / scale[:, None]
    root = scipy.linalg.sqrtm(system.time.discrete * np.eye(len(loop)) - loop).real
    weight = root.T @ ((Q + gain.T @ R @ gain) * squares) @ root
    if system.time.discrete:
        matrix = scipy.linalg.solve_discrete_lyapunov(loop.T, weight)
    else:
        matrix = scipy.linalg.solve_continuous_lyapunov(loop.T, -weight)
    return (matrix + matrix.T) / 2 / squares
