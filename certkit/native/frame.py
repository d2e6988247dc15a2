"""Oblique coordinates for a query, in which its boxes can be far fewer.

A saturating controller switches on a thin slab, and a region is often a thin ellipsoid. Boxes along the
states' axes must be as small as those are thin, in every direction. Boxes along their axes need not be.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from certkit import graph
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.query import Box, Frame, Query, StandIn

_PADDING = 1 + 2.0**-30
_MOST_SAMPLED_ENTRIES = 2_000_000


def free_states(query: Query) -> NDArray[np.bool_]:
    """A mask of the variables that a frame mixes: states, unless the box is a face across them."""
    low, high = query.box.inner.T
    return (low < high) & (np.arange(len(low)) < query.variables[0].size)


def middle_and_half(ranges: Array) -> tuple[Array, Array]:
    """Of rows (low, high), rounded so that middle +- half covers them."""
    low, high = ranges.T
    middle = 0.5 * low + 0.5 * high
    return middle, np.maximum(high - middle, middle - low) * _PADDING


def balanced(axes: Array) -> Array:
    """A frame along these columns, in which the unit cube reaches as far in each coordinate."""
    return axes * np.abs(np.linalg.inv(axes)).sum(axis=1)


def reach_of(frame: Array) -> float:
    """A bound on every entry of y, wherever frame @ y lies in the unit cube."""
    # With S about the inverse and z = frame @ y, y = S z + (I - S frame) y.
    inverse = np.linalg.inv(frame)
    defect = np.abs(np.eye(len(frame)) - inverse @ frame) + 1e-12 * np.abs(inverse) @ np.abs(frame)
    if not defect.sum(axis=1).max() < 1e-4:
        raise np.linalg.LinAlgError("the frame is too close to singular")
    return 1.001 * float(np.abs(inverse).sum(axis=1).max())


def _middle_and_half(query: Query) -> tuple[Array, Array]:
    return middle_and_half(query.box.outer[free_states(query)])


def in_frame(query: Query, frame: Array) -> Query:
    """A query in y that implies `query`, where the free states are middle + half * (frame @ y)."""
    x, free, (middle, half) = query.variables[0], free_states(query), _middle_and_half(query)
    reach = reach_of(frame)
    outer, inner = query.box.outer.copy(), query.box.inner.copy()
    outer[free] = inner[free] = (-reach, reach)

    z = graph.matmul(frame, graph.take(x, np.flatnonzero(free)))
    places = np.where(free, x.size + np.cumsum(free) - 1, np.arange(len(free)))[: x.size]
    state = graph.take(graph.concat([x, middle + half * z]), places)
    goal, band, *excluded = graph.substitute(
        [query.goal, query.band, *filter(None, [query.excluded])], {x: state}
    )
    room = 1 - z**2
    outside = reduce(graph.minimum, [*(room[k] for k in range(room.size)), *excluded])
    bound = query.bound_on_goal
    stand_in = StandIn(goal, graph.substitute([bound], {x: state})[0]) if bound else None
    return replace(query, box=Box(outer, inner), goal=goal, band=band, excluded=outside, stand_in=stand_in)


def as_stored(query: Query, frame: Array) -> Frame:
    """The coordinates of `in_frame`, to within rounding, and scaled to run from -1 to 1."""
    middle, half = _middle_and_half(query)
    axes, matrix = np.flatnonzero(free_states(query)), half[:, None] * frame * reach_of(frame)
    return Frame(tuple(axes.tolist()), tuple(middle.tolist()), tuple(map(tuple, matrix.tolist())))


def from_frame(query: Query, frame: Array | None, points: Array) -> Array:
    """Points of the query in `frame`, as points of `query`."""
    if frame is None:
        return points
    free, (middle, half), moved = free_states(query), _middle_and_half(query), points.copy()
    moved[..., free] = middle + half * (points[..., free] @ frame.T)
    return moved


def propose(query: Query, frame: Array | None, typical: Array) -> Iterator[Array]:
    """Frames along the directions in which goal and band bend, on typical boxes of a search in `frame`."""
    free, half = free_states(query), _middle_and_half(query)[1]
    low, high = np.hsplit(typical, 2)
    # Each Hessian takes the square of the number of states in samples.
    low, high = (ends[: max(20, _MOST_SAMPLED_ENTRIES // len(free) ** 3)] for ends in (low, high))
    centres = from_frame(query, frame, 0.5 * (low + high))
    reach = np.exp(np.log((high - low)[:, free] / (half if frame is None else 1)).mean(axis=1))
    spread = np.cov((centres[:, free] / half).T)
    goal, band = (_bending(query, part, centres, 0.25 * reach) for part in (query.goal, query.band))
    for bending, metric in ((goal, spread), (goal, np.linalg.pinv(band)), (band, np.eye(len(half)))):
        sizes, axes = np.linalg.eigh(metric)
        root = axes * np.sqrt(np.maximum(sizes, 1e-8 * sizes[-1]))
        if sizes[-1] > 0:
            yield balanced(root @ np.linalg.eigh(root.T @ bending @ root)[1])


def _bending(query: Query, function: Node, centres: Array, steps: Array) -> Array:
    """The mean of the Hessians' absolute values, each scaled to unit trace, in units of the box."""
    free, values = free_states(query), Function(query.variables, [function])
    moves = np.eye(len(free))[free] * _middle_and_half(query)[1][:, None]
    hessians = np.zeros((len(centres), len(moves), len(moves)))
    for first, second in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        points = centres[:, None, None] + steps[:, None, None, None] * (
            first * moves[:, None] + second * moves
        )
        hessians += first * second * values(points.reshape(-1, len(free))).reshape(hessians.shape)
    sizes, axes = np.linalg.eigh(np.nan_to_num(hessians, posinf=0, neginf=0))
    sizes = np.abs(sizes) / np.maximum(np.abs(sizes).sum(axis=1, keepdims=True), 1e-300)
    return np.einsum("kij,kj,klj->il", axes, sizes, axes) / len(centres)
