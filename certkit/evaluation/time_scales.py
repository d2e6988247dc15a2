"""How short a step and how long an episode a closed loop needs, from its poles and its box."""

from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.search.equilibria import find_equilibria
from certkit.system.loop import ClosedLoop
from certkit.system.system import System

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
    x, n = system.x, len(system.states)
    if controller is None and system.inputs:
        controller = graph.constant(system.equilibrium_input)
    loop = ClosedLoop(system, controller)
    found = find_equilibria(loop, system.equilibrium_state[None])
    rest = found[0].state if found else system.equilibrium_state
    slopes = Function([x], [system.nominal(loop.jacobian)])(rest[None]).reshape(n, n)
    poles = system.time.exponents(slopes) if np.isfinite(slopes).all() else np.empty(0)

    # With the input held, only the plant's own poles decide whether a step is stable.
    held = system.under(controller, graph.jacobian(system.evolution, x))
    states = system.domain.sample(_SAMPLES, np.random.default_rng(0))
    samples = Function([x], [system.nominal(loop.drift), system.nominal(held)])(states)
    speeds = np.median(np.nan_to_num(np.abs(samples[:, :n])), axis=0) / system.domain.half_widths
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
