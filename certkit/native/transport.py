"""Carries sets through a program. Each register of a set is polynomial(t) + generators @ e, with |e| <= 1.

The registers share t and e. An input's remainder, over its radius, is a further term of the enclosures. An
output's coefficients of those terms map the generators, which loses nothing, and its own error becomes one
more.
"""

from typing import Any, NamedTuple

import numpy as np

from certkit.graph import Array
from certkit.graph.compiled.compiler import entry_point, kernel
from certkit.graph.compiled.elementary import TINY, UNIT
from certkit.graph.compiled.lanes import LANES, Vec, Vecs, as_doubles, as_vecs, fma, lane, pointer, splat
from certkit.graph.compiled.program import Indices, Program
from certkit.native.adjoint import remainder
from certkit.native.enclosure import (
    MIDDLE,
    QUADRATIC,
    RADIUS,
    UP,
    Machine,
    enclose,
    finish,
    machine_of,
    upper_bound,
)


class Sets(NamedTuple):
    """Indexed [set, register]. `radii` bound the sums of the generators' sizes.

    Generators come in whole vectors, and those not yet in use are zero. `blame` is by variable of the
    polynomials, and only steers the search.
    """

    polynomials: Array
    generators: Array
    radii: Array
    blame: Array


@kernel
def _load(m: Machine, sets: Sets, carried: Indices, rows: Indices, begin: int) -> None:
    own = sets.polynomials.shape[2]
    for place in range(LANES):
        row = rows[min(begin + place, len(rows) - 1)]
        for register in range(sets.radii.shape[1]):
            cells = as_doubles(m.memory + register * m.stride)
            for term in range(own):
                cells[(MIDDLE + term) * LANES + place] = sets.polynomials[row, register, term]
        for k, register in enumerate(carried):
            cells = as_doubles(m.memory + register * m.stride)
            cells[(MIDDLE + own + k) * LANES + place] = sets.radii[row, register]
    for register in range(sets.radii.shape[1]):
        finish(m.memory + register * m.stride, m.n, m.terms, splat(0.0), splat(0.0))


@kernel
def _mapped(sets: Sets, carried: Indices, row: int, blocks: int, y: Vecs, place: int, result: Vecs) -> float:
    """Writes the generators of the slot's further terms, and returns the sum of their sizes."""
    registers, stride = sets.radii.shape[1], sets.generators.shape[2] // LANES
    generators, sizes = as_vecs(pointer(sets.generators)) + row * registers * stride, splat(0.0)
    for block in range(blocks):
        result[block] = splat(0.0)
    for k, register in enumerate(carried):
        coefficient = lane(y[MIDDLE + sets.polynomials.shape[2] + k], place)
        if coefficient != 0.0 and sets.radii[row, register] != 0.0:
            slope, source = coefficient / sets.radii[row, register], generators + register * stride
            for block in range(blocks):
                result[block] = fma(slope, source[block], result[block])
    for block in range(blocks):
        sizes += abs(result[block])
    total = 0.0
    for each in range(LANES):
        total += lane(sizes, each)
    return total


@kernel
def _own_error(m: Machine, program: Program, output: int, scores: Vecs) -> Vec:
    """With the rounding of `_mapped`. A radius is below 2**300, so TINY covers a slope's underflow."""
    y = m.memory + program.outputs[output] * m.stride
    error = remainder(m, y, program.ends[output], scores)[0]
    return fma(fma(2 * (program.inputs + 3) * UNIT, y[QUADRATIC], error), UP, TINY)


@entry_point
def transport(
    program: Program,
    memory: Array,
    sets: Sets,
    rows: Indices,
    count: int,
    carried: Indices,
    targets: Indices,
    weights: Array,
    highs: Array,
) -> None:
    """Of the sets in `rows`, with `count` generators in use and room for one more for each of `targets`.

    `carried` are the registers that are read and may have a remainder. The first outputs replace `targets`,
    and their errors are blamed with these `weights`. `highs` gets a bound on each other output, which is
    tight where that could make it negative.
    """
    m = machine_of(program, memory, sets.blame.shape[1], len(carried))
    own = Machine(m.code, m.operands, m.numbers, m.memory, m.scratch, m.n, m.terms - len(carried), m.stride)
    blocks, stride, written = (count + LANES - 1) // LANES, sets.generators.shape[2] // LANES, len(targets)
    work = np.empty(((written + 1) * (blocks + 2) + m.n) * LANES)
    errors, zero, one = as_vecs(pointer(work)), splat(0.0), splat(1.0)
    scores, sizes = errors + 2 * (written + 1), as_doubles(errors + written + 1)
    fresh, generators = scores + m.n, as_vecs(pointer(sets.generators))
    start: Any = np.int64(0)  # A literal would make numba compile `enclose` twice.
    for begin in range(0, len(rows), LANES):
        places = min(LANES, len(rows) - begin)
        _load(m, sets, carried, rows, begin)
        enclose(m, start, len(program.code))
        start = program.prologue
        for output in range(written, len(program.ends)):
            y, is_traced = m.memory + program.outputs[output] * m.stride, False
            least, most = upper_bound(own, y, one, y, zero, zero), upper_bound(m, y, one, y, zero, y[RADIUS])
            for place in range(places):
                high = lane(most, place)
                if lane(least, place) < 0.0 <= high:
                    if not is_traced:
                        errors[0], is_traced = _own_error(m, program, output, scores), True
                    radius = _mapped(sets, carried, rows[begin + place], blocks, y, place, fresh)
                    high = lane(upper_bound(own, y, one, y, zero, (radius + errors[0]) * UP), place)
                highs[begin + place, output - written] = high
        for output in range(written):
            errors[output] = _own_error(m, program, output, scores)
            for place in range(places):
                for i in range(m.n):
                    sets.blame[rows[begin + place], i] += weights[output] * lane(scores[i], place)
        for place in range(places):
            row = rows[begin + place]
            for output in range(written):
                y = m.memory + program.outputs[output] * m.stride
                sizes[output] = _mapped(sets, carried, row, blocks, y, place, fresh + output * blocks)
            for output, register in enumerate(targets):
                y, first = m.memory + program.outputs[output] * m.stride, row * program.inputs + register
                for block in range(blocks):
                    generators[first * stride + block] = fresh[output * blocks + block]
                sets.generators[row, register, count + output] = error = lane(errors[output], place)
                sets.radii[row, register] = (sizes[output] + error) * UP
                for term in range(1 + own.terms):
                    sets.polynomials[row, register, term] = lane(y[MIDDLE + term], place)
    work[0] = 0.0  # Keeps the array alive for its pointers.
