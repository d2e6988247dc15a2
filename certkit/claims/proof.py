"""The data from which a claim can be replayed."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from certkit.query import Subdivision
from certkit.system.time.bounds import FlowBounds, JourneyBounds, LoopBounds

type Vector = tuple[float, ...]
type Matrix = tuple[Vector, ...]


def frozen(rows: Iterable[Iterable[float]]) -> Matrix:
    return tuple(tuple(map(float, row)) for row in rows)


@dataclass(frozen=True)
class Trim:
    """Why, for each value of the parameters, the loop is at rest within `distance` of the centre.

    The centre moves as the declared equilibrium does, and further by `coefficients` times the monomials with
    these `exponents`, in parameters scaled to run from -1 to 1. `inverse` is about that of the loop's slopes.
    """

    distance: float
    inverse: Matrix
    exponents: tuple[tuple[int, ...], ...] = ()
    coefficients: Matrix = ()


@dataclass(frozen=True)
class LocalArgument:
    """Why trajectories in the inner set S converge. With d = x - claim.centre:

    B = sum(coefficients[k] * prod((d * scale) ** exponents[k])) decreases on S outside the ellipsoid
    d' metric d <= radius**2, and on that ellipsoid the loop contracts at `rate`. That is, with P the metric
    and J any generalised Jacobian, M = PJ + J'P + 2 rate P (in discrete time, J'PJ - (1 - rate)**2 P) is
    negative definite, because basis' M basis has a negative and strictly dominant diagonal. In a sampled
    loop, `flow` encloses J. With no basis, M is shown negative along every direction; with no exponents, B is
    the ellipsoid's own quadratic.
    """

    metric: Matrix
    radius: float
    rate: float
    basis: Matrix
    scale: Vector
    exponents: tuple[tuple[int, ...], ...]
    coefficients: Vector
    flow: FlowBounds | None = None
    trim: Trim | None = None


@dataclass(frozen=True)
class Proof:
    """What `backend` found: the `local` argument, and any `subdivisions`, a tree for each query.

    `bounds` enclose the flow and the rounding of a loop that has those. `journeys` say how the "initial" set
    and any "cells" were followed.

    >>> "decrease" in result.proof.subdivisions
    True
    """

    backend: str
    subdivisions: dict[str, Subdivision]
    local: LocalArgument | None = None
    bounds: LoopBounds = field(default_factory=LoopBounds)
    journeys: dict[str, JourneyBounds] = field(default_factory=dict)
