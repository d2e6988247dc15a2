"""What a system file says takes effect, or is refused."""

import pytest

from certkit import (
    InputError,
    Model,
    certify,
    graph,
    load_model,
    parse_system,
    quadratic,
    save_model,
    train,
    verify,
)
from certkit.onnx.wiring import controller_from

PLANT = """[parameters]
v = { nominal = 2, range = [1, 3] }
twice = "2*v"
[states]
x = [-1, 1]
y = [-1, 1]
[inputs]
u = [-9, 9]
[dynamics]
x = "v*x + u"
y = "-y"
"""


def wired(policy):
    system = parse_system(PLANT + policy)
    return Model(
        system, controller_from(-system.x[0], system, ""), quadratic(system.x, [[1, 0], [0, 1]], [0, 0])
    )


@pytest.mark.parametrize(
    "more",
    [
        '[policy]\nobservation = ["x", "v"]',
        '[policy]\naction = ["twice*y[0]"]',
        '[policy]\naction = ["(nominal(v) + v)*y[0]"]',
        '[disturbances]\nd = ["-0.1*v", 1]',
    ],
)
def test_an_uncertain_name_where_it_would_be_frozen_is_ambiguous(more):
    with pytest.raises(InputError, match=r"'v' is uncertain.*nominal\(v\)"):
        parse_system(PLANT + more)


def test_a_nominal_value_is_used_and_stated():
    result = verify(wired('[policy]\naction = ["nominal(twice)*y[0]"]'))
    assert "the controller sees the nominal value of v" in result.to_dict()["statement"]
    assert not verify(
        wired('[policy]\naction = ["(nominal(v) + 0.5)*y[0]"]')
    ).proved  # The true v + 0.5 would do.


@pytest.mark.parametrize("expression", ["9\u00b781*x", "x*(1\u20132)"])
def test_a_sign_that_reads_two_ways_is_refused(expression):
    with pytest.raises(InputError, match="ambiguous"):
        parse_system(PLANT.replace("-y", expression))


@pytest.mark.parametrize("name", ["model.json", "model.onnx", None])
def test_a_wired_model_takes_no_other_wiring(name, tmp_path):
    policy = '[policy]\naction = ["4*y[0]"]\n'
    if name:
        save_model(wired(policy), None, tmp_path / name)

    def on(text):
        system = parse_system(PLANT.replace("v*x", "0.9*v*x") + text)
        return (
            load_model(tmp_path / name, system)
            if name
            else certify(wired(policy), system, timeout=1e-9).model
        )

    for same in ("", policy, policy + 'observation = ["x", "y"]'):
        assert graph.evaluate([on(same).controller], {graph.variable("x", 2): [1, 0]})[0] == [-4]
    for other in (
        policy.replace("4", "-4"),
        policy + 'observation = ["-x", "y"]',
        policy + 'output = "mean"',
    ):
        with pytest.raises(InputError, match="other wiring"):
            on(other)


def test_no_full_state_controller_is_trained_for_a_plant_that_is_partly_observed():
    with pytest.raises(InputError, match="only part of the state"):
        train("lqr", parse_system(PLANT + '[policy]\nobservation = ["x"]'))
    assert train(
        "lqr",
        parse_system(PLANT + '[policy]\nobservation = ["x + y", "sin(y)"]'),
        settings={"weights": "box"},
    ).result.proved


@pytest.mark.parametrize(
    "table",
    ['time = {{ model = "sampled", sample_time = "0.1 - 0.2*{}" }}', 'disturbances.d = ["{} - 0.1", 0.1]'],
)
def test_a_constant_that_doubles_misjudge_is_refused(table):
    plant = 'states.x = [-1, 1]\ndynamics.x = "x"\n'
    with pytest.raises(InputError, match="cancel"):
        parse_system(plant + table.format("((1e16 + 1) - 1e16)"))
    assert parse_system(plant + table.format("(0.3 - 3*0.1)")).state_names == ["x"]
