"""Planted violations in searches that are made to start again in oblique coordinates."""

from dataclasses import replace

import numpy as np
import pytest

import certkit
from certkit import graph
from certkit.claims import hypotheses
from certkit.native import backend, frame, plan
from certkit.native.backend import NativeBackend
from certkit.query import Box, Clock, Query
from soundness.planted_problems import planted_pair
from soundness.planted_verdicts import judge, solve
from tests.support.traps import model_of, proved, refuted, squared_norm, tent


@pytest.fixture
def forced_frames(monkeypatch):
    entered = []

    def job_for(query, *rest):
        entered.append(query.condition)
        return plan.job_for(query, *rest)

    monkeypatch.setattr(backend, "job_for", job_for)
    monkeypatch.setattr(backend, "BOXES_BEFORE_PLANNING", 1)
    for name, value in (("_WORTHWHILE_BOXES", 0), ("_WORTHWHILE_GAIN", 1e-3), ("_POPULATION", 8)):
        monkeypatch.setattr(plan, name, value)
    yield
    assert "decrease" in entered


@pytest.mark.usefixtures("forced_frames")
def test_generated_problems_in_three_states():
    pairs = (planted_pair(seed) for seed in range(30))
    for pair in [pair for pair in pairs if len(pair[0].model.system.states) == 3][:6]:
        for problem in pair:
            result = solve(problem)
            assert judge(problem, result).acceptable, result.reason


@pytest.mark.usefixtures("forced_frames")
@pytest.mark.parametrize("spot", [(0.3, -0.2, 0.1, 0.4), (0.999, -0.999, 0.999, 0.999)])
def test_a_narrow_violation_in_four_states(spot):
    def pushed(strength):
        return model_of(
            "u - x",
            "-y",
            "-z",
            "-w",
            v=lambda x: squared_norm(x) + 5 * graph.matmul([1, 0.5, -1, 0.5], x) ** 2,
            controller=lambda x: strength * tent(x, spot, 1e-6),
            tables="[inputs]\nu = [-20, 20]",
        )

    sign = np.sign(spot[0] + 5 * np.dot([1, 0.5, -1, 0.5], spot))
    assert refuted(pushed(15 * sign), "decrease", eps=0.1, level=6).state == pytest.approx(spot, abs=1e-6)
    proved(pushed(0.01), eps=0.1, level=6)


def spiral():
    return model_of("y - x", "-x - y", "x*y - z*(1 + 0.5*sin(6*x + 5*y))", v=squared_norm)


def leaves_needed(result):
    """How many boxes the checker takes for each leaf that is stored."""
    verdict = certkit.check((replace(result.model, claim=result.claim), result.proof), workers=1)
    assert verdict.accepted, verdict.reason
    return verdict.boxes / sum((each.boxes + 1) / 2 for each in result.proof.subdivisions.values())


@pytest.mark.usefixtures("forced_frames")
def test_a_proof_in_a_frame_is_stored_whole_though_it_was_interrupted(tmp_path, monkeypatch):
    def interrupt(progress):
        if progress.stage == "decrease" and progress.boxes > result.proof.subdivisions["decrease"].boxes:
            raise KeyboardInterrupt

    monkeypatch.setattr(backend, "SECONDS_WORTH_SAVING", 0.0)
    result = certkit.verify(spiral(), eps=0.1, level=0.9)
    assert result.proof.subdivisions["decrease"].frame
    assert 1 <= leaves_needed(result) < 1.3
    with pytest.raises(KeyboardInterrupt):
        certkit.verify(spiral(), eps=0.1, level=0.9, checkpoints=tmp_path, progress=interrupt)
    assert (
        certkit.verify(spiral(), eps=0.1, level=0.9, checkpoints=tmp_path, resume=True).proof == result.proof
    )


@pytest.mark.usefixtures("forced_frames")
def test_a_search_that_ends_soon_after_its_restart_keeps_the_earlier_tree():
    query = hypotheses.decrease_between(spiral().lyapunov_loop, 0.01, 0.9)
    restarts = []

    class Hasty(Clock):
        remaining = property(lambda self: 2.0 - len(restarts))

    outcome = NativeBackend().search(query, 0.0, 0.0, Hasty(report=restarts.append))
    assert outcome.timed_out
    assert (outcome.subdivision.frame, outcome.subdivision.boxes > 50) == (None, True)


@pytest.mark.parametrize("seed", range(4))
def test_an_oblique_frame_covers_the_corners_of_the_box(seed):
    rng, x = np.random.default_rng(seed), graph.variable("x", 3)
    ends = np.sort(rng.uniform(-5, 5, (3, 2)))
    corner, axes = ends[range(3), rng.integers(2, size=3)], frame.balanced(rng.standard_normal((3, 3)))

    def holds(place):
        query = frame.in_frame(Query("goal", (x,), Box(ends, ends), 2 * tent(x, place, 1e-6) - 1), axes)
        return NativeBackend().search(query, 1, 0, Clock()).level == 1

    assert not holds(corner)
    assert holds(corner + 1e-3 * (corner - ends.mean(axis=1)))
