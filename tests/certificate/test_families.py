"""Each family on its own, and the thesis's blends against values worked out from its equations."""

import math

import numpy as np
import pytest
import sympy

from certkit import graph
from certkit.certificate import FAMILIES
from certkit.certificate.blend import Blend
from certkit.certificate.blended import BlendedZubov
from certkit.certificate.family import Coordinates

X = graph.variable("x", 2)
# V_loc = x1^2 + 4 x2^2 and c* = 2, so nu is 1/4 at (0.5, 0.25), 1 at (1, 0.5) and 4 at (2, 1).
BLEND = Blend(X, np.zeros(2), np.diag([1.0, 4.0]), 2.0, 0.6)
STATES = np.array([[0, 0], [0.5, 0.25], [1, 0.5], [2, 1]])
# With beta = 0.6, s = ln 2, and tanh(k ln 2) = (4^k - 1) / (4^k + 1).
H1 = np.array([0, (2**0.5 - 1) / (2**0.5 + 1), 0.6, 255 / 257])
H2 = np.array([0, (2**0.25 - 1) / (2**0.25 + 1), 0.6, 65535 / 65537])


def at(node, states=STATES):
    return graph.evaluate([node], {X: states})[0][:, 0]


def member(kind, scale=1.0):
    family, rng = FAMILIES[kind](Coordinates(X, X, BLEND), [3]), np.random.default_rng(0)
    weights = family.initial(rng)
    return family.certificate({node: weights[node] + scale * rng.normal(size=node.size) for node in weights})


def test_the_blends_of_equations_2_25_to_2_28():
    local, learnt = graph.constant(3.0), graph.constant(-7.0)
    assert at(BLEND.policy(local, learnt)) == pytest.approx(3 - 10 * H1)
    assert at(BLEND.critic(local, learnt)) == pytest.approx(3 - 10 * H2)


def test_equation_3_3():
    family = BlendedZubov(Coordinates(X, X, BLEND), [1], alpha=0.2)
    weights = {node: np.zeros(node.size) for node in family.variables}
    weights[family.variables[-1]] = np.array([math.log(3)])  # The global critic is then 3/4 everywhere.
    local = np.tanh([0, 0.1, 0.4, 1.6])
    assert at(family.certificate(weights).value) == pytest.approx(local + H2 * (0.75 - local))


@pytest.mark.parametrize("scale", [0.1, 30])
@pytest.mark.parametrize("kind", FAMILIES.classes)
def test_a_zubov_function_stays_between_0_and_1_and_any_other_grows(kind, scale):
    values = at(member(kind, scale).value, np.random.default_rng(1).normal(size=(500, 2)) * 10)
    assert values.min() >= 0
    assert (values.max() <= 1) == FAMILIES[kind].is_zubov


@pytest.mark.parametrize("kind", ["quadratic", "warped", "blended"])
def test_v_is_zero_at_the_equilibrium_whatever_the_weights(kind):
    assert at(member(kind).value)[0] == 0


@pytest.mark.parametrize("kind", FAMILIES.classes)
def test_sympy_is_one_call_away(kind):
    certificate = member(kind)
    symbolic = certificate.to_sympy(["a", "b"])
    value = sympy.lambdify(symbolic.variables, symbolic.inline(symbolic.outputs["V"][0]))
    assert (certificate.kind, value(1.0, 0.5)) == (kind, pytest.approx(at(certificate.value)[2]))
