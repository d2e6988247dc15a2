"""The places at which a graph jumps, and the graphs without jumps that it is made of."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from certkit.clock import check_time
from certkit.errors import InputError
from certkit.graph.node import Node, concat, constant, entry_of, substitute, topological

MAX_CASES = 64
_TOO_MANY = f"the controller jumps between over {MAX_CASES} cases; simplify it"


class Case(NamedTuple):
    """Where no guard is positive, each jump in `choices` may be what that has for it."""

    choices: dict[Node, Node]
    guards: tuple[Node, ...]


def jumps_in(outputs: Sequence[Node]) -> list[Node]:
    """Each after those that it reads."""
    nodes = topological(outputs)
    return [node for node in nodes if node.op in ("sign", "where") and not node.args[0].is_constant]


def cases_of(outputs: Sequence[Node], kept: Collection[Node] = ()) -> list[Case]:
    """At each point, the outputs are those of a case whose guards hold. At a tie, several cases' do.

    The jumps in `kept` stay as they are. With no others, there are no cases.
    """
    if not (jumps := set(jumps_in(outputs)).difference(kept)):
        return []
    cases = list(itertools.islice(_cases(list(outputs), Case({}, ()), jumps), MAX_CASES + 1))
    if len(cases) > MAX_CASES:
        raise InputError(_TOO_MANY)
    return cases


def _cases(outputs: list[Node], case: Case, jumps: set[Node]) -> Iterator[Case]:
    """The last jump goes first, so that those in a branch which is not taken never count."""
    left = [node for node in topological([*outputs, *case.guards]) if node in jumps]
    if not left:
        yield case
        return
    check_time()
    if len(case.choices) >= MAX_CASES:  # Each choice so far had another.
        raise InputError(_TOO_MANY)
    read = set(topological(arg for node in left for arg in node.args))
    jump = max((node for node in left if node not in read), key=lambda node: len(topological([node])))
    for entries in itertools.product(*(_branches(jump, k) for k in range(jump.size))):
        choice = {jump: concat(value for value, _ in entries)}
        earlier = dict(zip(case.choices, substitute([*case.choices.values()], choice), strict=True))
        guards = (*substitute(case.guards, choice), *(guard for _, each in entries for guard in each))
        yield from _cases(substitute(outputs, choice), Case(earlier | choice, guards), jumps)


def _branches(jump: Node, k: int) -> list[tuple[Node, tuple[Node, ...]]]:
    test, *values = (entry_of(arg, k) for arg in jump.args)
    if values:
        return [(values[0], (-test,)), (values[1], (test,))]
    return [(constant(1.0), (-test,)), (constant(-1.0), (test,)), (constant(0.0), (test, -test))]
