"""The lifted search for a level: it proves ever higher ones, each with a tree of its own.

A cell's bound holds for one level only, and the work grows fast with the level. So the cheap levels come
first, and cost little beside the last. Which cells form a task never depends on the number of threads.
"""

import contextlib
import hashlib
import math
import time
import zlib
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from certkit.clock import OutOfTimeError, until
from certkit.graph import Array
from certkit.multipliers.semidefinite import one_blas_thread
from certkit.native.checkpoint import SECONDS_WORTH_SAVING, Checkpoints, Fields
from certkit.native.lifted.job import BAND, SHOWN, STUCK, LiftedJob, lifting_of
from certkit.query import (
    CUT,
    MAX_DEPTH,
    MOST_STATES_FOR_BOXES,
    Clock,
    Outcome,
    Progress,
    Quantities,
    Query,
    Subdivision,
)
from certkit.runner import Runner
from certkit.source import SOURCE_DIGEST

_MOST_STATES_WITH_NETWORKS = 8  # Up to this many, boxes do better on the sets of a V with a network.
_USUAL_SIZE = 40  # Of a cell's matrix. Work is counted in such cells, which take about 10 ms.
_CELLS_A_TASK, _USUAL_TASKS, _MOST_TASKS = 8, 16, 1024
_TRIAL_CELLS = 16  # Until some level is proved, each gets this many, and the next is a quarter as high.
_FINEST_SHARE, _WORK_A_SHARE = 1e-3, 1e6  # It stops within this share of the limit, and more after much work.
_COSTLY_SHARE = 0.03
_GROWTHS = ((1, 4.0), (200, 2.0), (math.inf, 1.4))  # Of the level, after a tree with up to so many cells.
_HARDLY_MORE, _LONG_STRIDE = 1.35, 0.92
_PROBES = 8


def is_lifted(query: Query) -> bool:
    states = query.variables[0].size
    lifting = lifting_of(query) if states > MOST_STATES_FOR_BOXES else None
    if lifting is None or (lifting.needs[BAND] and states <= _MOST_STATES_WITH_NETWORKS):
        return False
    return _job(query, query.upper).has_set


def _job(query: Query, level: float) -> LiftedJob:
    key = query.variables, query.goal, query.band, query.excluded, query.lower, query.box.outer.tobytes()
    return _cached_job(key, level, _Unhashed(query))


@dataclass(frozen=True)
class _Unhashed:
    query: Query = field(compare=False)


@lru_cache(maxsize=2)
def _cached_job(_: object, level: float, given: _Unhashed) -> LiftedJob:
    lifting = lifting_of(given.query)
    assert lifting is not None
    with np.errstate(all="ignore"):
        return LiftedJob(lifting, replace(given.query, upper=level))


def _no_cuts() -> np.ndarray:
    return np.zeros(0, CUT)


@dataclass(frozen=True)
class Ladder:
    """`tree` proves `level`. Nothing from `ceiling` up holds. `cuts` is the tree so far for `target`."""

    target: float
    ceiling: float
    level: float = -math.inf
    tree: np.ndarray = field(default_factory=_no_cuts)
    cuts: np.ndarray = field(default_factory=_no_cuts)
    suspect: Array | None = None
    boxes: int = 0
    earlier_cells: int = 0  # In the tree before `tree`.
    is_finished: bool = False

    @property
    def waiting(self) -> int:
        return 1 + 2 * int((self.cuts["quantity"] >= 0).sum()) - len(self.cuts)


def climb(
    query: Query, floor: float, gap: float, clock: Clock, runner: Runner, files: Checkpoints | None
) -> Outcome:
    search, started = _Climb(query, floor, gap), time.monotonic()
    fingerprint = search.fingerprint() if files else ""
    ladder = (files and files.load(fingerprint, _ladder_of)) or Ladder(float(query.upper), math.inf)
    try:
        with contextlib.suppress(OutOfTimeError), until(clock.deadline), one_blas_thread():
            while not ladder.is_finished and clock.remaining > 0:
                ladder = search.after_round(ladder, runner, clock.deadline)
                clock.report(Progress(query.name, ladder.boxes))
                if files and files.is_due() and time.monotonic() - started > SECONDS_WORTH_SAVING:
                    files.save(fingerprint, _fields_of(ladder))
    finally:
        if files and time.monotonic() - started > SECONDS_WORTH_SAVING:
            files.save(fingerprint, _fields_of(ladder))
    with until(math.inf), np.errstate(all="ignore"):
        subdivision = search.subdivision(ladder) if len(ladder.tree) else None
        is_costly = bool(subdivision) and ladder.is_finished and search.share_left(ladder) > _COSTLY_SHARE
    return Outcome(ladder.level, ladder.suspect, ladder.boxes, subdivision, not ladder.is_finished, is_costly)


class _Climb:
    def __init__(self, query: Query, floor: float, gap: float) -> None:
        self._query, self._floor, self._gap = query, floor, gap
        self._lifting = _job(query, query.upper).lifting
        self._work = max(self._lifting.size / _USUAL_SIZE, 0.5) ** 2.5
        self._bottom: float | None = None

    def fingerprint(self) -> str:
        query, lifting = self._query, self._lifting
        words = SOURCE_DIGEST, query.lower, query.upper, query.most_cells, self._floor, self._gap
        digest = hashlib.sha256(repr((*words, [group[:2] for group in lifting.groups])).encode())
        rows = (lifting.quantities, *(side for output in lifting.outputs for side in output))
        atoms = (lifting.first, lifting.second, *(group.atoms for group in lifting.groups))
        for part in (query.box.outer, *atoms, *(part for each in rows for part in each)):
            digest.update(repr(part.shape).encode() + part.tobytes())
        return digest.hexdigest()[:32]

    def after_round(self, ladder: Ladder, runner: Runner, deadline: float) -> Ladder:
        """A round counts only if every one of its tasks has reported."""
        job, done = _job(self._query, ladder.target), len(ladder.cuts)
        size = min(max(round(_CELLS_A_TASK / self._work), 1), _CELLS_A_TASK, -(-ladder.waiting // 2))
        count = min(ladder.waiting, size * min(max(done // (8 * size), _USUAL_TASKS), _MOST_TASKS))
        cells, depth = _cells(job.root, ladder.cuts, np.arange(done, done + count))
        reports = runner(job, [cells[:, k : k + size] for k in range(0, count, size)], deadline)
        if reports is None:
            return ladder
        cuts = np.zeros(count, CUT)
        cuts["quantity"] = np.concatenate([each.quantities for each in reports])
        cuts["value"] = np.concatenate([each.values for each in reports])
        ladder = replace(ladder, cuts=np.append(ladder.cuts, cuts), boxes=ladder.boxes + count)
        lowest = min(reports, key=lambda each: (each.band, each.suspect is None))
        if lowest.band < ladder.ceiling:
            ladder = replace(ladder, ceiling=lowest.band, suspect=lowest.suspect)
        if (cuts["quantity"] == STUCK).any() or depth >= MAX_DEPTH or ladder.boxes > self._query.most_cells:
            suspect = ladder.suspect if lowest.suspect is None else lowest.suspect
            ladder = replace(ladder, ceiling=min(ladder.ceiling, ladder.target), suspect=suspect)
        elif not ladder.waiting:
            ladder = replace(ladder, earlier_cells=len(ladder.tree))
            return self._next(replace(ladder, level=ladder.target, tree=ladder.cuts))
        is_trial = ladder.level < self._floor < ladder.target and len(ladder.cuts) > _TRIAL_CELLS
        return self._next(ladder) if ladder.ceiling <= ladder.target or is_trial else ladder

    def _next(self, ladder: Ladder) -> Ladder:
        floor, top = self._floor, min(ladder.ceiling, self._query.upper)
        if ladder.level >= self._query.upper or ladder.ceiling <= floor:
            return replace(ladder, is_finished=True)
        bottom = self._least_band()
        if ladder.level < floor:
            height = 0.25 * (min(ladder.target, top) - bottom)
            # A level that is too low to matter is not tried, and the floor gets all the work that it needs.
            target = bottom + height if height > max(floor - bottom, 1e-12 * abs(bottom)) else floor
            is_finished = not target < ladder.target
        else:
            growth = next(factor for most, factor in _GROWTHS if len(ladder.tree) <= most)
            target = bottom + growth * (ladder.level - bottom) if ladder.level > bottom else top
            if ladder.ceiling <= self._query.upper or len(ladder.tree) > _TRIAL_CELLS:
                # While the trees hardly grow, halving the gap would only repeat them.
                is_level = _TRIAL_CELLS < len(ladder.tree) < _HARDLY_MORE * ladder.earlier_cells
                share = _LONG_STRIDE if is_level and ladder.level == ladder.target else 0.5
                target = min(target, (1 - share) * ladder.level + share * top)
            target = min(target, top)
            enough = max(_FINEST_SHARE, ladder.boxes * self._work / _WORK_A_SHARE)
            is_finished = top - ladder.level <= self._gap or self.share_left(ladder) <= enough
            is_finished |= not ladder.level < target
        return replace(ladder, target=target, cuts=_no_cuts(), is_finished=is_finished)

    def _least_band(self) -> float:
        if self._bottom is None:
            with np.errstate(all="ignore"):
                least = _job(self._query, self._query.upper).least_band
            self._bottom = min(least, self._floor) if math.isfinite(self._floor) else least
        return self._bottom

    def share_left(self, ladder: Ladder) -> float:
        """Between the level and what limits it, as a share of that height."""
        top = min(ladder.ceiling, self._query.upper)
        return (top - ladder.level) / (top - self._least_band() + 1e-300) if ladder.level < top else 0.0

    def subdivision(self, ladder: Ladder) -> Subdivision:
        tree, quantities = ladder.tree.copy(), None
        if len(used := np.unique(tree["quantity"][is_cut := tree["quantity"] != SHOWN])):
            job = _job(self._query, ladder.level)
            values = np.nan_to_num(job.quantities_at(points := job.probes(_PROBES))[:, used].T)
            quantities = Quantities(*(tuple(map(tuple, each.tolist())) for each in (points, values)))
            tree["quantity"][is_cut] = np.searchsorted(used, tree["quantity"][is_cut])
        return Subdivision((zlib.compress(tree.tobytes()),), len(tree), None, "lifted", quantities)


def _cells(root: Array, cuts: np.ndarray, places: np.ndarray) -> tuple[Array, int]:
    """At these places of a tree, and their depth. The k-th cut cell has the parts 2k + 1 and 2k + 2."""
    cells, parents, depth = np.repeat(root, len(places), axis=1), np.flatnonzero(cuts["quantity"] >= 0), 0
    while len(rows := np.flatnonzero(places)):
        numbers, is_upper = np.divmod(places[rows] - 1, 2)
        places[rows], depth = parents[numbers], depth + 1
        quantity, value = cuts["quantity"][places[rows]], cuts["value"][places[rows]]
        ends = cells[1 - is_upper, rows, quantity]
        cells[1 - is_upper, rows, quantity] = np.where(
            is_upper, np.maximum(ends, value), np.minimum(ends, value)
        )
    return cells, depth


def _fields_of(ladder: Ladder) -> Fields:
    return vars(ladder) | {name: getattr(ladder, name).view(np.uint8) for name in ("tree", "cuts")}


def _ladder_of(fields: Fields) -> Ladder:
    ladder = Ladder(**fields | {name: fields[name].view(CUT) for name in ("tree", "cuts")})
    is_whole = not (len(ladder.tree) and replace(ladder, cuts=ladder.tree).waiting)
    numbers = [*ladder.cuts["value"], *ladder.tree["value"], ladder.target]
    if not (is_whole and np.isfinite(numbers).all() and (len(ladder.tree) or ladder.level == -math.inf)):
        raise ValueError("no search could have left it")
    return ladder
