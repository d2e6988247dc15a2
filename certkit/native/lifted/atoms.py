"""What is known of each kind of atom, given the ranges of its quantities."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from certkit import graph
from certkit.graph import Array
from certkit.graph.compiled.elementary import TINY, UNIT
from certkit.graph.compiled.program import Program, lower
from certkit.native.branch import enclose_boxes
from certkit.native.enclosure import allocate_memory
from certkit.native.lifted.forms import UP, Forms, raised

_PIECES = 12  # On either side of a sector's centre.
_RAMPS = {"relu": (0.0, math.inf), "saturate": (-1.0, 1.0)}


class Argument(NamedTuple):
    """A quantity in each cell. Sectors are about `centre`, which lies in its range."""

    value: Forms
    low: Array
    high: Array
    centre: Array

    @property
    def middle(self) -> Array:
        return 0.5 * self.low + 0.5 * self.high

    @property
    def half(self) -> Array:
        return raised(np.maximum(self.high - self.middle, self.middle - self.low))


class Fact(NamedTuple):
    """The sum of the products of these pairs is not negative, or with `is_equation` it is zero.

    A single pair would be tighter if the range of the argument that it `blames` were.
    """

    pairs: list[tuple[Forms, Forms]]
    blames: int | None = None
    is_equation: bool = False


class Atom(ABC):
    kinks: tuple[float, ...] = ()

    @abstractmethod
    def enclose(self, a: Argument, b: Argument) -> tuple[Forms, Array, Array]:
        """As an affine form, and as a range. Neither is finite where it may be undefined."""

    @abstractmethod
    def facts(self, y: Forms, a: Argument, b: Argument) -> Iterator[Fact]: ...


def atom_of(op: str, exponent: Fraction | None) -> Atom:
    if op in _RAMPS:
        return RampAtom(*_RAMPS[op])
    return ProductAtom() if op == "mul" else SquareAtom() if op == "square" else _curve(op, exponent)


def _sector(rise: Forms, run: Forms, least: Array, most: Array, blames: int) -> Fact:
    """That rise / run lies between the two slopes."""
    return Fact([(rise - run * least, run * most - rise)], blames)


class ProductAtom(Atom):
    def enclose(self, a: Argument, b: Argument) -> tuple[Forms, Array, Array]:
        corners = np.array([p * q for p in (a.low, a.high) for q in (b.low, b.high)])
        form = a.value * b.middle + (b.value - b.middle) * a.middle
        return (
            form.widened(a.half * b.half + TINY),
            -raised(-corners.min(axis=0)),
            raised(corners.max(axis=0)),
        )

    def facts(self, y: Forms, a: Argument, b: Argument) -> Iterator[Fact]:
        da, db = a.value - a.middle, b.value - b.middle
        yield Fact([(da, db), (a.value * b.middle + db * a.middle - y, y.ones)], is_equation=True)
        yield _sector(y - a.value * b.centre, b.value - b.centre, a.low, a.high, 0)
        yield _sector(y - b.value * a.centre, a.value - a.centre, b.low, b.high, 1)


class SquareAtom(Atom):
    def enclose(self, a: Argument, b: Argument) -> tuple[Forms, Array, Array]:
        spread, nearest = raised(0.5 * a.half * a.half), np.abs(np.clip(0.0, a.low, a.high))
        form = (a.value + (a.value - a.middle)) * a.middle + spread
        return form.widened(spread), -raised(-(nearest**2)), raised(np.maximum(a.low**2, a.high**2))

    def facts(self, y: Forms, a: Argument, b: Argument) -> Iterator[Fact]:
        offset = a.value - a.middle
        yield Fact([(offset, offset), ((a.value + offset) * a.middle - y, y.ones)], is_equation=True)
        yield _sector(y - a.value * a.centre, a.value - a.centre, a.low, a.high, 0)


class RampAtom(Atom):
    """clip(a, floor, ceiling). It is exact on doubles, and linear between its kinks."""

    def __init__(self, floor: float, ceiling: float) -> None:
        self._ends, self.kinks = (floor, ceiling), tuple(filter(math.isfinite, (floor, ceiling)))

    def _corners(self, a: Argument) -> tuple[Array, Array]:
        places = np.array([a.low, *(np.clip(kink, a.low, a.high) for kink in self.kinks), a.high])
        return places, np.clip(places, *self._ends)

    def enclose(self, a: Argument, b: Argument) -> tuple[Forms, Array, Array]:
        places, values = self._corners(a)
        slope = np.nan_to_num((values[-1] - values[0]) / (a.high - a.low))
        gaps, rounding = values - slope * places, 4 * UNIT * (abs(values) + abs(slope * places)).max(axis=0)
        least, most = gaps.min(axis=0), gaps.max(axis=0)
        form = a.value * slope + (0.5 * least + 0.5 * most)
        return form.widened(0.5 * (most - least) + 2 * rounding + TINY), values[0], values[-1]

    def facts(self, y: Forms, a: Argument, b: Argument) -> Iterator[Fact]:
        (floor, ceiling), (places, values) = self._ends, self._corners(a)
        at_centre, excess = np.clip(a.centre, floor, ceiling), a.value - y
        slopes = (values - at_centre) / (places - a.centre)
        least, most = (
            -raised(-np.fmin.reduce(slopes) * (1 - 4 * UNIT)),
            np.fmax.reduce(slopes) * (1 + 8 * UNIT),
        )
        yield _sector(y - at_centre, a.value - a.centre, least, most + TINY, 0)
        yield Fact([(y - values[0], values[-1] - y)], 0)
        yield Fact([(excess + raised(values[0] - a.low), raised(a.high - values[-1]) - excess)], 0)
        # Where it is clipped, it is at one of its limits.
        yield Fact([(excess, y - floor)], 0, is_equation=ceiling == math.inf)
        if ceiling < math.inf:
            yield Fact([(excess, y - ceiling)], 0)


class CurveAtom(Atom):
    """Any other function, through the enclosures that boxes use."""

    def __init__(self, op: str, exponent: Fraction | None) -> None:
        a = graph.variable("argument", 1)
        value = graph.Node(op, (a,), 1, exponent)
        slope = graph.gradient(value, a)
        if op == "abs_power" and value.data <= 1:
            # A length is defined at zero, but its slope has a pole or a jump, which no enclosure expects.
            slope += 0 * graph.sign(a)
        self._value, self._slope = lower([a], [a, value]), lower([a], [slope])

    @staticmethod
    def _enclosures(program: Program, low: Array, high: Array) -> Array:
        """[field, output, ...]: the two bounds, the remainder, and the terms 1, t and 2 t^2 - 1."""
        results = np.empty((low.size, len(program.ends), 7))
        enclose_boxes(
            program, allocate_memory(program), 1, np.column_stack([low.ravel(), high.ravel()]), results
        )
        results[~np.isfinite(results[..., :6]).all(axis=-1)] = np.nan
        return results.T.reshape(7, -1, *low.shape)

    def _parabola(self, a: Argument) -> tuple[Forms, Forms, Array, Array, Array]:
        """The line, t, the weight of 2 t^2 - 1, and the two bounds. The line's error has the remainder."""
        found = self._enclosures(self._value, a.low, a.high)
        (low, high, remainder, level, slope, bend, _), (middle, half) = found[:, 1], found[3:5, 0]
        t = (a.value - middle) * np.where(half > 0, 1 / half, 0.0)
        t = t.widened(2 * UNIT * t.size)
        return (t * slope + level).widened(remainder), t, bend, low, high

    def enclose(self, a: Argument, b: Argument) -> tuple[Forms, Array, Array]:
        line, _, bend, low, high = self._parabola(a)
        return line.widened(np.abs(bend)), low, high

    def facts(self, y: Forms, a: Argument, b: Argument) -> Iterator[Fact]:
        line, t, bend, *_ = self._parabola(a)
        gap, curved = y - Forms(line.terms, 0 * line.error, line.size) + bend, t * (2 * bend)
        yield Fact([(-curved, t), (gap + line.error, y.ones)])
        yield Fact([(curved, t), (line.error - gap, y.ones)])
        low, high = self._enclosures(self._value, a.centre, a.centre)[:2, 1]
        yield _sector((y - low).widened(high - low), a.value - a.centre, *self._secants(a), 0)

    def _secants(self, a: Argument) -> tuple[Array, Array]:
        """Bounds on the slope of a chord from the centre. That is a mean of the slopes on the way."""
        ends = np.array([a.low, a.high])[..., None]
        steps = a.centre[..., None] + (ends - a.centre[..., None]) * np.linspace(0, 1, _PIECES + 1)
        steps[..., -1:] = ends
        steps[0], steps[1] = np.minimum.accumulate(steps[0], -1), np.maximum.accumulate(steps[1], -1)
        low, high = np.minimum(steps[..., :-1], steps[..., 1:]), np.maximum(steps[..., :-1], steps[..., 1:])
        slopes = self._enclosures(self._slope, low, high)[:2, 0]
        shares = (high - low) / (high - low).sum(axis=-1, keepdims=True)
        so_far = np.cumsum(shares, axis=-1)
        means = np.where(so_far > 0, np.cumsum(slopes * shares, axis=-1) / so_far, slopes)
        rounding = np.abs(slopes).max(axis=(0, 1, -1)) * (UP - 1) + TINY
        return means[0].min(axis=(0, -1)) - rounding, means[1].max(axis=(0, -1)) + rounding


_curve = lru_cache(maxsize=64)(CurveAtom)
