"""Seeded samples of boxes, ellipsoids and sublevel sets."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from certkit.graph import Array
from certkit.query import Box
from certkit.system.domain import Domain

_MOST_SPREADS = 20
_MOST_WORK = 2_500_000  # With many states, samples only start a descent, and each costs their number squared.


def sample_count(box: Box) -> int:
    """Enough to find most violations, and little beside the cost of a proof in as many variables."""
    wide = max(int((box.inner[:, 0] < box.inner[:, 1]).sum()), 1)
    return max(min(512 * 3 ** min(wide - 1, 4), _MOST_WORK // wide**2), 512)


def on_sphere(size: int, count: int, rng: np.random.Generator) -> Array:
    directions = rng.standard_normal((count, size))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def in_ball(size: int, count: int, rng: np.random.Generator) -> Array:
    return on_sphere(size, count, rng) * rng.random((count, 1)) ** (1 / size)


def from_ball(points: Array, matrix: Array) -> Array:
    """Maps the unit ball onto the ellipsoid d' matrix d <= 1."""
    return points @ np.linalg.inv(np.linalg.cholesky(matrix))


def at_all_scales(
    centre: Array, domain: Domain, count: int, rng: np.random.Generator, least: float = 1e-4
) -> Array:
    """Points in the box, pulled towards the state `centre` by factors from 1 to `least`."""
    pulled = centre + (domain.sample(count, rng) - centre) * least ** (rng.random((count, 1)) ** 2)
    return domain.with_uncertainty(pulled, rng, follow=True)


def spread_over(
    contains: Callable[[Array], NDArray[np.bool_]],
    points: Array,
    domain: Domain,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Points that fill a set, however thin, grown from those of `points` in it. The last spread widest."""
    found, size, n = [points[contains(points)]], -np.inf, domain.n
    for _ in range(_MOST_SPREADS):
        states = found[-1][:, :n]
        if len(states) <= 2 * n:
            break
        centre = states.mean(axis=0)
        _, lengths, axes = np.linalg.svd((states - centre) / np.sqrt(len(states)), full_matrices=False)
        size, earlier = np.log(np.maximum(lengths, 1e-300)).sum(), size
        if size < earlier + 0.1:
            break
        # Each trial strides out along one axis, since a long and thin set has room along few of them.
        strides = np.where(np.arange(count)[:, None] % n == np.arange(n), 3.0, 1.0)
        steps = (rng.standard_normal((count, n)) * strides * lengths) @ axes
        fresh = domain.with_uncertainty(centre + steps, rng)
        found.append(fresh[contains(fresh)])
    return np.vstack(found)
