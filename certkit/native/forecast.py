"""Estimates the size of a search tree by following a weighted sample of its boxes, a level at a time."""

from dataclasses import dataclass

import numpy as np

from certkit.clock import OutOfTimeError, deadline
from certkit.graph import Array
from certkit.graph.compiled.lanes import LANES
from certkit.graph.compiled.threads import run_each
from certkit.native.branch import ENDS, LEAST, LOOSENESS, ONE_LEVEL, ORIGIN
from certkit.native.job import Job, Task

_BOXES_A_TASK = 16 * LANES
_MOST_LEVELS = 150


@dataclass(frozen=True)
class Forecast:
    """`typical` has rows (low ends, high ends) drawn evenly from all the tree's boxes.

    `level` and `suspect` are as in a search: the sample may meet violations. `spent` counts its own boxes.
    """

    boxes: float
    typical: Array
    level: float
    suspect: Array | None
    spent: int


def forecast(job: Job, pool: Array, level: float, population: int) -> Forecast:
    rng, weights, suspect = np.random.default_rng(0), np.ones(len(pool)), None
    seen: list[Array] = []
    seen_weights: list[Array] = []
    while len(pool) and level >= job.floor and len(seen) < _MOST_LEVELS:
        pool, weights = _thin_out(pool, weights, population, rng)
        seen.append(pool[:, ENDS:])
        seen_weights.append(weights)
        # ORIGIN comes back in the log, from which each child finds its parent's weight.
        pool[:, ORIGIN] = np.arange(len(pool))
        count = min(_BOXES_A_TASK, job.largest_budget // LANES * LANES)
        tasks = [Task(pool[k : k + count], level, count, ONE_LEVEL) for k in range(0, len(pool), count)]
        if (reports := run_each(job, tasks, deadline())) is None:
            raise OutOfTimeError
        parents = np.concatenate([r.log[r.open_boxes[:, ORIGIN].astype(int) // 2, 0] for r in reports])
        lowest = min(reports, key=lambda report: report.level)
        level, suspect = (lowest.level, lowest.suspect) if lowest.level < level else (level, suspect)
        pool = np.concatenate([report.open_boxes for report in reports])
        still_open = ~(pool[:, LEAST] > level)
        pool, weights = pool[still_open], weights[parents][still_open]
    boxes, shares = np.concatenate(seen), np.concatenate(seen_weights)
    typical = boxes[rng.choice(len(boxes), 1000, p=shares / shares.sum())]
    return Forecast(float(shares.sum()), typical, level, suspect, len(boxes))


def _thin_out(pool: Array, weights: Array, population: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Keeps about `population` boxes, without bias. Loose ones have larger subtrees, so more of them stay."""
    importance = weights * np.clip(np.nan_to_num(pool[:, LOOSENESS], nan=np.inf), 1, 100)
    chances = np.minimum(importance * (population / importance.sum()), 1) if len(pool) > population else 1.0
    chances = np.broadcast_to(chances, len(pool))
    kept = np.diff(np.floor(np.cumsum(np.append(rng.random(), chances)))) > 0
    return pool[kept], weights[kept] / chances[kept]
