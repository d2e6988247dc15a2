"""The tables of a system file that describe the controller's side: what it reads, keeps and computes."""

from collections.abc import Sequence

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Node
from certkit.system import tables
from certkit.system.expression import outputs_in, parse_expression
from certkit.system.system import PolicyWiring
from certkit.system.terms import Terms, by_position, located
from certkit.system.time import TimeModel


def require_samples(file: tables.SystemFile, time: TimeModel) -> None:
    needs = {
        "[time] delay": file.time.delay,
        "[memory]": file.memory,
        "[controller]": file.controller.arithmetic != "real",
    }
    if (place := next((place for place, used in needs.items() if used), None)) and not time.period:
        raise InputError(
            f"{place} needs a controller that acts at samples; "
            'add model = "sampled" and sample_time under [time]'
        )
    for place, used in {"[time] delay": file.time.delay, "[controller]": needs["[controller]"]}.items():
        if used and not file.inputs:
            raise InputError(f"{place} would have no effect, since the system has no inputs; remove it")


def sensors(file: tables.SystemFile, terms: Terms) -> Node | None:
    if not file.sensors:
        return None
    if not (file.inputs or file.memory):
        raise InputError("[sensors] would have no effect, since the system has no inputs; remove it")
    with located("[sensors]"):
        given = by_position(file.sensors, list(file.states), "a state")
    readings = [terms.x[index] for index in range(terms.x.size)]
    for index, expression in given.items():
        with located(f"[sensors] {terms.states[index].name}"):
            readings[index] = terms.of_plant(parse_expression(expression, terms.actual))
            _require_no_input(readings[index], terms)
    return graph.concat(readings)


def memory(file: tables.SystemFile, terms: Terms) -> list[Node]:
    rows = []
    for name, entry in file.memory.items():
        with located(f"[memory] {name}"):
            rows.append(terms.of_controller([entry.next]))
    return rows


def policy(table: tables.PolicyTable, terms: Terms) -> PolicyWiring:
    observation = action = None
    if (table.observation or table.output or table.output_size) and not (terms.inputs or terms.stored):
        raise InputError("[policy] would have no effect, since the system has no inputs; remove it")
    if table.observation:
        with located("[policy] observation"):
            observation = _wiring(table.observation, terms, None)
    if table.action:
        with located("[policy] action"):
            if len(table.action) != len(terms.inputs):
                raise InputError(
                    f"{len(table.action)} expression(s) for {len(terms.inputs)} input(s); give one for each"
                )
            size = max(map(outputs_in, table.action))
            if not size and (table.observation or table.output or table.output_size):
                raise InputError("the network's output is never used; write y[0] for its first entry")
            action = _wiring(table.action, terms, graph.variable("y", size) if size else None)
    return PolicyWiring(observation, action, table.output, table.output_size)


def _wiring(expressions: Sequence[str], terms: Terms, outputs: Node | None) -> Node:
    vector = terms.of_controller(expressions, outputs)
    _require_no_input(vector, terms)
    return vector


def _require_no_input(vector: Node, terms: Terms) -> None:
    if graph.variable("u", len(terms.inputs)) in graph.topological([vector]):
        raise InputError("this depends on an input, which the policy has yet to give; use the states")
