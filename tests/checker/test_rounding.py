"""Proofs about float32 code: the trap of cancellation, and what the checker will not take on trust."""

from dataclasses import replace

import numpy as np
import pytest

from certkit import check, graph, verify
from certkit.checker import rounding, routines
from certkit.checker.rejection import RejectedError
from certkit.claims.rounding import analysis_of
from certkit.embedded import float32
from certkit.embedded.program import FloatProgram
from certkit.embedded.tables import table
from tests.embedded.loops import EVERYTHING, UNSTABLE, compiled, model_of, proved, unstable

CANCELLING = "-2*((x + {0}) - {0})"


def test_a_controller_that_cancels_is_not_proved_but_its_twins_are(tmp_path):
    trap = unstable(CANCELLING.format("1e8"))
    assert not compiled(trap, tmp_path)[1](np.array([[0.5]]))[2].any(), "in float32 it does nothing"
    assert verify(trap, timeout=20).claim is None
    for twin in (unstable(CANCELLING.format("1e8"), "real"), unstable(CANCELLING.format("10"))):
        assert check(proved(twin), workers=1).accepted


def test_a_coarse_reading_is_not_proved_but_a_fine_one_is():
    def sensing(reading, action):
        return model_of(UNSTABLE.format(action=action, arithmetic="float32") + f'[sensors]\nx = "{reading}"')

    assert verify(sensing("x + 2^26", "-2*(x - 2^26)"), timeout=20).claim is None
    model, proof = proved(sensing("1024*x", "-x/512"))
    assert proof.bounds.rounding[0] > 2**-23, "the reading alone can cost this"
    assert check((model, proof), workers=1).accepted
    shrunk = replace(proof.bounds, rounding=(2**-24,))
    assert check((model, replace(proof, bounds=shrunk)), workers=1).status == "rejected"


@pytest.mark.parametrize(
    "action", ["-2*x + 1e-38*(1e20*x)^2", "-2*x + 1e-9*sin(1e5*x)", "-2*x + 0*sqrt(x + 1)"]
)
def test_code_that_may_overflow_or_be_undefined_is_not_proved(action):
    result = verify(unstable(action), timeout=20)
    assert result.claim is None
    assert "float32 code may overflow" in result.reason


def test_the_checker_notices_code_that_is_out_of_its_range():
    model, proof = proved(unstable())
    risky = replace(model, controller=model.controller + 1e-15 * graph.sin(1e5 * model.system.x))
    assert check((risky, proof), workers=1).reason.startswith("rounding:range")


@pytest.mark.parametrize("share", [0.8, 1e-3, None])
def test_a_shrunk_or_missing_bound_is_rejected(share):
    model, proof = proved(unstable(CANCELLING.format("10")))
    bounds = replace(proof.bounds, rounding=share and (share * proof.bounds.rounding[0],))
    verdict = check((model, replace(proof, bounds=bounds)), workers=1)
    assert (verdict.status, "rounding" in verdict.reason) == ("rejected", True)


def goals_of(model):
    return list(rounding.rounding_goals(model.system, model.controller, (1.0,) * 4))


@pytest.mark.parametrize("delay", [0, 2])
def test_code_that_is_wired_otherwise_is_rejected(delay, monkeypatch):
    model, other = (model_of(EVERYTHING.format(delay=each)) for each in (delay, delay + 1))
    assert len(goals_of(model)) == 5
    right = rounding.control_step(model.system, model.controller).exact
    wrong = rounding.control_step(other.system, other.controller).exact
    monkeypatch.setattr(rounding, "control_step", lambda *_: FloatProgram([right[0], *wrong[1:]]))
    with pytest.raises(RejectedError, match="another loop"):
        goals_of(model)


def test_a_limit_that_is_rounded_outwards_is_noticed(monkeypatch):
    model = model_of(EVERYTHING.format(delay=0))
    monkeypatch.setattr(float32, "directed", lambda value, side: float(np.float32(value)))
    with pytest.raises(RejectedError, match="outside the real one"):
        goals_of(model)
    system = model.system
    at = {system.x: [0] * 4, system.w: [1, 0.2, 0]}
    assert not graph.evaluate([analysis_of(system, model.controller).excess], at)[0] < 0


def test_a_wrong_coefficient_shows_in_the_tables_error(monkeypatch):
    rows = table("tanh").copy()
    rows[11, 3] += 2e-5
    monkeypatch.setattr(routines, "table", lambda name: rows)
    assert routines.table_error.__wrapped__("tanh") > 2e-5 / 8
    monkeypatch.setattr(routines, "table", lambda name: table("tanh")[:14])
    assert routines.table_error.__wrapped__("tanh") > 1 - np.tanh(7)
