"""The test by which a condition is shown on a box."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certkit.checker import guesses
from certkit.checker.taylor import Enclosure, Polynomials
from certkit.checker.theorem import Condition
from certkit.graph.node import Array

Mask = NDArray[np.bool_]


class Finding(NamedTuple):
    """The boxes that are `shown`. The rest is for guesses: the polynomials, and the limits' multipliers."""

    shown: Mask
    goal: Polynomials
    limits: Polynomials
    multipliers: Array


def limits_of(condition: Condition, enclosure: Enclosure) -> Polynomials:
    """The entries of `where`. One tells nothing unless all the nodes before it are defined."""
    each = [enclosure.polynomials(node) for node in condition.where]
    terms, margins = (np.concatenate(parts, axis=-2) for parts in zip(*each, strict=True))
    defined = np.logical_and.accumulate(margins < math.inf)
    return Polynomials(terms, np.where(defined, margins, enclosure.schedule.arithmetic.exact(math.nan)))


def lie_outside(limits: Polynomials, n: int) -> Mask:
    return np.logical_or.reduce(Polynomials(-limits.terms, limits.margin).upper_bound(n) < 0)


def examine(condition: Condition, enclosure: Enclosure) -> Finding:
    n, goal = enclosure.schedule.dimension, enclosure.polynomials(condition.goal)
    limits = limits_of(condition, enclosure)
    shown = lie_outside(limits, n) | ((goal.upper_bound(n) < 0) & (limits.margin < math.inf))[-1]
    # Where limit <= 0, goal <= goal - m limit for any m >= 0.
    rest = np.flatnonzero(~shown & (limits.margin[-1] < math.inf))
    which, places = np.nonzero(~(Polynomials(*(part[..., rest] for part in limits)).upper_bound(n) < 0))
    boxes, multipliers = rest[places], np.zeros(limits.margin.shape)
    goals, active = (
        Polynomials(*(part[..., k, boxes] for part in p)) for p, k in ((goal, 0), (limits, which))
    )
    multipliers[which, boxes] = guesses.multipliers(goals, active, n)
    m = np.abs(enclosure.schedule.arithmetic.exact(multipliers[which, boxes]))
    combined = Polynomials(goals.terms - m * active.terms, goals.margin + m * active.margin)
    # A multiple may overflow, though its margin does not.
    bound = combined.upper_bound(n)
    shown[boxes[(bound < 0) & (bound > -math.inf)]] = True
    return Finding(shown, goal, limits, multipliers)
