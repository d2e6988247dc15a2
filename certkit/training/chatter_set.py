"""A set that a chattering loop cannot leave: an ellipsoid, cut down to a slab along each switching surface.

No ellipsoid may do. The loop crosses the surface by a whole step each time, but creeps along it.
"""

import numpy as np
import torch

from certkit import graph
from certkit.certificate import Certificate
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.graph.jumps import jumps_in
from certkit.search import sampling
from certkit.system.loop import ClosedLoop
from certkit.training.adam import Adam
from certkit.training.trainer import Report

_POWER = 8  # Of the distance from a surface. It makes the slab's sides steep.
# V is to fall between these levels, by this factor, and to stay below the first from within.
_TRAP, _TOP, _ENOUGH = 1.0, 1.5, 0.99
_STAGES, _STEPS, _SAMPLES, _STEP_SIZE, _SHARPNESS = 60, 50, 2000, 6e-3, 300.0
_FIRST_SIZE = 2.0  # In sizes of the chatter.
_INSIDE = 0.97  # Of the box.


def fit_chatter_set(
    loop: ClosedLoop, chatter: Array, rng: np.random.Generator, report: Report
) -> Certificate:
    """`chatter` is the matrix of an ellipsoid about the declared equilibrium, in which simulations end."""
    centre, whitening = loop.system.equilibrium_state, np.linalg.cholesky(chatter).T / _FIRST_SIZE
    tests = graph.concat(jump.args[0] for jump in jumps_in(loop.switching))
    slopes = Function(loop.variables, [graph.jacobian(tests, loop.x)])(loop.domain.with_nominal(centre[None]))
    normals = np.nan_to_num(slopes).reshape(-1, loop.n)
    normals /= np.maximum(np.linalg.norm(normals @ np.linalg.inv(whitening), axis=1, keepdims=True), 1e-300)
    shape, step = _Shape(whitening, normals, centre), Function(loop.variables, [loop.evolution])
    best, least = shape, np.inf
    for stage in range(_STAGES):
        shape, worst = shape.improved(loop, step, rng, _STEP_SIZE * (1 - stage / _STAGES))
        report(stage, _STAGES, {"growth of V": worst})
        if worst < least:
            best, least = shape, worst
        if least < _ENOUGH:
            break
    offset = loop.x - best.centre
    value = graph.total(graph.matmul(best.round, offset) ** 2) + graph.total(
        graph.matmul(best.flat, offset) ** _POWER
    )
    return Certificate(value, "slab")


class _Shape:
    """V = |round d|^2 + the sum of (flat d)^power, for the offset d from the centre."""

    def __init__(self, round: Array, flat: Array, centre: Array) -> None:
        self.round, self.flat, self.centre = round, flat, centre

    def improved(
        self, loop: ClosedLoop, step: Function, rng: np.random.Generator, step_size: float
    ) -> tuple[_Shape, float]:
        """By Adam, in coordinates in which the set is about round; and by how much V lately grew at worst."""
        whitening = np.linalg.cholesky(self.round.T @ self.round + self.flat.T @ self.flat).T
        back, ratios = np.linalg.inv(whitening), list[float]()
        first = {"round": self.round @ back, "flat": self.flat @ back, "shift": np.zeros(loop.n)}
        weights = {graph.variable(name, part.size): part.ravel() for name, part in first.items()}
        adam = Adam(weights, [[*weights]])

        def current() -> _Shape:
            round, flat, shift = (part.reshape(-1, loop.n) for part in weights.values())
            return _Shape(round @ whitening, flat @ whitening, self.centre + back @ shift[0])

        def loss(_: int) -> tuple[list[torch.Tensor], float, dict[str, torch.Tensor]]:
            round, flat, shift = (part.reshape(-1, loop.n) for part in adam.values().values())
            points = loop.domain.with_uncertainty(current().on_shells(back, rng), rng)
            states = np.stack([points[:, : loop.n], np.nan_to_num(step(points))])
            offsets = torch.tensor(loop.domain.difference(states, self.centre) @ whitening.T) - shift
            before, after = ((offsets @ round.T) ** 2).sum(2) + ((offsets @ flat.T) ** _POWER).sum(2)
            beyond = np.abs(states[1] - loop.domain.middle) > _INSIDE * np.ptp(loop.domain.limits, axis=1) / 2
            ratio = torch.where(torch.tensor(beyond).any(1), _TOP / before, after / before.clamp(min=_TRAP))
            ratios.append(float(ratio.detach().max()))
            return [torch.logsumexp(_SHARPNESS * ratio, 0) / _SHARPNESS], step_size, {}

        adam.descend(loss, _STEPS, lambda *_: None)
        return current(), max(ratios[-_STEPS // 5 :])

    def on_shells(self, back: Array, rng: np.random.Generator) -> Array:
        """States where V is from just below the trap to the top. Half are near a switching surface."""
        directions = sampling.on_sphere(len(back), _SAMPLES, rng)
        normals = (self.flat @ back)[rng.integers(len(self.flat), size=_SAMPLES)]
        across = (directions * normals).sum(axis=1) / np.maximum((normals**2).sum(axis=1), 1e-300)
        directions -= normals * (across * rng.uniform(-0.7, 1, _SAMPLES).clip(0) ** 0.1)[:, None]
        directions = directions @ back.T
        squares, powers = (
            ((directions @ self.round.T) ** 2).sum(axis=1),
            ((directions @ self.flat.T) ** _POWER).sum(axis=1),
        )
        levels = rng.uniform(0.9 * _TRAP, _TOP, _SAMPLES)
        radii = np.sqrt(levels / squares)
        for _ in range(30):  # Newton's method, from above.
            values, slopes = (
                squares * radii**2 + powers * radii**_POWER,
                2 * squares * radii + _POWER * powers * radii ** (_POWER - 1),
            )
            radii -= (values - levels) / slopes
        return self.centre + radii[:, None] * directions
