"""Certificates: candidate Lyapunov functions, whose sublevel sets are the regions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from certkit import graph
from certkit.errors import require_type
from certkit.graph import Node

if TYPE_CHECKING:
    from certkit.graph.symbolic import Symbolic


@dataclass(frozen=True)
class Certificate:
    """V is `value`, a graph of the state. `kind` describes it to users; no proof depends on it.

    >>> symbolic = certkit.Certificate(x[0] ** 2 + x[1] ** 4).to_sympy(["a", "b"])
    >>> symbolic.variables
    (a, b)
    """

    value: Node
    kind: str = "imported"

    def __post_init__(self) -> None:
        require_type(self.value, Node, "V", "give a graph of system.x, such as certkit.graph.dot(x, x)")
        require_type(self.kind, str, "a certificate's kind", "give a word")

    def to_sympy(self, names: Sequence[str]) -> Symbolic:
        """The outputs "V" and "gradient", in symbols with these names for the states."""
        from certkit.graph.symbolic import to_sympy

        x = graph.variable("x", len(names))
        return to_sympy({"V": self.value, "gradient": graph.gradient(self.value, x)}, {x: names})
