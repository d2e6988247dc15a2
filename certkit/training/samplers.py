"""Where a certificate is trained: across the box, around a simulated basin, or along a region as it grows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from certkit import graph
from certkit.certificate.network import Weights
from certkit.evaluation.basin import Basin
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.search import sampling
from certkit.system.loop import ClosedLoop
from certkit.training.local_set import LocalSet

_RAY_SHARE = 4  # One point in this many lies on a ray from the local set, so that every scale is covered.
_NEIGHBOUR_STEPS = (0.1, 0.001)  # The longest and shortest, as shares of the distance from the centre.
_CELLS = 160  # Along a unit of warped length, times the square of the number of states.
_BEHIND_A_FACE = 6  # The power of a uniform number that gives the depth behind a face.
_MEASURED_CELLS = 4  # Along a measured parameter.
_WALKERS, _SWEEPS = 12_000, 3
_WALKER_STEPS = (0.05, 0.5)  # As shares of the difference between two walkers.
_STRAY_STEPS = (0.02, 1.0)  # The same for samples: a few stray far out, where another piece could appear.
_WALKER_REACH = 4.0  # Of rays, in radii of the local set.


class Samples(NamedTuple):
    """Rows of states, of uncertain values, and of the outward normal of a face, or of zeros."""

    states: Array
    uncertain: Array
    normals: Array

    @property
    def points(self) -> Array:
        return np.hstack([self.states, self.uncertain])

    def take(self, chosen: np.ndarray | slice) -> Samples:
        return Samples(*(part[chosen] for part in self))

    def joined(self, *others: Samples) -> Samples:
        return Samples(*map(np.vstack, zip(self, *others, strict=True)))


class BoxSampler:
    """Draws states outside the local set's innermost part."""

    def __init__(self, loop: ClosedLoop, local: LocalSet) -> None:
        self.domain, self.blend, self._innermost = loop.domain, local.blend, local.innermost
        self._exit_depth, self._radii = (
            loop.time.exit_depth,
            np.sqrt(local.blend.level / np.diag(local.blend.matrix)),
        )

    def fill(self, count: int, rng: np.random.Generator) -> Samples:
        """Where the region may lie: all of the box, unless a subclass knows better."""
        return self.samples(self.domain.sample(count, rng), rng)

    def samples(self, states: Array, rng: np.random.Generator, *, follow: bool = False) -> Samples:
        """Rows of `states` may go on with the measured parameters."""
        domain, known = self.domain, states[:, self.domain.n :]
        states, uncertain = np.hsplit(
            domain.with_uncertainty(states[:, : domain.n], rng, follow=follow), [domain.n]
        )
        if known.size:
            uncertain[:, domain.measured] = np.clip(known, *domain.uncertain_ranges[domain.measured].T)
        return Samples(states, uncertain, np.zeros_like(states))

    def spread(self, count: int, rng: np.random.Generator) -> Samples:
        blend, rays, least = self.blend, count // _RAY_SHARE, np.sqrt(self._innermost)
        directions = sampling.from_ball(
            sampling.on_sphere(self.domain.n, rays, rng), blend.matrix / blend.level
        )
        radii = least * (self._room(directions) / least) ** np.sqrt(rng.random(rays))
        near = self.samples(blend.centre + radii[:, None] * directions, rng, follow=True)
        samples = self.fill(count - rays, rng).joined(near)
        return samples.take(self.usable(samples))

    def faces(self, count: int, rng: np.random.Generator) -> Samples:
        """On a face, or as far behind it as the loop can leave from: mostly close."""
        states, normals = self.domain.sample_faces(count, rng)
        depths = self._exit_depth * self.domain.widths * rng.random((count, 1)) ** _BEHIND_A_FACE
        return self.samples(states - normals * depths, rng)._replace(normals=normals)

    def neighbours(self, samples: Samples, rng: np.random.Generator) -> Samples:
        """A row close to each row. One that must be on a face stays on it."""
        count, (longest, shortest) = len(samples.states), _NEIGHBOUR_STEPS
        steps = (
            self._moves(self._offsets(samples), rng)
            * longest
            * (shortest / longest) ** rng.random((count, 1))
        )
        steps *= (samples.normals == 0) | (self._exit_depth > 0)
        drawn = self.samples(samples.states, rng).uncertain
        uncertain = np.where(rng.random((count, 1)) < 0.5, samples.uncertain, drawn)
        measured = self.domain.measured  # V reads these, so that a neighbour's are close.
        if measured:
            shares = rng.random((count, 1)) ** 3
            uncertain[:, measured] = (samples.uncertain + shares * (drawn - samples.uncertain))[:, measured]
        moved = self.domain.shifts(uncertain) - self.domain.shifts(samples.uncertain)
        steps += moved * ((samples.normals == 0) | (self._exit_depth > 0))
        return Samples(self.domain.clip(samples.states + steps), uncertain, samples.normals)

    def uphill(self, samples: Samples, slopes: Array, metric: Array) -> Array:
        """For each row, the steepest step that is about as long as its distance from the centre."""
        offsets = self._offsets(samples)
        spread, held = np.linalg.inv(metric), (samples.normals != 0) & (self._exit_depth == 0)
        steps, across = slopes @ spread, held @ spread
        steps -= across * ((steps * held).sum(axis=1) / ((across * held).sum(axis=1) + 1e-300))[:, None]
        steps[held] = 0.0
        lengths = [(each @ metric * each).sum(axis=1, keepdims=True) for each in (offsets, steps)]
        return steps * np.sqrt(lengths[0] / (lengths[1] + 1e-300))

    @property
    def metric(self) -> Array:
        return self.blend.matrix

    def usable(self, samples: Samples) -> np.ndarray:
        offsets = self._offsets(samples)
        return ((offsets @ self.blend.matrix) * offsets).sum(axis=1) > self._innermost * self.blend.level

    def cells(self, samples: Samples) -> Array:
        """A label that close rows share. Cells are finer near the centre, and coarser with more states."""
        warped, n = np.arcsinh(self._offsets(samples) / self._radii), self.domain.n
        known = (samples.uncertain / np.ptp(self.domain.uncertain_ranges, axis=1))[:, self.domain.measured]
        places = np.hstack([warped * _CELLS / n**2, known * _MEASURED_CELLS])
        return np.floor(places) @ np.pi ** np.linspace(0, 3, places.shape[1])

    def state(self) -> dict[str, Array]:
        return {}

    def restore(self, state: Mapping[str, Array]) -> None:
        pass

    def _offsets(self, samples: Samples) -> Array:
        return self.domain.offsets(samples.points, self.blend.centre)

    def _room(self, directions: Array) -> Array:
        """How many times each direction fits between the centre and the end of the samples."""
        low, high = self.domain.ranges.T
        return ((np.where(directions > 0, high, low) - self.blend.centre) / directions).min(axis=1)

    def _moves(self, offsets: Array, rng: np.random.Generator) -> Array:
        """A random step for each state, about as long as its distance from the centre."""
        return np.hypot(self._radii, offsets) * rng.standard_normal(offsets.shape)


class BasinSampler(BoxSampler):
    def __init__(self, loop: ClosedLoop, local: LocalSet, basin: Basin) -> None:
        super().__init__(loop, local)
        self._basin = basin

    def fill(self, count: int, rng: np.random.Generator) -> Samples:
        return self.samples(self._basin.around(count, rng), rng)

    def faces(self, count: int, rng: np.random.Generator) -> Samples:
        """Half of them are moved along their face, to beside the basin."""
        samples, half = super().faces(count, rng), count // 2
        samples.states[:half] = np.where(
            samples.normals[:half] != 0, samples.states[:half], self.fill(half, rng).states
        )
        return samples


class RegionSampler(BoxSampler):
    """Walkers that fill the set where `value` is below `top`, for too many states to cover the box.

    They move by their own differences, so the set's shape costs nothing. Each is a row of all that V reads.
    """

    def __init__(self, loop: ClosedLoop, local: LocalSet, value: Node, weights: Weights, top: float) -> None:
        super().__init__(loop, local)
        self._weights, self._top = weights, top
        self._reads = [node for node in graph.topological([value]) if node in weights]
        whole, outputs = loop.domain.of_model_input([value])
        self._value = Function([whole], outputs, {node: weights[node] for node in self._reads})
        rng = np.random.default_rng(0)
        offsets = sampling.from_ball(sampling.in_ball(loop.n, _WALKERS, rng), local.largest)
        points = self.domain.with_uncertainty(self.blend.centre + offsets, rng, follow=True)
        self.walkers = points[:, self.domain.model_columns]

    @property
    def log_volume(self) -> float:
        """Up to a constant, and as if the region were an ellipsoid."""
        return float(np.linalg.slogdet(np.atleast_2d(np.cov(self.walkers.T)))[1] / 2)

    def walk(self, rng: np.random.Generator) -> Array:
        """Spreads the walkers evenly again, and returns V at each."""
        self._value.update({node: self._weights[node] for node in self._reads})
        values = self._value(self.walkers)[:, 0]
        lost = ~(values <= max(self._top, np.nanquantile(values, 0.1)))
        donors = rng.choice(np.flatnonzero(~lost), lost.sum())
        self.walkers[lost], values[lost] = self.walkers[donors], values[donors]
        for _ in range(_SWEEPS):
            trials = self.walkers + self._differences(_WALKERS, rng) * rng.uniform(
                *_WALKER_STEPS, (_WALKERS, 1)
            )
            # Each keeps its parameters, or they would all gather where the region is largest.
            trials[:, self.domain.n :] = self.walkers[:, self.domain.n :]
            found = self._value(trials)[:, 0]
            moved = (found <= np.maximum(self._top, values)) & self.domain.contains(
                trials[:, : self.domain.n]
            )
            self.walkers[moved], values[moved] = trials[moved], found[moved]
        return values

    def fill(self, count: int, rng: np.random.Generator) -> Samples:
        return self.samples(self._beside_walkers(count, rng), rng)

    def _beside_walkers(self, count: int, rng: np.random.Generator) -> Array:
        reach = _STRAY_STEPS[0] * (_STRAY_STEPS[1] / _STRAY_STEPS[0]) ** rng.random((count, 1)) ** 3
        return self.walkers[rng.integers(_WALKERS, size=count)] + reach * self._differences(count, rng)

    def faces(self, count: int, rng: np.random.Generator) -> Samples:
        """Walkers, moved along the region to a face that is near them, or to just behind it."""
        box, rows, n = self.domain.ranges, np.arange(count), self.domain.n
        states, known = np.hsplit(self._beside_walkers(count, rng), [n])
        covariance = np.atleast_2d(np.cov(self.walkers[:, :n].T))
        gaps = np.abs(self.domain.limits - states[..., None]) / np.sqrt(np.diag(covariance))[:, None]
        axes, sides = np.divmod((gaps + rng.gumbel(size=gaps.shape)).reshape(count, -1).argmin(axis=1), 2)
        shares = 1 - self._exit_depth * rng.random(count) ** _BEHIND_A_FACE
        moves = shares * (box[axes, sides] - states[rows, axes])
        ends = np.where(shares < 1, states[rows, axes] + moves, box[axes, sides])
        states += (moves / covariance[axes, axes])[:, None] * covariance[axes]
        states[rows, axes] = ends
        normals = np.eye(n)[axes] * (2 * sides - 1)[:, None]
        return self.samples(np.hstack([states, known]), rng)._replace(normals=normals)

    def state(self) -> dict[str, Array]:
        return {"walkers": self.walkers}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.walkers = state["walkers"]

    @property
    def metric(self) -> Array:
        return np.linalg.inv(np.atleast_2d(np.cov(self.walkers[:, : self.domain.n].T)))

    def _room(self, directions: Array) -> Array:
        return np.minimum(super()._room(directions), _WALKER_REACH)

    def _moves(self, offsets: Array, rng: np.random.Generator) -> Array:
        n = self.domain.n
        distance = np.abs(offsets / self.walkers[:, :n].std(axis=0)).max(axis=1, keepdims=True)
        return self._differences(len(offsets), rng)[:, :n] * np.minimum(distance, 1.0) * 2

    def _differences(self, count: int, rng: np.random.Generator) -> Array:
        first, second = self.walkers[rng.integers(_WALKERS, size=(2, count))]
        return first - second
