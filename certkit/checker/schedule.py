"""What all boxes of a condition have in common: the order of evaluation, the constants, the linear maps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from certkit.checker import balls
from certkit.checker.arithmetic import Arithmetic
from certkit.checker.balls import operands
from certkit.checker.functions import Numbers
from certkit.checker.parabolas import Fitter
from certkit.graph.node import Node, as_matrix, topological

_STEPS_A_RULE = 64


class Schedule:
    """In an array of numbers, the last axis counts boxes, and the one before it a node's entries.

    A bound that is computed from non-negative numbers is too small by a share of at most `slack`: no sum has
    more terms than the graph has entries and edges, or a polynomial has coefficients.
    """

    def __init__(
        self,
        arithmetic: Arithmetic,
        variables: tuple[Node, ...],
        outputs: Sequence[Node],
        dimension: int = 0,
        further: int = 0,
    ) -> None:
        self.arithmetic, self.variables, self.outputs = arithmetic, variables, outputs
        self.fitter = Fitter(arithmetic)
        self.dimension = dimension or sum(variable.size for variable in variables)
        self.terms = math.comb(self.dimension + 2, 2) + further
        varying = [node for node in topological(outputs) if not node.is_constant]
        needed = dict.fromkeys([*outputs, *(arg for node in varying for arg in operands(node))])
        self.constants = self._constants([node for node in needed if node.is_constant])
        self.order = [*self.constants, *varying]
        self.last_reader = {arg: node for node in varying for arg in operands(node) if arg not in outputs}
        self.entries = sum(node.size for node in varying)
        edges = sum(arg.size for node in varying for arg in operands(node))
        self.slack = 2 * arithmetic.unit * (self.entries + edges + self.terms + _STEPS_A_RULE)
        self._matrices: dict[tuple[Node, bool, bool], Any] = {}
        self._picks = {node: _as_slice(node.data) for node in varying if node.op in ("take", "scatter")}

    def _constants(self, nodes: list[Node]) -> dict[Node, tuple[Numbers, Numbers | None]]:
        """In one pass, since each may be computed from all those before it."""
        ar, found = self.arithmetic, dict[Node, tuple[Numbers, Numbers | None]]()
        with balls.precision(128):
            values = balls.defined_values([node for node in nodes if node.op != "constant"])
            for node in nodes:
                if node.op == "constant":
                    found[node] = ar.exact(node.data[:, None]), None
                elif node in values:
                    found[node] = ar.nearest(values[node][:, None])
                else:
                    found[node] = (ar.exact(np.full((node.size, 1), math.nan)),) * 2
        return found

    def multiply(self, node: Node, rows: Numbers, backward: bool = False, absolute: bool = False) -> Numbers:
        """By a matmul node's matrix, or `backward` by its transpose."""
        if (key := (node, backward, absolute)) not in self._matrices:
            matrix = as_matrix(node, np.abs(node.args[0].data) if absolute else node.args[0].data)
            self._matrices[key] = self.arithmetic.matrix(
                self.arithmetic.exact(matrix.T if backward else matrix)
            )
        return self.arithmetic.times(self._matrices[key], rows)

    def take(self, node: Node, rows: Numbers) -> Numbers:
        return rows[..., self._picks[node], :]

    def scatter(self, node: Node, rows: Numbers, size: int) -> Numbers:
        """The transpose of `take`."""
        if size == 1:
            return rows.sum(-2, keepdims=True)
        result = self.arithmetic.zeros((*rows.shape[:-2], size, rows.shape[-1]))
        if isinstance(picks := self._picks[node], slice):
            result[..., picks, :] = rows
        else:
            for place, index in enumerate(node.data):
                result[..., index, :] += rows[..., place, :]
        return result


def _as_slice(indices: tuple[int, ...]) -> Any:
    """A slice copies nothing."""
    run = range(indices[0], indices[0] + len(indices))
    return slice(run.start, run.stop) if indices == tuple(run) else np.array(indices)
