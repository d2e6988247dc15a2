"""Where a certificate is trained: points across the box and its faces, and the hard ones among them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from certkit.graph import Array
from certkit.system.system import System
from certkit.training import sampling
from certkit.training.blending import Blend

_MOST_BOOST = 3000.0


class PointSource:
    """Draws points, which are rows of a state and any uncertain values, with nu above `innermost`."""

    def __init__(self, system: System, blend: Blend, innermost: float) -> None:
        self.system, self.blend, self.innermost = system, blend, innermost
        self.n, self.width = len(system.states), len(system.states) + len(system.uncertain)
        self._radii = np.sqrt(blend.level / np.diag(blend.matrix))

    def fill(self, count: int, rng: np.random.Generator) -> Array:
        """States where the region may lie: all of the box, unless a subclass knows better."""
        return sampling.in_box(self.system.box, count, rng)

    def spread(self, count: int, rng: np.random.Generator) -> Array:
        """Three quarters come from `fill`. The rest cover every scale from the local set outward."""
        blend, box, rays = self.blend, self.system.box, count // 4
        directions = sampling.from_ball(sampling.on_sphere(self.n, rays, rng), blend.matrix / blend.level)
        least = np.sqrt(self.innermost)
        radii = least * (self.room(directions) / least) ** np.sqrt(rng.random(rays))
        states = np.vstack([self.fill(count - rays, rng), blend.centre + radii[:, None] * directions])
        points = sampling.with_uncertainty(self.system, states.clip(*box.T), rng)
        return points[self.usable(points)]

    def room(self, directions: Array) -> Array:
        """How many times each direction fits between the centre and the end of the samples."""
        low, high = self.system.box.T
        return ((np.where(directions > 0, high, low) - self.blend.centre) / directions).min(axis=1)

    def faces(self, count: int, rng: np.random.Generator) -> Array:
        """Points beside the outward normal of a face: on it, or in discrete time at any depth behind it."""
        states, normals = sampling.on_faces(self.system.box, count, rng)
        if self.system.time.discrete:
            states -= normals * np.ptp(self.system.box, axis=1) * rng.random((count, 1)) ** 6
        return np.hstack([sampling.with_uncertainty(self.system, states, rng), normals])

    def neighbours(self, rows: Array, rng: np.random.Generator) -> Array:
        """A row close to each row. One that is on a face stays on it."""
        states, normals = rows[:, : self.n], rows[:, self.width :]
        steps = self.moves(states, rng) * 0.1 * 0.01 ** rng.random((len(rows), 1))
        if normals.shape[1] and not self.system.time.discrete:
            steps *= normals == 0
        moved = (states + steps).clip(*self.system.box.T)
        points = sampling.with_uncertainty(self.system, moved, rng)
        kept = rng.random(len(rows)) < 0.5
        points[kept, self.n :] = rows[kept, self.n : self.width]
        return np.hstack([points, normals])

    def moves(self, states: Array, rng: np.random.Generator) -> Array:
        """A random step for each state, about as long as its distance from the centre."""
        return np.hypot(self._radii, states - self.blend.centre) * rng.standard_normal(states.shape)

    def usable(self, rows: Array) -> np.ndarray:
        offsets = rows[:, : self.n] - self.blend.centre
        return ((offsets @ self.blend.matrix) * offsets).sum(axis=1) > self.innermost * self.blend.level

    def cells(self, rows: Array) -> Array:
        """A label that close rows share. Cells are finer near the centre, and coarser with more states."""
        warped = np.arcsinh((rows[:, : self.n] - self.blend.centre) / self._radii)
        return np.floor(warped * 160 / self.n**2) @ np.pi ** np.linspace(0, 3, self.n)


class HardExamples:
    """The rows at which a condition comes closest to failing, each with a boost to its importance.

    The boost grows for as long as the condition fails there. A violation caps the level however thin it is,
    so it must come to outweigh losses that are means over the box.
    """

    def __init__(self, source: PointSource, width: int, capacity: int) -> None:
        self.source, self.capacity = source, capacity
        self.rows, self.boosts = np.empty((0, width)), np.empty(0)
        self.failing = 0

    def add(self, rows: Array, boost: float) -> None:
        self.rows = np.vstack([self.rows, rows])
        self.boosts = np.append(self.boosts, np.full(len(rows), boost))

    def renew(self, score: Callable[[Array], Array], fresh: Array, rng: np.random.Generator) -> None:
        """Keeps the worst of the old rows, their neighbours and `fresh` ones, and at most one in a cell.

        `score` is positive where the condition fails.
        """
        parents = np.repeat(np.arange(len(self.rows)), np.where(self.boosts > 1.5, 8, 2))
        rows = np.vstack([self.rows, self.source.neighbours(self.rows[parents], rng), fresh])
        boosts = np.concatenate([self.boosts, self.boosts[parents], np.ones(len(fresh))])
        usable = self.source.usable(rows)
        rows, boosts = rows[usable], boosts[usable]
        scores = np.nan_to_num(score(rows), nan=-np.inf)
        order = np.argsort(-scores)
        _, first = np.unique(self.source.cells(rows[order]), return_index=True)
        chosen = order[np.sort(first)[: self.capacity]]
        self.rows, self.failing = rows[chosen], int((scores[chosen] > 0).sum())
        self.boosts = (boosts[chosen] * np.where(scores[chosen] > 0, 2.0, 0.85)).clip(1, _MOST_BOOST)
