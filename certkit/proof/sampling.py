"""Seeded samples of boxes and of sublevel sets."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from certkit.graph import Array
from certkit.query import Box

_MOST_SPREADS = 20


def sample_count(box: Box) -> int:
    """Enough to find most violations, and little beside the cost of a proof in as many variables."""
    return 512 * 3 ** min(max(int((box.inner[:, 0] < box.inner[:, 1]).sum()) - 1, 0), 4)


def uniform(box: Box, count: int, rng: np.random.Generator) -> Array:
    low, high = box.outer.T
    return low + (high - low) * rng.random((count, len(low)))


def with_uncertainty(states: Array, box: Box, rng: np.random.Generator) -> Array:
    """The states with uncertain values appended, most of them at their ends, where the worst cases are."""
    low, high = box.inner[states.shape[1] :].T
    shares = np.clip(rng.uniform(-2, 3, (len(states), len(low))), 0, 1)
    return np.hstack([states, np.clip(low + (high - low) * shares, low, high)])


def at_all_scales(centre: Array, box: Box, count: int, rng: np.random.Generator) -> Array:
    """Points in the box, pulled towards the state `centre` by factors from 1 to 10,000."""
    states = uniform(box, count, rng)[:, : len(centre)]
    pulled = centre + (states - centre) * 1e-4 ** (rng.random((count, 1)) ** 2)
    return with_uncertainty(pulled, box, rng)


def spread_over(
    contains: Callable[[Array], NDArray[np.bool_]],
    points: Array,
    n: int,
    box: Box,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Points that fill a set, however thin, grown from those of `points` in it. The last spread widest."""
    found, size = [points[contains(points)]], -np.inf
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
        fresh = with_uncertainty(np.clip(centre + steps, *box.inner[:n].T), box, rng)
        found.append(fresh[contains(fresh)])
    return np.vstack(found)
