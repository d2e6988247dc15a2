"""Floating-point guesses: a multiplier, a variable to cut, a point to try. No acceptance relies on them."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certkit.checker.arithmetic import TINY
from certkit.checker.taylor import Enclosure, Polynomials
from certkit.graph.node import Array, Node

_TRIALS = 48
_LAST_RESORT, _FAIR_RATIO = 0.01, 256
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
    margins = np.concatenate([limits.margin, goal.margin])
    errors *= np.minimum(1, margins / (errors.sum(0) + TINY))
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
    """A node's share of the deviation is due to its arguments' slopes, and to their deviations in turn."""
    schedule, shares = enclosure.schedule, enclosure.shares[output]
    blame = schedule.arithmetic.zeros((schedule.dimension, output.size, len(boxes)))
    weights = {output: schedule.arithmetic.zeros((output.size, output.size, len(boxes)))}

    def chosen(numbers: Any) -> Any:
        return numbers[..., boxes] if np.ndim(numbers) and numbers.shape[-1] > 1 else numbers

    for node in reversed(schedule.order) if shares else ():
        if (weight := weights.pop(node, None)) is None or node.is_constant or not node.args:
            continue
        terms = [] if node in enclosure.slopes else [*enclosure.backward(node, weight, absolute=True)]
        terms += (
            (arg, weight * abs(chosen(k)))
            for arg, k in zip(node.args, enclosure.slopes.get(node, ()), strict=False)
        )
        if node in shares:
            amount = chosen(shares[node]) + weight * chosen(enclosure.errors[node])
            sizes = [[*map(chosen, each)] for each in enclosure.arguments[node]]
            # An error is of first order in each factor's slopes, and in the other's rest.
            (_, a_linear, a_rest), (_, b_linear, b_rest) = sizes[0], sizes[-1]
            amount = amount / ((a_linear + a_rest) * b_rest + a_rest * b_linear + TINY)
            for arg, (slopes, linear, rest), (_, wide, other) in zip(
                node.args, sizes, sizes[::-1], strict=True
            ):
                if slopes is not None:
                    rate = amount * (other + rest * wide / (linear + rest + TINY))
                    blame += (abs(slopes)[:, None] * rate).sum(2)
                terms.append((arg, amount * (wide + other)))
        for arg, term in terms:
            weights[arg] = weights[arg] + term if arg in weights else term
    return np.asarray(blame, float)


def blame_of_sets(terms: Any, n: int) -> Array:
    """Each variable's share in polynomials that are indexed [term, state, set]."""
    sizes = np.abs(np.asarray(terms[1:], float))
    shares = np.nan_to_num(sizes / (sizes.sum(0) + TINY)).sum(1)
    shares[:n] *= _SLOPE_WEIGHT
    return np.tensordot(_involved(n).T, shares, 1)


def sides_to_cut(blame: Array, shares: Array, is_turn: NDArray[np.bool]) -> NDArray[np.intp]:
    """The most blamed; or the widest for its share of the whole, if there is no blame or that one starves."""
    blame = np.where(np.isfinite(blame).all(0) & (shares > 0), blame, 0)
    shares = np.where((blame > 0) | ~blame.any(0), shares, 0)
    best = blame.argmax(0)
    starves = is_turn & (shares.max(0) > _FAIR_RATIO * shares[best, np.arange(len(best))])
    return np.where(starves | ~blame.any(0), shares.argmax(0), best)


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
