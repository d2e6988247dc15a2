"""Training above two states honours [cost], and above six it keeps the proof short."""

import numpy as np
import pytest
import scipy.linalg

from certkit import InputError, check, graph, parse_system, train
from certkit.training.linear import linearise
from certkit_controllers.lqr.cost_regulator import cost_regulator


def integrators(n, cost=""):
    rows = [*(f"x{k + 1} - x{k}" for k in range(n - 1)), "u + sin(x0)"]
    text = "".join(f'states.x{k} = [-2, 2]\ndynamics.x{k} = "{row}"\n' for k, row in enumerate(rows))
    return parse_system(f"{text}inputs.u = [-1, 1]\n{cost}")


def gain_of(model):
    x = model.system.x
    return -graph.evaluate([graph.jacobian(model.controller, x)], {x: np.zeros(x.size)})[0]


@pytest.mark.parametrize("price", [0.1, 10.0])
def test_the_trained_loop_has_the_lqr_of_the_cost(price):
    system = integrators(3, f'cost.running = "4*x0^2 + x1^2 + 2*x2^2 + 0.2*x0*u + {price}*u^2"')
    linear, cross = linearise(system), np.array([[0.1], [0], [0]])
    value = scipy.linalg.solve_continuous_are(linear.A, linear.B, np.diag([4, 1, 2]), [[price]], s=cross)
    run = train("ldp", system, settings={"rounds": 1, "steps": 6, "enlarge": False})
    assert run.result.proved
    assert gain_of(run.model) == pytest.approx((linear.B.T @ value + cross.T)[0] / price, rel=1e-6)


def test_a_cost_that_does_not_grow_is_refused():
    with pytest.raises(InputError, match=r"\[cost\].*gives no LQR"):
        cost_regulator(linearise(integrators(3, 'cost.running = "x0 + u"')))


def test_seven_states_are_trained_proved_and_checked(tmp_path):
    run = train("ldp", integrators(7), settings={"rounds": 1, "steps": 6}, out=tmp_path)
    assert (run.result.claim.kind, run.model.certificate.kind) == ("asymptotic", "quadratic")
    assert run.result.volume.lower > 0.5 * run.result.volume.estimate > 0
    assert check(tmp_path / "certificate.json", workers=1).accepted
