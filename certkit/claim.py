"""What a proof states, and the data from which it can be replayed. All of it is plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

Vector: TypeAlias = tuple[float, ...]
Matrix: TypeAlias = tuple[Vector, ...]
ClaimKind: TypeAlias = Literal["reaches-ball", "asymptotic", "reaches-set"]


@dataclass(frozen=True)
class Claim:
    """Every trajectory from R = {x in D : V(x) <= level} stays in R, and:

    - reaches-ball: reaches the ball sum(((x - centre) / eps)**2) <= 1, and V <= trapping_level from then on;
    - asymptotic: converges to one locally asymptotically stable equilibrium, inside `enclosure`;
    - reaches-set: reaches {x in D : V(x) <= trapping_level} and stays there. R contains `centre`.

    For `asymptotic`, `trapping_level` is the level of the inner set S, and `centre` is that of the ellipsoid.
    """

    kind: ClaimKind
    level: float
    trapping_level: float
    centre: Vector
    eps: Vector | None = None
    enclosure: Matrix | None = None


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


# A subdivision lists a binary tree in preorder, one byte a box. A byte below SPLIT says how a leaf was
# discharged; SPLIT + i halves the box along variable i, and the lower half follows first.
ABOVE, BELOW, EXCLUDED, NEGATIVE, WITH_UPPER, WITH_LOWER, WITH_EXCLUDED = range(7)
SPLIT = 8


@dataclass(frozen=True)
class Proof:
    """`subdivisions` has a tree for each query, by the query's name. It is empty where none was kept."""

    backend: str
    subdivisions: dict[str, bytes]
    local: LocalArgument | None = None
