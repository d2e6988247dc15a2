"""One plant in another layout is the same plant, and its near twin is not."""

import pytest

from certkit import graph
from certkit.checker.difference import first_difference
from certkit.model import Model
from certkit.store.certificate_file import certificate_text, parse_certificate
from certkit.system.load import parse_system

A, B, U, V = "a = [-3, 3]", "b = [-1, 1]", "u = [-1, 1]", "v = [-2, 2]"
MEASURED = [f"{name} = {{ nominal = 0.3, range = [0.2, 0.4], measured = true }}" for name in "rs"]
DYNAMICS = '[dynamics]\na = "-a^3 - a + 0.3*b + r"\nb = "-b + 0.7*sin(a) + s/3"\n'


def table(name, *lines):
    return "\n".join([f"[{name}]", *lines, ""])


def difference(stored, given, controller=None):
    system = parse_system(stored)
    model = Model(system, controller or system.policy.formula, None)
    return first_difference(parse_certificate(certificate_text(model, None), "f")[0], parse_system(given))


@pytest.mark.parametrize(
    "tables", ['[time]\nmodel = "sampled"\nsample_time = 0.2', '[equilibrium]\nsolve = ["a", "b"]']
)
def test_what_the_reader_works_out_does_not_make_the_order_count(tables):
    stored = table("states", A, B) + table("parameters", *MEASURED) + DYNAMICS + tables
    given = table("states", B, A) + table("parameters", *MEASURED[::-1]) + DYNAMICS + tables
    assert difference(stored, given) is None
    assert "the dynamics of b" in difference(stored, given.replace("0.7", "0.71"))
    assert difference(stored, given.replace('["a", "b"]', "[]").replace("time = 0.2", "time = 0.21"))


def driven(inputs, *actions):
    return (
        table("states", A)
        + table("inputs", *inputs)
        + table("dynamics", f'a = "u{" - v" * (V in inputs)}"')
        + table("policy", f"action = {list(actions)}")
    )


def test_a_formula_may_clip_itself():
    own = driven([U], "clip(-a, -1, 1)")
    assert difference(own, own) is None
    assert "not your formula" in difference(own, driven([U], "clip(-a, -1, 0.9)"))


@pytest.mark.parametrize("actions", [("y[0]", "y[1]"), ("-a", "2*a")])
def test_an_action_belongs_to_its_input(actions):
    stored = driven([U, V], *actions)
    network = None if parse_system(stored).policy.formula else graph.constant([0, 0])
    assert difference(stored, driven([V, U], *actions[::-1]), network) is None
    assert difference(stored, driven([V, U], *actions), network)


def test_a_long_chain_of_clips_is_compared():
    text, controller = driven([U], "-a"), graph.variable("x", 1)
    for _ in range(2000):
        controller = graph.clip(controller, controller, controller)
    assert "not your formula" in difference(text, text, controller)
