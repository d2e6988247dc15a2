"""The built-in copies of Gymnasium's environments, step for step against the environments themselves."""

import math

import numpy as np
import pytest

from certkit import graph
from certkit.evaluation.protocol import choose_protocol
from certkit.onnx.model_file import read_model
from certkit.system.load import load_system
from tests.support.onnx_files import saved

gymnasium = pytest.importorskip("gymnasium")

NAMES = {
    "gymnasium-pendulum": "Pendulum-v1",
    "gymnasium-cart-pole": "CartPole-v1",
    "gymnasium-mountain-car": "MountainCarContinuous-v0",
}


def pair(name):
    return load_system(name), gymnasium.make(NAMES[name]).unwrapped


def at(system, node, states, inputs):
    """`inputs` are commands, which the plant clips."""
    (node,) = graph.substitute([node], {system.u: system.clip(system.u)})
    values = {system.x: np.array(states, float), system.u: np.array(inputs, float)}
    return graph.evaluate([node], values)[0]


def ours(system, states, inputs):
    return at(system, choose_protocol(system).next_state, states, inputs)


def theirs(env, states, actions):
    """The next states, and the observations, rewards and terminations."""
    rows = []
    for state, action in zip(states, actions, strict=True):
        env.reset(seed=0)
        env.state = np.array(state, float)
        result = env.step(action)
        rows.append((np.array(env.state, float), *result[:3]))
    return map(np.array, zip(*rows, strict=True))


def drawn(system, count=1000):
    """States all over the box, many of them on its faces, and commands up to twice the limits."""
    random, (low, high) = np.random.default_rng(0), system.box.T
    states = np.clip(low + random.uniform(-0.05, 1.05, (count, len(low))) * (high - low), low, high)
    return states, random.uniform(-2, 2, (count, 1))


def initial_box(system):
    ends = [graph.concat([axis.low, axis.high]) for _, axis in sorted(system.require.initial.items())]
    return np.array(graph.evaluate(ends))


def test_the_pendulum_with_its_clips_its_wrap_and_its_reward():
    system, env = pair("gymnasium-pendulum")
    states, shares = drawn(system)
    torques = 2 * shares
    expected, observations, rewards, ended = theirs(env, states, torques)
    assert {-8, 8} <= set(expected[:, 1])
    assert expected[:, 0].min() < -math.pi < math.pi < expected[:, 0].max()
    assert not ended.any()
    assert system.states[1].saturates
    found = ours(system, states, torques)
    expected[:, 0] = (expected[:, 0] + math.pi) % math.tau - math.pi
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(at(system, system.policy.observation, found, torques), observations, atol=1e-6)
    np.testing.assert_allclose(
        at(system, choose_protocol(system).running_cost, states, torques)[:, 0], -rewards
    )


def test_the_pendulum_takes_the_network_s_output_as_the_torque(tmp_path):
    body = "w = Constant <value = float[3,1] {0.5, -1, -0.25}> () y = MatMul (x, w)"
    model = read_model(saved(tmp_path, body, "(float[N,3] x) => (float[N,1] y)"), "gymnasium-pendulum")
    (torque,) = graph.evaluate([model.controller], {model.system.x: np.array([1.0, 2.0])})[0]
    assert torque == pytest.approx(0.5 * math.cos(1) - math.sin(1) - 0.5)


def test_the_cart_pole_and_its_limits():
    system, env = pair("gymnasium-cart-pole")
    states, shares = drawn(system)
    actions = (shares > 0).astype(int)
    expected, _, _, ended = theirs(env, states, actions[:, 0])
    found = ours(system, states, 20 * actions - 10)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(
        system.box[[0, 2], 1], [env.x_threshold, env.theta_threshold_radians], rtol=1e-15
    )
    outside = ((found < system.box[:, 0]) | (found > system.box[:, 1]))[:, [0, 2]]
    assert outside.any(axis=0).all()
    np.testing.assert_array_equal(outside.any(axis=1), ended)


def test_an_episode_of_the_cart_pole_under_an_argmax_policy(tmp_path):
    weights = np.array([[0, 0.125], [0, 0.25], [0, 4], [0, 1]])
    body = f"w = Constant <value = float[4,2] {{{', '.join(map(str, weights.flat))}}}> () "
    body += "q = MatMul (x, w) y = ArgMax <axis = 1, keepdims = 0> (q)"
    system, env = pair("gymnasium-cart-pole")
    model = read_model(saved(tmp_path, body, "(float[N,4] x) => (int64[N] y)"), system)
    step, (observation, _) = system.closed_loop(model.controller), env.reset(seed=0)
    for _ in range(500):
        (found,) = graph.evaluate([step], {system.x: np.array(env.state)})
        observation, _, ended, *_ = env.step(int(np.argmax(observation @ weights)))
        np.testing.assert_allclose(found, env.state, rtol=0, atol=1e-12)
        assert not ended


def test_the_mountain_car_with_its_clips_and_its_walls():
    system, env = pair("gymnasium-mountain-car")
    states, forces = drawn(system)
    # At the wall: at rest, pushed into it and away from it, and moving each way.
    states[:4], forces[:4] = [[-1.2, 0], [-1.2, -0.002], [-1.2, -0.05], [-1.2, 0.05]], [[1], [-1], [1], [-1]]
    expected, *_ = theirs(env, states, forces)
    assert set(np.float32([-1.2, 0.6])) <= set(expected[:, 0])
    assert set(np.float32([-0.07, 0, 0.07])) <= set(expected[:, 1])
    found = ours(system, states, forces)
    np.testing.assert_allclose(found, expected, rtol=2.0**-23, atol=1e-15)
    assert all(axis.saturates for axis in system.states)


def test_the_mountain_car_s_requirement_first_holds_where_its_episode_ends():
    system, env = pair("gymnasium-mountain-car")
    (clause,) = system.require.at_the_horizon
    env.reset(seed=0)
    for _ in range(int(system.require.horizon)):
        state, force = env.state, np.where(env.state[1:] > 0, 1.0, -1.0)
        _, _, ended, *_ = env.step(force)
        found = ours(system, state, force)
        np.testing.assert_allclose(found, env.state, rtol=0, atol=2e-7)
        assert (at(system, clause.least_excess, found, force) <= 0).all() == ended
        if ended:
            break
    assert ended


@pytest.mark.parametrize("name", ["gymnasium-cart-pole", "gymnasium-mountain-car"])
def test_the_initial_set_is_the_reset(name):
    system, env = pair(name)
    starts, (low, high) = np.array([env.reset(seed=seed)[0] for seed in range(500)]), initial_box(system).T
    assert ((low <= starts) & (starts <= high)).all()
    np.testing.assert_allclose([starts.min(axis=0), starts.max(axis=0)], [low, high], atol=0.002)


@pytest.mark.parametrize("name", NAMES)
def test_an_episode_is_as_long_as_the_environment_s(name):
    system, steps = load_system(name), gymnasium.spec(NAMES[name]).max_episode_steps
    assert system.simulation.steps == steps
    assert system.require.horizon in (None, steps)
