"""Lower bounds on the share of the cube [-1, 1]^n on which an enclosure's polynomial is below a limit."""

import itertools
import math

import numpy as np

from certkit.graph import Array

_MOST_CORNERED = 6  # Variables. The exact share takes a term for each corner.
_LEAST_SLOPE = 0.01  # Of the steepest, so that those terms do not cancel.
_ROUNDING = 1e-13


def share_below(terms: Array, room: Array) -> Array:
    """Where the terms, laid out as in `enclosure` but for the constant one, add up to at most `room`.

    The quadratic ones count at their worst, or else on average. Along the steepest variable k, raising the
    sum by q costs a share of at most q / (2 slope), for any q that depends only on the others.
    """
    n = (math.isqrt(9 + 8 * terms.shape[-1]) - 3) // 2
    slopes, bends, twists = np.abs(terms[:, :n]), terms[:, n : 2 * n], terms[:, 2 * n :]
    worst = _linear_share(slopes, room - np.abs(terms[:, n:]).sum(axis=1))
    if n < 3:
        return worst
    k, (first, second) = slopes.argmax(axis=1)[:, None], np.tril_indices(n, -1)
    own, with_k = np.arange(n) == k, (first == k) | (second == k)
    # 2 t^2 - 1 has the mean -1/3 and the variance 16/45. The mean of q's positive part is half that of |q|.
    apart = np.sqrt(
        np.square(bends * ~own).sum(axis=1) * 16 / 45 + np.square(twists * ~with_k).sum(axis=1) / 9
    )
    lost = (apart / 2 + np.sqrt(np.square(twists * with_k).sum(axis=1) / 3)) / (2 * slopes.max(axis=1))
    room = room + (bends * ~own).sum(axis=1) / 3 - np.abs(bends[own])
    return np.fmax(worst, _linear_share(slopes, room) - lost)


def _linear_share(slopes: Array, room: Array) -> Array:
    """The sum is symmetric and unimodal, its density is at most 1 / (2 max slope), and its tail is no heavier
    than that of a normal distribution by Chernoff's bound.
    """
    share = 0.5 + 0.5 * room / np.where(room > 0, slopes.sum(axis=-1), slopes.max(axis=-1))
    tail = np.exp(-1.5 / np.square(slopes / np.maximum(room, 0)[..., None]).sum(axis=-1))
    share = np.clip(np.nan_to_num(np.fmax(share, 1 - tail)), 0, 1)
    if slopes.shape[1] <= _MOST_CORNERED:
        cut = np.abs(room) < slopes.sum(axis=-1)
        share[cut] = np.fmax(share[cut], _by_corners(slopes[cut], room[cut]))
    return share


def _by_corners(slopes: Array, room: Array) -> Array:
    """By inclusion and exclusion of the simplices at the corners."""
    n, steepest = slopes.shape[1], slopes.max(axis=1)
    slopes = slopes / steepest[:, None]
    raised = np.maximum(slopes, _LEAST_SLOPE)
    room = room / steepest - (raised - slopes).sum(axis=1) - _ROUNDING
    corners = np.array([*itertools.product((-1.0, 1.0), repeat=n)])
    simplices = np.maximum(room[:, None] - raised @ corners.T, 0)
    simplices = math.prod([simplices] * n) / (math.factorial(n) * (2 * raised).prod(axis=1, keepdims=True))
    doubt = _ROUNDING * (2 * n) ** n / (math.factorial(n) * (2 * raised).prod(axis=1))
    return np.minimum(simplices @ (-corners).prod(axis=1) - doubt, 1)
