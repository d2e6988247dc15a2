"""What must hold for a claim to be proved. docs/theorem.md shows why it is enough.

A claim is proved when `unmet_premise` finds nothing and a backend has shown every one of `queries`.
Everything else in this package only searches for a claim that passes. Levels here are those of `loop.v`.
"""

from __future__ import annotations

from functools import reduce

import numpy as np

from certkit import graph
from certkit.claim import Claim, LocalArgument
from certkit.graph import Node
from certkit.model import Model
from certkit.proof import ellipsoid
from certkit.proof.loop import Loop
from certkit.proof.target import Target, target_of
from certkit.query import Query


def queries(model: Model | Loop, claim: Claim, local: LocalArgument | None) -> list[Query]:
    loop = model if isinstance(model, Loop) else Loop(model)
    target, scale = target_of(loop, claim, local), loop.scale
    level, trap = scale.core_above(claim.level), scale.core_below(claim.trapping_level)
    found = [defined(loop, level), *boundary(loop, level), below_on_target(loop, target, trap)]
    if claim.kind == "reaches-ball":
        found += [decrease_outside(loop, target, level)]
        return [*found, image_of_target(loop, target, trap)] if loop.discrete else found
    found += [decrease_between(loop, trap, level)]
    if loop.discrete:
        found += [image_of_inner_set(loop, claim.trapping_level)]
    if claim.kind == "asymptotic" and local:
        found += [inner(loop, target, local, scale.core_above(claim.trapping_level))]
        found += contraction(loop, target, local)
    return found


def unmet_premise(loop: Loop, claim: Claim, local: LocalArgument | None) -> str | None:
    """The conditions that are not queries."""
    if not claim.trapping_level < claim.level:
        return "the level is not above V on the target"
    if claim.kind == "asymptotic":
        if local is None or not (local.radius > 0 and 0 < local.rate <= (1 if loop.discrete else np.inf)):
            return "there is no local argument"
        if not ellipsoid.is_positive_definite(local.metric):
            return "the ellipsoid's metric is not positive definite"
        distance = ellipsoid.distance_to_equilibrium(loop, claim.centre, local)
        if not distance < local.radius:
            return "the ellipsoid's centre is too far from an equilibrium"
        if claim.enclosure != ellipsoid.enclosure(claim.centre, local.metric, distance):
            return "the equilibrium's enclosure is not the one that was proved"
    if not target_of(loop, claim, local).lies_inside(loop):
        return "the target leaves the box"
    return None


def defined(loop: Loop, level: float) -> Query:
    """V is defined on D, and the loop on R. A query's goal must be defined, and this one is then -1."""
    return Query(
        "defined", loop.variables, loop.box, graph.total(0 * loop.evolution) - 1, loop.v, upper=level
    )


def decrease_outside(loop: Loop, ball: Target, level: float) -> Query:
    return Query(
        "decrease", loop.variables, loop.box, loop.v_change, loop.v, upper=level, excluded=ball.excess
    )


def decrease_between(loop: Loop, trap: float, level: float) -> Query:
    return Query("decrease", loop.variables, loop.box, loop.v_change, loop.v, lower=trap, upper=level)


def boundary(loop: Loop, level: float) -> list[Query]:
    """On R, the flow points strictly inwards across each face, or the next state is strictly inside it."""
    found = []
    for index, axis in enumerate(loop.system.states):
        motion = loop.evolution[index]
        goals = (axis.low - motion, motion - axis.high) if loop.discrete else (-motion, motion)
        for side, name in enumerate(("low", "high")):
            box = loop.box if loop.discrete else loop.face(index, side)
            found.append(
                Query(f"boundary:{index}:{name}", loop.variables, box, goals[side], loop.v, upper=level)
            )
    return found


def below_on_target(loop: Loop, target: Target, trap: float) -> Query:
    return Query("target", loop.variables, target.box, loop.v - trap, excluded=-target.excess)


def image_of_target(loop: Loop, target: Target, trap: float) -> Query:
    return Query("image", loop.variables, target.box, loop.after_step(loop.v) - trap, excluded=-target.excess)


def image_of_inner_set(loop: Loop, trapping_level: float) -> Query:
    goal = loop.after_step(loop.v) - loop.scale.core_below(trapping_level)
    return Query("image", loop.variables, loop.box, goal, loop.v, upper=loop.scale.core_above(trapping_level))


def inner(loop: Loop, target: Target, local: LocalArgument, trap: float) -> Query:
    """The polynomial B decreases on the inner set, outside the ellipsoid."""
    factors = graph.concat([(loop.x - target.centre) * local.scale, 1.0])
    degree = max(map(sum, local.exponents))
    chosen = np.array(
        [np.repeat(range(loop.n + 1), (*powers, degree - sum(powers))) for powers in local.exponents]
    )
    monomials = reduce(Node.__mul__, (graph.take(factors, column) for column in chosen.T))
    goal = loop.change(graph.matmul(local.coefficients, monomials))
    return Query("inner", loop.variables, loop.box, goal, loop.v, upper=trap, excluded=target.excess)


def contraction(loop: Loop, target: Target, local: LocalArgument) -> list[Query]:
    """On the ellipsoid, `LocalArgument`'s matrix has a negative, dominant diagonal: a query a row."""
    n, rate = loop.n, graph.constant(local.rate)
    rows = [loop.jacobian[row * n : (row + 1) * n] for row in range(n)]
    columns = [graph.constant(column) for column in np.transpose(local.basis)]
    images = [graph.concat(graph.dot(row, column) for row in rows) for column in columns]

    def product(left: Node, right: Node) -> Node:
        return graph.dot(left, graph.matmul(local.metric, right))

    def entry(i: int, j: int) -> Node:
        plain = product(columns[i], columns[j])
        if loop.discrete:
            return product(images[i], images[j]) - (1 - rate) ** 2 * plain
        return product(images[i], columns[j]) + product(images[j], columns[i]) + 2 * rate * plain

    def excess(i: int) -> Node:
        return sum((graph.absolute(entry(*sorted((i, j)))) for j in range(n) if j != i), entry(i, i))

    return [
        Query(f"contraction:{i}", loop.variables, target.box, excess(i), excluded=-target.excess)
        for i in range(n)
    ]
