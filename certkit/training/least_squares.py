"""Levenberg-Marquardt steps on sums of squared residuals, which may be one-sided.

On networks of about a thousand weights, a few hundred of these steps do what takes Adam tens of thousands.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import torch
from numpy.typing import ArrayLike

from certkit.certificate.network import Weights
from certkit.graph import Array, Node, topological
from certkit.graph.compiled.function import Function
from certkit.training.torch_graph import TorchGraph

_CURVATURE_ROWS = 1000
_CURVATURE_MEMORY = 0.7
_STEP_LENGTHS = (1.0, 0.4, 0.1)
_LONGEST_STEP = 0.5  # In any one weight. A one-sided loss would accept a leap far past where it ends.


type Rows = Mapping[Node, Array]  # For each variable, its value in every row.


class Residual:
    """A scalar graph of the weights and of other variables.

    A one-sided one counts only where it is positive.
    """

    def __init__(self, name: str, node: Node, weights: Weights, one_sided: bool = True) -> None:
        self.name, self.node, self.one_sided = name, node, one_sided
        self.inputs = [each for each in topological([node]) if each.op == "variable" and each not in weights]
        self._reads = [variable for variable in topological([node]) if variable in weights]
        self._function = Function(
            self.inputs, [node], {variable: weights[variable] for variable in self._reads}
        )
        self._torch = TorchGraph([node])

    def __call__(self, weights: Weights, rows: Rows) -> Array:
        self._function.update({variable: weights[variable] for variable in self._reads})
        return self._function(np.column_stack([rows[node] for node in self.inputs]))[:, 0]

    def derivatives(
        self, weights: Weights, trained: Sequence[Node], rows: Rows, chosen: np.ndarray
    ) -> list[_Factor]:
        """Each chosen row's derivative by the trained weights, from one backward pass."""
        values = {node: torch.from_numpy(value) for node, value in weights.items()}
        values |= {node: torch.from_numpy(rows[node][chosen].reshape(-1, node.size)) for node in self.inputs}
        products = [node for node in self._torch.nodes if node.op == "matmul" and node.args[0] in trained]
        matrices = {node.args[0] for node in products}
        vectors = [node for node in trained if node in self._reads and node not in matrices]
        values |= {node: values[node].expand(len(chosen), -1).requires_grad_() for node in vectors}
        values |= {node: values[node].requires_grad_() for node in matrices}
        known = self._torch.trace(values)
        if not known[self.node].requires_grad:
            return []
        taps = [*vectors, *products]
        adjoints = torch.autograd.grad(
            known[self.node].sum(), [known[tap] for tap in taps], allow_unused=True
        )
        factors, ones = [], np.ones((len(chosen), 1), np.float32)
        for tap, adjoint in zip(taps, adjoints, strict=True):
            if adjoint is not None and tap.op == "variable":
                factors.append(_Factor(tap, _single(adjoint), ones))
            elif adjoint is not None:
                pair = _single(adjoint), _single(known[tap.args[1]])
                factors.append(_Factor(tap.args[0], *(pair[::-1] if tap.data else pair)))
        return factors


@dataclass(frozen=True)
class _Factor:
    """A part of each row's derivative by `variable`: the outer product of that row of `left` and `right`."""

    variable: Node
    left: np.ndarray
    right: np.ndarray


def _single(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().float().nan_to_num(0.0, 0.0, 0.0).numpy()


@dataclass(frozen=True)
class Batch:
    """The loss sum(importance * residual(rows)**2). Rows at which the residual is undefined do not count."""

    residual: Residual
    rows: Rows
    importance: ArrayLike

    def errors(self, weights: Weights) -> Array:
        values = np.nan_to_num(self.residual(weights, self.rows), nan=0.0, posinf=0.0, neginf=0.0)
        return np.sqrt(self.importance) * (np.maximum(values, 0) if self.residual.one_sided else values)


class LeastSquares:
    """Changes the `trained` entries of `weights` in place. `trained` prices their squared norms.

    The gradient is exact. The curvature is a running mean over samples of the rows, which is cheaper and also
    remembers one-sided residuals that were positive a moment ago.
    """

    def __init__(self, weights: Weights, trained: Mapping[Node, float], rng: np.random.Generator) -> None:
        self.weights, self.trained, self.rng = weights, list(trained), rng
        self.decay = np.concatenate([np.full(node.size, price) for node, price in trained.items()])
        ends = np.cumsum([node.size for node in trained])
        self._places = {node: slice(end - node.size, end) for node, end in zip(trained, ends, strict=True)}
        self._curvature = np.zeros((ends[-1], ends[-1]), np.float32)
        self._memory, self._damping = 0.0, 1e-2

    def minimise(self, batches: Sequence[Batch], steps: int) -> dict[str, float]:
        """Returns the loss of each residual, by name."""
        errors = [batch.errors(self.weights) for batch in batches]
        for _ in range(steps):
            errors = self._step(batches, errors)
        losses = dict.fromkeys((batch.residual.name for batch in batches), 0.0)
        for batch, error in zip(batches, errors, strict=True):
            losses[batch.residual.name] += float(error @ error)
        return losses

    def _step(self, batches: Sequence[Batch], errors: list[Array]) -> list[Array]:
        start = np.concatenate([self.weights[node] for node in self.trained])
        direction = self._solve(self._linearise(batches, errors) + self.decay * start)
        direction = direction / max(1.0, float(np.abs(direction).max()) / _LONGEST_STEP)
        loss = self._loss(start, errors)
        for length in _STEP_LENGTHS:
            vector = start - length * direction
            trial = self.weights | {node: vector[place] for node, place in self._places.items()}
            trial_errors = [batch.errors(trial) for batch in batches]
            if self._loss(vector, trial_errors) < loss:
                self.weights.update(trial)
                self._damping = max(self._damping * (0.6 if length == 1 else 1 / length), 1e-7)
                return trial_errors
        self._damping = min(self._damping * 10, 1e3)
        return errors

    def _loss(self, vector: Array, errors: list[Array]) -> float:
        return float(sum(error @ error for error in errors) + self.decay @ vector**2)

    def _solve(self, gradient: Array) -> Array:
        size = float(np.trace(self._curvature)) / len(gradient)
        while True:
            matrix = self._curvature.copy()
            matrix.flat[:: len(gradient) + 1] += self._damping * size + self.decay
            try:
                factor = scipy.linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
                return scipy.linalg.cho_solve(factor, gradient.astype(np.float32), check_finite=False)
            except np.linalg.LinAlgError:
                if self._damping > 1e3:
                    return np.zeros_like(gradient)
                self._damping *= 10

    def _linearise(self, batches: Sequence[Batch], errors: list[Array]) -> Array:
        """Updates the curvature, and returns half the gradient."""
        gradient, parts = np.zeros(len(self._curvature)), []
        for batch, error in zip(batches, errors, strict=True):
            active = np.flatnonzero(error)
            factors = (
                batch.residual.derivatives(self.weights, self.trained, batch.rows, active)
                if active.size
                else []
            )
            scales = np.broadcast_to(np.sqrt(batch.importance), error.shape)[active]
            pull, sizes = (scales * error[active]).astype(np.float32)[:, None], np.zeros(active.size)
            for factor in factors:
                gradient[self._places[factor.variable]] += (factor.left.T @ (pull * factor.right)).ravel()
                sizes += _row_squares(factor.left) * _row_squares(factor.right)
            parts.append((factors, scales, scales * np.sqrt(sizes)))
        total = sum(float(sizes.sum()) for _, _, sizes in parts)
        if total > 0:
            blocks = [
                self._sample(factors, scales, sizes * _CURVATURE_ROWS / total)
                for factors, scales, sizes in parts
            ]
            jacobian = np.vstack(blocks) * np.float32(np.sqrt(1 - self._memory))
            self._curvature *= self._memory
            self._curvature += jacobian.T @ jacobian
            self._memory = _CURVATURE_MEMORY
        return gradient

    def _sample(self, factors: list[_Factor], scales: Array, chances: Array) -> np.ndarray:
        """Rows of the Jacobian, drawn by their size and scaled so that the curvature is right on average."""
        chosen = np.flatnonzero(self.rng.random(len(chances)) < chances)
        row_scales = (scales[chosen] / np.sqrt(np.minimum(chances[chosen], 1))).astype(np.float32)[:, None]
        block = np.zeros((len(chosen), len(self._curvature)), np.float32)
        for factor in factors:
            outer = np.einsum("ki,kj->kij", factor.left[chosen] * row_scales, factor.right[chosen])
            block[:, self._places[factor.variable]] += outer.reshape(len(chosen), factor.variable.size)
        return block


def _row_squares(matrix: np.ndarray) -> Array:
    return np.einsum("ki,ki->k", matrix, matrix).astype(np.float64)
