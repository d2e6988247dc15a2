"""The float32 program: which operations the C code does, in which order, and with which constants."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from certkit import graph
from certkit.embedded import float32
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.graph.node import as_matrix
from certkit.system.system import System

MOST_COLUMNS = 2**20  # Of a dense layer.
_EXPONENT_RANGE = 2**10  # Of a fractional power, either way from 1.


@dataclass(frozen=True, eq=False)
class Instruction:
    """Computes `op` of the `operands` in float32. In real numbers, that is the graph `exact`.

    `numbers` are the values of a constant, the matrix of a dense layer, or the exponent of a power.
    """

    op: str
    operands: tuple[Instruction, ...]
    exact: Node
    numbers: Array

    @property
    def size(self) -> int:
        return self.exact.size


class FloatProgram:
    """`instructions`, each after its operands, compute `outputs`: the graphs `exact`, in float32.

    Constant parts are worked out beforehand. The constant limits of a clip are rounded inwards.
    """

    def __init__(self, exact: Sequence[Node]) -> None:
        self.exact = tuple(exact)
        self.instructions: list[Instruction] = []
        self._computed: dict[Node, Instruction] = {}
        self._constants: dict[tuple[Node, int], Instruction] = {}
        self.outputs = [self._output(node) for node in exact]

    def _output(self, output: Node) -> Instruction:
        if output.is_constant and output.op != "clip":  # A clip must round inwards even then.
            return self._constant(output)
        stack = [output]
        while stack:
            node = stack.pop()
            same = _IDENTITIES[node.op](node, *node.args) if node.op in _IDENTITIES else node
            needs = [arg for arg in node.args if not arg.is_constant] if same is node else [same]
            if waiting := [need for need in needs if need not in self._computed]:
                stack += [node, *reversed(waiting)]
            elif node not in self._computed:
                self._computed[node] = self._instruction(node) if same is node else self._computed[same]
        return self._computed[output]

    def _instruction(self, node: Node) -> Instruction:
        args, numbers = node.args, float32.nearest([])
        if node.op == "matmul":
            args, numbers = args[1:], as_matrix(node, float32.stored(args[0]))
            if args[0].size > MOST_COLUMNS:
                raise InputError(f"a layer has over {MOST_COLUMNS:,} inputs; use a smaller network")
        elif node.op.endswith("power"):
            if not 1 / _EXPONENT_RANGE <= node.data <= _EXPONENT_RANGE:
                raise InputError(
                    f"float32 code cannot raise to a power of {float(node.data):g}; use one nearer 1"
                )
            numbers = float32.nearest([float(node.data)])
        sides = (0, 1, -1) if node.op == "clip" else (0,) * len(args)
        operands = tuple(
            self._constant(arg, side) if arg.is_constant else self._computed[arg]
            for arg, side in zip(args, sides, strict=True)
        )
        limits = [each.numbers for each in operands[1:] if each.op == "constant"]
        if node.op == "clip" and len(limits) == 2 and (limits[0] > limits[1]).any():
            raise InputError("the range of an input or of a clip holds no float32 number; widen it")
        self.instructions.append(Instruction(node.op, operands, node, numbers))
        return self.instructions[-1]

    def _constant(self, node: Node, side: int = 0) -> Instruction:
        if (node, side) not in self._constants:
            self._constants[node, side] = Instruction("constant", (), node, float32.stored(node, side))
            self.instructions.append(self._constants[node, side])
        return self._constants[node, side]


def control_step(system: System, controller: Node) -> FloatProgram:
    """The clipped command, and then each entry of the next memory, from what the controller reads."""
    command = system.clip(controller)
    if system.memory is None:
        return FloatProgram([command])
    (memory,) = graph.substitute([system.applied(system.memory)], {system.u: command})
    return FloatProgram([command, *(graph.entry_of(memory, k) for k in range(memory.size))])


def _power(node: Node, x: Node) -> Node:
    """Whole powers are products. The rest have a positive exponent."""
    exponent = node.data
    if exponent <= 0:
        return 1 / x**-exponent if exponent else 0 * x + 1
    if exponent.denominator > 1:
        return node
    if exponent % 2:
        return x if exponent == 1 else x ** (exponent - 1) * x
    return x ** (exponent // 2) * x ** (exponent // 2)


def _is_all(node: Node, value: float) -> bool:
    return node.op == "constant" and bool((node.data == value).all())


# The operators that are computed as another graph, which has the same value.
_IDENTITIES: dict[str, Callable[..., Node]] = {
    "add": lambda y, a, b: a if _is_all(b, 0) else b if _is_all(a, 0) else y,
    "sub": lambda y, a, b: a if _is_all(b, 0) else -b if _is_all(a, 0) else y,
    "mul": lambda y, a, b: a if _is_all(b, 1) else b if _is_all(a, 1) else y,
    "power": _power,
    "sqrt": lambda y, x: x**0.5,
    "sign": lambda y, x: graph.where(x, 1, graph.where(-x, -1, 0)),
    **{
        op: expansion
        for op in ("sigmoid", "tan", "asin", "acos", "atan2")
        if (expansion := graph.OPERATORS[op].expansion)
    },
}
