"""Depth-first branch and bound on a stack of boxes, for a program with the outputs (band, goal, outside).

A box is discharged when the band is above the level or below its lower end, when `outside` is negative, or
when the goal is negative. The goal may first be raised by any non-negative multiple of a constraint that is
non-negative on the query's set. A fourth output may stand in for the goal. Every test is a comparison that
NaN fails.
"""

import math
import sys
from typing import Any

import numpy as np

from certkit.graph import Array
from certkit.graph.compiled.compiler import entry_point, kernel
from certkit.graph.compiled.elementary import TINY, UNIT
from certkit.graph.compiled.lanes import (
    LANES,
    Vec,
    Vecs,
    as_doubles,
    as_vecs,
    fma,
    lane,
    pointer,
    select,
    splat,
)
from certkit.graph.compiled.program import Indices, Program
from certkit.native.adjoint import enclose_tightly, remainder
from certkit.native.enclosure import (
    LINEAR,
    MIDDLE,
    QUADRATIC,
    RADIUS,
    TERMS,
    UP,
    Machine,
    machine_of,
    set_box,
    upper_bound,
)
from certkit.query import ABOVE, BELOW, EXCLUDED, NEGATIVE, SPLIT, WITH_EXCLUDED, WITH_LOWER, WITH_UPPER

# A row of the stack: these fields, the low ends, then the high ends. LEAST bounds the band from below, KEY
# orders the search, ORIGIN is twice the parent's number plus the side, and LOOSENESS is how many times too
# wide the parent's enclosures were.
LEAST, KEY, DEPTH, ORIGIN, LOOSENESS, ENDS = range(6)

# Children get their own KEY, or their parent's; or they pile up above the given rows, and are left there.
LOWEST_FIRST, DEPTH_FIRST, ONE_LEVEL = range(3)

# A box is not split below this share of the whole, or where its middle could round to one of its ends.
_THINNEST, _LEAST_NORMAL = 2.0**-46, sys.float_info.min
# Every so many levels the widest side is split if it is this much wider, so that no variable starves.
_FAIR_TURN, _FAIR_RATIO = 8, 64.0
_OPEN = float(SPLIT)
# No split narrows free values. A box blocks the level once its goal varies by this share of its remainder, if
# their linear effect is most of that, or else after this many halvings a variable.
_FUTILE, _MOSTLY_FREE, _FUTILE_HALVINGS = 0.02, 0.7, 14


@kernel
def _at_centre(m: Machine, x: Vecs) -> Vec:
    value = x[MIDDLE]
    for i in range(m.n):
        value -= x[TERMS + m.n + i]
    return value


@kernel
def _with_constraint(
    m: Machine, goal: Vecs, slack: Vec, x: Vecs, x_slack: Vec, sign: float, end: float
) -> tuple[Vec, Vec]:
    """The least bound found on goal + multiplier * sign * (x - end), and its multiplier."""
    best, chosen = splat(math.inf), splat(0.0)
    for k in range(TERMS, TERMS + m.n):
        multiplier = max(0.0, -sign * goal[k] / x[k])
        weight = sign * multiplier
        bound = (
            upper_bound(m, goal, splat(1.0), x, weight, -weight * end) + fma(multiplier, x_slack, slack) * UP
        )
        better = bound < best
        best, chosen = select(better, bound, best), select(better, multiplier, chosen)
    return best, chosen


@kernel
def _score_variation(m: Machine, scores: Vecs, a: Vecs, b: Vecs, weight: Vec, linear_share: float) -> None:
    """Adds each variable's part in the variation of a + weight * b."""
    cross = TERMS + 2 * m.n
    for i in range(m.n):
        slope, bend = (
            fma(weight, b[TERMS + i], a[TERMS + i]),
            fma(weight, b[TERMS + m.n + i], a[TERMS + m.n + i]),
        )
        scores[i] += linear_share * (abs(slope) + abs(bend))
        for j in range(i):
            twist = 0.5 * abs(fma(weight, b[cross + j], a[cross + j]))
            scores[i] += twist
            scores[j] += twist
        cross += i


@kernel
def _judge(
    m: Machine, outputs: Indices, ends: Indices, lower: float, level: float, scores: Vecs
) -> tuple[Vec, Vec, Vec, Vec, Vec]:
    """Each box's verdict, LEAST and LOOSENESS, and a bound on the band at its centre if that violates.

    The last is that bound again, also where free values may be what keeps the box open.
    """
    band, goal = m.memory + outputs[0] * m.stride, m.memory + outputs[1] * m.stride
    outside, band_scores = m.memory + outputs[2] * m.stride, scores + m.n
    zero, one = splat(0.0), splat(1.0)
    band_slack, (slack, free) = (
        remainder(m, band, ends[0], band_scores)[0],
        remainder(m, goal, ends[1], scores),
    )
    least = -upper_bound(m, band, -one, band, zero, band_slack)
    by_upper, multiplier = _with_constraint(m, goal, slack, band, band_slack, -1.0, level)
    by_outside = _with_constraint(m, goal, slack, outside, outside[RADIUS], 1.0, 0.0)[0]
    verdict = select(by_outside < 0.0, WITH_EXCLUDED, _OPEN)
    if lower > -math.inf:
        by_lower = _with_constraint(m, goal, slack, band, band_slack, 1.0, lower)[0]
        verdict = select(by_lower < 0.0, WITH_LOWER, verdict)
        verdict = select(upper_bound(m, band, one, band, zero, band_slack) < lower, BELOW, verdict)
    verdict = select(by_upper < 0.0, WITH_UPPER, verdict)
    alone = upper_bound(m, goal, one, goal, zero, slack)
    stand_in, has_stand_in = m.memory + outputs[-1] * m.stride, len(outputs) > 3
    most_stand_in = upper_bound(m, stand_in, one, stand_in, zero, stand_in[RADIUS]) if has_stand_in else one
    verdict = select(most_stand_in < 0.0, NEGATIVE, verdict)
    verdict = select(least > level, ABOVE, select(alone < 0.0, NEGATIVE, verdict))
    verdict = select(least > -math.inf, verdict, _OPEN)
    most_outside = upper_bound(m, outside, one, outside, zero, outside[RADIUS])
    verdict = select(most_outside < 0.0, EXCLUDED, verdict)

    centre = _at_centre(m, band)
    counts = (_at_centre(m, outside) >= outside[RADIUS]) & (centre - band_slack >= lower)
    blocking = select(counts, centre + band_slack, math.inf)
    futile = (
        (free > 0.0)
        & (_at_centre(m, goal) + slack >= 0.0)
        & (goal[LINEAR] + goal[QUADRATIC] < _FUTILE * slack)
    )
    violates = (_at_centre(m, goal) >= slack) | (futile & (free > _MOSTLY_FREE * slack))
    violation = select(violates, blocking, math.inf)

    # Each way to discharge the box votes for a side, the more strongly the closer it came.
    at_centre, beyond = _at_centre(m, goal), max(centre - level, lower - centre)
    by_goal = _closeness(at_centre, alone)
    by_band = min(max(0.0, beyond / (centre - least)), 1.0)
    by_exclusion = _closeness(_at_centre(m, outside), most_outside)
    looseness = 1.0 / max(max(by_goal, by_band), by_exclusion)
    # Where the goal itself is not negative throughout, only the set's edge can help.
    by_goal = select(alone < slack, by_goal, 0.2 * by_goal) + 1e-3
    multiplier = select(by_upper < alone, multiplier, 0.0)
    outside_scores = scores + 2 * m.n
    for i in range(m.n):
        scores[i], outside_scores[i] = fma(multiplier, band_scores[i], scores[i]), zero
    _score_variation(m, scores, goal, band, -multiplier, 0.1)
    _score_variation(m, band_scores, band, band, zero, 0.3)
    _score_variation(m, outside_scores, outside, outside, zero, 1.0)
    _scale_to(m.n, scores, by_goal)
    _scale_to(m.n, band_scores, by_band)
    _scale_to(m.n, outside_scores, by_exclusion)
    for i in range(m.n):
        scores[i] += band_scores[i] + outside_scores[i]
    if has_stand_in:
        by_stand_in = _closeness(_at_centre(m, stand_in), most_stand_in)
        looseness = min(looseness, 1.0 / by_stand_in)
        remainder(m, stand_in, ends[3], band_scores)
        _score_variation(m, band_scores, stand_in, stand_in, zero, 0.1)
        _scale_to(m.n, band_scores, by_stand_in)
        for i in range(m.n):
            scores[i] += band_scores[i]
    return (
        verdict,
        select(least > -math.inf, least, -math.inf),
        looseness,
        violation,
        select(futile, blocking, violation),
    )


@kernel
def _closeness(at_centre: Vec, most: Vec) -> Vec:
    """To 1, at which a bound would be negative."""
    return select(at_centre < 0.0, max(0.0, at_centre / (at_centre - most)), splat(0.0))


@kernel
def _scale_to(n: int, scores: Vecs, weight: Vec) -> None:
    """Makes the scores add up to `weight`, or to zero if they are not numbers."""
    total = splat(0.0)
    for i in range(n):
        total += scores[i]
    for i in range(n):
        scores[i] = max(0.0, weight * scores[i] / total)


@kernel
def _choose_side(n: int, box: Array, widths: Array, scores: Vecs, place: int) -> int:
    """The variable to split, or -1 if every side is too thin."""
    best = widest = -1
    best_score = best_width = most_width = 0.0
    for i in range(n):
        low, high = box[ENDS + i], box[ENDS + n + i]
        spacing = 8 * UNIT * max(abs(low), abs(high), _LEAST_NORMAL)
        if widths[i] > 0 and high - low > max(_THINNEST * widths[i], spacing):
            width, score = (high - low) / widths[i], lane(scores[i], place)
            if width > most_width:
                widest, most_width = i, width
            if score > best_score:
                best, best_score, best_width = i, score, width
    starved = int(box[DEPTH]) % _FAIR_TURN == _FAIR_TURN - 1 and most_width > _FAIR_RATIO * best_width
    return widest if best < 0 or starved else best


@entry_point
def search(
    program: Program,
    memory: Array,
    stack: Array,
    height: int,
    widths: Array,
    levels: tuple[float, float, float, float],
    order: int,
    first_number: int,
    log: Indices,
    suspect: Array,
) -> tuple[int, int, float]:
    """Works until the stack is empty, `log` is full or the level is below the floor.

    `levels` is (lower, level, floor, gap). The level drops below any box that cannot be discharged, whose
    centre goes to `suspect`. `log` gets each box's ORIGIN and verdict. Returns the stack's height, the number
    of boxes, and the level. The stack needs room for 2 * len(log) more rows.
    """
    m, n = machine_of(program, memory, program.inputs, np.int64(0)), program.inputs
    lower, level, floor, gap = levels
    batch, work = np.empty((LANES, ENDS + 2 * n)), np.empty(5 * n * LANES)
    ends = as_vecs(pointer(work))
    cells, scores = as_doubles(ends), ends + 2 * n
    start: Any = np.int64(0)  # A literal would make numba compile `enclose` twice.
    boxes, top = 0, height
    while height and boxes + LANES <= len(log) and level >= floor:
        count = min(LANES, height)
        height -= count
        top = top if order == ONE_LEVEL else height
        for place in range(LANES):
            for field in range(ENDS + 2 * n):
                batch[place, field] = stack[height + min(place, count - 1), field]
            for i in range(2 * n):
                cells[i * LANES + place] = batch[place, ENDS + i]
        set_box(m, ends, n)
        enclose_tightly(m, start, len(program.code), scores)
        start = program.prologue
        verdicts, leasts, looseness, violations, doubts = _judge(
            m, program.outputs, program.ends, lower, level, scores
        )
        for place in range(count):
            box, verdict = batch[place], int(lane(verdicts, place))
            least = max(lane(leasts, place), box[LEAST])
            if verdict == SPLIT:
                side = _choose_side(n, box, widths, scores, place)
                blocking = lane(doubts if box[DEPTH] >= _FUTILE_HALVINGS * n else violations, place)
                blocked_at = blocking if side >= 0 else least
                if blocked_at <= level:
                    level = blocked_at - max(gap, 4 * UNIT * abs(blocked_at), TINY)
                    for i in range(n):
                        suspect[i] = 0.5 * box[ENDS + i] + 0.5 * box[ENDS + n + i]
                verdict = ABOVE if least > level or side < 0 else SPLIT + side
            if verdict >= SPLIT:
                side = verdict - SPLIT
                middle = 0.5 * box[ENDS + side] + 0.5 * box[ENDS + n + side]
                for half in range(2):
                    for field in range(ENDS + 2 * n):
                        stack[top, field] = box[field]
                    stack[top, ENDS + side + (0 if half else n)] = middle
                    stack[top, LEAST], stack[top, KEY] = least, box[KEY] if order == DEPTH_FIRST else least
                    stack[top, DEPTH] = box[DEPTH] + 1
                    stack[top, ORIGIN] = 2 * (first_number + boxes) + half
                    stack[top, LOOSENESS] = lane(looseness, place)
                    top += 1
            log[boxes, 0], log[boxes, 1] = box[ORIGIN], verdict
            boxes += 1
        height = height if order == ONE_LEVEL else top
    work[0] = 0.0  # Keeps the array alive for its pointers.
    return top, boxes, level


@entry_point
def enclose_boxes(program: Program, memory: Array, n: int, boxes: Array, results: Array) -> None:
    """For rows (low ends, high ends): results[box, output] gets the lower and upper bound, a bound on the
    remainder, the polynomial's coefficients and each variable's score. Each output graph is a scalar.

    The polynomials are in the first n inputs.
    """
    m, inputs = machine_of(program, memory, n, np.int64(0)), program.inputs
    work = np.empty(3 * inputs * LANES)
    ends = as_vecs(pointer(work))
    cells, scores, zero, one = as_doubles(ends), ends + 2 * inputs, splat(0.0), splat(1.0)
    for begin in range(0, len(boxes), LANES):
        count = min(LANES, len(boxes) - begin)
        for place in range(LANES):
            for i in range(2 * inputs):
                cells[i * LANES + place] = boxes[begin + min(place, count - 1), i]
        set_box(m, ends, inputs)
        enclose_tightly(m, program.prologue if begin else 0, len(program.code), scores)
        for k in range(len(program.ends)):
            y = m.memory + program.outputs[k] * m.stride
            slack = remainder(m, y, program.ends[k], scores)[0]
            _score_variation(m, scores, y, y, zero, 0.3)
            low, high = -upper_bound(m, y, -one, y, zero, slack), upper_bound(m, y, one, y, zero, slack)
            for place in range(count):
                out = results[begin + place, k]
                out[0], out[1], out[2] = lane(low, place), lane(high, place), lane(slack, place)
                for term in range(1 + m.terms):
                    out[3 + term] = lane(y[MIDDLE + term], place)
                for i in range(n):
                    out[4 + m.terms + i] = lane(scores[i], place)
    work[0] = 0.0  # Keeps the array alive for its pointers.
