"""Comparisons of which one must hold, and the times at which that is asked."""

from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from certkit import graph
from certkit.graph import Node


class Moment(NamedTuple):
    """A time, or with a `nudge` of -1 or 1 the moment just before or just after it."""

    time: Fraction
    nudge: int = 0


class Window(NamedTuple):
    first: Moment = Moment(Fraction(0))
    last: Moment = Moment(Fraction(2**1100))

    @classmethod
    def at(cls, time: Fraction) -> Window:
        return cls(Moment(time), Moment(time))

    def within(self, other: Window) -> Window:
        return Window(max(self.first, other.first), min(self.last, other.last))

    @property
    def is_empty(self) -> bool:
        return self.first > self.last

    def meets(self, start: Fraction, duration: Fraction = Fraction(0)) -> bool:
        """Whether it holds the time `start`, or any within `duration` after it, that end left out."""
        return not self.within(Window(Moment(start), Moment(start + duration, -bool(duration)))).is_empty


FOR_EVER = Window()


@dataclass(frozen=True)
class Clause:
    """It holds where one of the `excesses` is negative, and fails where all are positive."""

    excesses: tuple[Node, ...] = ()
    window: Window = FOR_EVER

    def either(self, other: Clause) -> Clause:
        return Clause(tuple(dict.fromkeys(self.excesses + other.excesses)), self.window.within(other.window))

    @property
    def least_excess(self) -> Node:
        return reduce(graph.minimum, self.excesses) if self.excesses else graph.constant(1.0)
