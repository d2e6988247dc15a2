"""What the checker asks beyond the claim: the `[require]` table, and a size that fits in memory."""

from dataclasses import replace

import numpy as np
import pytest

from certkit import graph
from certkit.certificate import Certificate
from certkit.checker import balls
from certkit.checker.check import check
from certkit.checker.doubles import Doubles
from certkit.checker.schedule import Schedule
from certkit.checker.size import require_checkable
from certkit.checker.time import held
from certkit.claims.asymptotic import Asymptotic
from certkit.claims.proof import LocalArgument, Proof
from certkit.claims.reaches_ball import ReachesBall
from certkit.claims.reaches_set import ReachesSet
from certkit.errors import InputError
from certkit.model import Model
from certkit.system.load import parse_system
from certkit.system.time.bounds import FlowBounds, LoopBounds
from certkit.verification import verify
from tests.checker.test_checker import BALL as INTERVAL
from tests.checker.test_checker import scalar_model, verdict_of

IDENTITY = ((1.0, 0.0), (0.0, 1.0))
PROOF = Proof("none", {}, LocalArgument(IDENTITY, 0.1, 0.5, IDENTITY, (1, 1), ((2, 0), (0, 2)), (1, 1)))
BALL = ReachesBall(1.0, 0.04, (0.0, 0.0), eps=(0.1, 0.1))
SET = ReachesSet(1.0, 0.04, (0.0, 0.0))
POINT = Asymptotic(1.0, 0.04, (0.0, 0.0), enclosure=((-0.001, 0.002), (0.0, 0.0)))
SHIFTED, WIND = "\n[equilibrium]\nb = 0.7", "\n[disturbances]\nwind = [-1, 1]"


def model_of(claim, table=""):
    text = f'[states]\na = [-0.9, 0.9]\nb = [-2, 2]\n[dynamics]\na = "-a"\nb = "-b"\n[require]\n{table}'
    system = parse_system(text, "a test")
    return Model(system, None, Certificate(graph.total(system.x**2)), claim)


@pytest.mark.parametrize(
    ("claim", "met", "missed"),
    [
        (
            BALL,
            "initial = { a = [-0.6, 0.6], b = [0, 0.79] }",
            "initial = { a = [-0.6, 0.6], b = [0, 0.81] }",
        ),
        (BALL, "initial = { a = [-0.9, 0.9] }", "initial = { a = [-0.9, 0.901] }"),
        (SET, "initial = { a = [-0.9, 0] }", "initial = { a = [-0.901, 0] }"),
        (SET, "initial = { b = [0.99, 0.99] }", "initial = { b = [1.01, 1.01] }"),
        (POINT, "initial = { a = [0, 0.7] }" + SHIFTED, "initial = { a = [0, 0.72] }" + SHIFTED),
        (BALL, "settle = { b = 0.201 }", "settle = { b = 0.199 }"),
        (SET, "settle = { a = 1, b = 0.91 }" + WIND + SHIFTED, "settle = { a = 1, b = 0.89 }" + SHIFTED),
        (POINT, "settle = { a = 0.0021 }", "settle = { a = 0.0019 }"),
        (POINT, "settle = { b = 0.71 }" + SHIFTED, "settle = { b = 0.69 }" + SHIFTED),
    ],
)
def test_a_true_claim_is_accepted_only_if_it_meets_the_requirements(claim, met, missed):
    verdict = check((model_of(claim, met), PROOF), workers=1)
    assert verdict.accepted, verdict.reason
    assert "[require]: is met" in verdict.to_dict()["statement"]
    verdict = check((model_of(claim, missed), PROOF), workers=1)
    assert verdict.status == "rejected"
    assert verdict.reason.startswith("[require]")


@pytest.mark.parametrize(("reach", "status"), [(0.9, "accepted"), (1.1, "accepted"), (2.1, "rejected")])
def test_the_checker_and_the_verifier_agree_on_requirements(reach, status):
    result = verify(model_of(None, f"initial = {{ b = [0, {reach}] }}\nsettle = {{ a = 0.1 }}"), level=1.0)
    assert result.proved == (status == "accepted")
    assert result.proof.subdivisions
    assert check((replace(result.model, claim=result.claim), result.proof), workers=1).status == status


@pytest.mark.parametrize(
    ("grow", "times"), [(lambda v: graph.concat([v, v]), 22), (lambda v: v**1_000_000, 10_000)]
)
def test_a_small_file_cannot_exhaust_memory(grow, times):
    model = model_of(BALL)
    value = model.system.x
    for _ in range(times):
        value = grow(value)
    with pytest.raises(InputError, match="too large for the checker"):
        check((replace(model, certificate=Certificate(value[0])), PROOF), workers=1, timeout=5)


def test_a_large_policy_is_not_too_large():
    layer = graph.variable("x", 12)
    for width in (1024, 1024, 4):
        layer = graph.tanh(graph.matmul(np.ones((width, layer.size)), layer))
    require_checkable([layer], 12)


def test_a_flow_whose_enclosure_would_exhaust_memory_is_refused_before_it_is_built(monkeypatch):
    def verdict_for(terms, order, substeps):
        ripple = "".join(f" + sin({k}*x)/1e6" for k in range(2, terms))
        model = scalar_model("-x" + ripple, INTERVAL, '[time]\nmodel = "sampled"\nsample_time = 0.01')
        return verdict_of(model, Proof("none", {}, None, LoopBounds(FlowBounds(order, substeps, (0.01,)))))

    assert verdict_for(5, 2, 1).accepted
    monkeypatch.delattr(held, "Step")
    with pytest.raises(InputError, match="too large for the checker"):
        verdict_for(2000, 4, 128)


def test_a_chain_of_constants_is_worked_out_once(monkeypatch):
    x, chain, seen, value = graph.variable("x", 1), [graph.constant(1.0)], [], balls._value
    for _ in range(50):
        chain.append(graph.sin(chain[-1]))
    monkeypatch.setattr(balls, "_value", lambda node, args: seen.append(node) or value(node, args))
    Schedule(Doubles(), (x,), [x * each for each in chain])
    assert seen == chain


@pytest.mark.parametrize(("argument", "status"), [(0.0, "rejected"), (2.0, "accepted")])
def test_a_constant_that_rests_on_an_undefined_one_is_undefined(argument, status):
    hidden = graph.concat([graph.log(argument), 1])[1]
    assert verdict_of(scalar_model("-x", INTERVAL, value=lambda x: x * x * hidden)).status == status


def test_the_timeout_holds_while_the_conditions_are_derived(monkeypatch):
    monkeypatch.delattr(Schedule, "__init__")
    assert check((model_of(BALL), PROOF), timeout=1e-9).status == "unknown"


@pytest.mark.parametrize(("corner", "status"), [(1.0, "rejected"), (0.99, "accepted"), (1e-300, "accepted")])
def test_a_metric_is_positive_definite_beyond_doubt(corner, status):
    local = replace(PROOF.local, metric=((1.0, corner), (corner, 1.0)), radius=0.01, basis=((1, 1), (1, -1)))
    assert verdict_of(model_of(POINT), replace(PROOF, local=local)).status == status
