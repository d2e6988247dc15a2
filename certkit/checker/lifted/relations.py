"""What holds between an atom and its arguments, on their ranges.

A *form* is [cell, row, entry of e], for a point e with e[0] = 1 and the rest in [-1, 1]. It stands for a real
value that is the product of e with some member of its spans.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from certkit.checker.arithmetic import Arithmetic
from certkit.checker.lifted.atoms import Kind
from certkit.checker.lifted.spans import Spans, joined
from certkit.checker.primitives import gradient
from certkit.checker.schedule import Schedule
from certkit.checker.taylor import Enclosure, Polynomials
from certkit.graph.node import Array, Node, variable

_PIECES = 12
TOPS = {"relu": np.inf, "ramp": 1.0}


class Ranged(NamedTuple):
    """A form whose value is from `low` to `high`, as is the `pivot`."""

    form: Spans
    low: Array
    high: Array
    pivot: Array


class Relation(NamedTuple):
    """These products sum to zero or more, or with `is_exact` to zero. `blames` is an argument's place."""

    products: list[tuple[Spans, Spans]]
    blames: int | None = None
    is_exact: bool = False


def plus(form: Spans, numbers: Any) -> Spans:
    return joined([form[..., :1] + form.of(numbers)[..., None], form[..., 1:]], -1)


def times(form: Spans, numbers: Any) -> Spans:
    return form * form.of(numbers)[..., None]


def _one(like: Spans) -> Spans:
    return like.of(np.broadcast_to(np.eye(1, like.middle.shape[-1]), like.middle.shape))


def _between(like: Spans, low: Array, high: Array) -> Spans:
    middle = 0.5 * low + 0.5 * high
    return like.of(middle, np.maximum((like.of(high) - middle).above, (like.of(middle) - low).above))


def within(rise: Spans, run: Spans, least: Array, most: Array, blames: int = 0) -> Relation:
    """rise = slope * run, for some slope from `least` to `most`."""
    return Relation([(rise - times(run, least), times(run, most) - rise)], blames)


def in_range(a: Ranged) -> Relation:
    return within(a.form, _one(a.form), a.low, a.high)


class Multiplication:
    def enclose(self, a: Ranged, b: Ranged) -> tuple[Spans, Array, Array]:
        """A form of the atom, and its range."""
        p, q = _between(a.form, a.low, a.high), _between(a.form, b.low, b.high)
        p0, q0 = p.doubles, q.doubles
        cross, corners = (p - p0) * (q - q0), p.of([[a.low], [a.high]]) * [b.low, b.high]
        least, most = corners.below.min((0, 1)), corners.above.max((0, 1))
        if a is b:
            nearest = p.of(np.clip(0, a.low, a.high))
            cross, least = _between(p, 0 * p0, cross.above), (nearest * nearest).below
        return plus(self._line(a, b, p0, q0), cross), least, most

    @staticmethod
    def _line(a: Ranged, b: Ranged, p0: Array, q0: Array) -> Spans:
        return times(a.form, q0) + times(plus(b.form, -q0), p0)

    def relations(self, y: Spans, a: Ranged, b: Ranged) -> Iterator[Relation]:
        p0, q0 = 0.5 * a.low + 0.5 * a.high, 0.5 * b.low + 0.5 * b.high
        products = [(plus(a.form, -p0), plus(b.form, -q0)), (self._line(a, b, p0, q0) - y, _one(y))]
        yield Relation(products, is_exact=True)
        for place, (factor, other) in enumerate([(a, b), (b, a)][: 1 if a is b else 2]):
            rise, run = y - times(factor.form, other.pivot), plus(other.form, -other.pivot)
            yield within(rise, run, factor.low, factor.high, place)


class Rectifier:
    """The argument, held from 0 to `top`. It is linear between its corners."""

    def __init__(self, top: float) -> None:
        self._top = top

    def _corners(self, a: Ranged) -> tuple[Array, Array]:
        places = np.array([a.low, np.clip(0.0, a.low, a.high), np.clip(self._top, a.low, a.high), a.high])
        return places, np.clip(places, 0.0, self._top)

    def enclose(self, a: Ranged, b: Ranged) -> tuple[Spans, Array, Array]:
        places, values = self._corners(a)
        slope = np.nan_to_num((values[-1] - values[0]) / (a.high - a.low))
        gaps = a.form.of(values) - a.form.of(places) * slope
        offset = _between(a.form, gaps.below.min(0), gaps.above.max(0))
        return plus(times(a.form, slope), offset), values[0], values[-1]

    def relations(self, y: Spans, a: Ranged, b: Ranged) -> Iterator[Relation]:
        """A chord from the pivot is steepest, and flattest, at a corner."""
        (places, values), at_pivot, excess = self._corners(a), np.clip(a.pivot, 0.0, self._top), a.form - y
        chords, cut_off = (values - at_pivot) / (places - a.pivot), y.of(places) - values
        least, most = np.fmin.reduce(chords) - 2.0**-48, np.fmax.reduce(chords) + 2.0**-48
        yield within(plus(y, -at_pivot), plus(a.form, -a.pivot), least, most)
        yield within(y, _one(y), values[0], values[-1])
        yield within(excess, _one(y), cut_off.below[0], cut_off.above[-1])
        yield Relation([(excess, y)], 0, is_exact=self._top == np.inf)
        if self._top < np.inf:
            yield Relation([(excess, plus(y, np.full(a.low.shape, -self._top)))], 0)


class AnyCurve:
    def __init__(self, arithmetic: Arithmetic, kind: Kind) -> None:
        self._x = x = variable("argument", 1)
        self._value = Node(kind[0], (x,), 1, kind[1])
        self._slope = gradient(self._value, x)
        self._schedules = {each: Schedule(arithmetic, (x,), [x, each]) for each in (self._value, self._slope)}

    def _on(self, node: Node, low: Array, high: Array) -> tuple[Spans, Spans, Array, Array]:
        """In a t from -1 to 1: the argument's terms, the node's with its margin, and the node's range."""
        schedule, finite = self._schedules[node], np.isfinite(low) & np.isfinite(high)
        enclosure = Enclosure(schedule, *(np.where(finite, end, 0).reshape(1, -1) for end in (low, high)))
        (x, _), (terms, margin) = enclosure.polynomials(self._x), enclosure.polynomials(node)
        ar, shaped = schedule.arithmetic, lambda each: each.reshape(-1, *low.shape)
        margin = margin + ar.exact(np.where(finite, 0, np.nan).reshape(1, -1))
        ends = (Spans(ar, Polynomials(side * terms, margin).upper_bound(1)).above for side in (-1, 1))
        lowest, highest = (each.reshape(low.shape) for each in ends)
        spans = Spans(ar, shaped(terms), shaped(np.concatenate([margin[None], ar.zeros(terms[1:].shape)])))
        return Spans(ar, shaped(x)), spans, -lowest, highest

    def _parabola(self, a: Ranged) -> tuple[Spans, Spans, Array, Array]:
        """The form of t; the coefficients of 1, t and 2 t^2 - 1; and the range."""
        x, terms, low, high = self._on(self._value, a.low, a.high)
        least, most = x[1].below, x[1].above
        inverse = _between(x, np.nextafter(1 / most, 0), np.nextafter(1 / least, np.inf))
        # On a range that is all but a point, t is left unknown.
        is_wide = least > 2.0**-300
        t = times(
            plus(a.form, -x[0]), inverse.map(lambda each: np.where(is_wide, each, x.arithmetic.exact(0.0)))
        )
        return plus(t, x.of(0.0 * least, ~is_wide)), terms, low, high

    def enclose(self, a: Ranged, b: Ranged) -> tuple[Spans, Array, Array]:
        t, terms, low, high = self._parabola(a)
        return plus(times(t, terms[1]), terms[0] + terms[2] * t.of(0.0, 1.0)), low, high

    def relations(self, y: Spans, a: Ranged, b: Ranged) -> Iterator[Relation]:
        t, terms, *_ = self._parabola(a)
        gap, bent, level = y - times(t, terms[1]), times(t, terms[2] * 2.0), terms[0] - terms[2]
        yield Relation([(-bent, t), (plus(gap, -level.below), _one(y))])
        yield Relation([(bent, t), (plus(-gap, level.above), _one(y))])
        at_pivot = _between(y, *self._on(self._value, a.pivot, a.pivot)[2:])
        yield within(plus(y, -at_pivot), plus(a.form, -a.pivot), *self._chords(a))

    def _chords(self, a: Ranged) -> tuple[Array, Array]:
        """The slope of one from the pivot is an average over whole pieces, and a part of one more."""
        ends, pivot = np.array([a.low, a.high])[..., None], a.pivot[..., None]
        steps = np.clip(
            pivot + (ends - pivot) * np.linspace(0, 1, _PIECES + 1), a.low[..., None], a.high[..., None]
        )
        steps[..., -1:] = ends
        low, high = np.minimum(steps[..., :-1], steps[..., 1:]), np.maximum(steps[..., :-1], steps[..., 1:])
        slopes, lengths = np.array(self._on(self._slope, low, high)[2:]), high - low
        shares = lengths / lengths.sum(-1, keepdims=True)
        means = np.where(shares.cumsum(-1) > 0, (slopes * shares).cumsum(-1) / shares.cumsum(-1), slopes)
        rounding = 2.0**-40 * (np.abs(slopes).max((0, 1, -1)) + 2.0**-400)
        return means[0].min((0, -1)) - rounding, means[1].max((0, -1)) + rounding


@lru_cache(maxsize=64)
def rules_for(arithmetic: Arithmetic, kind: Kind) -> Multiplication | Rectifier | AnyCurve:
    if kind[0] == "mul":
        return Multiplication()
    return Rectifier(TOPS[kind[0]]) if kind[0] in TOPS else AnyCurve(arithmetic, kind)
