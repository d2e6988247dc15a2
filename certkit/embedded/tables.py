"""The piecewise polynomials behind the C code's elementary functions.

Row k of a table holds, from the constant up, the coefficients of a polynomial in t = x - k WIDTH, for t from
0 to WIDTH. Beyond its last row a table keeps its last value.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from certkit.embedded import float32
from certkit.graph import Array

WIDTH, TERMS = 0.5, 8
_BITS = 192  # With this many, every machine rounds a coefficient to the same float32.
_NEGLIGIBLE = 2.0**-64

# The number of rows, and the function of an Arb ball.
TABLES: dict[str, tuple[int, Callable[[Any], Any]]] = {
    "tanh": (18, lambda x: x.tanh()),
    "erf": (8, lambda x: x.erf()),
    "atan": (2, lambda x: x.atan()),
    "sin": (13, lambda x: x.sin()),
    "cos": (13, lambda x: x.cos()),
    "exp": (2, lambda x: x.exp()),
    "log": (2, lambda x: x.log1p()),
    "elu": (34, lambda x: (-x).expm1()),
    "softplus": (34, lambda x: (-x).exp().log1p()),
}


@cache
def table(name: str) -> Array:
    """Each row interpolates at Chebyshev's extreme points, so a function that is 0 at 0 stays so."""
    from flint import arb, arb_mat, ctx

    rows, function = TABLES[name]
    before, ctx.prec = ctx.prec, _BITS
    try:
        points = [WIDTH / 2 * (1 - (arb(k) / (TERMS - 1)).cos_pi()) for k in range(TERMS)]
        powers = arb_mat([[t**k for k in range(TERMS)] for t in points])
        values = arb_mat([[function(row * WIDTH + t) for row in range(rows)] for t in points])
        found = [list(map(float, row)) for row in powers.solve(values).transpose().tolist()]
    finally:
        ctx.prec = before
    return float32.nearest([[each * (abs(each) > _NEGLIGIBLE) for each in row] for row in found])
