"""Matrix products over slots, in blocks of four rows that stay in registers."""

from certkit.graph.compiled.compiler import kernel
from certkit.graph.compiled.lanes import Pointer, Vec, Vecs, fma, offset, splat

ROWS = 4
WIDTH = 3


@kernel
def _row_starts(
    matrix: Pointer, row: int, rows: int, columns: int
) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    """Four rows, of which those past the end repeat the last."""
    last = rows - 1
    return (
        offset(matrix, row * columns),
        offset(matrix, min(row + 1, last) * columns),
        offset(matrix, min(row + 2, last) * columns),
        offset(matrix, min(row + 3, last) * columns),
    )


@kernel
def multiply(
    matrix: Pointer, rows: int, columns: int, memory: Vecs, stride: int, sources: Pointer, target: int
) -> None:
    """Slots from `target` on get matrix @ sources, in the first WIDTH vectors of each slot."""
    for row in range(0, rows, ROWS):
        first, second, third, fourth = _row_starts(matrix, row, rows, columns)
        a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = splat(0.0)
        for column in range(columns):
            source = memory + sources[column] * stride
            x0, x1, x2 = source[0], source[1], source[2]
            a, b, c, d = first[column], second[column], third[column], fourth[column]
            a0, a1, a2 = fma(a, x0, a0), fma(a, x1, a1), fma(a, x2, a2)
            b0, b1, b2 = fma(b, x0, b0), fma(b, x1, b1), fma(b, x2, b2)
            c0, c1, c2 = fma(c, x0, c0), fma(c, x1, c1), fma(c, x2, c2)
            d0, d1, d2 = fma(d, x0, d0), fma(d, x1, d1), fma(d, x2, d2)
        _put(memory + (target + min(row + 3, rows - 1)) * stride, d0, d1, d2)
        _put(memory + (target + min(row + 2, rows - 1)) * stride, c0, c1, c2)
        _put(memory + (target + min(row + 1, rows - 1)) * stride, b0, b1, b2)
        _put(memory + (target + row) * stride, a0, a1, a2)


@kernel
def _put(target: Vecs, first: Vec, second: Vec, third: Vec) -> None:
    target[0], target[1], target[2] = first, second, third


@kernel
def multiply_pairs(
    matrix: Pointer, rows: int, columns: int, signed: bool, pairs: Vecs, products: Vecs
) -> None:
    """For pairs (p, q): pairs (matrix @ p, |matrix| @ q), or |matrix| for both unless `signed`.

    `products` needs room for a whole number of blocks.
    """
    for row in range(0, rows, ROWS):
        first, second, third, fourth = _row_starts(matrix, row, rows, columns)
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0.0)
        for column in range(columns):
            p, q = pairs[2 * column], pairs[2 * column + 1]
            a, b = splat(first[column]), splat(second[column])
            c, d = splat(third[column]), splat(fourth[column])
            if not signed:
                a, b, c, d = abs(a), abs(b), abs(c), abs(d)
            a0, b0, c0, d0 = fma(a, p, a0), fma(b, p, b0), fma(c, p, c0), fma(d, p, d0)
            a1, b1, c1, d1 = fma(abs(a), q, a1), fma(abs(b), q, b1), fma(abs(c), q, c1), fma(abs(d), q, d1)
        out = products + 2 * row
        out[0], out[1], out[2], out[3], out[4], out[5], out[6], out[7] = a0, a1, b0, b1, c0, c1, d0, d1
