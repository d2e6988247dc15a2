"""A condition in the oblique coordinates of a stored subdivision."""

import numpy as np
from flint import arb_mat

from certkit.checker.balls import vector
from certkit.checker.boxes import box_around
from certkit.checker.functions import ONE, ZERO
from certkit.checker.rejection import require
from certkit.checker.theorem import Condition
from certkit.graph.node import Node, concat, matmul, substitute, take
from certkit.query import Frame


def in_frame(condition: Condition, frame: Frame) -> tuple[Condition, Node]:
    """A condition that implies this one, and the old variables as a graph of the new."""
    x, axes, name = condition.variables[0], list(frame.axes), condition.name
    sizes = {len(set(axes)), len(frame.origin), len(frame.matrix), *map(len, frame.matrix)}
    fits = sizes == {len(axes)} and axes and set(axes) <= set(range(x.size))
    require(fits, f"the frame for {name} does not have the system's dimension")
    low, high = box_around(condition.middle, condition.half)[:, axes, 0]
    require(_covers(frame, low.tolist(), high.tolist()), f"the frame for {name} does not cover its box")

    mixed = matmul(frame.matrix, take(x, axes)) + frame.origin
    state = take(concat([x, mixed]), (x.size + axes.index(i) if i in axes else i for i in range(x.size)))
    goal, *where = substitute([condition.goal, *condition.where], {x: state})
    middle, half = condition.middle.copy(), condition.half.copy()
    middle[axes], half[axes] = ZERO, ONE
    faces = concat([low - mixed, mixed - high])
    framed = Condition(name, condition.variables, middle, half, (faces, *where), goal)
    return framed, concat([state, *condition.variables[1:]])


def _covers(frame: Frame, low: list[float], high: list[float]) -> bool:
    """Whether y = inverse (x - origin) stays from -1 to 1, for every x in the box."""
    try:
        inverse = vector(arb_mat(frame.matrix).inv().entries()).reshape(len(low), -1)
    except ZeroDivisionError:
        return False
    lows, highs = (vector(ONE * end for end in ends) for ends in (low, high))
    offset, half = (lows + highs) / 2 - np.array(frame.origin, object), (highs - lows) / 2
    return all(np.abs(inverse @ offset) + np.abs(inverse) @ half <= 1)
