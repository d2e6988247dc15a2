"""Runs a program on points, in floating point. Nothing that is proved rests on this."""

from typing import Any

import numpy as np

from certkit.graph import Array
from certkit.graph.compiled import program as op
from certkit.graph.compiled.compiler import entry_point, kernel
from certkit.graph.compiled.dense import WIDTH, multiply
from certkit.graph.compiled.elementary import apply_in_place
from certkit.graph.compiled.lanes import LANES, Pointer, Vecs, as_vecs, offset, pointer, splat
from certkit.graph.compiled.program import Program

BATCH = WIDTH * LANES


@kernel
def _run(code: Pointer, start: int, stop: int, operands: Pointer, numbers: Pointer, memory: Vecs) -> None:
    for index in range(start, stop):
        row = offset(code, index * op.FIELDS)
        opcode, size, target = row[op.OPCODE], row[op.SIZE], memory + row[op.TARGET] * WIDTH
        first, second = offset(operands, row[op.FIRST]), offset(operands, row[op.SECOND])
        values = offset(numbers, row[op.NUMBERS])
        if opcode == op.DENSE:
            multiply(values, size, row[op.COLUMNS], memory, WIDTH, first, row[op.TARGET])
            for i in range(size):
                for k in range(i * WIDTH, (i + 1) * WIDTH):
                    target[k] += numbers[row[op.BIAS] + i]
        elif opcode == op.CONSTANT:
            for k in range(size * WIDTH):
                target[k] = splat(values[k // WIDTH])
        elif opcode >= op.RELU:
            for i in range(size):
                for k in range(WIDTH):
                    target[i * WIDTH + k] = memory[first[i] * WIDTH + k]
            apply_in_place(opcode, values[0], target, size * WIDTH)
        elif opcode != op.INPUT:
            for i in range(size):
                for k in range(WIDTH):
                    a, b = memory[first[i] * WIDTH + k], memory[second[i] * WIDTH + k]
                    target[i * WIDTH + k] = (
                        a + b if opcode == op.ADD else a - b if opcode == op.SUB else a * b
                    )


@entry_point
def run_points(
    program: Program, memory: Array, points: Array, steps: int, stop: bool, every: int, results: Array
) -> None:
    """With steps < 0, results[row, 0] gets the outputs. Otherwise the outputs are fed back that many times.

    `results[row, k]` then gets the state after k * every steps, or the last state if `every` is zero.
    """
    code, operands, numbers = pointer(program.code), pointer(program.operands), pointer(program.numbers)
    cells, outputs, inputs = pointer(memory), pointer(program.outputs), program.inputs
    # The slots after the program's hold the state, then whether each row still moves.
    state, moving = offset(cells, program.slots * BATCH), offset(cells, (program.slots + inputs) * BATCH)
    done: Any = np.int64(0)  # A literal would make numba compile `_run` twice.
    for begin in range(0, len(points), BATCH):
        count = min(BATCH, len(points) - begin)
        for k in range(BATCH):
            moving[k] = k < count
            for i in range(inputs):
                state[i * BATCH + k] = points[begin + min(k, count - 1), i]
        active = count
        for step in range(abs(steps) + 1):
            if every and step % every == 0:
                for k in range(count):
                    for i in range(inputs):
                        results[begin + k, step // every, i] = state[i * BATCH + k]
            if step == abs(steps) or not (active or every):
                break
            if not active:
                continue
            for k in range(inputs * BATCH):
                cells[k] = state[k]
            _run(code, done, len(program.code), operands, numbers, as_vecs(cells))
            done = program.prologue
            if steps < 0:
                break
            for i in range(inputs):
                for k in range(BATCH):
                    fresh, old = cells[outputs[i] * BATCH + k], state[i * BATCH + k]
                    state[i * BATCH + k] = fresh if moving[k] else old
            for k in range(count if stop else 0):
                if moving[k] and cells[outputs[inputs] * BATCH + k] > 0:
                    moving[k] = 0.0
                    active -= 1
        for k in range(0 if every else count):
            for i in range(results.shape[2]):
                results[begin + k, 0, i] = (
                    cells[outputs[i] * BATCH + k] if steps < 0 else state[i * BATCH + k]
                )
