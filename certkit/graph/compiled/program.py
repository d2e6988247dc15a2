"""Lowers a graph to the flat instructions that the kernels interpret, so no graph needs compiling.

Each scalar lives in a numbered slot. An instruction writes consecutive slots and reads the slots that it
lists, so `take` and `concat` cost nothing.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certkit.clock import check_time
from certkit.errors import InputError, TooLargeError
from certkit.graph import OPERATORS, Array, Node
from certkit.graph.node import nearest_double

# The fields of an instruction. FIRST and SECOND index `operands`; NUMBERS and TRANSPOSE index `numbers`.
OPCODE, SIZE, TARGET, FIRST, SECOND, NUMBERS, COLUMNS, TRANSPOSE, BIAS = range(9)
FIELDS = 9

# SCALE is a product whose second factor is constant. Everything from RELU on is a function of one variable.
INPUT, CONSTANT, ADD, SUB, MUL, SCALE, DENSE = range(7)
RELU, SATURATE, STEP, SIGN, TANH, TANH_SLOPE, EXP, LOG, SIN, COS, ATAN, ERF, SOFTPLUS = range(7, 20)
SQUARE, RECIPROCAL, SQRT, ABS_POWER, SIGNED_POWER = range(20, 25)

ROUNDED, FREE = 1, 2  # A constant that is not quite the one stored; and one that is anywhere within 1 of it.
TIGHT = 1  # A sum whose remainder is bounded anew.

PRIMITIVES = {
    "add": ADD, "sub": SUB, "mul": MUL, "relu": RELU, "saturate": SATURATE, "step": STEP, "sign": SIGN,
    "tanh": TANH, "tanh_slope": TANH_SLOPE, "exp": EXP, "log": LOG, "sin": SIN, "cos": COS, "atan": ATAN,
    "erf": ERF, "softplus": SOFTPLUS, "square": SQUARE, "reciprocal": RECIPROCAL, "sqrt": SQRT,
    "abs_power": ABS_POWER, "signed_power": SIGNED_POWER,
}  # fmt: skip
_FIXED_EXPONENTS = {"square": 2, "reciprocal": -1, "sqrt": 0.5}

# The rounding analysis in `enclosure` needs every sum to be shorter than 2**22.
MAX_SLOTS = 2**20
# Of an enclosure, in all slots together. Each takes 64 bytes on every thread.
MAX_COEFFICIENTS = 6_000_000
_WORK_A_TASK = 3_000_000_000  # In multiplications: about a tenth of a second.

Indices = NDArray[np.int64]


class Program(NamedTuple):
    """The first `prologue` instructions are constant. Inputs take the first slots.

    The first `ends[k]` instructions compute the k-th output graph. `outputs` has the slots of them all.
    """

    code: Indices
    operands: Indices
    numbers: Array
    outputs: Indices
    ends: Indices
    inputs: int
    slots: int
    prologue: int


class Lowering:
    """Builds `program`. `parameters` are variables that act as constants, until `update` changes them."""

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], parameters: Mapping[Node, ArrayLike]
    ) -> None:
        self._values = {node: np.asarray(value, dtype=np.float64) for node, value in parameters.items()}
        self._slots: dict[Node, list[int]] = {}
        self._fixed: set[Node] = set()
        self._prologue: list[list[int]] = []
        self._body: list[list[int]] = []
        self._operands: list[int] = []
        self._chunks: list[Array] = []
        self._stored: dict[tuple[Node, int, bool], int] = {}
        self._slot_count = self._number_count = 0
        for node in inputs:
            self._slots[node] = self._emit(INPUT, node.size, fixed=False)
        input_count, ends = self._slot_count, []
        for node in outputs:
            self._lower(node)
            ends.append(len(self._body))
        self.program = Program(
            code=np.array(self._prologue + self._body, dtype=np.int64).reshape(-1, FIELDS),
            operands=np.array(self._operands, dtype=np.int64),
            numbers=np.concatenate([*self._chunks, np.zeros(1)]),
            outputs=np.array([slot for node in outputs for slot in self._slots[node]], dtype=np.int64),
            ends=np.array(ends, dtype=np.int64) + len(self._prologue),
            inputs=input_count,
            slots=self._slot_count,
            prologue=len(self._prologue),
        )

    def update(self, parameters: Mapping[Node, ArrayLike]) -> None:
        if not parameters.keys() <= self._values.keys():
            raise ValueError("only parameters can be updated")
        self._values.update({node: np.asarray(value, dtype=np.float64) for node, value in parameters.items()})
        for (node, rows, transposed), start in self._stored.items():
            if node in parameters:
                self.program.numbers[start : start + node.size] = self._laid_out(node, rows, transposed)

    def _lower(self, output: Node) -> None:
        stack, needs = [output], {}
        while stack:
            node = stack[-1]
            if node in self._slots:
                stack.pop()
            elif node not in needs:
                check_time()
                needs[node] = self._needs(node)
                stack.extend(reversed(needs[node]))
            else:
                fixed = node.op != "free" and all(need in self._fixed for need in needs[node])
                self._slots[node] = self._translate(node, needs[node], fixed)
                if fixed:
                    self._fixed.add(node)

    def _is_data(self, node: Node) -> bool:
        return node.op == "constant" or node in self._values

    def _is_layer(self, node: Node) -> bool:
        return node.op == "add" and node.args[0].op == "matmul" and self._is_data(node.args[1])

    def _needs(self, node: Node) -> tuple[Node, ...]:
        if node.op == "matmul":
            return node.args[1:]
        if self._is_layer(node):
            return node.args[0].args[1:]
        expansion = OPERATORS[node.op].expansion if node.op in OPERATORS else None
        return (expansion(node, *node.args),) if expansion else node.args

    def _translate(self, node: Node, needs: tuple[Node, ...], fixed: bool) -> list[int]:
        slots = [self._slots[need] for need in needs]
        if self._is_data(node):
            return self._emit(CONSTANT, node.size, fixed, numbers=self._store(node))
        if node.op == "variable":
            raise ValueError(f"the variable {node.data} is not an input")
        if node.op == "free":
            return self._emit(
                CONSTANT, node.size, False, numbers=self._append(np.zeros(node.size)), columns=FREE
            )
        if node.op in ("rational", "pi"):
            return self._emit(
                CONSTANT, 1, fixed, numbers=self._append([nearest_double(node)]), columns=ROUNDED
            )
        if node.op == "tight":
            zeros = self._emit(CONSTANT, node.size, True, numbers=self._append(np.zeros(node.size)))
            return self._emit(ADD, node.size, fixed, slots[0], zeros, columns=TIGHT)
        if node.op == "take":
            return [slots[0][index] for index in node.data]
        if node.op == "concat":
            return [slot for part in slots for slot in part]
        if node.op == "matmul":
            return self._layer(node, None, slots[0], fixed)
        if self._is_layer(node):
            return self._layer(node.args[0], node.args[1], slots[0], fixed)
        if node.op not in PRIMITIVES:
            if not (node.op in OPERATORS and OPERATORS[node.op].expansion):
                raise ValueError(f"there is no operator {node.op!r}")
            return slots[0]
        if node.op == "mul" and any(need in self._fixed for need in needs):
            return self._emit(SCALE, node.size, fixed, *(slots if needs[1] in self._fixed else slots[::-1]))
        exponent = _FIXED_EXPONENTS.get(node.op, node.data or 0)
        if Fraction(float(exponent)) != exponent:
            raise InputError(f"the exponent {exponent} of {node.op} is not a double; round it")
        return self._emit(PRIMITIVES[node.op], node.size, fixed, *slots, numbers=self._append([exponent]))

    def _layer(self, product: Node, bias: Node | None, source: list[int], fixed: bool) -> list[int]:
        weights, transposed = product.args[0], product.data
        if not self._is_data(weights):
            raise ValueError("a matrix must be a constant or a parameter")
        rows = len(source) if transposed else product.size
        return self._emit(
            DENSE,
            product.size,
            fixed,
            source,
            numbers=self._store(weights, rows, transposed),
            columns=len(source),
            transpose=self._store(weights, rows, not transposed),
            bias=self._store(bias) if bias else self._append(np.zeros(product.size)),
        )

    def _emit(self, opcode: int, size: int, fixed: bool, *sources: list[int], **fields: Any) -> list[int]:
        """For CONSTANT, `columns` may be ROUNDED or FREE, and for ADD it may be TIGHT."""
        starts = [0, 0]
        for place, source in enumerate(sources):
            starts[place] = len(self._operands)
            self._operands += source
        rest = [fields.get(name, 0) for name in ("numbers", "columns", "transpose", "bias")]
        (self._prologue if fixed else self._body).append([opcode, size, self._slot_count, *starts, *rest])
        self._slot_count += size
        if max(self._slot_count, len(self._operands) // 2) > MAX_SLOTS:
            raise TooLargeError(
                f"the model needs more than {MAX_SLOTS:,} intermediate values; use a smaller one"
            )
        return list(range(self._slot_count - size, self._slot_count))

    def _store(self, node: Node, rows: int = 1, transposed: bool = False) -> int:
        key = (node, rows, transposed)
        if key not in self._stored:
            self._stored[key] = self._append(self._laid_out(*key))
        return self._stored[key]

    def _laid_out(self, node: Node, rows: int, transposed: bool) -> Array:
        matrix = self._values.get(node, node.data).reshape(rows, node.size // rows)
        return (matrix.T if transposed else matrix).ravel()

    def _append(self, values: ArrayLike) -> int:
        self._chunks.append(np.asarray(values, dtype=np.float64))
        self._number_count += len(self._chunks[-1])
        return self._number_count - len(self._chunks[-1])


def lower(inputs: Sequence[Node], outputs: Sequence[Node], dimension: int | None = None) -> Program:
    """For enclosures in `dimension` variables, by default the inputs. A search often asks for the same."""
    return _lower(tuple(inputs), tuple(outputs), dimension)


@lru_cache(maxsize=8)
def _lower(inputs: tuple[Node, ...], outputs: tuple[Node, ...], dimension: int | None) -> Program:
    program = Lowering(inputs, outputs, {}).program
    if program.slots * coefficients(dimension or program.inputs) > MAX_COEFFICIENTS:
        raise TooLargeError(
            f"one box of this model takes over {MAX_COEFFICIENTS:,} coefficients to enclose; "
            "use fewer states or a smaller network"
        )
    return program


def boxes_a_task(program: Program) -> int:
    """As many as can be enclosed between two looks at the clock."""
    return max(_WORK_A_TASK // max(1, work_per_box(program) * coefficients(program.inputs)), 16)


def coefficients(dimension: int) -> int:
    """Of an enclosure, with an allowance for its other fields."""
    return (dimension + 1) * (dimension + 2) // 2 + 4


def work_per_box(program: Program) -> int:
    """Roughly the multiplications that one coefficient of an enclosure takes."""
    code = program.code[program.prologue :]
    return int(code[:, SIZE] @ np.where(code[:, OPCODE] == DENSE, code[:, COLUMNS], 30))
