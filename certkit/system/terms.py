"""The named quantities of a system file, resolved to graphs."""

import graphlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Node
from certkit.system.domain import Axis, Uncertain
from certkit.system.expression import names_in, parse_expression
from certkit.system.names import canonical, check_name, quoted, suggestion
from certkit.system.scope import Scope
from certkit.system.system import CONTROLLER
from certkit.system.tables import SystemFile

MAX_DIMENSION = 100


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where an `InputError` arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def position(name: str, names: Sequence[str], what: str) -> int:
    """The place of `name` among `names`, which are all `what`, such as "a state"."""
    known = [canonical(each) for each in names]
    if canonical(name) not in known:
        raise InputError(f"{quoted(name)} is not {what}; {suggestion(name, names)}")
    return known.index(canonical(name))


def by_position[Value](table: Mapping[str, Value], names: Sequence[str], what: str) -> dict[int, Value]:
    entries = {position(name, names, what): value for name, value in table.items()}
    if len(entries) < len(table):
        raise InputError("one name appears in two spellings; keep one")
    return dict(sorted(entries.items()))


class _Scope(Scope):
    """Adds `nominal(...)`. `nominal_values` has the value of each name that is uncertain here."""

    def __init__(self, names: dict[str, Node], nominal_values: Mapping[Node, Node]) -> None:
        super().__init__(names)
        self._nominal_values = nominal_values

    def call(self, name: str, arguments: Sequence[Node]) -> Node:
        if name != "nominal":
            return super().call(name, arguments)
        if len(arguments) != 1:
            raise InputError("nominal takes one argument; write nominal(m)")
        return graph.substitute(arguments, self._nominal_values)[0]


class Terms:
    """Each name has three meanings: `actual` reads uncertain quantities from `w`, and `nominal` does not.

    `known` is the controller's: it reads only the measured ones. `states` include the memory.

    `stored` is as in `parse_system`, and `nominal_uses` as in `System`.
    """

    def __init__(self, file: SystemFile, stored: bool) -> None:
        self._file, self.stored, self.nominal_uses = file, stored, dict[str, list[str]]()
        self._places = _places(file)
        uncertain = {name: entry for name, entry in file.parameters.items() if entry.range}
        ranged = [*uncertain, *file.disturbances]
        pending = _pending_names(file)
        variables = _entries("x", [*file.states, *file.memory, *pending], "states") | _entries(
            "u", file.inputs, "inputs"
        )
        self.x = graph.variable("x", len(file.states) + len(file.memory) + len(pending))

        formulas = {name: entry.nominal for name, entry in file.parameters.items()} | file.definitions
        formulas |= {name: entry.nominal or "0" for name, entry in file.disturbances.items()}
        formulas = _in_order({canonical(name): formula for name, formula in formulas.items()})

        self.nominal = self._resolve(formulas, variables, {})
        for name in (*file.parameters, *file.disturbances):
            with located(self._places[canonical(name)]):
                _require_constant(self.nominal.names[canonical(name)])
        self._ranged = _entries("w", ranged, "uncertain quantities")
        values = {entry: self.nominal.names[name] for name, entry in self._ranged.items()}
        self.actual = self._resolve(formulas, variables | self._ranged, values) if ranged else self.nominal
        self._unmarked = self._resolve(formulas, variables | self._ranged, {}) if ranged else self.nominal

        self.measured = {canonical(name) for name, entry in file.parameters.items() if entry.measured}
        if idle := self.measured - self._ranged.keys():
            raise InputError(f"{self._places[min(idle)]}: a measured parameter needs a range; add one")
        measured = {name: self._ranged[name] for name in self.measured}
        self.known = self._resolve(formulas, variables | measured, values) if measured else self.nominal

        self.states = (
            *(
                replace(self._axis(name, q.range, q.unit), periodic=q.periodic)
                for name, q in file.states.items()
            ),
            *(self._axis(name, q.range, q.unit) for name, q in file.memory.items()),
        )
        self.inputs = tuple(self._axis(name, q.range, q.unit) for name, q in file.inputs.items())
        self.pending = tuple(
            replace(axis, name=name, saturates=True)
            for name, axis in zip(pending, self.inputs * file.time.delay, strict=True)
        )
        self.uncertain = (
            *(self._uncertain(name, p.range, p.unit) for name, p in uncertain.items() if p.range),
            *(self._uncertain(name, d.range, d.unit) for name, d in file.disturbances.items()),
        )

    def of_plant(self, node: Node, why: str = "and acts on the plant only through an input") -> Node:
        """The plant and its sensors know nothing of what the controller keeps."""
        nodes = set(graph.topological([node]))
        for index, axis in list(enumerate(self.states + self.pending))[len(self._file.states) :]:
            if self.x[index] in nodes:
                raise InputError(f"{axis.name!r} belongs to the controller, {why}")
        return node

    def of_controller(
        self, expressions: Sequence[str], outputs: Node | None = None, place: str = CONTROLLER
    ) -> Node:
        vector = graph.concat(parse_expression(each, self.known, outputs) for each in expressions)
        self.require_certain(place, expressions, outputs, self.measured)
        return vector

    def constant(self, expression: str) -> Node:
        return _require_constant(parse_expression(expression, self.nominal))

    def number(self, expression: str) -> float:
        return self.nominal.rounded(self.constant(expression))

    def positive(self, expression: str) -> Node:
        if not self.number(expression) > 0:
            raise InputError(f"{quoted(expression)} is not above zero; give a positive value")
        _require_as_rounded(self.constant(expression), self.number(expression), self.number(expression))
        return self.constant(expression)

    def uncertain_in(
        self, expressions: Iterable[str], outputs: Node | None = None, scope: Scope | None = None
    ) -> list[str]:
        """The uncertain quantities that the expressions depend on, directly or through other names."""
        if not self._ranged:
            return []
        nodes = set(
            graph.topological(parse_expression(each, scope or self.actual, outputs) for each in expressions)
        )
        return [name for name, entry in self._ranged.items() if entry in nodes]

    def note_nominal(
        self, place: str, expressions: Iterable[str], outputs: Node | None = None, known: Container[str] = ()
    ) -> None:
        """Records the uncertain quantities, but those `known`, whose nominal values a place sees."""
        if names := [
            name for name in self.uncertain_in(expressions, outputs, self._unmarked) if name not in known
        ]:
            self.nominal_uses[place] = list(dict.fromkeys([*self.nominal_uses.get(place, []), *names]))

    def require_certain(
        self, place: str, expressions: Sequence[str], outputs: Node | None = None, known: Container[str] = ()
    ) -> None:
        """The same for a part of the loop, where the true values would make another loop."""
        bare = [name for name in self.uncertain_in(expressions, outputs) if name not in known]
        if bare and not self.stored:
            raise InputError(
                f"{bare[0]!r} is uncertain, so it is ambiguous here; write nominal({bare[0]}) for its "
                "nominal value, mark it as measured, or put its effect in [dynamics] or [sensors]"
            )
        self.note_nominal(place, expressions, outputs, known)

    def ends(self, axis: Axis) -> tuple[float, float]:
        return self.nominal.rounded(axis.low), self.nominal.rounded(axis.high)

    def _resolve(self, formulas: dict[str, str], given: dict[str, Node], values: dict[Node, Node]) -> Scope:
        scope = _Scope(given, values)
        scope.refuses_ambiguity = not self.stored
        for name, formula in formulas.items():
            if name not in given:
                with located(self._places[name]):
                    scope.names[name] = parse_expression(formula, scope)
        return scope

    def _axis(self, name: str, ends: tuple[str, str], unit: str | None) -> Axis:
        with located(self._places[canonical(name)]):
            axis = Axis(name, self.constant(ends[0]), self.constant(ends[1]), unit, ends)
            note = self.require_certain if canonical(name) in self._ranged else self.note_nominal
            note(f"the range of {name}", ends, known=[canonical(name)])
            low, high = self.ends(axis)
            if not low < high:
                raise InputError(f"the range [{low:g}, {high:g}] is empty or a point; write [low, high]")
            if max(-low, high) > 1e150:
                raise InputError("the range reaches past 1e150; narrow or rescale it")
            for end, rounded in ((axis.low, low), (axis.high, high)):
                _require_as_rounded(end, rounded, high - low + 1e-6 * abs(rounded))
        return axis

    def _uncertain(self, name: str, ends: tuple[str, str], unit: str | None) -> Uncertain:
        axis, nominal = self._axis(name, ends, unit), self.nominal.names[canonical(name)]
        (low, high), value = self.ends(axis), self.nominal.rounded(nominal)
        if not low <= value <= high:
            raise InputError(
                f"{self._places[canonical(name)]}: the nominal value {value:g} is outside the range "
                f"[{low:g}, {high:g}]; write {{ nominal = ..., range = [...] }} with a value inside it"
            )
        varies = name in self._file.disturbances
        return Uncertain(
            name,
            axis.low,
            axis.high,
            unit,
            ends,
            nominal=nominal,
            varies=varies,
            measured=canonical(name) in self.measured,
        )


def _places(file: SystemFile) -> dict[str, str]:
    places: dict[str, str] = {}
    for table in ("parameters", "states", "inputs", "disturbances", "definitions", "memory"):
        for name in getattr(file, table):
            with located(f"[{table}]"):
                check_name(name)
                if canonical(name) in places:
                    raise InputError(f"{name!r} is also {places[canonical(name)]}; rename one of them")
            places[canonical(name)] = f"[{table}] {name}"
    if taken := [places[canonical(name)] for name in _pending_names(file) if canonical(name) in places]:
        raise InputError(f"{taken[0]}: that is the name of a pending input under [time] delay; rename it")
    return places


def _pending_names(file: SystemFile) -> list[str]:
    """From the oldest, which is applied next."""
    return [f"{name}_pending{age}" for age in range(1, file.time.delay + 1) for name in file.inputs]


def _entries(symbol: str, names: Iterable[str], what: str) -> dict[str, Node]:
    keys = [canonical(name) for name in names]
    if len(keys) > MAX_DIMENSION:
        raise InputError(f"{len(keys)} {what} are past the limit of {MAX_DIMENSION}; reduce the model")
    return {name: graph.variable(symbol, len(keys))[index] for index, name in enumerate(keys)}


def _in_order(formulas: dict[str, str]) -> dict[str, str]:
    needs = {name: [used for used in names_in(text) if used in formulas] for name, text in formulas.items()}
    try:
        return {name: formulas[name] for name in graphlib.TopologicalSorter(needs).static_order()}
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        shown = " -> ".join(cycle if len(cycle) <= 8 else [*cycle[:6], "...", cycle[-1]])
        raise InputError(f"{cycle[0]!r} is defined through itself ({shown}); break the cycle") from None


def _require_as_rounded(constant: Node, rounded: float, size: float) -> None:
    """Proofs take a constant exactly. Messages and tests see it in doubles, where 1e16 + 1 - 1e16 is 0."""
    exact = graph.exact_values(constant)[0]
    if exact is not None and abs(exact - Fraction(rounded)) > 1e-8 * size:
        raise InputError("its terms cancel, so that doubles misjudge its value; write the value itself")


def _require_constant(node: Node) -> Node:
    if not node.is_constant:
        raise InputError("this depends on a state or an input; use numbers and parameters only")
    return node
