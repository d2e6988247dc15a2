"""The cases of a controller that jumps, from its graphs in primitives."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product

from certkit.checker.rejection import require
from certkit.clock import check_time
from certkit.graph.node import Node, concat, constant, substitute, topological

MOST_CASES = 256
# What each jump is, wherever none of the guards is positive.
type Resolution = tuple[dict[Node, Node], list[Node]]
type Options = list[tuple[Node, list[Node]]]


def choices_in(outputs: Sequence[Node]) -> list[Node]:
    return [node for node in topological(outputs) if _options(node, 0)]


def resolutions(outputs: Sequence[Node], kept: Iterable[Node]) -> list[Resolution]:
    """Every point is in one of them, and a tie is in that of each choice. None if each jump is `kept`."""
    jumps = set(choices_in(outputs)).difference(kept)
    found = list(islice(_resolved([*outputs], jumps, {}, []), MOST_CASES + 1)) if jumps else []
    require(len(found) <= MOST_CASES, "the controller has too many cases")
    return found


def _resolved(
    outputs: list[Node], jumps: set[Node], chosen: dict[Node, Node], guards: list[Node]
) -> Iterator[Resolution]:
    remaining = [node for node in topological(outputs + guards) if node in jumps]
    if not remaining:
        yield chosen, guards
        return
    check_time()
    require(len(chosen) < MOST_CASES, "the controller has too many cases")
    # No other jump reads this one, so the others stay the nodes that they were.
    read = set(topological(arg for node in remaining for arg in node.args))
    last = max((node for node in remaining if node not in read), key=lambda node: len(topological([node])))
    for picks in product(*(_options(last, k) for k in range(last.size))):
        step = {last: concat(value for value, _ in picks)}
        before = {jump: substitute([value], step)[0] for jump, value in chosen.items()}
        further = [guard for _, own in picks for guard in own]
        yield from _resolved(
            substitute(outputs, step), jumps, before | step, substitute(guards, step) + further
        )


def _options(node: Node, k: int) -> Options:
    """Of an entry, if the node is what `where` or `sign` became."""
    if node.op == "sub" and node.args[0].op == node.args[1].op == "jump" and not node.is_constant:
        test = node.args[0].args[0][k]
        return [(constant(1), [0 - test]), (constant(-1), [test]), (constant(0), [test, 0 - test])]
    if node.op == "add" and node.args[0].op == "mul" and (side := node.args[0].args[0]).op == "jump":
        test = side.args[0][k]
        options = [(node.args[0].args[1][k], [0 - test]), (node.args[1].args[1][k], [test])]
        return [] if side.is_constant else options
    return []
