"""Checks that a plant can be held where it says, before any time is spent on training for it."""

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.system.domain import uniform
from certkit.system.newton import find_roots
from certkit.system.system import System

TOLERANCE = 1e-6  # As a share of the box: room for values that were typed with seven digits.
_STARTS, _CORNERS = 64, 8
_BALANCED = 1e-3  # Against an input's limit Newton's method is slow, so this is near enough to a rest.


def require_operating_point(system: System) -> None:
    domain, rests = system.domain, _Rests(system)
    names, declared = system.state_names + system.input_names, rests.declared
    for index, (name, value, (low, high)) in enumerate(zip(names, declared, rests.ranges, strict=True)):
        place = f"the equilibrium of {system.name!r} has {name} = {value:g}"
        if not low <= value <= high:
            raise InputError(
                f"{place}, outside its range [{low:g}, {high:g}]; give its value under [equilibrium]"
            )
        if index < domain.n and value in (low, high):
            raise InputError(
                f"{place}, on a face of the box, where no region can surround it; widen that range"
            )
    nominal = domain.with_nominal(declared[None, : domain.n])[0, domain.n :]
    nearest = rests.nearest(nominal)
    if nearest is None or np.abs((nearest - declared) / rests.widths).max() > TOLERANCE / 2:
        rates = rests.drift(np.append(declared, nominal)[None])[0]
        worst = int(np.argmax(np.nan_to_num(np.abs(rates) / domain.widths, nan=np.inf)))
        problem = (
            f"the declared equilibrium of {system.name!r} is not one: "
            f"{names[worst]} changes by {rates[worst]:.4g} {system.time.unit} there"
        )
        if nearest is None:
            raise InputError(f"{problem}, and none was found in the box; check the dynamics and the ranges")
        nearest[np.abs(nearest) < 1e-12 * rests.widths] = 0
        values = ", ".join(f"{name} = {value:.10g}" for name, value in zip(names, nearest, strict=True))
        raise InputError(f"{problem}; the nearest true one is {values}; put that under [equilibrium]")
    corners = domain.with_uncertainty(
        np.tile(declared[: domain.n], (4 * _CORNERS, 1)), np.random.default_rng(0)
    )
    for corner in np.unique(corners[:, domain.n :], axis=0) if domain.uncertain else ():
        if rests.nearest(corner, tolerance=_BALANCED) is None:
            values = ", ".join(
                f"{axis.name} = {value:g}" for axis, value in zip(domain.uncertain, corner, strict=True)
            )
            raise InputError(
                f"no input holds {system.name!r} at rest in its box while {values}, so no region can "
                "be proved; "
                "narrow the uncertainty, or widen the inputs"
            )


class _Rests:
    """The states and inputs at which the plant rests. Its rows have those, and then the uncertain values."""

    def __init__(self, system: System) -> None:
        self.declared = np.concatenate([system.equilibrium_state, system.equilibrium_input])
        self.ranges = np.vstack([system.box, system.input_box])
        self.widths, n = np.ptp(self.ranges, axis=1), len(system.states)
        moving = graph.variable("rest", len(self.declared))
        (drift,) = graph.substitute([system.drift], {system.x: moving[:n], system.u: moving[n:]})
        variables = [moving, *system.domain.variables[1:]]
        self.drift, self._slopes = (
            Function(variables, [drift]),
            Function(variables, [graph.jacobian(drift, moving)]),
        )

    def nearest(self, uncertain: Array, **options: float) -> Array | None:
        """Newton's method with least steps, from the declared point and from others across the box."""

        def held(points: Array) -> Array:
            return np.hstack([points, np.tile(uncertain, (len(points), 1))])

        elsewhere = uniform(self.ranges, _STARTS, np.random.default_rng(0))
        for starts in (self.declared[None], elsewhere):
            points, found = find_roots(
                lambda rows: self.drift(held(rows)),
                lambda rows: self._slopes(held(rows)),
                starts,
                self.widths,
                slice(None),
                self.ranges,
                **options,
            )
            if found.any():
                return min(
                    points[found],
                    key=lambda point: float(np.linalg.norm((point - self.declared) / self.widths)),
                )
        return None
