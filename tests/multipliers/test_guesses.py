"""The guesses prove nothing, but they must find optima that are known."""

import numpy as np
import pytest
from scipy.optimize import minimize

from certkit.multipliers.ball import Ball
from certkit.multipliers.semidefinite import guess_multipliers


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("excess", [-1e-4, 1e-4])
def test_the_greatest_eigenvalue_decides_a_quadratic_on_a_sphere(seed, excess):
    matrix = np.random.default_rng(seed).standard_normal((8, 8))
    top, unit = np.linalg.eigvalsh(matrix + matrix.T)[-1] / 2, np.eye(9)
    left = np.vstack([(excess - top) * unit[:1], np.c_[np.zeros(8), matrix], unit[:1], -unit[1:]])
    guess = guess_multipliers(
        left, np.vstack([unit, unit]), np.repeat([0, 1], 9), np.zeros(2), np.array([0, 1])
    )
    assert (guess.cube.sum() < 0) == (excess < 0)
    total = (left * np.repeat(guess.multipliers, 9)[:, None]).T @ np.vstack([unit, unit])
    np.testing.assert_allclose(
        (total + total.T) / 2 + guess.factor @ guess.factor.T, np.diag(guess.cube), atol=1e-9
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_direction_is_bounded_on_a_ball_within_slabs(seed):
    rng = np.random.default_rng(seed)
    direction, slabs, ends = (
        rng.standard_normal(5),
        rng.standard_normal((2, 5)),
        np.array([[0.1, -0.2], [0.3, 0.1]]),
    )
    ball = Ball(np.diag([0.0, *np.ones(5)]), np.zeros(5), np.ones(5))
    (mix,), (along,) = (
        each[0] for each in ball.multipliers(1.0, direction[None, None], np.c_[[0, 0], slabs], *ends[:, None])
    )
    limits = {"type": "ineq", "fun": lambda x: [1 - x @ x, *(slabs @ x - ends[0]), *(ends[1] - slabs @ x)]}
    best = -minimize(lambda x: -direction @ x, np.zeros(5), constraints=limits).fun
    np.testing.assert_allclose(mix @ slabs + along @ ball.rows[:, 1:], direction, atol=1e-12)
    assert (mix * ends).max(axis=0).sum() + np.linalg.norm(along) == pytest.approx(best, rel=0.01)
