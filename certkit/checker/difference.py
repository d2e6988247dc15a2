"""Whether two system files describe one plant, whatever their comments, order and intermediate names."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from certkit.clock import check_time
from certkit.errors import InputError
from certkit.graph.node import Node, concat, entry_of, topological, variable
from certkit.model import Model
from certkit.system.build import build_system
from certkit.system.document import read_document
from certkit.system.system import System
from certkit.system.tables import read_tables

# No claim rests on these. Any other field of a system is compared, so a new one cannot be forgotten.
_IGNORED = {"name", "text", "description", "cost", "simulation", "nominal_uses", "unit", "written"}
_IGNORED |= {"substeps"}  # Of a simulation. They come from samples, and so from the order of the states.
_MOST_LISTED = 3
_FORMULA = "the controller, which is not your formula (leave out [policy] to compare the plants alone)"


def first_difference(model: Model, other: System) -> str | None:
    """Between the model's system and `other`. Expressions match if they differ only by swapped operands."""
    stored, given = _Facts(model.system), _Facts(other)
    ours, theirs = dict(stored.of_plant()), dict(_Facts(_solved_like(model.system, other)).of_plant())
    if other.policy.formula:
        ours[_FORMULA], theirs[_FORMULA] = (
            stored.clipped(model.controller),
            given.clipped(other.policy.formula),
        )
    elif other.policy.is_given:
        ours["[policy]"], theirs["[policy]"] = stored.of_policy(), given.of_policy()
    labels = (label for label in ours | theirs if ours.get(label) != theirs.get(label))
    if (label := next(labels, None)) is None:
        return None
    here, there = (dict(_entries(read_document(each.text), "")) for each in (model.system, other))
    changes = [
        f"{key} is {here.get(key, 'missing'):.60} in the certificate and "
        f"{there.get(key, 'missing'):.60} in yours"
        for key in here | there
        if "".join(here.get(key, "").split()) != "".join(there.get(key, "").split())
    ]
    return "; ".join([f"they differ in {label}", *changes[:_MOST_LISTED]])


def _solved_like(stored: System, other: System) -> System:
    """`other`, in the order of `stored`: what `solve` finds and fits depends on that in its last digits."""
    document = read_document(other.text)
    if not document.get("equilibrium", {}).get("solve"):
        return other
    places = {axis.name: k for k, axis in enumerate(stored.states + stored.inputs + stored.uncertain)}
    for key in document.keys() & {"states", "memory", "inputs", "parameters", "disturbances"}:
        document[key] = dict(sorted(document[key].items(), key=lambda entry: places.get(entry[0], -1)))
    try:
        return build_system(read_tables(document), other.text, stored=True)
    except InputError:
        return other


def _entries(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _entries(value, f"{prefix}{key}.") if prefix or key not in _IGNORED else ()
        elif key not in _IGNORED or prefix.count(".") == 1:
            yield prefix + key, _spelt(value)


def _picked(vector: Node, indices: Iterable[int]) -> Iterator[Node]:
    for k in indices:
        check_time()
        yield entry_of(vector, k)


def _spelt(value: Any) -> str:
    return f"[{', '.join(map(_spelt, value))}]" if isinstance(value, list) else str(value)


class _Facts:
    """A system's parts, in which each state, input and uncertain quantity is known by its name alone."""

    def __init__(self, system: System) -> None:
        self._system, self._states = system, [axis.name for axis in system.states]
        groups = {"x": system.states, "u": system.inputs, "w": system.uncertain}
        self._named = {
            variable(letter, len(axes)): concat(variable(f"named {axis.name}", 1) for axis in axes)
            for letter, axes in groups.items()
            if axes
        }

    def of_plant(self) -> Iterator[tuple[str, Any]]:
        system, states = self._system, self._states
        rest = {field.name: getattr(system, field.name) for field in fields(system)}
        for group, noun in (("states", "state"), ("inputs", "input"), ("uncertain", "uncertain quantity")):
            yield from ((f"the {noun} {axis.name}", self.plain(axis)) for axis in rest.pop(group))
        yield from ((f"the {key}", self.plain(rest.pop(key))) for key in ("time", "delay", "arithmetic"))
        inputs = [axis.name for axis in system.inputs]
        for key, words, names in (
            ("dynamics", "the dynamics of", states),
            ("memory", "the next value of", states[system.dynamics.size :]),
            ("sensors", "the sensor for", states),
            ("equilibrium_state", "the equilibrium of", states),
            ("equilibrium_input", "the equilibrium of", inputs),
            ("equilibrium_shift", "how the equilibrium moves in", states + inputs),
        ):
            yield from (
                (f"{words} {n}", entry)
                for n, entry in zip(names, self.plain(rest.pop(key)) or (), strict=False)
            )
        yield "[require]", self.plain(rest.pop("require"))
        for key in sorted(rest.keys() - _IGNORED - {"policy"}):
            yield key, (value := self.plain(rest[key])) and (value, states, inputs)

    def of_policy(self) -> tuple[Any, ...]:
        policy = self._system.policy
        return self.plain(policy.observation), self._by_input(policy.action), policy.output

    def clipped(self, controller: Node | None) -> dict[str, Any]:
        """Each input before the plant clips it. To clip it to its range once more changes nothing."""
        inputs = self._system.inputs
        limits = concat(axis.low for axis in inputs), concat(axis.high for axis in inputs)
        while controller and controller.op == "clip" and controller.args[1:] == limits:
            controller = controller.args[0]
        return self._by_input(controller)

    def _by_input(self, vector: Node | None) -> dict[str, Any]:
        entries = zip(self._system.inputs, self.plain(vector) or (), strict=False)
        return {axis.name: entry for axis, entry in entries}

    def plain(self, value: Any) -> Any:
        """Something that `==` compares. A table by number is one by state."""
        if isinstance(value, Node):
            return self._entries(value)
        if is_dataclass(value):
            kept = (field.name for field in fields(value) if field.name not in _IGNORED)
            return type(value), {name: self.plain(getattr(value, name)) for name in kept}
        if isinstance(value, Mapping):
            return {self._states[k] if isinstance(k, int) else k: self.plain(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [*map(self.plain, value)]
        return value.tolist() if hasattr(value, "tolist") else value

    def _entries(self, output: Node) -> list[Any]:
        """Equal nodes are one object."""
        new = dict(self._named)
        for node in (each for each in topological([output]) if each not in new):
            args = [new[arg] for arg in node.args]
            if node.op == "take":
                new[node] = concat(_picked(args[0], node.data))
            else:
                args = sorted(args, key=id) if node.op in ("add", "mul") else args
                new[node] = Node(node.op, tuple(args), node.size, node.data)
        return [*_picked(new[output], range(output.size))]
