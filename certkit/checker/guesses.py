"""Floating-point guesses: a multiplier, a variable to cut, a point to try. No acceptance relies on them."""

from __future__ import annotations

import numpy as np

from certkit.checker.balls import Balls
from certkit.checker.functions import Ball
from certkit.checker.taylor import Basis, Enclosure
from certkit.graph.node import Array, Node


def multiplier(goal: Balls, limit: Balls, limit_deviation: Ball) -> float:
    """The m >= 0, among those that cancel a term, that makes the bound on goal - m limit least."""
    g, s = goal.astype(float), limit.astype(float)
    ratios = g[1:] / s[1:]
    m = np.append(ratios[np.isfinite(ratios) & (ratios > 0)], 0.0)
    bounds = m * (float(limit_deviation) - s[0]) + np.abs(g[1:] - m[:, None] * s[1:]).sum(1)
    return float(m[np.argmin(bounds)])


def blame_by_variable(enclosure: Enclosure, terms: Balls, parts: list[tuple[Node, float]]) -> Array:
    """Roughly how much each variable's width adds to a bound."""
    program, sizes = enclosure.program, np.abs(terms.astype(float))
    n = program.dimension
    blame = sizes[1 : n + 1] + 2 * sizes[n + 1 : 2 * n + 1]
    for variables in (program.first, program.second):
        np.add.at(blame, variables - 1, sizes[2 * n + 1 :])
    for scalar, weight in parts:
        for node, share in (each for each in enclosure.shares(scalar) if each[0].args):
            slopes = sum(np.abs(enclosure.known(arg).terms[1 : n + 1].astype(float)) for arg in node.args)
            blame += 3 * weight * np.nan_to_num(slopes / np.sum(slopes, 0)) @ share.astype(float)
    return blame


def likely_violation(program: Basis, goal: Balls, limits: list[Balls], room: Array) -> Array | None:
    """A t, between the rows of `room`, at which the goal's polynomial is positive and the limits' are not.

    It looks around the box too: a depth-first search nears a violation from the side where there is none.
    """
    polynomials = np.array([goal, *(-limit for limit in limits)]).astype(float)
    best, steps = (
        np.zeros(program.dimension),
        np.random.default_rng(0).uniform(-1, 1, (96, program.dimension)),
    )
    steps[0] = 0
    for stride in (1, 8, 3, 1, 0.3, 0.1):
        t = np.clip(best + stride * steps, *room)
        products = t[:, program.first - 1] * t[:, program.second - 1]
        terms = np.column_stack([np.ones(len(t)), t, 2 * t * t - 1, products])
        margins = (terms @ polynomials.T / np.abs(polynomials).sum(1)).min(1)
        best = t[np.argmax(margins)]
        if margins.max() > 0:
            return best
    return None
