"""Reads the `[require]` table."""

import copy
from fractions import Fraction

from certkit import graph
from certkit.clause import Clause
from certkit.errors import InputError
from certkit.system import tables
from certkit.system.conditions import TIME, parse_condition
from certkit.system.domain import Axis, Domain
from certkit.system.expression import parse_expression
from certkit.system.periodicity import repeats
from certkit.system.system import Requirements
from certkit.system.terms import Terms, by_position, located
from certkit.system.time import TimeModel

MAX_SAMPLES = 100_000


def requirements(table: tables.Require, terms: Terms, time: TimeModel) -> Requirements:
    names = [axis.name for axis in terms.states]
    with located("[require] initial"):
        ranges = by_position(table.initial, names, "a state")
        initial = {index: _initial_range(terms.states[index], ends, terms) for index, ends in ranges.items()}
    with located("[require] settle"):
        distances = by_position(table.settle, names, "a state")
        terms.note_nominal("[require]", distances.values())
        settle = {index: terms.positive(each) for index, each in distances.items()}
    with located("[require] horizon"):
        horizon = None if table.horizon is None else _horizon(table, table.horizon, terms, time)
    with located("[require] always"):
        always = _clauses(table.always, terms, horizon)
    with located("[require] finally"):
        if table.at_the_horizon is not None and horizon is None:
            raise InputError("it is asked at the horizon; add horizon, or use settle for the limit")
        at_the_horizon = _clauses(table.at_the_horizon, terms, horizon)
    written = {"always": table.always, "finally": table.at_the_horizon}
    texts = {key: " ".join(text.split()) for key, text in written.items() if text}
    return Requirements(initial, settle, always, at_the_horizon, horizon, texts)


def _initial_range(state: Axis, ends: tuple[str, str], terms: Terms) -> Axis:
    axis = Axis(state.name, terms.constant(ends[0]), terms.constant(ends[1]), state.unit, ends)
    terms.note_nominal("[require]", ends)
    low, high = terms.ends(axis)
    if low > high:
        raise InputError(f"the range of {state.name} is empty; write [low, high]")
    return axis


def _horizon(table: tables.Require, text: str, terms: Terms, time: TimeModel) -> Fraction:
    if not table.initial:
        raise InputError("it needs a set of starts; add initial = { ... } with their ranges")
    if table.settle:
        raise InputError("settle is about the limit, which no horizon reaches; use finally in its place")
    if names := terms.uncertain_in([text]):
        raise InputError(f"it cannot depend on the uncertain {names[0]!r}; give a fixed one")
    horizon, period = graph.exact_values(terms.positive(text))[0], time.exact_period
    if horizon is None or (time.period and period is None):
        raise InputError("it and any sample time must be rational; write them as decimals or fractions")
    if period and (horizon % period or horizon / period > MAX_SAMPLES):
        raise InputError(
            f"that is {float(horizon / period):.10g} samples; give a whole number of them, "
            f"up to {MAX_SAMPLES:,}"
        )
    return horizon


def _clauses(text: str | None, terms: Terms, horizon: Fraction | None) -> tuple[Clause, ...]:
    if text is None:
        return ()
    scope, domain = copy.copy(terms.actual), Domain(terms.states + terms.pending, terms.uncertain)
    scope.names = {"t": TIME} | scope.names

    def parse(expression: str) -> graph.Node:
        node = terms.of_plant(parse_expression(expression, scope), "and no requirement may read it")
        if horizon is None and TIME in graph.topological([node]):
            raise InputError("the time t needs a horizon; add one")
        return node

    clauses = parse_condition(text, parse)
    if horizon and any(clause.window.first > (horizon, 0) for clause in clauses):
        raise InputError(f"a part of it applies only after the horizon, {float(horizon):g}; lengthen that")
    excesses = [excess for clause in clauses for excess in clause.excesses]
    for index in domain.periodic:
        if not all(repeats(excess, domain, index) for excess in excesses):
            name = domain.states[index].name
            raise InputError(
                f"the periodic {name} has a value for each turn; write it in sin or cos, such as "
                f"cos({name}) >= cos(0.1)"
            )
    return clauses
