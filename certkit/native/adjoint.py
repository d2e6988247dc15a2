"""Bounds an output's remainder by weighting each slot's own error with the output's sensitivity to it.

Remainders combine linearly, so the output's is exactly the sum of adjoint times error. Unlike RADIUS, that
keeps the cancellation between paths. The same pass estimates which variable is most worth splitting.
"""

from certkit.graph.compiled import program as op
from certkit.graph.compiled.compiler import kernel
from certkit.graph.compiled.dense import multiply_pairs
from certkit.graph.compiled.elementary import TINY
from certkit.graph.compiled.lanes import Vec, Vecs, fma, offset, splat
from certkit.native.enclosure import (
    ADJOINT,
    BLAME,
    ERROR,
    LINEAR,
    MIDDLE,
    QUADRATIC,
    RADIUS,
    SLOPE,
    TERMS,
    UP,
    Machine,
    enclose,
    half_width,
)


@kernel
def remainder(m: Machine, output: Vecs, stop: int, scores: Vecs) -> tuple[Vec, Vec]:
    """A bound on the remainder of `output`, which the first `stop` instructions compute; and about how much
    of that is due to free values.

    `scores` gets each variable's rough share of that bound. BLAME is the bound's sensitivity to a slot's
    RADIUS. Both only steer the search. ADJOINT and BLAME are zero before and after.
    """
    zero = total = free = splat(0.0)
    for i in range(m.n):
        scores[i] = zero
    output[ADJOINT] = splat(1.0)
    for index in range(stop - 1, -1, -1):
        row = offset(m.code, index * op.FIELDS)
        opcode, size = row[op.OPCODE], row[op.SIZE]
        first, second = offset(m.operands, row[op.FIRST]), offset(m.operands, row[op.SECOND])
        for i in range(size):
            y = m.memory + (row[op.TARGET] + i) * m.stride
            adjoint, blame = y[ADJOINT], y[BLAME]
            y[ADJOINT] = y[BLAME] = zero
            # The share of RADIUS pays for rounding in the adjoints that this slot passes on.
            total = fma(abs(adjoint) + TINY, fma(y[RADIUS], UP - 1, y[ERROR]), total)
            if opcode == op.DENSE:
                m.scratch[2 * i], m.scratch[2 * i + 1] = adjoint, blame
            elif opcode == op.CONSTANT and row[op.COLUMNS] == op.FREE:
                free += abs(adjoint)
            elif opcode > op.CONSTANT:
                a, weight = m.memory + first[i] * m.stride, abs(adjoint) + blame
                if opcode >= op.RELU:
                    share = weight * y[ERROR] / half_width(a)
                    _pass_on(a, adjoint, blame, y[SLOPE], share)
                    _score(m.n, scores, a, share)
                    continue
                b = m.memory + second[i] * m.stride
                if opcode == op.ADD or opcode == op.SUB:
                    _pass_on(a, adjoint, blame, splat(1.0), zero)
                    _pass_on(b, adjoint, blame, splat(1.0 if opcode == op.ADD else -1.0), zero)
                    continue
                a_rest, b_rest = a[QUADRATIC] + a[RADIUS], b[QUADRATIC] + b[RADIUS]
                _pass_on(a, adjoint, blame, b[MIDDLE], weight * (b[LINEAR] + b_rest))
                _pass_on(b, adjoint, blame, a[MIDDLE], weight * (a[LINEAR] + a_rest))
                if opcode == op.MUL:
                    _score(m.n, scores, a, weight * b_rest)
                    _score(m.n, scores, b, weight * a_rest)
        if opcode == op.DENSE:
            sums, transpose = m.scratch + 2 * size, offset(m.numbers, row[op.TRANSPOSE])
            multiply_pairs(transpose, row[op.COLUMNS], size, True, m.scratch, sums)
            for j in range(row[op.COLUMNS]):
                x = m.memory + first[j] * m.stride
                x[ADJOINT] += sums[2 * j]
                x[BLAME] += sums[2 * j + 1]
    return min(output[RADIUS], fma(total, UP, TINY)) + 0.0 * output[RADIUS], free


@kernel
def enclose_tightly(m: Machine, start: int, stop: int, scores: Vecs) -> None:
    """`enclose`, with the better bound as the RADIUS of each TIGHT slot."""
    for index in range(start, stop):
        row = offset(m.code, index * op.FIELDS)
        if row[op.OPCODE] == op.ADD and row[op.COLUMNS] == op.TIGHT:
            enclose(m, start, index + 1)
            start = index + 1
            for i in range(row[op.SIZE]):
                y = m.memory + (row[op.TARGET] + i) * m.stride
                # Its RADIUS will no longer pay for rounding in the adjoints that it passes on.
                toll, bound = y[RADIUS] * (UP - 1), remainder(m, y, start, scores)[0]
                y[ERROR], y[RADIUS] = (y[ERROR] + toll) * UP, (bound + toll) * UP
    enclose(m, start, stop)


@kernel
def _pass_on(operand: Vecs, adjoint: Vec, blame: Vec, slope: Vec, new_blame: Vec) -> None:
    operand[ADJOINT] = fma(adjoint, slope, operand[ADJOINT])
    operand[BLAME] += fma(blame, abs(slope), new_blame)


@kernel
def _score(n: int, scores: Vecs, operand: Vecs, weight: Vec) -> None:
    for i in range(n):
        scores[i] = fma(weight, abs(operand[TERMS + i]) + abs(operand[TERMS + n + i]), scores[i])
