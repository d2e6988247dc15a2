"""Networks whose weights are variables of the graph while they are trained, and constants afterwards."""

import itertools
from collections.abc import Sequence

import numpy as np

from certkit import graph
from certkit.graph import Array, Node

type Weights = dict[Node, Array]


class Network:
    """Dense layers with tanh between them, and none after the last."""

    def __init__(self, name: str, sizes: Sequence[int]) -> None:
        self.layers = [
            (graph.variable(f"{name}.weight{k}", rows * columns), graph.variable(f"{name}.bias{k}", rows))
            for k, (columns, rows) in enumerate(itertools.pairwise(sizes))
        ]

    def __call__(self, signal: Node) -> Node:
        for k, (matrix, bias) in enumerate(self.layers):
            signal = graph.matmul(matrix, graph.tanh(signal) if k else signal) + bias
        return signal

    def about_zero(self, signal: Node, parameters: Sequence[Node] = ()) -> Node:
        """The network less its value at zero, in which the last bias has no part. `parameters` stay."""
        (matrix, bias), *later = self.layers[:-1]
        rest = (
            graph.matmul(matrix, graph.concat([[0] * signal.size, *parameters])) + bias
            if parameters
            else bias
        )
        signal, rest = (
            graph.tanh(graph.matmul(matrix, graph.concat([signal, *parameters])) + bias),
            graph.tanh(rest),
        )
        for matrix, bias in later:
            signal, rest = (graph.tanh(graph.matmul(matrix, each) + bias) for each in (signal, rest))
        return graph.matmul(self.layers[-1][0], signal - rest)

    @property
    def variables(self) -> list[Node]:
        return [variable for layer in self.layers for variable in layer]

    def initial(self, rng: np.random.Generator, gains: Sequence[float] | None = None) -> Weights:
        """Uniform within gain / sqrt(the layer's inputs), with a gain for each layer that is 1 by default."""
        return {
            variable: gain * rng.uniform(-1, 1, variable.size) / np.sqrt(matrix.size // bias.size)
            for (matrix, bias), gain in zip(self.layers, gains or [1.0] * len(self.layers), strict=True)
            for variable in (matrix, bias)
        }

    def spread_out(self, rng: np.random.Generator) -> Weights:
        """Weights whose neurons bend all over the inputs' range, for a fit by least squares."""
        return self.initial(rng, [3.0, *[2.0] * (len(self.layers) - 2), 0.3])

    def nearly_zero(self, rng: np.random.Generator) -> Weights:
        """Weights from which training starts as if the network were not there."""
        return self.initial(rng, [1.0] * (len(self.layers) - 1) + [0.01])
