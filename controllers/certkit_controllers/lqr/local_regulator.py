"""Chooses the local regulator of a dual policy from the plant alone."""

from dataclasses import replace

import numpy as np
import scipy.linalg

from certkit.errors import InputError
from certkit.graph import Array
from certkit.training.linear import Linearisation, Regulator
from certkit.training.local_set import LocalSet
from certkit_controllers.lqr.regulator_search import NO_LQR

_SPEED_UP_SHARES = (0.0, 0.125, 0.25, 0.5, 1.0)
_SMALLEST = 0.15  # How far a faster regulator may shrink the ellipsoid, in length.
_LOCAL_SHARE = (
    0.7  # The local set's level, as a share of the largest, unless the input saturates before that.
)
_STIFF = 10.0  # The fastest pole over the slowest.


def local_regulator(
    linearisation: Linearisation, speed_up: float, beta: float = 0.5
) -> tuple[Regulator, LocalSet]:
    """The LQR of Bryson's rule, with every pole left of `speed_up` times its slowest one.

    It does with less of that where the higher gain would leave it next to no room before it saturates.
    """
    (Q, R), slowest, options = linearisation.box_weights(), 0.0, []
    for share in _SPEED_UP_SHARES[: None if speed_up else 1]:
        try:
            regulator = linearisation.lqr(Q, R, share * speed_up * slowest)
            rest, choices = regulator.equilibrium, [regulator]
            if rest.fastest_rate > _STIFF * rest.slowest_rate:
                choices.append(replace(regulator, matrix=_balanced_matrix(regulator)))
        except np.linalg.LinAlgError:
            break
        slowest, loop = slowest or rest.slowest_rate, regulator.model.loop
        sets = (
            LocalSet.choose(loop, rest, each.matrix, _LOCAL_SHARE, each.unsaturated_level, beta)
            for each in choices
        )
        if local := max(filter(None, sets), key=_length, default=None):
            options.append((regulator, local))
    if not options:
        raise InputError(NO_LQR.format(linearisation.system.name))
    longest = max(_length(local) for _, local in options)
    return next(option for option in reversed(options) if _length(option[1]) >= _SMALLEST * longest)


def _length(local: LocalSet) -> float:
    """The geometric mean of the ellipsoid's semi-axes."""
    return float(
        np.exp(-np.linalg.slogdet(local.blend.matrix / local.blend.level)[1] / (2 * local.blend.x.size))
    )


def _balanced_matrix(regulator: Regulator) -> Array:
    """A Lyapunov matrix in which fast and slow modes weigh alike. A stiff plant's LQR gives a needle."""
    system, gain, jacobian = regulator.system, regulator.gain, regulator.equilibrium.jacobian
    (Q, R), scale = regulator.plant.box_weights(), system.domain.half_widths
    root = scipy.linalg.sqrtm(-system.time.drift_jacobian(jacobian) * scale / scale[:, None]).real
    decrease = root.T @ ((Q + gain.T @ R @ gain) * np.outer(scale, scale)) @ root
    return system.time.lyapunov_matrix(jacobian, np.diag(1 / scale), decrease)
