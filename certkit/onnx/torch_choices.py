"""torch's argmax, and the operators that may follow it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from certkit.onnx import choices
from certkit.onnx.choices import UNSUPPORTED, Choice
from certkit.onnx.table import READERS
from certkit.onnx.tensor import Refusal

_REARRANGING = {
    *("alias", "clone", "detach", "expand", "flip", "permute", "repeat", "select", "slice"),
    *("split_with_sizes", "squeeze", "unsqueeze", "view"),
}
_ARITHMETIC = {"add", "sub", "mul", "div", "neg", "abs", "clamp", "minimum", "maximum"}


def best_index(name: str) -> Callable[..., Any]:
    def read(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            x, dim = x.reshape((1,) * (x.ndim - 1) + (-1,) if keepdim else (-1,)), -1
        return READERS[name](x, axis=dim, keepdims=int(keepdim))

    return read


def on_choice(name: str, ordinary: Callable[..., Any], args: Any, example: Any) -> Any:
    """An operator that is given a choice. `ordinary` applies it to other arguments."""
    first, *rest = args
    if name == "_to_copy":
        return converted(first, example)
    if name in _REARRANGING:
        return first.moved(lambda places: ordinary(places, *rest))
    if name == "cat":
        return choices.joined(first, rest[0] if rest else 0)
    if name == "index" and all(key is None for key in rest[0][:-1]) and isinstance(rest[0][-1], Choice):
        return choices.look_up(first, rest[0][-1], len(rest[0]) - 1)
    if name == "index_select" and isinstance(rest[1], Choice) and rest[1].ndim == 1:
        return choices.look_up(first, rest[1], rest[0])
    if name == "embedding":
        return choices.look_up(first, rest[0], 0)
    if name in _ARITHMETIC and example.is_floating_point():
        return ordinary(*(converted(arg, example) if isinstance(arg, Choice) else arg for arg in args))
    if name in _ARITHMETIC - {"div"}:
        return choices.computed(ordinary, *(np.asarray(arg) if isinstance(arg, int) else arg for arg in args))
    raise Refusal(UNSUPPORTED)


def converted(choice: Choice, example: Any) -> Any:
    def rounding(values: Any) -> Any:
        return torch.tensor(values).to(example.dtype).double().numpy()

    if example.is_floating_point():
        return choices.as_reals(choice, rounding)
    if example.dtype == torch.bool or example.is_complex():
        raise Refusal(UNSUPPORTED)
    limits = torch.iinfo(example.dtype)
    if int(choice.table.min()) < limits.min or int(choice.table.max()) > limits.max:
        raise Refusal(f"its result overflows {example.dtype}; compute it in floating point")
    return choice
