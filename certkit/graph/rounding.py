"""Whether another evaluation of a graph's function differs from it by more than rounding explains.

This guards importers against reading another function. It is an estimate, and no proof rests on it.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from certkit.graph.evaluate import _Numpy, evaluate, evaluate_node
from certkit.graph.node import Array, Node, as_matrix, topological

_TRIALS = 16
_MARGIN = 8


def differs(
    output: Node, values: Mapping[Node, Array], other: Array, eps: float, tiny: float
) -> NDArray[np.bool_]:
    """For each row of `values` and entry of `output`, unless the graph is undefined there.

    Rounding is imitated by shaking every operand by a few times `eps`, so the tolerance grows where terms
    cancel, and next to a jump. `tiny` is the size below which numbers underflow.
    """
    random, library, order = np.random.default_rng(0), _Numpy(), topological([output])
    (exact,) = evaluate([output], values)

    def noise(size: Array) -> Array:
        return _MARGIN * (eps * size + tiny) * random.uniform(-1, 1, (len(exact), size.shape[-1]))

    # A library's formula may cancel where the graph's does not, as exp(x) - 1 does.
    spread = np.zeros_like(exact) + eps * np.abs(exact).max(0, where=np.isfinite(exact), initial=0)
    with np.errstate(all="ignore"):
        for _ in range(_TRIALS):
            known = dict(values)
            for node in (node for node in order if node not in values):
                args = [known[arg] for arg in node.args]
                if node.op != "matmul":
                    args = [arg + noise(np.abs(arg)) for arg in args]
                known[node] = evaluate_node(library, node, args)
                if node.op == "matmul":
                    known[node] = known[node] + noise(np.abs(args[1]) @ np.abs(as_matrix(node, args[0])).T)
            spread = np.maximum(spread, np.abs(known[output] - exact))
        return np.isfinite(exact + spread) & ~(np.abs(other - exact) <= _MARGIN * spread)
