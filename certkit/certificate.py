"""Certificates: candidate Lyapunov functions, whose sublevel sets are the regions."""

from __future__ import annotations

from dataclasses import dataclass

from numpy.typing import ArrayLike

from certkit import graph
from certkit.graph import Node


@dataclass(frozen=True)
class Certificate:
    """V as a graph of the state. `kind` describes it to users; no proof depends on it."""

    value: Node
    kind: str = "imported"


def quadratic(x: Node, matrix: ArrayLike, centre: ArrayLike) -> Certificate:
    """V = (x - centre)' matrix (x - centre)."""
    return Certificate(graph.quadratic_form(matrix, x - centre), "quadratic")
