"""Follows a condition's gradient to where it fails. With many states, random neighbours seldom get there."""

from collections.abc import Callable

import numpy as np

from certkit import graph
from certkit.certificate.network import Weights
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.training.samplers import BoxSampler, Samples

_STEPS = 16
_FIRST_STRIDES = (0.02, 0.3)  # As shares of a sample's distance from the centre.
_LONGER, _SHORTER = 1.2, 0.5  # After a step that gains, and one that does not.


class Climber:
    """`height` is a graph of the weights, and of the variables that `rows` gives for some samples."""

    def __init__(
        self,
        height: Node,
        weights: Weights,
        sampler: BoxSampler,
        rows: Callable[[Samples], dict[Node, Array]],
    ) -> None:
        variables = [node for node in graph.topological([height]) if node.op == "variable"]
        self._inputs = [node for node in variables if node not in weights]
        self._reads = [node for node in variables if node in weights]
        self._weights, self._sampler, self._rows = weights, sampler, rows
        outputs = [height, graph.gradient(height, sampler.domain.x)]
        self._function = Function(self._inputs, outputs, {node: weights[node] for node in self._reads})

    def highest(self, samples: Samples, count: int) -> Samples:
        return samples.take(np.argsort(-self._at(samples)[0])[:count])

    def climb(self, samples: Samples, rng: np.random.Generator) -> Samples:
        """Each row, moved uphill. One that is on a face stays on it."""
        sampler, best = self._sampler, samples._replace(states=samples.states.copy())
        (heights, slopes), strides = self._at(best), rng.uniform(*_FIRST_STRIDES, (len(best.states), 1))
        metric = sampler.metric
        for _ in range(_STEPS):
            states = sampler.domain.clip(best.states + strides * sampler.uphill(best, slopes, metric))
            found, new_slopes = self._at(best._replace(states=states))
            gains = found > heights
            best.states[gains], heights[gains], slopes[gains] = states[gains], found[gains], new_slopes[gains]
            strides *= np.where(gains, _LONGER, _SHORTER)[:, None]
        return best

    def _at(self, samples: Samples) -> tuple[Array, Array]:
        self._function.update({node: self._weights[node] for node in self._reads})
        rows = self._rows(samples)
        found = self._function(np.column_stack([rows[node] for node in self._inputs]))
        counts = self._sampler.usable(samples) & np.isfinite(found).all(axis=1)
        return np.where(counts, found[:, 0], -np.inf), np.where(counts[:, None], found[:, 1:], 0.0)
