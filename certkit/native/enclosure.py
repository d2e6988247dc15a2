"""Encloses every slot of a program on a box: value = polynomial(t) + remainder, with t in [-1, 1]^n.

The polynomial is quadratic, in the basis 1, t_i, 2 t_i^2 - 1 and t_i t_j, all of which stay within [-1, 1].
It may have further terms, for any other functions within [-1, 1]. They count as part of the quadratic terms.
A slot's remainder is a fixed linear combination of its operands' remainders plus an error of its own, which
includes its rounding. RADIUS bounds the remainder; `adjoint` finds a better bound from the errors.

Rounding: a coefficient that is a sum of k products is off by less than 2 k UNIT times the sum of their
magnitudes, plus TINY. Bounds are sums and products of non-negative numbers, which a factor UP makes safe.
TINY covers an underflow only while nothing above _HUGE squared multiplies it, so outside `_compose`, whose
argument is below _HUGE, a rounded product may be added or scaled down, but never meets another operand.
An undefined slot has a RADIUS of NaN or infinity, and so has everything computed from it. So has everything
computed from a coefficient that overflowed, since each error counts its operands' magnitudes.
"""

import math
from typing import NamedTuple

import numpy as np

from certkit.graph import Array
from certkit.graph.compiled import program as op
from certkit.graph.compiled.compiler import kernel
from certkit.graph.compiled.dense import ROWS, WIDTH, multiply, multiply_pairs
from certkit.graph.compiled.elementary import TINY, UNIT, apply_in_place
from certkit.graph.compiled.lanes import (
    Pointer,
    Vec,
    Vecs,
    allocate,
    as_vecs,
    fma,
    offset,
    pointer,
    select,
    splat,
)
from certkit.graph.compiled.program import Program
from certkit.native.curves import SAMPLES, fit, write_abscissae

# A slot: these fields, then the coefficients in the order of the basis. LINEAR and QUADRATIC are sums of
# the magnitudes of coefficients. SLOPE weighs the operand's remainder in a function of one variable.
RADIUS, ERROR, LINEAR, QUADRATIC, SLOPE, ADJOINT, BLAME, MIDDLE = range(8)
TERMS = MIDDLE + 1

UP = 1 + 2.0**-30
# Beyond this, an argument counts as undefined: a parabola's coefficients could underflow.
_HUGE = 2.0**300
_CHUNK = 16


class Machine(NamedTuple):
    """A program and its memory. `terms` counts a polynomial's coefficients, the constant one left out."""

    code: Pointer
    operands: Pointer
    numbers: Pointer
    memory: Vecs
    scratch: Vecs
    n: int
    terms: int
    stride: int


def _layout(n: int, further: int) -> tuple[int, int]:
    terms = n * (n + 3) // 2 + further
    return terms, MIDDLE + (terms + WIDTH) // WIDTH * WIDTH


_layout_in_kernel = kernel(_layout)


def allocate_memory(program: Program, dimension: int | None = None, further: int = 0) -> Array:
    """For polynomials in that many variables: by default, one for each input."""
    stride = _layout(dimension or program.inputs, further)[1]
    longest = int(program.code[:, [op.SIZE, op.COLUMNS]].max())
    return allocate(program.slots * stride + 4 * (longest + ROWS) + SAMPLES * _CHUNK + program.inputs)


@kernel
def machine_of(program: Program, memory: Array, dimension: int, further: int | np.int64) -> Machine:
    terms, stride = _layout_in_kernel(dimension, int(further))
    slots = as_vecs(pointer(memory))
    code, operands, numbers = pointer(program.code), pointer(program.operands), pointer(program.numbers)
    return Machine(code, operands, numbers, slots, slots + program.slots * stride, dimension, terms, stride)


@kernel
def set_box(m: Machine, ends: Vecs, inputs: int) -> None:
    """`ends` has each input's low ends, then each one's high ends. One without a variable is an error."""
    for i in range(inputs):
        low, high, slot = ends[i], ends[inputs + i], m.memory + i * m.stride
        middle = 0.5 * low + 0.5 * high
        half = max(high - middle, middle - low) * (1 + 4 * UNIT)
        if i < m.n:
            slot[MIDDLE], slot[TERMS + i], slot[LINEAR] = middle, half, half
        else:
            slot[MIDDLE], slot[ERROR], slot[RADIUS] = middle, half, half


@kernel
def magnitude(x: Vecs) -> Vec:
    return abs(x[MIDDLE]) + x[LINEAR] + x[QUADRATIC]


@kernel
def half_width(x: Vecs) -> Vec:
    """MIDDLE -+ this, even as rounded, lies strictly outside the slot's values."""
    return fma(x[LINEAR] + x[QUADRATIC] + x[RADIUS], UP, fma(abs(x[MIDDLE]), 4 * UNIT, TINY))


@kernel
def finish(y: Vecs, n: int, terms: int, error: Vec, inherited: Vec) -> None:
    linear = quadratic = splat(0.0)
    for k in range(TERMS, TERMS + n):
        linear += abs(y[k])
    for k in range(TERMS + n, TERMS + terms):
        quadratic += abs(y[k])
    error = fma(error, UP, TINY)
    y[LINEAR], y[QUADRATIC] = linear * UP, quadratic * UP
    y[ERROR], y[RADIUS] = error, (error + inherited) * UP


@kernel
def _add_product_of_linear_parts(y: Vecs, n: int, a: Vecs, b: Vecs, weight: Vec) -> None:
    middle, cross = y[MIDDLE], TERMS + 2 * n
    for i in range(n):
        a_i, b_i = weight * a[TERMS + i], weight * b[TERMS + i]
        half_square = 0.5 * (a_i * b[TERMS + i])  # Half of a subnormal is inexact, and b may be huge.
        middle += half_square
        y[TERMS + n + i] += half_square
        for j in range(i):
            y[cross + j] = fma(a_i, b[TERMS + j], fma(b_i, a[TERMS + j], y[cross + j]))
        cross += i
    y[MIDDLE] = middle


@kernel
def _sum(m: Machine, y: Vecs, a: Vecs, b: Vecs, sign: float) -> None:
    for k in range(MIDDLE, TERMS + m.terms):
        y[k] = fma(sign, b[k], a[k])
    finish(y, m.n, m.terms, 2 * UNIT * (magnitude(a) + magnitude(b)), a[RADIUS] + b[RADIUS])


@kernel
def _product(m: Machine, y: Vecs, a: Vecs, b: Vecs, b_varies: bool) -> None:
    a0, b0 = a[MIDDLE], b[MIDDLE]
    y[MIDDLE] = a0 * b0
    if b_varies:
        for k in range(TERMS, TERMS + m.terms):
            y[k] = fma(a0, b[k], b0 * a[k])
        _add_product_of_linear_parts(y, m.n, a, b, splat(1.0))
    else:
        for k in range(TERMS, TERMS + m.terms):
            y[k] = b0 * a[k]
    # What each factor has beyond its affine part meets all that the other has beyond its constant.
    a_rest, b_rest = a[QUADRATIC] + a[RADIUS], b[QUADRATIC] + b[RADIUS]
    truncation = fma(a[LINEAR] + a_rest, b_rest, a_rest * b[LINEAR])
    rounding = 2 * (m.n + 4) * UNIT * (magnitude(a) * magnitude(b))
    finish(y, m.n, m.terms, truncation + rounding, fma(abs(b0), a[RADIUS], abs(a0) * b[RADIUS]))


@kernel
def _compose(m: Machine, y: Vecs, x: Vecs, opcode: int, exponent: float, samples: Vecs) -> None:
    half, linear, rest = half_width(x), x[LINEAR], x[QUADRATIC] + x[RADIUS]
    b0, b1, b2, error, flat, flat_error = fit(opcode, exponent, x[MIDDLE], half, samples, linear > 0.7 * half)
    per_half = 1.0 / half
    slope, curvature = b1 * per_half, b2 * per_half * per_half
    truncation = abs(curvature) * rest * fma(2.0, linear, rest)
    error += fma(2 * (m.n + 8) * UNIT, abs(b0) + abs(b1) + abs(b2), truncation)
    flat_error = select(abs(x[MIDDLE]) + half < _HUGE, flat_error, math.nan)
    curved = fma(abs(slope), x[RADIUS], error) < flat_error
    slope = select(curved, slope, 0.0)
    y[MIDDLE], y[SLOPE] = select(curved, b0, flat), slope
    for k in range(TERMS, TERMS + m.terms):
        y[k] = slope * x[k]
    _add_product_of_linear_parts(y, m.n, x, x, select(curved, curvature, 0.0))
    finish(y, m.n, m.terms, select(curved, error, flat_error), abs(slope) * x[RADIUS])


@kernel
def _function(m: Machine, row: Pointer) -> None:
    opcode, exponent, sources = row[op.OPCODE], m.numbers[row[op.NUMBERS]], offset(m.operands, row[op.FIRST])
    for begin in range(0, row[op.SIZE], _CHUNK):
        count = min(_CHUNK, row[op.SIZE] - begin)
        for i in range(count):
            x = m.memory + sources[begin + i] * m.stride
            write_abscissae(x[MIDDLE], half_width(x), m.scratch + i * SAMPLES)
        apply_in_place(opcode, exponent, m.scratch, count * SAMPLES)
        for i in range(count):
            x, y = (
                m.memory + sources[begin + i] * m.stride,
                m.memory + (row[op.TARGET] + begin + i) * m.stride,
            )
            _compose(m, y, x, opcode, exponent, m.scratch + i * SAMPLES)


@kernel
def _layer(m: Machine, row: Pointer) -> None:
    rows, columns, target = row[op.SIZE], row[op.COLUMNS], row[op.TARGET]
    matrix, sources = offset(m.numbers, row[op.NUMBERS]), offset(m.operands, row[op.FIRST])
    for k in range(MIDDLE, m.stride, WIDTH):
        multiply(matrix, rows, columns, m.memory + k, m.stride, sources, target)
    for j in range(columns):
        x = m.memory + sources[j] * m.stride
        m.scratch[2 * j], m.scratch[2 * j + 1] = x[RADIUS], magnitude(x)
    sums = m.scratch + 2 * columns
    multiply_pairs(matrix, rows, columns, False, m.scratch, sums)
    for i in range(rows):
        y, bias = m.memory + (target + i) * m.stride, m.numbers[row[op.BIAS] + i]
        y[MIDDLE] += bias
        finish(y, m.n, m.terms, 2 * (columns + 2) * UNIT * (sums[2 * i + 1] + abs(bias)), sums[2 * i])


@kernel
def enclose(m: Machine, start: int, stop: int) -> None:
    """Runs those instructions. The memory must have started as zeros."""
    for index in range(start, stop):
        row = offset(m.code, index * op.FIELDS)
        opcode = row[op.OPCODE]
        if opcode == op.DENSE:
            _layer(m, row)
        elif opcode >= op.RELU:
            _function(m, row)
        elif opcode != op.INPUT:
            for i in range(row[op.SIZE]):
                y = m.memory + (row[op.TARGET] + i) * m.stride
                if opcode == op.CONSTANT:
                    y[MIDDLE] = splat(m.numbers[row[op.NUMBERS] + i])
                    rounding = fma(abs(y[MIDDLE]), 2 * UNIT, TINY)
                    doubt = rounding * (1.0 if row[op.COLUMNS] else 0.0)
                    y[ERROR] = y[RADIUS] = doubt + (1.0 if row[op.COLUMNS] == op.FREE else 0.0)
                    continue
                a = m.memory + m.operands[row[op.FIRST] + i] * m.stride
                b = m.memory + m.operands[row[op.SECOND] + i] * m.stride
                if opcode == op.ADD or opcode == op.SUB:
                    _sum(m, y, a, b, 1.0 if opcode == op.ADD else -1.0)
                else:
                    _product(m, y, a, b, opcode == op.MUL)


@kernel
def upper_bound(m: Machine, a: Vecs, weight_a: Vec, b: Vecs, weight_b: Vec, shift: Vec) -> Vec:
    """Of weight_a * a + weight_b * b + shift on the box, for the polynomials alone.

    Turn each t so that its slope is positive. As -t_i t_j <= 1 - t_i - t_j, a negative cross term, which
    counts by its size like any other, then also takes up to that much off both slopes.
    """
    bound, slopes = fma(weight_a, a[MIDDLE], fma(weight_b, b[MIDDLE], shift)), m.scratch
    cross = TERMS + 2 * m.n
    for i in range(m.n):
        slopes[i] = fma(weight_a, a[TERMS + i], weight_b * b[TERMS + i])
        for j in range(i):
            twist = fma(weight_a, a[cross + j], weight_b * b[cross + j])
            least = min(abs(twist), min(abs(slopes[i]), abs(slopes[j])))
            relief = select(twist * slopes[i] * slopes[j] < 0.0, least, 0.0)
            slopes[i] -= select(slopes[i] > 0.0, relief, -relief)
            slopes[j] -= select(slopes[j] > 0.0, relief, -relief)
            bound += abs(twist)
        cross += i
    for i in range(m.n):
        slope, bend = abs(slopes[i]), fma(weight_a, a[TERMS + m.n + i], weight_b * b[TERMS + m.n + i])
        bound += select(slope < -4.0 * bend, -bend - slope * (0.125 * slope / bend), slope + bend)
    for k in range(cross, TERMS + m.terms):
        bound += abs(fma(weight_a, a[k], weight_b * b[k]))
    size = abs(weight_a) * magnitude(a) + abs(weight_b) * magnitude(b) + abs(shift)
    return bound + fma(4 * (m.terms + 8) * UNIT, size, TINY)
