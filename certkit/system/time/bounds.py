"""The numbers on which an enclosure of a loop rests. A search guesses them, and queries confirm them."""

from dataclasses import dataclass
from fractions import Fraction

MOST_SUBSTEPS = 128


@dataclass(frozen=True)
class FlowBounds:
    """A sample is taken in `substeps` Taylor steps, whose remainders are of this `order`.

    Within each, no state strays from the step's polynomial by as much as its `padding`.
    """

    order: int
    substeps: int
    padding: tuple[float, ...]


@dataclass(frozen=True)
class LoopBounds:
    """`rounding` bounds the error of float32 in each input, and then in each entry of the memory."""

    flow: FlowBounds | None = None
    rounding: tuple[float, ...] | None = None


@dataclass(frozen=True)
class JourneyBounds:
    """A set is looked at once a `period`, which is any sample time, and at most `samples` times."""

    period: Fraction
    samples: int
    flow: FlowBounds | None = None
