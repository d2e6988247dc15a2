"""Carries sets through a program. Each register of a set is polynomial(t) + generators @ e, with |e| <= 1.

The registers share t and e. An output's remainder is its adjoints times the inputs' remainders, plus errors of
its own. So the generators go through a linear map, which loses nothing, and the errors become one more.
"""

from __future__ import annotations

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
    RADIUS,
    SLOPE,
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
def _load(m: Machine, sets: Sets, rows: Indices, begin: int) -> None:
    for register in range(sets.radii.shape[1]):
        slot = m.memory + register * m.stride
        cells = as_doubles(slot)
        for place in range(LANES):
            row = rows[min(begin + place, len(rows) - 1)]
            cells[RADIUS * LANES + place] = sets.radii[row, register]
            for term in range(1 + m.terms):
                cells[(MIDDLE + term) * LANES + place] = sets.polynomials[row, register, term]
        finish(slot, m.n, m.terms, splat(0.0), slot[RADIUS])


@kernel
def _mapped(sets: Sets, row: int, blocks: int, slopes: Vecs, place: int, result: Vecs) -> float:
    """Writes the slopes times the set's generators, and returns the sum of their sizes."""
    registers, stride = sets.radii.shape[1], sets.generators.shape[2] // LANES
    generators, sizes = as_vecs(pointer(sets.generators)) + row * registers * stride, splat(0.0)
    for block in range(blocks):
        result[block] = splat(0.0)
    for register in range(registers):
        slope, source = lane(slopes[register], place), generators + register * stride
        if slope != 0.0 and sets.radii[row, register] != 0.0:
            for block in range(blocks):
                result[block] = fma(slope, source[block], result[block])
    for block in range(blocks):
        sizes += abs(result[block])
    total = 0.0
    for each in range(LANES):
        total += lane(sizes, each)
    return total


@kernel
def _own_error(m: Machine, program: Program, output: int, slopes: Vecs, scores: Vecs) -> Vec:
    """With the rounding of `_mapped`. `slopes` get the adjoints of the inputs."""
    error = remainder(m, m.memory + program.outputs[output] * m.stride, program.ends[output], scores)[0]
    for register in range(program.inputs):
        x = m.memory + register * m.stride
        slopes[register] = x[SLOPE]
        error = fma(2 * (program.inputs + 2) * UNIT, abs(x[SLOPE]) * x[RADIUS], error)
    return fma(error, UP, TINY)


@entry_point
def transport(
    program: Program,
    memory: Array,
    sets: Sets,
    rows: Indices,
    count: int,
    targets: Indices,
    weights: Array,
    highs: Array,
) -> None:
    """Of the sets in `rows`, with `count` generators in use and room for one more for each of `targets`.

    The first outputs replace the registers `targets`, and their errors are blamed with these `weights`.
    `highs` gets a bound on each other output, which is tight where that could make it negative.
    """
    m, registers, written = machine_of(program, memory, sets.blame.shape[1]), program.inputs, len(targets)
    blocks, stride = (count + LANES - 1) // LANES, sets.generators.shape[2] // LANES
    work = np.empty(((written + 1) * (registers + 1) + m.n + blocks * (written + 1) + written) * LANES)
    errors, zero, one = as_vecs(pointer(work)), splat(0.0), splat(1.0)
    scores = errors + written + 1
    slopes = scores + m.n
    fresh, generators = slopes + (written + 1) * registers, as_vecs(pointer(sets.generators))
    start: Any = np.int64(0)  # A literal would make numba compile `enclose` twice.
    for begin in range(0, len(rows), LANES):
        places = min(LANES, len(rows) - begin)
        _load(m, sets, rows, begin)
        enclose(m, start, len(program.code))
        start = program.prologue
        for output in range(written, len(program.ends)):
            y = m.memory + program.outputs[output] * m.stride
            least, most = upper_bound(m, y, one, y, zero, zero), upper_bound(m, y, one, y, zero, y[RADIUS])
            is_traced = False
            for place in range(places):
                high = lane(most, place)
                if lane(least, place) < 0.0 <= high:
                    if not is_traced:
                        errors[0], is_traced = _own_error(m, program, output, slopes, scores), True
                    radius = _mapped(sets, rows[begin + place], blocks, slopes, place, fresh)
                    high = lane(upper_bound(m, y, one, y, zero, fma(radius, UP, errors[0]) * UP), place)
                highs[begin + place, output - written] = high
        for output in range(written):
            errors[output] = _own_error(m, program, output, slopes + output * registers, scores)
            for place in range(places):
                for i in range(m.n):
                    sets.blame[rows[begin + place], i] += weights[output] * lane(scores[i], place)
        for place in range(places):
            row, sizes = rows[begin + place], as_doubles(fresh + written * blocks)
            for output in range(written):
                own = slopes + output * registers
                sizes[output] = _mapped(sets, row, blocks, own, place, fresh + output * blocks)
            for output in range(written):
                register, y = targets[output], m.memory + program.outputs[output] * m.stride
                for block in range(blocks):
                    generators[(row * registers + register) * stride + block] = fresh[output * blocks + block]
                sets.generators[row, register, count + output] = error = lane(errors[output], place)
                sets.radii[row, register] = (sizes[output] + error) * UP
                for term in range(1 + m.terms):
                    sets.polynomials[row, register, term] = lane(y[MIDDLE + term], place)
    work[0] = 0.0  # Keeps the array alive for its pointers.
