"""Evaluates graphs on torch tensors, so that torch can differentiate them by their weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from certkit.graph import Array, Node, topological
from certkit.graph.evaluate import evaluate_node
from certkit.system.domain import Domain


class _Torch:
    expit = staticmethod(torch.sigmoid)

    @staticmethod
    def asarray(values: Array) -> torch.Tensor:
        return torch.tensor(values)

    @staticmethod
    def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
        return np.broadcast_shapes(*shapes)  # Torch's own imports sympy, which takes a second.

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


class TorchGraph:
    """`outputs` as a function of their variables, in float64. Constant parts are computed once."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        self.outputs, self._library = list(outputs), _Torch()
        order = topological(outputs)
        self.nodes = [node for node in order if not node.is_constant and node.op != "variable"]
        self._constants: dict[Node, torch.Tensor] = {}
        for node in order:
            if node.is_constant:
                self._constants[node] = self._value(node, self._constants)

    def __call__(self, values: Mapping[Node, torch.Tensor]) -> list[torch.Tensor]:
        known = self.trace(values)
        return [known[output] for output in self.outputs]

    def trace(self, values: Mapping[Node, torch.Tensor]) -> dict[Node, torch.Tensor]:
        """The value of every node."""
        known = {**self._constants, **values}
        for node in self.nodes:
            known[node] = self._value(node, known)
        return known

    def _value(self, node: Node, known: Mapping[Node, torch.Tensor]) -> torch.Tensor:
        return evaluate_node(self._library, node, [known[arg] for arg in node.args])


def point_tensors(domain: Domain, points: Array) -> dict[Node, torch.Tensor]:
    return {
        domain.x: torch.from_numpy(points[:, : domain.n]),
        domain.w: torch.from_numpy(points[:, domain.n :]),
    }


@contextmanager
def one_thread() -> Iterator[None]:
    """Keeps torch and BLAS on one thread.

    These networks are too small to gain from more, spinning threads collapse beside another busy process,
    and the order of sums, which a seed's result depends on, would change with the number of cores.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)
