"""The data from which a claim can be replayed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

Vector: TypeAlias = tuple[float, ...]
Matrix: TypeAlias = tuple[Vector, ...]


@dataclass(frozen=True)
class LocalArgument:
    """Why trajectories in the inner set S converge. With d = x - claim.centre:

    B = sum(coefficients[k] * prod((d * scale) ** exponents[k])) decreases on S outside the ellipsoid
    d' metric d <= radius**2, and on that ellipsoid the loop contracts at `rate`. That is, with P the metric
    and J any generalised Jacobian, M = PJ + J'P + 2 rate P (in discrete time, J'PJ - (1 - rate)**2 P) is
    negative definite, because basis' M basis has a negative and strictly dominant diagonal.
    """

    metric: Matrix
    radius: float
    rate: float
    basis: Matrix
    scale: Vector
    exponents: tuple[tuple[int, ...], ...]
    coefficients: Vector


@dataclass(frozen=True)
class Proof:
    """What `backend` found: the `local` argument, and any `subdivisions`, a tree for each query.

    >>> "decrease" in result.proof.subdivisions
    True
    """

    backend: str
    subdivisions: dict[str, bytes]
    local: LocalArgument | None = None
