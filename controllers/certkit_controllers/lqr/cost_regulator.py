"""The LQR that is best for a system's own `[cost]`, near the equilibrium."""

from dataclasses import replace

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph.compiled.function import Function
from certkit.training.linear import Linearisation, Regulator

_REACH = 0.02  # Of the box, for differences. A cost with a kink gets its curvature over this distance.
_LEAST_WEIGHT = 1e-4  # Of the largest, in half-widths. The Riccati equation needs some price on everything.


def cost_regulator(linearisation: Linearisation) -> Regulator:
    system, n = linearisation.system, len(linearisation.A)
    assert system.cost is not None
    slopes = graph.concat(graph.gradient(system.nominal(system.cost), each) for each in (system.x, system.u))
    slope = Function([system.x, system.u], [slopes])
    rest = np.append(system.equilibrium_state, system.equilibrium_input)
    half = np.append(system.domain.half_widths, system.input_half_widths)
    steps = np.diag(_REACH * half)
    scaled = np.nan_to_num(slope(rest + steps) - slope(rest - steps)) * half / (4 * _REACH)
    values, vectors = np.linalg.eigh((scaled + scaled.T) / 2)
    weights = vectors * np.maximum(values, _LEAST_WEIGHT * values[-1]) @ vectors.T / np.outer(half, half)
    try:
        # With u = v - shift x, the cost has no cross term.
        shift = np.linalg.solve(weights[n:, n:], weights[n:, :n])
        shifted = replace(linearisation, A=linearisation.A - linearisation.B @ shift)
        Q = weights[:n, :n] - weights[:n, n:] @ shift
        found = shifted.lqr((Q + Q.T) / 2, (weights[n:, n:] + weights[n:, n:].T) / 2)
    except np.linalg.LinAlgError:
        raise InputError(
            f"[cost] of {system.name!r} gives no LQR; make it grow with the distance from the equilibrium"
        ) from None
    return Regulator(linearisation, found.gain + shift, found.matrix)
