"""Adam on groups of a candidate's weights, with a state that can be stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from certkit.graph import Array, Node
from certkit.training.networks import Weights

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Adam:
    """Changes `weights` in place. Each group of variables descends a loss of its own."""

    def __init__(self, weights: Weights, groups: Sequence[Sequence[Node]]) -> None:
        self.weights, self.groups = weights, groups
        self._tensors = [
            torch.zeros(sum(node.size for node in group), dtype=torch.float64) for group in groups
        ]
        self._optimiser = torch.optim.Adam([tensor.requires_grad_() for tensor in self._tensors])

    def values(self) -> dict[Node, torch.Tensor]:
        """The weights, as the tensors from which the next step's losses must be computed."""
        values: dict[Node, torch.Tensor] = {}
        for group, tensor in zip(self.groups, self._tensors, strict=True):
            tensor.detach().numpy()[:] = np.concatenate([self.weights[node] for node in group])
            values |= zip(group, tensor.split([node.size for node in group]), strict=True)
        return values

    def step(self, losses: Sequence[torch.Tensor], learning_rate: float) -> None:
        for loss, tensor in zip(losses, self._tensors, strict=True):
            (gradient,) = torch.autograd.grad(loss, tensor, retain_graph=True)
            tensor.grad = gradient.nan_to_num(0.0, 0.0, 0.0)
        self._optimiser.param_groups[0]["lr"] = learning_rate
        self._optimiser.step()
        for group, tensor in zip(self.groups, self._tensors, strict=True):
            parts = tensor.detach().clone().split([node.size for node in group])
            self.weights.update((node, part.numpy()) for node, part in zip(group, parts, strict=True))

    def state(self) -> dict[str, Array]:
        moments = self._optimiser.state_dict()["state"]
        return {f"adam.{k}.{name}": moments[k][name].numpy() for k in moments for name in _MOMENTS}

    def restore(self, state: Mapping[str, Array]) -> None:
        moments = {
            k: {name: torch.tensor(state[f"adam.{k}.{name}"]) for name in _MOMENTS}
            for k in range(len(self.groups))
        }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
