"""A graph of the state as a list of nodes, each after its arguments. The last node is the result."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import Field

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Node
from certkit.store.record import REMEDY, Record
from certkit.store.whole import Whole

MAX_NODES = 200_000
MAX_ENTRIES = 50_000_000
MAX_EXPONENT = 1_000_000

_POWERS = ("power", "abs_power")
_ELEMENTWISE = [name for name, entry in graph.OPERATORS.items() if not entry.internal and name not in _POWERS]
Index = Whole[Annotated[int, Field(ge=0, le=MAX_ENTRIES)]]
Ratio = Annotated[str, Field(pattern=r"^-?[0-9]{1,4000}(/[1-9][0-9]{0,3999})?$")]


class Symbol(Record):
    """The state vector, or the number pi."""

    op: Literal["state", "pi"]


class Constant(Record):
    """Each number stands for the double nearest to it, exactly."""

    op: Literal["constant"]
    values: list[float] = Field(min_length=1, fail_fast=True)


class Rational(Record):
    op: Literal["rational"]
    value: Ratio


class Take(Record):
    op: Literal["take"]
    args: list[Index] = Field(min_length=1, max_length=1)
    indices: list[Index] = Field(min_length=1, fail_fast=True)


class Concat(Record):
    op: Literal["concat"]
    args: list[Index] = Field(min_length=1, fail_fast=True)


class Matmul(Record):
    """A constant matrix, stored row by row, or its transpose, times a vector."""

    op: Literal["matmul"]
    args: list[Index] = Field(min_length=2, max_length=2)
    transposed: bool = False


class Power(Record):
    op: Literal["power", "abs_power"]
    args: list[Index] = Field(min_length=1, max_length=1)
    exponent: Ratio


class Elementwise(Record):
    """An operator on vectors of one size."""

    op: Literal[tuple(_ELEMENTWISE)]  # type: ignore[valid-type]
    args: list[Index] = Field(min_length=1, max_length=3)


NodeRecord = Symbol | Constant | Rational | Take | Concat | Matmul | Power | Elementwise
GraphRecord = Annotated[
    list[Annotated[NodeRecord, Field(discriminator="op")]],
    Field(min_length=1, max_length=MAX_NODES, fail_fast=True),
]


def graph_to_json(output: Node) -> list[dict[str, Any]]:
    places = {node: place for place, node in enumerate(graph.topological([output]))}
    return [_node_to_json(node, [places[arg] for arg in node.args]) for node in places]


def _node_to_json(node: Node, args: list[int]) -> dict[str, Any]:
    record: dict[str, Any] = {"op": node.op, "args": args} if args else {"op": node.op}
    match node.op:
        case "variable":
            record["op"] = "state"
        case "constant":
            record["values"] = node.data.tolist()
        case "rational":
            record["value"] = str(node.data)
        case "take":
            record["indices"] = list(node.data)
        case "matmul":
            record["transposed"] = bool(node.data)
        case "power" | "abs_power":
            record["exponent"] = str(node.data)
    return record


def graph_from_records(records: Sequence[NodeRecord], state: Node, origin: str) -> Node:
    nodes: list[Node] = []
    entries = 0
    for place, record in enumerate(records):
        try:
            indices = getattr(record, "args", [])
            if any(index >= place for index in indices):
                raise ValueError("its arguments must come before it")
            args = [nodes[index] for index in indices]
            nodes.append(_node(record, args, state))
            entries += nodes[-1].size + (args[0].size if record.op == "matmul" else 0)
            if entries > MAX_ENTRIES:
                raise ValueError(f"the graph passes the limit of {MAX_ENTRIES:,} numbers")
        except ValueError as error:
            raise InputError(f"{origin}, node {place} ({record.op}): {error}; {REMEDY}") from None
    return nodes[-1]


def _node(record: NodeRecord, args: list[Node], state: Node) -> Node:
    match record:
        case Symbol():
            return state if record.op == "state" else graph.PI
        case Constant():
            return graph.constant(record.values)
        case Rational():
            return graph.rational(Fraction(record.value))
        case Take():
            if max(record.indices) >= args[0].size:
                raise ValueError(f"an index lies outside its vector of size {args[0].size}")
            return graph.take(args[0], record.indices)
        case Concat():
            return graph.concat(args)
        case Matmul():
            if args[0].op != "constant":
                raise ValueError("its matrix must be a constant")
            return graph.matmul(args[0], args[1], transposed=record.transposed)
        case Power():
            exponent = Fraction(record.exponent)
            if abs(exponent) > MAX_EXPONENT or (record.op == "abs_power" and exponent <= 1):
                raise ValueError("its exponent is out of range")
            return graph.apply(record.op, args[0], data=exponent)
    arity = graph.OPERATORS[record.op].arity
    if len(args) != arity or len({arg.size for arg in args}) != 1:
        raise ValueError(f"it needs {arity} argument(s) of one size")
    return graph.apply(record.op, *args)
