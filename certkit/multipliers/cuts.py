"""Where to cut a cell whose matrix inequality has no solution, and where its goal may fail."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from certkit.graph import Array
from certkit.multipliers.semidefinite import Guess

Indices = NDArray[np.int64]

_THINNEST = 2.0**-20  # Of a quantity's size. Cuts are stored as float32.
_KINK_ROOM = 0.01  # A kink this close to the end of a range is not worth a cut of its own.


@dataclass(frozen=True)
class Lineage:
    """Quantities are `rows` @ (1, inputs, atoms), and the first are the inputs. Atom k is a function of
    the quantity `first[k]`, or its product with `second[k]`. `kinks` has two places a quantity, or NaN.
    """

    rows: Array
    first: Indices
    second: Indices
    kinks: Array

    def blame(self, guess: Guess, left: Array, right: Array, owners: Indices, blamed: Indices) -> Array:
        """Each quantity's part in the bound. `blamed` has each constraint's quantity, or -1.

        A constraint u v >= 0 lets (u - v) / 2 stray as far as (u + v) / 2. It is blamed for how far it does.
        """
        moments, count, inputs = guess.moments, len(self.rows), self.rows.shape[1] - 1 - len(self.first)
        terms = np.flatnonzero((blamed[owners] >= 0) & (guess.multipliers[owners] != 0))
        strays = 0.5 * (left[terms] - right[terms])
        parts = (strays @ moments * strays).sum(axis=1) * np.abs(guess.multipliers[owners[terms]])
        blame = np.bincount(blamed[owners[terms]], parts, count).astype(float)
        squares = np.diagonal(moments)[1:].copy()
        squares[:inputs] -= moments[0, 1 : inputs + 1] ** 2
        of_inputs, of_atoms = np.split(guess.cube[1:] * squares, [inputs])
        blame[:inputs] += of_inputs
        return blame + sum(np.bincount(each, 0.5 * of_atoms, count) for each in (self.first, self.second))

    def cut(self, blame: Array, low: Array, high: Array, widths: Array, anchor: Array) -> tuple[int, float]:
        """The quantity and the value, or -1 if none can be cut. `widths` are of the inputs and the atoms.

        A quantity passes its blame on to those that its own width comes from.
        """
        inputs, spans = len(widths) - len(self.first), np.nan_to_num(high - low)
        shares = np.nan_to_num(np.abs(self.rows[:, 1:]) * widths)
        shares = shares / (shares.sum(axis=1, keepdims=True) + 1e-300)
        sizes = np.nan_to_num(np.maximum(-low, high))
        of_first, of_second = spans[self.first] * sizes[self.second], spans[self.second] * sizes[self.first]
        split = np.where(self.first == self.second, 1.0, of_first / (of_first + of_second + 1e-300))
        sources = np.zeros((len(widths), len(low)))
        sources[range(inputs), range(inputs)] = 1.0
        sources[range(inputs, len(widths)), self.second] = 1 - split
        sources[range(inputs, len(widths)), self.first] = split
        passed = shares @ sources
        passed[:inputs] = 0.0
        scores = np.nan_to_num(blame).copy()
        for k in range(len(low) - 1, inputs - 1, -1):
            scores += (1 + 1e-9) * scores[k] * passed[k]
        scores = np.where(spans > _THINNEST * sizes + 1e-30, scores, 0.0)
        k = int(scores.argmax())
        if not (scores[k] > 0 and sizes[k] < 1e30):
            return -1, 0.0
        middle, room = 0.5 * (low[k] + high[k]), _KINK_ROOM * spans[k]
        kinks = [kink for kink in self.kinks[k] if low[k] + room < kink < high[k] - room]
        if kinks:
            return k, float(np.float32(min(kinks, key=lambda kink: abs(kink - middle))))
        if low[k] < anchor[k] < high[k]:  # About the anchor, it is the farther end that loosens a sector.
            far = low[k] if anchor[k] > middle else high[k]
            middle = 0.5 * (anchor[k] + far)
        return k, float(np.float32(middle))


def suspects(moments: Array, inputs: int) -> Array:
    """Values of the first entries of e: the mean, and a step from it either way along the widest spread."""
    moments = np.nan_to_num(moments[: inputs + 1, : inputs + 1])
    mean = moments[0, 1:]
    values, vectors = np.linalg.eigh(moments[1:, 1:] - np.outer(mean, mean))
    return np.clip(mean + np.outer([0, 1, -1], vectors[:, -1] * np.sqrt(abs(values[-1]))), -1, 1)
