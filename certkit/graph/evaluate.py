"""Floating-point evaluation of a graph on numpy arrays, or on any library with the same functions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certkit.graph.node import Array, Node, as_matrix, nearest_double, topological
from certkit.graph.operators import OPERATORS


class _Numpy:
    def __getattr__(self, name: str) -> Any:
        if name in ("erf", "expit"):
            import scipy.special

            return getattr(scipy.special, name)
        return getattr(np, name)


def evaluate(outputs: Sequence[Node], values: Mapping[Node, ArrayLike] | None = None) -> list[Array]:
    """The `outputs` for the variables' `values`, each of shape [..., size]. Undefined entries are NaN or inf.

    >>> graph.evaluate([2 * x], {x: [3, 4]})
    [array([6., 8.])]
    """
    known = {node: np.asarray(value, dtype=np.float64) for node, value in (values or {}).items()}
    library = _Numpy()
    with np.errstate(all="ignore"):
        for node in topological(outputs):
            if node not in known:
                known[node] = evaluate_node(library, node, [known[arg] for arg in node.args])
    batch = np.broadcast_shapes(*(known[node].shape[:-1] for node in values or {}))
    return [np.array(np.broadcast_to(known[node], (*batch, node.size))) for node in outputs]


def evaluate_node(library: Any, node: Node, args: Sequence[Any]) -> Any:
    """One node's value from its arguments' values, with `library` standing for numpy."""
    match node.op:
        case "variable":
            raise ValueError(f"no value for the variable {node.data}")
        case "free":
            return library.asarray(np.zeros(node.size))
        case "constant":
            return library.asarray(node.data)
        case "rational" | "pi":
            return library.asarray(np.array([nearest_double(node)]))
        case "take":
            return args[0][..., list(node.data)]
        case "concat":
            batch = library.broadcast_shapes(*(arg.shape[:-1] for arg in args))
            return library.concatenate([library.broadcast_to(a, (*batch, a.shape[-1])) for a in args], -1)
        case "matmul":
            return args[1] @ as_matrix(node, args[0]).T
    data = () if node.data is None else (node.data,)
    return OPERATORS[node.op].value(library, *args, *data)
