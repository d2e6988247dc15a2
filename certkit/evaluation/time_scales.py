"""How short a step and how long an episode a closed loop needs, from its poles and its box."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.native.function import Function
from certkit.proof.equilibrium import find_equilibria
from certkit.system.system import System
from certkit.training.sampling import in_box

_SAMPLES = 256
_TIME_CONSTANTS = 14  # Twice what the slowest mode takes to shrink a thousandfold.
_CROSSINGS = 10  # Saturation makes the way in slower than the poles say.


@dataclass(frozen=True)
class TimeScales:
    """`fine` is an accurate step and `coarse` the longest safe one. In discrete time the unit is a step."""

    fine: float
    coarse: float
    horizon: float


def time_scales(system: System, controller: Node | None) -> TimeScales:
    """Without a controller, a plant's inputs rest at their equilibrium values."""
    x, n, discrete = system.x, len(system.states), system.time.discrete
    if controller is None and system.inputs:
        controller = graph.constant(system.equilibrium_input)
    loop = system.nominal(system.closed_loop(controller))
    slopes = graph.jacobian(loop, x)
    found = find_equilibria(system, loop, slopes, system.equilibrium_state[None])
    rest = found[0].state if found else system.equilibrium_state
    poles = _eigenvalues(Function([x], [slopes])(rest[None]), n).ravel()
    if discrete:
        poles = np.log(np.where(np.abs(poles) < 1e-3, 1e-3, poles))

    # With the input held, only the plant's own poles decide whether a step is stable.
    held = graph.jacobian(system.nominal(system.evolution), x)
    if controller:
        (held,) = graph.substitute([held], {system.u: system.clip(controller)})
    states = in_box(system.box, _SAMPLES, np.random.default_rng(0))
    samples = Function([x], [loop - x if discrete else loop, held])(states)
    speeds = np.median(np.nan_to_num(np.abs(samples[:, :n])), axis=0) * 2 / np.ptp(system.box, axis=1)
    stiffness = float(np.abs(_eigenvalues(samples[:, n:], n)).max(initial=0))

    sizes = np.abs(poles)
    fastest = float(max(sizes.max(initial=0), stiffness / 10)) or float(speeds.max()) or 1.0
    # A mode that does not decay has no settling time; its size then gives the scale.
    rates = np.where(poles.real < -1e-6 * sizes, -poles.real, sizes)
    slowest = float(rates[rates > 1e-9 * fastest].min(initial=fastest))
    crossing = 1 / speeds[speeds > 1e-9 * fastest].min(initial=np.inf)
    horizon = _TIME_CONSTANTS / slowest + _CROSSINGS * float(crossing)
    return TimeScales(0.05 / fastest, min(0.5 / fastest, 1.5 / (stiffness or fastest)), horizon)


def _eigenvalues(rows: Array, n: int) -> np.ndarray:
    """Of each row that is finite, read as a matrix."""
    return np.linalg.eigvals(rows[np.isfinite(rows).all(axis=1)].reshape(-1, n, n)).astype(complex)
