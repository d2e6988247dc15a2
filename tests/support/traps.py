"""Small models written in a line or two."""

from certkit import graph
from certkit.certificate import Certificate
from certkit.model import Model
from certkit.system.load import parse_system
from certkit.verification import verify

MAP = '[time]\nmodel = "map"\n'


def squared_norm(x):
    return graph.dot(x, x)


def model_of(*equations, v=squared_norm, controller=None, tables="", box="[-1, 1]"):
    """The states are x, y, z and w. `v` and `controller` are functions of the state's graph."""
    names = "xyzw"[: len(equations)]
    states = "".join(f"{name} = {box}\n" for name in names)
    dynamics = "".join(f'{name} = "{text}"\n' for name, text in zip(names, equations, strict=True))
    system = parse_system(f"[states]\n{states}[dynamics]\n{dynamics}{tables}")
    return Model(system, controller and controller(system.x), Certificate(v(system.x)))


def proved(model, kind=None, **options):
    """The claim, which must be proved, at the level and of the kind that were asked for."""
    result = verify(model, **options)
    assert result.proved, result.reason
    assert result.claim.kind == (kind or ("reaches-ball" if "eps" in options else "asymptotic"))
    assert result.level == options.get("level", result.level)
    return result.claim


def refuted(model, condition, **options):
    result = verify(model, **options)
    assert result.status == "refuted", result.reason
    assert result.counterexample.condition == condition
    return result.counterexample


def assert_no_claim(model, **options):
    result = verify(model, **options)
    assert not result.proved
    assert result.claim is None


def assert_limit(model, limit, kind=None, **options):
    """The search finds the known largest level from below, and a level just above it is not proved."""
    assert limit * (1 - 1e-3) <= proved(model, kind, **options).level <= limit
    assert_no_claim(model, level=limit * (1 + 1e-9), **options)


def tent(x, centre, width):
    """A ReLU network that is 1 at the centre, and 0 further than half a width from it."""
    offsets = (x - centre) * (2 / width)
    return graph.relu(1 - graph.total(graph.relu(graph.concat([offsets, -offsets]))))
