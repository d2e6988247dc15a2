"""Floating-point guesses: a multiplier, a variable to cut, a point to try. No acceptance relies on them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from certkit.checker.taylor import Enclosure, Polynomials
from certkit.graph.node import Array, Node

_TRIALS = 48
_REFINEMENTS = (1.4, 1.18, 1.08)
# Halving a side shrinks an error of third order far more than it does a slope.
_ERROR_WEIGHT, _SLOPE_WEIGHT = 3.0, 0.3


def in_doubles(polynomials: Polynomials, boxes: Any = slice(None)) -> Polynomials:
    return Polynomials(*(np.asarray(part[..., boxes], float) for part in polynomials))


def multipliers(goal: Polynomials, limit: Polynomials, n: int) -> Array:
    """For each box, an m >= 0 that makes the bound on goal - m limit small. Each trial cancels a slope."""
    (g, _), (s, margin) = in_doubles(goal), in_doubles(limit)

    def best_of(m: Array) -> Array:
        bounds = Polynomials(g[:, None] - m * s[:, None], m * margin).upper_bound(n)
        return m[np.argmin(np.nan_to_num(bounds, nan=np.inf), axis=0), np.arange(m.shape[1])]

    return best_of(np.nan_to_num(np.maximum(g[1 : n + 1] / s[1 : n + 1], 0), posinf=0))


@cache
def _involved(n: int) -> Array:
    """A row for each term but the constant one, with its degree in each variable."""
    unit, (first, second) = np.eye(n), np.tril_indices(n, -1)
    return np.vstack([unit, 2 * unit, unit[first] + unit[second]])


def blame_by_variable(enclosure: Enclosure, outputs: Sequence[tuple[Node, Array]], terms: Array, boxes: Any) -> Array:
    """Roughly how much each variable's width adds to the bound on a weighted sum, which has these `terms`."""
    n = enclosure.schedule.dimension
    sizes = np.abs(terms[1:])
    sizes[:n] *= _SLOPE_WEIGHT
    blame = _involved(n).T @ sizes
    for output, weight in outputs:
        for node, share in enclosure.shares(output) if weight.any() else ():
            if parts := enclosure.linear_parts.get(node):
                slopes = sum(np.abs(np.asarray(part[..., boxes], float)) for part in parts)
                per_slope = np.asarray(share[:, boxes], float) / (np.sum(slopes, 0) + np.finfo(float).tiny)
                blame += (slopes * per_slope).sum(1) * (_ERROR_WEIGHT * weight)
    return blame


@cache
def _trials(n: int) -> tuple[Array, Array]:
    """Points t, the middle first and half of them corners, and the terms' values at each."""
    t = np.random.default_rng(0).uniform(-1, 1, (_TRIALS, n))
    t[0], t[_TRIALS // 2 :] = 0, np.sign(t[_TRIALS // 2 :])
    first, second = np.tril_indices(n, -1)
    return t, np.column_stack([np.ones(_TRIALS), t, 2 * t * t - 1, t[:, first] * t[:, second]])


def likely_violation(goal: Array, limits: Array, n: int) -> tuple[Array, Array]:
    """For each box, the t that comes nearest to a positive goal and negative limits, and by what share."""
    t, terms = _trials(n)
    wanted = np.concatenate([goal, -limits], axis=1)
    shares = np.tensordot(terms, wanted / (np.abs(wanted).sum(0) + np.finfo(float).tiny), 1).min(1)
    shares = np.nan_to_num(shares, nan=-1)
    return t[shares.argmax(0)].T, shares.max(0)
