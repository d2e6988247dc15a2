import json
import math
import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.errors import InputError
from certkit.system.load import builtin_names, load_system, parse_system
from certkit.system.system import Simulation
from tests.support import ROOT

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)
SMALL = '[states]\nx = [-1, 1]\n[inputs]\nu = [-2, 2]\n[dynamics]\nx = "u - x"\n'
FULL = """name = "full"
format = 1
[parameters]
J = "m*l^2"
m = { nominal = 2, range = ["0.9*m", "1.1*m"] }
l = 0.1
[states]
y = ["-m", "m"]
v = { range = [-8, 8], unit = "m/s" }
[inputs]
u = [-1, "200*l"]
[disturbances]
d = [-0.5, 0.5]
[definitions]
force = "u - drag + d"
drag = "m*v"
[dynamics]
v = "force/J - y"
y = "v"
[equilibrium]
y = "m/2"
solve = ["u"]
[time]
model = "rk4"
sample_time = 0.01
[policy]
observation = ["cos(y)", "nominal(drag)"]
action = ["nominal(m)*y[2] + y"]
output = "action"
[require]
initial = { v = [-1, "m"] }
settle = { y = 0.01 }
[cost]
running = "m*y^2 + u^2"
[simulation]
horizon = "5*m"
wrap = ["y"]
clip = "v"
"""


def at(system, node, x=(), u=(), w=()):
    values = {variable: v for variable, v in ((system.x, x), (system.u, u), (system.w, w)) if len(v)}
    return graph.evaluate([node], values)[0]


def meaning(system):
    parts = (system.name, system.states, system.inputs, system.uncertain, system.dynamics, system.time)
    rest = (system.policy, system.require, system.cost, system.simulation)
    return (*parts, *rest, system.equilibrium_state.tolist(), system.equilibrium_input.tolist())


@pytest.mark.parametrize("name", builtin_names())
def test_builtins_rest_at_their_equilibrium_and_read_back(name):
    system = load_system(name)
    assert system.name == name
    drift = system.time.drift(system.x, system.plant_evolution)
    assert np.abs(at(system, drift, system.equilibrium_state, system.equilibrium_input)).max() < 1e-12
    assert meaning(parse_system(system.text, "again")) == meaning(system)
    has_protocol = name == "pendulum" or name.startswith("gymnasium-")
    assert (system.simulation != Simulation()) == has_protocol


def test_the_pendulum_is_the_thesis_s():
    system = load_system("pendulum")
    expected = [2, 19.62 * math.sin(1) + (0.5 - 0.2) / 0.0375]
    assert at(system, system.dynamics, [1, 2], [0.5]) == pytest.approx(expected)
    assert at(system, system.cost, [1, 2], [0.5]) == pytest.approx(1.40025)
    assert system.states[0].high is graph.PI
    assert system.simulation == Simulation(0.003, 3000, None, (0,), (1,), 0.0005, 10)


def test_uncertainty_reaches_the_dynamics_through_derived_names():
    system = parse_system(FULL)
    assert [(a.name, a.varies) for a in system.uncertain] == [("m", False), ("d", True)]
    assert graph.exact_values(system.uncertain[0].low) == [Fraction(9, 5)]
    assert at(system, system.dynamics, [1, 3], [7], [2.2, 0.4]) == pytest.approx([3, 0.8 / 0.022 - 1])
    assert at(system, system.nominal(system.dynamics), [1, 3], [7]) == pytest.approx([3, 49])


def test_what_asks_for_nominal_values_gets_them():
    system = parse_system(FULL)
    assert system.box.tolist() == [[-2, 2], [-8, 8]]
    assert system.input_box.tolist() == [[-1, 20]]
    assert [*system.equilibrium_state, *system.equilibrium_input] == pytest.approx([1, 0, 0.02])
    assert at(system, system.cost, [3, 0], [1]) == [19]
    assert at(system, system.policy.observation, [0, 3]).tolist() == [1, 6]
    action = graph.evaluate([system.policy.action], {system.x: [1, 0], graph.variable("y", 3): [0, 0, 5]})
    assert action[0] == [11]
    assert graph.exact_values(system.require.initial[1].high) == [2]
    assert graph.exact_values(system.require.settle[0]) == [Fraction(1, 100)]
    assert (system.time.kind, system.time.sample_time) == ("rk4", graph.rational(Fraction(1, 100)))
    assert system.simulation == Simulation(horizon=10, wrap=(0,), clip=(1,))
    assert meaning(parse_system(system.text)) == meaning(system)


def test_solve_copes_with_bad_scaling_and_a_poor_guess():
    system = parse_system("""
        [states]
        c = [0, 1e-6]
        T = [300, 400]
        [inputs]
        q = [0, 1e9]
        [dynamics]
        c = "1e-9*(1e-6 - c - 7.2e10*exp(-8750/T)*c)"
        T = "q*1e3 - 1e9*(T - 300)^1.5"
        [equilibrium]
        T = 349
        solve = ["c", "q"]
    """)
    assert system.equilibrium_state[0] == pytest.approx(
        1e-6 / (1 + 7.2e10 * math.exp(-8750 / 349)), rel=1e-12
    )
    assert system.equilibrium_input[0] == pytest.approx(343e6, rel=1e-12)


def test_solve_finds_the_fixed_point_of_a_map():
    text = '[states]\nx = [-3, 3]\n[dynamics]\nx = "cos(x)"\n[equilibrium]\nsolve = ["x"]\n'
    assert parse_system(text + '[time]\nmodel = "map"').equilibrium_state == pytest.approx(
        [0.7390851332151607]
    )


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("-", "\u2212"),
        lambda text: text.replace(" = ", "\u00a0=\t"),
        lambda text: re.sub(r'"([^"]*)"', "\u201c\\1\u201d", text),
        lambda text: text.replace("\n", ' # it\'s "\u03b8" = a.b.c.d.e.f.g.h.i.j\n\n'),
    ],
)
def test_files_as_people_save_them(save, tmp_path):
    path = tmp_path / "my plant \u00e9.toml"
    path.write_bytes(save(FULL).encode())
    system = load_system(path)
    assert meaning(system) == meaning(parse_system(FULL)) == meaning(parse_system(system.text))


def test_greek_names_need_no_quotes():
    system = parse_system(
        'name = "\u03b8 = \u22121"\n[parameters]\n\u00b5 = 2\n'
        "[states]\n\u03b8\u0307 = [-1, 1]\nx\u2081.range = [-1, 1]\n"
        '[dynamics]\n"\u03b8\u0307" = "-\u03bc*\u03b8\u0307"\nx1 = "x\u2081"\n'
        "[require]\nsettle = { \u03b8\u0307 = 1 }"
    )
    assert (system.name, system.state_names) == ("\u03b8 = \u22121", ["\u03b8\u0307", "x\u2081"])
    assert at(system, system.dynamics, [3, 5]).tolist() == [-6, 5]


UNCERTAIN = '[parameters]\nk = { nominal = 1, range = [0.1, 2] }\ntop = "2*k"\n'
MISTAKES = [
    (SMALL.replace("dynamics", "dynamic"), "unknown key 'dynamic'; did you mean 'dynamics'"),
    (SMALL.replace("[-1, 1]", "{ rnage = [-1, 1] }"), r"\[states\] x: unknown key .* 'range'"),
    (SMALL + "[policy]\nobservations = []", "did you mean 'observation'"),
    (SMALL.replace("u - x", "u - k*x"), r"\[dynamics\] x: unknown name 'k'"),
    (SMALL + 'z = "1"', "'z' is not a state"),
    (SMALL.replace('x = "u - x"', ""), "no equation for the state 'x'"),
    (SMALL + 'x = "1"', "line 7 .* twice"),
    (SMALL.replace("[-1, 1]", "[-pi, pi]"), "line 2 .* in quotes"),
    (SMALL.replace("[-1, 1]", "[1, -1]"), "empty"),
    (SMALL.replace("[-1, 1]", "[-1,5, 1,5]"), "point in decimals"),
    (SMALL.replace("[-1, 1]", "[false, true]"), "expected a number"),
    (SMALL.replace("[-1, 1]", '[0, "u"]'), "depends on a state or an input"),
    (SMALL.replace("[-1, 1]", "[300, 400]"), r"\[equilibrium\]: x = 0 is outside"),
    (SMALL.replace("[-2, 2]", "[-inf, inf]"), "not finite"),
    (SMALL.replace("[-2, 2]", "[0, 1e999999999]"), "past the limit"),
    (SMALL + "[parameters]\nx = 1", "rename one"),
    (SMALL + '[parameters]\nk = "x"', "depends on a state"),
    (SMALL + '[parameters]\n"2k" = 1', "cannot be a name"),
    (SMALL + "[parameters]\nk = { nominal = 3, range = [1, 2] }", "nominal value 3 is outside"),
    (SMALL + '[definitions]\na = "b"\nb = "a + x"', "defined through itself"),
    (SMALL + '[equilibrium]\nsolve = ["v"]', "not a state or an input"),
    (SMALL.replace("u - x", "1 + u^2") + '[equilibrium]\nu = 1\nsolve = ["u"]', "found no equilibrium"),
    (SMALL.replace("u - x", "u - 5") + '[equilibrium]\nsolve = ["u"]', "u = 5 is outside"),
    (SMALL + '[policy]\naction = ["y[0]", "y[1]"]', "2 expression"),
    (SMALL + '[policy]\naction = ["y[99999999999]"]', "an index"),
    (SMALL + '[policy]\nobservation = ["u"]', "depends on an input"),
    (SMALL.replace("[-2, 2]", '[-2, "top"]').replace("- x", "- k*x") + UNCERTAIN, "a limit cannot depend"),
    (SMALL + UNCERTAIN + '[time]\nmodel = "euler"\nsample_time = "top"', "the uncertain 'k'"),
    (SMALL + UNCERTAIN + '[policy]\naction = "top*y[0]"', r"action: 'k' is uncertain.*nominal\(k\)"),
    (
        SMALL.replace("u - x", "u - x + n") + '[disturbances]\nn = [-1, 1]\n[policy]\nobservation = "x + n"',
        "observation: 'n' is uncertain",
    ),
    (SMALL + "[time]\nsample_time = 0.1", "needs a discrete model"),
    (SMALL + '[time]\nmodel = "rk4"', "add sample_time"),
    (SMALL + '[time]\nmodel = "rk45"', "rk4"),
    (SMALL + "[require]\nsettle = { x = 0 }", "not above zero"),
    (SMALL + "[simulation]\nsteps = 1\nhorizon = 1", "keep one"),
    ("format = 3\nnovelty = 1\n" + SMALL, "upgrade"),
    ("", r"\[states\] is missing"),
    ("a = " + "[" * 100_000, "nested too deeply"),
    ("a" + '."a"' * 50_000 + " = 1", "nested too deeply"),
    ("a = " + "9" * 100_000, "too many digits"),
    ('"' * 200_001, "not valid TOML"),
    ("#" * 300_000, "250,000"),
    ("[dynamics]\n[states]\n" + "".join(f"x{i} = [-1, 1]\n" for i in range(101)), "limit of 100"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_mistakes_get_one_line(text, message):
    with pytest.raises(InputError, match=r"^plant\.toml: .*" + message) as caught:
        parse_system(text, "plant.toml")
    assert str(caught.value).isprintable()


def test_long_chains_of_definitions_stay_shared():
    chain = "".join(f'a{i} = "a{i + 1}*a{i + 1}"\n' for i in range(2000))
    system = parse_system(SMALL.replace("u - x", "a0") + f'[definitions]\n{chain}a2000 = "x"')
    assert len(graph.topological([system.dynamics])) == 2001


def test_a_file_is_never_mistaken_for_a_builtin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pendulum").write_text(SMALL)
    with pytest.raises(InputError, match=r"write \./pendulum"):
        load_system("pendulum")
    assert load_system("./pendulum").state_names == load_system(Path("pendulum")).state_names == ["x"]
    with pytest.raises(InputError, match="did you mean 'cart-pole'"):
        load_system("cartpole")


def test_reading_a_system_loads_no_heavy_library():
    code = f"import sys, certkit.system.load as m; m.parse_system({FULL!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numba", "scipy", "sympy", "torch"} & set(loaded.split())


def test_the_manual_s_example_is_a_system():
    page = (ROOT / "docs" / "system-files.md").read_text(encoding="utf-8")
    system = parse_system("\n".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)))
    assert len(system.uncertain) == 2


def reads_or_gets_one_line(text):
    try:
        system = parse_system(text)
    except InputError as error:
        return str(error).isprintable()
    return np.isfinite(system.box).all() and meaning(parse_system(system.text)) == meaning(system)


@SEEDED
@given(
    st.integers(0, len(FULL)),
    st.integers(0, 12),
    st.text(max_size=3) | st.text("\"'[]{}=.,\\\n#09e-m", max_size=4),
)
def test_fuzzed_text(start, length, insertion):
    assert reads_or_gets_one_line(FULL[:start] + insertion + FULL[start + length :])


WORDS = st.sampled_from(["m", "y", "u", "d", "J", "range", "nominal", "solve", "map", "1/y", "y[0]", ""])
VALUES = st.recursive(
    (WORDS | st.text(max_size=3) | st.booleans() | st.integers()).map(json.dumps)
    | st.floats().map(repr)
    | st.just("1979-05-27"),
    lambda values: (
        st.lists(values, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(WORDS, values, max_size=2).map(
            lambda table: "{" + ", ".join(f'"{key}" = {value}' for key, value in table.items()) + "}"
        )
    ),
    max_leaves=4,
)


@SEEDED
@given(st.sampled_from([line for line in FULL.splitlines() if "=" in line]), VALUES)
def test_fuzzed_values(line, value):
    assert reads_or_gets_one_line(FULL.replace(f"{line}\n", f"{line.partition('=')[0]}= {value}\n"))
