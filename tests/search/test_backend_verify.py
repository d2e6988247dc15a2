"""The conformance suite, part two: `verify` reaches the known verdict and level with every backend."""

import numpy as np
import pytest
import scipy.linalg

from certkit import graph
from certkit.certificate import Certificate, quadratic
from certkit.errors import InputError
from certkit.model import Model
from certkit.result import Status
from certkit.system.load import load_system, parse_system
from certkit.verification import verify
from tests.support.backends import NAMES, load_backend


@pytest.fixture(params=NAMES)
def backend(request):
    return load_backend(request.param).name


def model(a, b, tables="", value=lambda x: graph.dot(x, x)):
    text = f'[states]\na = [-2, 2]\nb = [-2, 2]\n[dynamics]\na = "{a}"\nb = "{b}"\n{tables}'
    system = parse_system(text, "test")
    return Model(system, None, Certificate(value(system.x)))


def oval(x):
    return x[0] ** 2 + 2 * x[1] ** 2


MAP = '[time]\nmodel = "map"'
PARAMETER = "[parameters]\nk = { nominal = 1, range = [0.5, 2] }"
DISTURBANCE = "[disturbances]\nd = [-0.05, 0.05]"

# The model, and the least V at a violation.
CASES = {
    "cubic": (model("-a + a^3", "-b"), 1.0),
    "boundary": (model("-a + 1.5*b", "-b", value=oval), 4 + 32 / 9),
    "saturation": (model("a + max(-1, min(1, -2*a))", "-b"), 1.0),
    "map": (model("0.5*a + 0.5*a^3", "0.5*b", MAP), 1.0),
    "parameter": (model("-a + k*a^3", "-b", PARAMETER), 0.5),
}


@pytest.mark.parametrize(("eps", "kind"), [(0.25, "reaches-ball"), (None, "asymptotic")])
@pytest.mark.parametrize("name", CASES)
def test_the_largest_level_is_found(backend, name, eps, kind):
    case, limit = CASES[name]
    result = verify(case, eps=eps, backend=backend)
    assert result.status is Status.PROVED, result.reason
    assert (result.claim.kind, result.backend, result.proof.backend) == (kind, backend, backend)
    assert 0.995 * limit < result.level < limit
    assert limit <= result.level_upper < 1.005 * limit


def test_a_kinked_certificate_is_proved(backend):
    case = model("-a + a^3", "-b", value=lambda x: graph.total(graph.absolute(x)))
    result = verify(case, eps=0.25, backend=backend)
    assert result.status is Status.PROVED, result.reason
    assert 0.995 < result.level < 1


def test_a_relu_controller_is_proved(backend):
    system = parse_system('[states]\na = [-2, 2]\n[inputs]\nu = [-1, 1]\n[dynamics]\na = "a + u"', "test")
    hidden = graph.relu(graph.matmul([1.0, -1.0, 2.0], system.x) + np.array([0.25, -0.25, -0.5]))
    case = Model(system, graph.matmul([-2.0, 3.0, -0.5], hidden) + 0.5, quadratic(system.x, [[1.0]], [0]))
    result = verify(case, backend=backend)
    assert result.status is Status.PROVED, result.reason
    assert result.claim.kind == "asymptotic"
    assert 0.995 < result.level < 1


def test_a_disturbed_system_reaches_a_set(backend):
    result = verify(model("-a + a^3 + d", "-b", DISTURBANCE), backend=backend)
    assert result.status is Status.PROVED, result.reason
    limit = max(np.roots([1, 0, -1, 0.05]).real) ** 2
    assert result.claim.kind == "reaches-set"
    assert 0.995 * limit < result.level < limit


@pytest.mark.parametrize("name", ["cubic", "map", "parameter"])
def test_a_level_that_is_too_high_is_refuted(backend, name):
    case, limit = CASES[name]
    result = verify(case, eps=0.25, level=1.01 * limit, backend=backend)
    assert result.status is Status.REFUTED
    assert limit <= sum(entry**2 for entry in result.counterexample.state) <= 1.01 * limit


@pytest.mark.parametrize("eps", [0.25, None])
def test_an_unstable_loop_is_not_proved(backend, eps):
    result = verify(model("a", "-b", value=oval), eps=eps, backend=backend)
    assert result.claim is None
    assert result.status is Status.REFUTED or eps is None


def test_the_region_stops_at_a_pole_that_sampling_cannot_see(backend):
    case = model("-a*(a - 4/3)/(a - 4/3)", "-b")
    result = verify(case, eps=0.25, backend=backend)
    assert result.status is Status.PROVED, result.reason
    assert 0.995 * 16 / 9 < result.level < 16 / 9
    assert verify(case, eps=0.25, level=2.0, backend=backend).status is not Status.PROVED


def test_the_pendulum_under_lqr(backend):
    system = load_system("pendulum")
    inertia = 0.15 * 0.5**2
    drift, actuation = np.array([[0, 1], [9.81 / 0.5, -0.1 / inertia]]), np.array([[0], [1 / inertia]])
    cost = scipy.linalg.solve_continuous_are(drift, actuation, np.eye(2), np.eye(1))
    case = Model(system, graph.matmul(-actuation.T @ cost, system.x), quadratic(system.x, cost, [0, 0]))
    if backend == "z3":
        with pytest.raises(InputError, match="uses sin"):
            verify(case, eps=0.25, backend=backend)
    else:
        result = verify(case, eps=0.25, backend=backend)
        assert result.status is Status.PROVED, result.reason
        assert 1.1526 < result.level < result.level_upper < 1.1528
