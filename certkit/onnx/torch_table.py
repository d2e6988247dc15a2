"""torch's core operators, in terms of the readers of the ONNX ones."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves

from certkit import graph
from certkit.onnx import arithmetic, layers, movement, predicates, torch_choices
from certkit.onnx.choices import UNSUPPORTED, Choice
from certkit.onnx.predicates import Predicate
from certkit.onnx.table import READERS
from certkit.onnx.tensor import Refusal, Tensor, align, check_size, elementwise, from_numbers, real

# torch would decompose these into forms with a false jump, or with constants that it has rounded.
KEPT_WHOLE = {
    *("linear", "elu", "celu", "softplus", "mish", "hardswish", "leaky_relu", "gelu", "prelu"),
    *("logsumexp", "_log_softmax"),
}

_MOVING = {
    *("alias", "cat", "clone", "copy", "detach", "diagonal", "expand", "flip", "gather", "index"),
    *("index_put", "index_select", "lift_fresh_copy", "permute", "repeat", "select", "select_scatter"),
    *("slice", "slice_scatter", "split_with_sizes", "squeeze", "unsqueeze"),
}
_SAME_AS_ONNX = {
    **{name.lower(): name for name in ("Abs", "Neg", "Exp", "Log", "Sqrt", "Erf", "Sign", "Reciprocal")},
    **{name.lower(): name for name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh")},
    **{name.lower(): name for name in ("Asinh", "Atanh", "Sigmoid", "Relu", "Mish", "HardSwish", "Gelu")},
    **{"mul": "Mul", "minimum": "Min", "maximum": "Max", "where": "Where", "clamp": "Clip"},
    **{"gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual", "eq": "Equal"},
    **{"logical_not": "Not", "logical_and": "And", "logical_or": "Or", "mm": "MatMul", "bmm": "MatMul"},
}


def from_torch_tensor(tensor: torch.Tensor) -> Any:
    check_size(tensor.shape)
    if tensor.is_complex():
        raise Refusal("it computes with complex numbers; write their two parts as real ones")
    tensor = tensor.detach().cpu()
    return from_numbers(tensor.double().numpy()) if tensor.is_floating_point() else tensor.numpy()


def apply_operator(target: Any, args: Any, kwargs: dict[str, Any], example: Any) -> Any:
    """`example` is a tensor with the result's shape and type, but no values."""
    result = _applied(target, args, kwargs, example)
    if isinstance(example, torch.Tensor) and not example.is_floating_point():
        # The readers know no types, but torch converts, as in sum(dtype=int) or True + True.
        return (
            result
            if isinstance(result, Predicate) and example.dtype == torch.bool
            else _converted(result, example)
        )
    return result


def _applied(target: Any, args: Any, kwargs: dict[str, Any], example: Any) -> Any:
    if target is operator.getitem:
        return args[0][args[1]]
    library, _, name = str(target).partition(".")
    name = name.partition(".")[0] if library == "aten" else str(target)
    if name != "full_like" and any(isinstance(arg, Choice) for arg in tree_leaves((args, kwargs))):
        if any(isinstance(arg, Choice) for arg in kwargs.values()):
            raise Refusal(UNSUPPORTED)
        return torch_choices.on_choice(
            name, lambda *new: _applied(target, new, kwargs, example), args, example
        )
    if name in ("full", "full_like", "scalar_tensor"):
        return from_torch_tensor(torch.full(example.shape, args[-1], dtype=example.dtype))
    if name == "arange":
        return from_torch_tensor(target(*args, **kwargs))
    if name == "view":
        return movement.move(args[0], lambda array: array.reshape(tuple(example.shape)))
    if name == "_to_copy":
        return _converted(args[0], example)
    if name == "index_put" and any(args[3:]):
        raise Refusal("accumulating by index is not supported")
    if name in _MOVING:
        return _moved(target, args, kwargs)
    if name in _SAME_AS_ONNX:
        return READERS[_SAME_AS_ONNX[name]](*map(_operand, args), **kwargs)
    if name in _COMPOSED:
        return _COMPOSED[name](*args, **kwargs)
    if name.startswith(("rand", "normal", "bernoulli", "multinomial", "native_dropout")):
        raise Refusal("it makes the output random; use the deterministic policy")
    if name.startswith("empty"):
        raise Refusal(
            "it starts a random draw or an unset tensor; use the deterministic policy, or torch.zeros"
        )
    raise Refusal(f"the operator {target} is not supported; see docs/onnx.md for those that are")


def _operand(value: Any) -> Any:
    if isinstance(value, float):
        return from_numbers(value)
    return np.asarray(value) if isinstance(value, int) else value


def _converted(x: Any, example: Any) -> Any:
    if isinstance(x, Choice):
        return torch_choices.converted(x, example)
    if example.is_floating_point():
        x = predicates.indicator(x) if isinstance(x, Predicate) else real(x)
        if x.stored is None:
            return x
        # A weight that is cast to a shorter type is another weight.
        rounded = torch.tensor(x.stored).to(example.dtype)
        return x if np.array_equal(rounded.double().numpy(), x.stored) else from_torch_tensor(rounded)
    if not isinstance(x, np.ndarray | np.generic):
        raise Refusal("it rounds a real number to an integer or a truth value")
    return torch.tensor(x).to(example.dtype).numpy()


def _moved(target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Lets torch itself move the indices. As doubles, they are told apart from integer arguments."""
    if isinstance(args[0], Predicate):
        if any(word in str(target) for word in ("put", "scatter", ".copy")):
            raise Refusal("it writes into the result of a comparison; use torch.where")
        return args[0].moved(lambda index: _moved(target, (index, *args[1:]), kwargs))
    tensors: list[Tensor] = []
    map_aggregate(args, lambda arg: tensors.append(arg) if isinstance(arg, Tensor) else None)
    data = list(args[0]) if isinstance(args[0], list) else [args[0]]
    data += [arg for arg in args[1:] if isinstance(arg, np.ndarray) and "index" not in str(target)]
    if tensors and "gather" not in str(target) and not all(isinstance(part, Tensor) for part in data):
        raise Refusal("it mixes integers with real numbers; convert them with .to() first")
    sources, indices = align(tensors)
    remaining = iter(indices)

    def unwrapped(arg: Any) -> Any:
        if isinstance(arg, Tensor):
            return torch.tensor(next(remaining), dtype=torch.float64)
        if isinstance(arg, Predicate):
            raise Refusal("it selects entries by their values; use torch.where")
        return torch.tensor(arg) if isinstance(arg, np.ndarray) else arg

    def wrapped(result: torch.Tensor) -> Any:
        return Tensor(sources, result.long().numpy()) if tensors else result.numpy()

    result = target(*map_aggregate(args, unwrapped), **kwargs)
    return wrapped(result) if isinstance(result, torch.Tensor) else [wrapped(part) for part in result]


def _scaled(name: str) -> Callable[..., Any]:
    def read(a: Any, b: Any, alpha: float = 1) -> Any:
        b = _operand(b) if alpha == 1 else READERS["Mul"](_operand(alpha), _operand(b))
        return READERS[name](_operand(a), b)

    return read


def _reduction(name: str) -> Callable[..., Any]:
    def read(x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        return READERS[name](x, axes=() if dim is None else dim, keepdims=keepdim)

    return read


def _with_index(name: str) -> Callable[..., Any]:
    """torch.max and torch.min, which along a dimension give the index too."""

    def read(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        best = _reduction(f"Reduce{name}")(x, dim, keepdim)
        return best if dim is None else [best, torch_choices.best_index(f"Arg{name}")(x, dim, keepdim)]

    return read


def _linear(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    product = layers.linear(x, weights)
    return product if bias is None else elementwise(operator.add, product, bias)


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    if input_scale != 1:
        raise Refusal("an input scale is not supported")
    return arithmetic.elu(x, alpha=alpha) if scale == 1 else arithmetic.selu(x, alpha=alpha, gamma=scale)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """The smooth function. torch's switch to x above the threshold stands for it, as rounding does."""
    smooth = elementwise(lambda v: graph.softplus(v) if beta == 1 else graph.softplus(beta * v) / beta, x)
    if threshold >= 20:
        return smooth
    return predicates.where(predicates.greater(elementwise(lambda v: beta * v, x), threshold), x, smooth)


def _batch_norm(x: Tensor, scale: Any, bias: Any, mean: Any, variance: Any, _: float, eps: float) -> Any:
    scale, bias = real(1.0 if scale is None else scale), real(0.0 if bias is None else bias)
    return [layers.batch_normalization(x, scale, bias, mean, variance, opset=15, epsilon=eps)]


def _vector_norm(x: Tensor, order: float = 2, *args: Any, **kwargs: Any) -> Any:
    if order not in (1, 2):
        raise Refusal("only the 1-norm and the 2-norm are supported")
    return _reduction(f"ReduceL{int(order)}")(x, *args, **kwargs)


_COMPOSED: dict[str, Callable[..., Any]] = {
    "add": _scaled("Add"),
    "sub": _scaled("Sub"),
    "div": lambda a, b: READERS["Div"](real(a), real(b)),
    "pow": lambda a, b: READERS["Pow"](real(a), _operand(b)),
    "linear": _linear,
    "addmm": lambda c, a, b, beta=1, alpha=1: layers.gemm(a, b, c, alpha=alpha, beta=beta),
    "sum": _reduction("ReduceSum"),
    "mean": _reduction("ReduceMean"),
    "prod": _reduction("ReduceProd"),
    "amax": _reduction("ReduceMax"),
    "amin": _reduction("ReduceMin"),
    "logsumexp": _reduction("ReduceLogSumExp"),
    "argmax": torch_choices.best_index("ArgMax"),
    "argmin": torch_choices.best_index("ArgMin"),
    "max": _with_index("Max"),
    "min": _with_index("Min"),
    "linalg_vector_norm": _vector_norm,
    "atan2": lambda b, a: elementwise(graph.atan2, b, a),
    "rsqrt": lambda x: elementwise(lambda v: 1 / graph.sqrt(v), x),
    "log1p": lambda x: elementwise(lambda v: graph.log(1 + v), x),
    "expm1": lambda x: elementwise(lambda v: graph.exp(v) - 1, x),
    "hardtanh": lambda x, low=-1.0, high=1.0: arithmetic.clip(x, float(low), float(high)),
    "leaky_relu": lambda x, slope=0.01: arithmetic.leaky_relu(x, alpha=slope),
    "prelu": lambda x, slope: arithmetic.parametric_relu(x, slope, opset=6),
    "elu": _elu,
    "celu": lambda x, alpha=1.0: arithmetic.celu(x, alpha=alpha),
    "softplus": _softplus,
    "_softmax": lambda x, dim, _: layers.softmax(x, opset=13, axis=dim),
    "_log_softmax": lambda x, dim, _: layers.log_softmax(x, opset=13, axis=dim),
    "_native_batch_norm_legit_no_training": _batch_norm,
    "native_layer_norm": lambda x, shape, scale, bias, eps: [
        layers.layer_normalization(x, scale, bias, axis=-len(shape), epsilon=eps)
    ],
}
