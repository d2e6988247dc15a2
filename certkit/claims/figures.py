"""Numbers in words, rounded to the side on which they stay true."""

from collections.abc import Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from certkit import graph
from certkit.system.domain import Axis, Domain


def in_full(value: float) -> str:
    """The shortest decimal that reads back as this double."""
    return repr(float(value) + 0.0).removesuffix(".0")


def rounded_up(value: float, digits: int) -> str:
    return f"{float(Context(digits, ROUND_CEILING).create_decimal(in_full(value))):.{digits}g}"


def rounded_down(value: float, digits: int) -> str:
    return f"{float(Context(digits, ROUND_FLOOR).create_decimal(in_full(value))):.{digits}g}"


def named(domain: Domain, values: Iterable[float]) -> str:
    return ", ".join(
        f"{axis.name} = {in_full(value)}" for axis, value in zip(domain.axes, values, strict=False)
    )


def outward(domain: Domain, ranges: Iterable[Iterable[float]]) -> str:
    """A box that holds the one with these rows."""
    return ", ".join(
        f"{axis.name} in [{rounded_down(low, 5)}, {rounded_up(high, 5)}]"
        for axis, (low, high) in zip(domain.axes, ranges, strict=False)
    )


def inward(low: float, high: float) -> str:
    """A range inside this one, to six digits or as many as keep its ends apart."""
    pairs = ((rounded_up(low, digits), rounded_down(high, digits)) for digits in range(6, 18))
    return "[{}, {}]".format(*next((ends for ends in pairs if float(ends[0]) < float(ends[1])), (low, high)))


def range_of(axis: Axis) -> str:
    """Rounding could put an irrational end on either side, so one is given as it was written."""
    low, high = graph.exact_values(graph.concat([axis.low, axis.high]))
    ends = (
        "[{}, {}]".format(*axis.written) if low is None or high is None else inward(float(low), float(high))
    )
    return f"{axis.name} in {ends}"
