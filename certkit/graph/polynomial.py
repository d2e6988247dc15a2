"""Polynomials as graphs. A row of exponents stands for a monomial."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from certkit.graph.node import Node, concat, take


def exponents_up_to(n: int, degree: int, least: int = 0) -> NDArray[np.int64]:
    """Of every monomial of degree `least` to `degree`."""
    factors = (c for d in range(least, degree + 1) for c in combinations_with_replacement(range(n), d))
    return np.array([np.bincount(np.array(chosen, dtype=int), minlength=n) for chosen in factors])


def monomials(vector: Node, exponents: Sequence[Sequence[int]]) -> Node:
    factors, degree = concat([vector, 1.0]), max(1, *map(sum, exponents))
    chosen = np.array([np.repeat(range(factors.size), (*row, degree - sum(row))) for row in exponents])
    return reduce(Node.__mul__, (take(factors, column) for column in chosen.T))
