"""Samples of states and of uncertain values, and the conditions as graphs that can be evaluated on them."""

from __future__ import annotations

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.system.system import System, rounded_ranges


def half_widths(box: Array) -> Array:
    return (box[:, 1] - box[:, 0]) / 2


def motion(system: System, evolution: Node) -> Node:
    """What vanishes at an equilibrium: the derivative, or the change over one step."""
    return evolution - system.x if system.time.discrete else evolution


def value_change(system: System, value: Node, evolution: Node) -> Node:
    """V's derivative along the flow, or its change over one step."""
    if system.time.discrete:
        return graph.substitute([value], {system.x: evolution})[0] - value
    return graph.dot(graph.gradient(value, system.x), evolution)


def point_variables(system: System) -> list[Node]:
    """The variables of a closed loop. A *point* is a row with a value for each entry of these."""
    return [system.x, system.w] if system.uncertain else [system.x]


def with_uncertainty(system: System, states: Array, rng: np.random.Generator) -> Array:
    """Points: each state beside uncertain values, mostly at the ends of their ranges, where the worst lie."""
    low, high = rounded_ranges(system.uncertain).T
    shares = np.clip(rng.uniform(-4, 5, (len(states), len(low))), 0, 1)
    return np.hstack([states, low + shares * (high - low)])


def in_box(box: Array, count: int, rng: np.random.Generator) -> Array:
    return rng.uniform(box[:, 0], box[:, 1], (count, len(box)))


def on_faces(box: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """States on the faces of the box, and the outward normal of the face that each is on."""
    states, normals = in_box(box, count, rng), np.zeros((count, len(box)))
    rows, axes, sides = np.arange(count), rng.integers(len(box), size=count), rng.integers(2, size=count)
    states[rows, axes] = box[axes, sides]
    normals[rows, axes] = 2.0 * sides - 1
    return states, normals


def on_sphere(size: int, count: int, rng: np.random.Generator) -> Array:
    directions = rng.standard_normal((count, size))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def in_ball(size: int, count: int, rng: np.random.Generator) -> Array:
    return on_sphere(size, count, rng) * rng.random((count, 1)) ** (1 / size)


def from_ball(points: Array, matrix: Array) -> Array:
    """Maps the unit ball onto the ellipsoid d' matrix d <= 1."""
    return points @ np.linalg.inv(np.linalg.cholesky(matrix))
