"""Adam on groups of weights, with a state that can be stored."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from certkit.certificate.network import Weights
from certkit.clock import check_time
from certkit.graph import Array, Node
from certkit.training.torch_graph import one_thread
from certkit.training.trainer import Report

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")
_STEPS_A_REPORT = 20

# From a step's number: a loss for each group, the learning rate, and the losses to show.
Step = Callable[[int], tuple[Sequence[torch.Tensor], float, Mapping[str, torch.Tensor]]]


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

    def descend(self, step: Step, steps: int, report: Report) -> None:
        with one_thread():
            for number in range(steps):
                check_time()
                losses, learning_rate, shown = step(number)
                self._step(losses, learning_rate)
                if number % _STEPS_A_REPORT == 0:
                    report(number, steps, {name: loss.item() for name, loss in shown.items()})

    def _step(self, losses: Sequence[torch.Tensor], learning_rate: float) -> None:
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
        weights = {variable.data: value for variable, value in self.weights.items()}
        return weights | {f"adam.{k}.{name}": moments[k][name].numpy() for k in moments for name in _MOMENTS}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.weights.update({variable: state[variable.data] for variable in self.weights})
        moments = {
            k: {name: torch.tensor(state[f"adam.{k}.{name}"]) for name in _MOMENTS}
            for k in range(len(self.groups))
        }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
