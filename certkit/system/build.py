"""From the tables of a system file to a `System`."""

from dataclasses import replace

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Node
from certkit.graph.linear_terms import with_linear_terms_gathered
from certkit.system import controller_tables, tables
from certkit.system.declared_equilibrium import declared_equilibrium
from certkit.system.domain import Axis
from certkit.system.expression import parse_expression
from certkit.system.periodicity import period_of, shift_per_turn
from certkit.system.require_table import requirements
from certkit.system.scope import Scope
from certkit.system.system import Simulation, System
from certkit.system.terms import Terms, by_position, located, position
from certkit.system.time import TIME_MODELS, TimeModel


def build_system(file: tables.SystemFile, text: str, stored: bool) -> System:
    terms = Terms(file, stored)
    with located("[time]"):
        time = _time_model(file.time, terms)
    controller_tables.require_samples(file, time)
    dynamics, memory = _dynamics(file, terms, terms.actual), controller_tables.memory(file, terms)
    _refuse_lost_uncertainty(file, terms)
    n, delay = len(terms.states), file.time.delay
    known = _dynamics(file, terms, terms.known) if terms.uncertain else dynamics
    residuals = [time.rest_condition(terms.x[k], row) for k, row in enumerate(known)]
    residuals += (row - terms.x[k] for k, row in enumerate(memory, start=len(dynamics)))
    with located("[equilibrium]"):
        equilibrium, shift = declared_equilibrium(file.equilibrium, terms, residuals)
    with located("[cost] running"):
        cost = parse_expression(file.cost.running, terms.known) if file.cost else None
    order = [
        *range(n),
        *[*range(n, len(equilibrium))] * (delay + 1),
    ]  # The pending inputs rest at the inputs.
    following = [None if time.has_derivatives else row for row in dynamics] + memory
    states = (
        replace(axis, saturates=_is_clipped(row, axis))
        for axis, row in zip(terms.states, following, strict=True)
    )
    system = System(
        name=file.name,
        description=file.description,
        text=text,
        states=(*states, *terms.pending),
        inputs=terms.inputs,
        dynamics=graph.concat(dynamics),
        equilibrium_state=equilibrium[order[: terms.x.size]],
        equilibrium_input=equilibrium[n:],
        equilibrium_shift=shift and graph.concat(graph.entry_of(shift, k) for k in order),
        uncertain=terms.uncertain,
        time=time,
        delay=delay,
        sensors=controller_tables.sensors(file, terms),
        memory=graph.concat(memory) if memory else None,
        arithmetic=file.controller.arithmetic,
        policy=controller_tables.policy(file.policy, terms),
        require=requirements(file.require, terms, time),
        cost=cost,
        simulation=_simulation(file.simulation, terms, time),
        nominal_uses=terms.nominal_uses,
    )
    _require_pending_start(system)
    _require_plant_repeats(system)
    return replace(system, time=time.tuned(lambda: system.stiffness))


def _require_plant_repeats(system: System) -> None:
    domain, names, is_map = system.domain, system.state_names, not system.time.has_derivatives
    for index in domain.periodic:
        name, period = names[index], period_of(domain, index)
        if period is None:
            raise InputError(
                f"[states] {name}: a period must be a rational number, or one times pi; rescale the state"
            )
        for k, shift in enumerate(shift_per_turn(system.dynamics, domain, index)):
            if is_map and k == index and shift != period:
                raise InputError(
                    f"[dynamics] {name}: it must gain one period when the periodic {name} does; write "
                    f'"{name} + ...", with no wrapping or clipping, '
                    f"and {name} elsewhere only in sin, cos or tan"
                )
            if shift != {} and not (is_map and k == index):
                raise InputError(
                    f"[dynamics] {names[k]}: it is not shown to repeat when the periodic {name} makes "
                    "a turn; "
                    f"write {name} only in sin, cos or tan, whose argument then gains an exact multiple of "
                    '2*pi (write "pi", not 3.14159), or remove periodic = true'
                )


def _require_pending_start(system: System) -> None:
    """Elsewhere the equilibrium's inputs may be left out, even if 0 is not in their range."""
    if not (system.delay and system.require.initial):
        return
    for name, value, (low, high) in zip(
        system.input_names, system.equilibrium_input, system.input_box, strict=True
    ):
        if not low <= value <= high:
            raise InputError(
                f"[require] initial: pending inputs start at the equilibrium's, but {name} = {value:g} is "
                f"outside its range; give {name} under [equilibrium]"
            )


def _is_clipped(following: Node | None, axis: Axis) -> bool:
    return following is not None and following.op == "clip" and following.args[1:] == (axis.low, axis.high)


def _dynamics(file: tables.SystemFile, terms: Terms, scope: Scope) -> list[Node]:
    names = list(file.states)
    with located("[dynamics]"):
        equations = by_position(file.dynamics, names, "a state")
    rows = []
    for index, name in enumerate(names):
        if index not in equations:
            raise InputError(f'[dynamics] has no equation for the state {name!r}; add {name} = "..."')
        with located(f"[dynamics] {name}"):
            rows.append(with_linear_terms_gathered(terms.of_plant(parse_expression(equations[index], scope))))
    return rows


def _refuse_lost_uncertainty(file: tables.SystemFile, terms: Terms) -> None:
    """The sample time and the input limits belong to the plant, but a proof takes them as fixed."""
    if names := terms.uncertain_in(filter(None, [file.time.sample_time])):
        raise InputError(
            f"[time] sample_time: it cannot depend on the uncertain {names[0]!r}; "
            'write the step in [dynamics], with model = "map"'
        )
    if names := terms.uncertain_in(end for entry in file.inputs.values() for end in entry.range):
        raise InputError(
            f"[inputs]: a limit cannot depend on the uncertain {names[0]!r}; give a fixed one, "
            "and write any uncertain limit in [dynamics], with clip(u, low, high)"
        )


def _time_model(table: tables.Time, terms: Terms) -> TimeModel:
    with located("sample_time"):
        sample_time = None if table.sample_time is None else terms.positive(table.sample_time)
    return TIME_MODELS[table.model](sample_time)


def _simulation(table: tables.SimulationTable, terms: Terms, time: TimeModel) -> Simulation:
    def positive(key: str, expression: str | None) -> float | None:
        with located(f"[simulation] {key}"):
            return None if expression is None else terms.nominal.rounded(terms.positive(expression))

    def states(key: str, chosen: list[str]) -> tuple[int, ...]:
        with located(f"[simulation] {key}"):
            return tuple(sorted({position(name, names, "a state") for name in chosen}))

    names = [axis.name for axis in terms.states]
    if table.steps is not None and table.horizon is not None:
        raise InputError("[simulation]: steps and horizon both give the length of a run; keep one")
    if table.step is not None and time.period:
        raise InputError("[simulation] step: a discrete-time system steps at its sample time; remove it")
    return Simulation(
        step=positive("step", table.step),
        steps=table.steps,
        horizon=positive("horizon", table.horizon),
        wrap=states("wrap", table.wrap),
        clip=states("clip", table.clip),
        tolerance=positive("tolerance", table.tolerance),
        dwell=table.dwell,
    )
