"""Floating-point guesses: a multiplier, a variable to cut, a point to try. No acceptance relies on them."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from certkit.checker.taylor import Enclosure, Polynomials
from certkit.graph.node import Array, Node

_TRIALS = 48
_LAST_RESORT = 0.01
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


def blame_by_variable(
    enclosure: Enclosure, boxes: Any, goal: Polynomials, limits: Polynomials, multipliers: Array
) -> Array:
    """Each way to discharge a box blames the variables that loosen its bound, the more the closer it came."""
    n, outputs = enclosure.schedule.dimension, enclosure.schedule.outputs
    errors = np.concatenate([_errors_by_variable(enclosure, each, boxes) for each in outputs], axis=1)
    # The last way is the goal alone. Before it come the goal less each limit, and each limit alone.
    ways = Polynomials(
        np.concatenate([-limits.terms, goal.terms - multipliers * limits.terms, goal.terms], axis=1),
        np.concatenate([limits.margin, goal.margin + multipliers * limits.margin, goal.margin]),
    )
    own, of_goal = errors[:, :-1], errors[:, -1:]
    errors = np.concatenate([own, of_goal + multipliers * own, of_goal], axis=1)
    sizes = np.abs(ways.terms[1:])
    sizes[:n] *= _SLOPE_WEIGHT
    blame = np.tensordot(_involved(n).T, sizes, 1) + _ERROR_WEIGHT * errors
    centre = ways.terms[0] - ways.terms[n + 1 : 2 * n + 1].sum(0)
    closeness = np.where(centre < 0, centre / (centre - ways.upper_bound(n)), 0)
    closeness[len(multipliers) : -1] *= multipliers > 0
    closeness[-1] += _LAST_RESORT
    return np.nansum(blame * (closeness**2 / blame.sum(0)), axis=1)


def _errors_by_variable(enclosure: Enclosure, output: Node, boxes: Any) -> Array:
    """Each node's share of the deviation is split as its arguments' slopes are."""
    blame = np.zeros((enclosure.schedule.dimension, output.size, len(boxes)))
    for node, share in enclosure.shares[output]:
        slopes = sum(np.abs(np.asarray(part[..., boxes], float)) for part in enclosure.linear_parts[node])
        per_slope = np.asarray(share[..., boxes], float) / (np.sum(slopes, 0) + np.finfo(float).tiny)
        blame += np.einsum("ieb,keb->ikb", slopes, per_slope)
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
