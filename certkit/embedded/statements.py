"""A float32 program as C statements."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from certkit.embedded.program import FloatProgram, Instruction
from certkit.embedded.routines import array, literal, used_by
from certkit.embedded.tables import TABLES
from certkit.graph import Node

# The C expression of each element-wise instruction. After its operands come its own numbers.
EXPRESSIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "abs": "absolute({})",
    "relu": "larger({}, 0.0f)",
    "max": "larger({}, {})",
    "min": "smaller({}, {})",
    "clip": "smaller(larger({}, {}), {})",  # In this order, NaN gives the lower limit.
    "where": "{} > 0.0f ? {} : {}",
    "power": "power_of({}, {})",
    "abs_power": "power_of({}, {})",
    **{name: name + "_of({})" for name in TABLES},
}


class Element(NamedTuple):
    """An element of a C array."""

    name: str
    place: int


# A number, or where one is kept. Taking entries and joining vectors only rearranges these.
type Entry = float | str | Element


def text_of(entry: Entry) -> str:
    if isinstance(entry, Element):
        return f"{entry.name}[{entry.place}]"
    return entry if isinstance(entry, str) else f"({literal(entry)})" if entry < 0 else literal(entry)


class Statements:
    """`results` are C expressions for the outputs, given `inputs` for the entries of each variable."""

    def __init__(self, program: FloatProgram, inputs: Mapping[Node, Sequence[Entry]]) -> None:
        self._inputs = inputs
        self._texts: dict[str, str] = {}
        known: dict[Instruction, list[Entry]] = {}
        for instruction in program.instructions:
            known[instruction] = self._entries(instruction, [known[each] for each in instruction.operands])
        self.results = [text_of(entry) for output in program.outputs for entry in known[output]]

    @property
    def lines(self) -> list[str]:
        return [line for text in used_by(" ".join(self.results), self._texts) for line in text.split("\n")]

    def _entries(self, instruction: Instruction, operands: list[list[Entry]]) -> list[Entry]:
        size = instruction.size
        match instruction.op:
            case "variable":
                return list(self._inputs[instruction.exact])
            case "constant":
                return instruction.numbers.tolist()
            case "take":
                return [operands[0][index] for index in instruction.exact.data]
            case "concat":
                return [entry for operand in operands for entry in operand]
            case "matmul":
                weights, source = self._array(instruction.numbers.ravel().tolist()), self._array(operands[0])
                call = f"dense({weights.name}, {size}, {len(operands[0])}, &{text_of(source)}, @);"
                return self._declare(size, call)
        texts = [*map(self._in_loop, operands), *map(text_of, instruction.numbers.tolist())]
        expression = EXPRESSIONS[instruction.op].format(*texts)
        if size == 1:
            return [self._define(f"const float @ = {expression};")]
        return self._declare(size, f"for (long k = 0; k < {size}; k++) @[k] = {expression};")

    def _in_loop(self, entries: list[Entry]) -> str:
        if len(set(entries)) == 1:
            return text_of(entries[0])
        name, start = self._array(entries)
        return f"{name}[{start} + k]" if start else f"{name}[k]"

    def _array(self, entries: Sequence[Entry]) -> Element:
        """The first of consecutive elements that hold the entries."""
        first, numbers = entries[0], [each for each in entries if isinstance(each, float)]
        if len(numbers) == len(entries):
            return Element(self._define(array("@", numbers)), 0)
        if isinstance(first, Element) and entries == [
            (first.name, first.place + k) for k in range(len(entries))
        ]:
            return first
        # Compilers turn a copying loop, or an initialiser, into a call of memcpy.
        copies = "\n".join(f"@[{k}] = {text_of(entry)};" for k, entry in enumerate(entries))
        return Element(self._define(f"float @[{len(entries)}];\n{copies}"), 0)

    def _declare(self, size: int, filling: str) -> list[Entry]:
        name = self._define(f"float @[{size}];\n{filling}")
        return [Element(name, k) for k in range(size)]

    def _define(self, text: str) -> str:
        """Gives a new name, which stands for @ in the text."""
        name = f"t{len(self._texts)}"
        self._texts[name] = text.replace("@", name)
        return name
