"""What else a network may give at a point where rounding decides an ArgMax. Only the load-time checks ask."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from certkit import graph
from certkit.graph import Array, Node
from certkit.onnx.choices import Choice, Decision

_MARGIN, _MAX_READINGS = 8, 1024


def decisions_in(values: Iterable[Any]) -> list[Decision]:
    chosen = (value for value in values if isinstance(value, Choice))
    return list(dict.fromkeys(decision for choice in chosen for decision in choice.decisions))


def tied_readings(
    reading: Node, decisions: Sequence[Decision], x: Node, point: Array, eps: float
) -> Iterator[Node]:
    """`reading` with the other indices whose scores, at `point`, are within rounding of the best.

    The scores are those after any softmax, which ties logits that are small though far from equal.
    """
    options = {}
    for decision in decisions:
        with np.errstate(all="ignore"):
            index, scores = graph.evaluate(list(decision), {x: point})
            best = scores[int(index[0])]
            tied = (scores == best) | (np.abs(scores - best) <= _MARGIN * eps * abs(best))
        # Where a score is undefined so is the network, and a proof stays away.
        tied |= np.isnan(scores).any()
        if tied.sum() > 1:
            options[decision.chosen] = np.flatnonzero(tied).tolist()
    if options:
        for indices in itertools.islice(itertools.product(*options.values()), _MAX_READINGS):
            yield graph.substitute([reading], dict(zip(options, indices, strict=True)))[0]
