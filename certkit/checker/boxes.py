"""Batches of boxes: an array whose [0] has a column of low ends for each box, and whose [1] the high ends."""

import numpy as np
from numpy.typing import NDArray

from certkit.checker.balls import Balls
from certkit.checker.doubles import above
from certkit.checker.rejection import require
from certkit.graph.node import Array


def box_around(middle: Balls, half: Balls) -> Array:
    box = np.array([[[-above(-end)] for end in middle - half], [[above(end)] for end in middle + half]])
    require(np.isfinite(box).all(), "a box reaches beyond the doubles")
    return box


def halves(boxes: Array, axes: NDArray[np.intp]) -> tuple[Array, Array]:
    """They share a face, so they cover each box however its middle is rounded."""
    lower, upper, each = boxes.copy(), boxes.copy(), np.arange(len(axes))
    lower[1, axes, each] = upper[0, axes, each] = 0.5 * boxes[0, axes, each] + 0.5 * boxes[1, axes, each]
    return lower, upper


def together(*batches: Array) -> Array:
    return np.concatenate(batches, axis=-1)
