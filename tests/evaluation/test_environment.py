import warnings

import numpy as np
import pytest

gymnasium = pytest.importorskip("gymnasium")

from gymnasium.utils.env_checker import check_env  # noqa: E402

from certkit import graph  # noqa: E402
from certkit.errors import InputError  # noqa: E402
from certkit.evaluation import simulate  # noqa: E402
from certkit.evaluation.environment import ENVIRONMENT_ID, SystemEnv  # noqa: E402
from certkit.system.load import builtin_names, parse_system  # noqa: E402

MAP = '[states]\nx = [-9, 9]\n[inputs]\nu = [2, 6]\n[time]\nmodel = "map"\n[dynamics]\n'
UNCERTAIN = parse_system(
    MAP + 'x = "k + d"\n[parameters]\nk = { nominal = 0, range = [-4, 4] }\n[disturbances]\nd = [-0.01, 0.01]'
)


@pytest.mark.parametrize("system", [*builtin_names(), UNCERTAIN])
def test_gymnasium_has_no_complaint(system):
    with warnings.catch_warnings(action="error"):
        check_env(gymnasium.make(ENVIRONMENT_ID, system=system).unwrapped)


def test_rewards_add_up_to_the_cost_of_the_evaluation():
    environment = SystemEnv("pendulum")
    environment.reset(options={"state": [3.0, 7.0]})
    _, rewards, terminated, truncated, _ = zip(*(environment.step([0.9]) for _ in range(3000)), strict=True)
    assert [-sum(rewards)] == pytest.approx(
        simulate(environment.protocol, graph.constant(0.9), [[3, 7]]).cost
    )
    assert not any(terminated)
    assert truncated.index(True) == 2999


def test_actions_span_the_inputs_and_are_clipped():
    environment = SystemEnv(parse_system(MAP + 'x = "u"'))
    environment.reset(seed=0)
    assert [environment.step([action])[0][0] for action in (-1, 0.5, 7)] == pytest.approx([2, 5, 6])


@pytest.mark.parametrize("dynamics", ["x + u", "sqrt(-u)"])
def test_leaving_the_box_ends_the_episode_and_does_not_pay(dynamics):
    environment = SystemEnv(parse_system(MAP + f'x = "{dynamics}"'))
    environment.reset(options={"state": [8]})
    observation, reward, terminated, _, _ = environment.step([0])
    assert terminated
    assert observation in environment.observation_space
    assert reward < -99


def test_parameters_hold_for_an_episode_and_disturbances_for_a_step():
    environment, episodes = SystemEnv(UNCERTAIN), []
    for seed in range(4):
        environment.reset(seed=seed)
        episodes.append([environment.step([0])[0][0] for _ in range(5)])
    assert 0 < np.ptp(episodes, axis=1).min() <= np.ptp(episodes, axis=1).max() < 0.021 < np.ptp(episodes)


def test_bad_starts_and_plants_without_inputs_are_refused():
    with pytest.raises(InputError, match="in the box"):
        SystemEnv("pendulum").reset(options={"state": [0, 9]})
    with pytest.raises(InputError, match="no input"):
        SystemEnv(parse_system('[states]\nx = [-1, 1]\n[dynamics]\nx = "-x"'))
