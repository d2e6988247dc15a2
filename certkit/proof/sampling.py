"""Seeded samples of boxes and of sublevel sets."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from certkit.graph import Array
from certkit.query import Box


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
    """Points that fill a set, however thin, grown from those of `points` in it. States are the first n."""
    found = points[contains(points)]
    for _ in range(3 if len(found) > n else 0):
        states = found[-count:, :n]
        centre = states.mean(axis=0)
        _, sizes, axes = np.linalg.svd(states - centre, full_matrices=False)
        steps = rng.standard_normal((count, n)) * (1.3 * sizes / np.sqrt(len(states))) @ axes
        fresh = with_uncertainty(np.clip(centre + steps, *box.inner[:n].T), box, rng)
        found = np.vstack([found, fresh[contains(fresh)]])
    return found
