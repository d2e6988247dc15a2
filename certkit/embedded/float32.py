"""The numbers that the C code holds: float32, but no subnormals, which a processor may read as zero."""

from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node

LEAST_NORMAL = 2.0**-126
_DOUBT = 2.0**-40  # Of an irrational number's value in doubles. The error analysis confirms the side.


def nearest(values: ArrayLike) -> Array:
    with np.errstate(over="ignore"):
        rounded = np.asarray(values, dtype=np.float32).astype(np.float64)
    if not np.isfinite(rounded).all():
        raise InputError("the model has a constant that is undefined, or too large for float32; rescale it")
    return np.where(np.abs(rounded) < LEAST_NORMAL, 0.0, rounded)


def directed(value: Fraction | float, side: int) -> float:
    """The nearest number that is not below `value` if `side` is 1, and not above it if `side` is -1."""
    rounded = float(nearest(float(value)))
    if (Fraction(rounded) - Fraction(value)) * side >= 0:
        return rounded
    if rounded == 0:
        return side * LEAST_NORMAL
    return float(nearest(np.nextafter(np.float32(rounded), np.float32(side * np.inf))))


def stored(constant: Node, side: int = 0) -> Array:
    """The entries of a constant graph, rounded to the nearest or to that `side`."""
    (values,) = graph.evaluate([constant])
    rounded = nearest(values)
    if not side:
        return rounded
    beyond = values + side * np.maximum(_DOUBT * np.abs(values), LEAST_NORMAL)
    pairs = zip(graph.exact_values(constant), beyond.tolist(), strict=True)
    return np.array([directed(guess if exact is None else exact, side) for exact, guess in pairs])
