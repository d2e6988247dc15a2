"""Checkpoints, clusters and forecasts: none of them may change what is proved."""

import os
import signal

import numpy as np
import pytest

import certkit
from certkit import graph
from certkit.certificate import quadratic
from certkit.claims import hypotheses
from certkit.graph.compiled.threads import run_each
from certkit.native import backend
from certkit.native.checkpoint import Checkpoints
from certkit.native.forecast import forecast
from certkit.native.job import Job
from certkit.query import Clock, Query
from certkit.runner import cluster

RIPPLED = """
name = "rippled"
[states]
a = [-1, 1]
b = [-1, 1]
c = [-1, 1]
[dynamics]
a = "-a*(1 + 0.8*sin(9*b)*cos(7*c)) + b + 3*a^5"
b = "-b*(1 + 0.8*sin(8*c + 5*a)) - a"
c = "-c*(1 + 0.8*cos(9*a*b))"
"""


@pytest.fixture(scope="module")
def model():
    system = certkit.parse_system(RIPPLED, "rippled")
    return certkit.Model(system, None, quadratic(system.x, np.eye(3), np.zeros(3)))


@pytest.fixture(scope="module")
def undisturbed(model):
    result = certkit.verify(model, eps=0.1)
    assert result.proved
    return result


@pytest.fixture(autouse=True)
def save_short_searches(monkeypatch):
    monkeypatch.setattr(backend, "SECONDS_WORTH_SAVING", 0.0)


def interrupt(model, folder, boxes):
    def watch(progress):
        if progress.stage == "decrease" and progress.boxes > boxes:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        certkit.verify(model, eps=0.1, checkpoints=folder, progress=watch)


def first_count_on_resuming(model, folder, **options):
    seen = []
    result = certkit.verify(model, eps=0.1, checkpoints=folder, progress=seen.append, **options)
    return result, next(p.boxes for p in seen if p.stage == "decrease" and p.boxes)


def test_an_interrupted_proof_resumes_to_the_same_claim(model, undisturbed, tmp_path):
    interrupt(model, tmp_path, 1000)
    interrupt(model, tmp_path, 0)  # A fresh run that gets less far must not replace the checkpoint.
    result, first = first_count_on_resuming(model, tmp_path, resume=True)
    assert first > 1000
    assert (result.claim, result.boxes, result.proof) == (
        undisturbed.claim,
        undisturbed.boxes,
        undisturbed.proof,
    )
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_is_used_only_on_request_and_only_for_its_own_proof(model, tmp_path):
    interrupt(model, tmp_path, 1000)
    other = certkit.Model(
        certkit.parse_system(RIPPLED.replace("3*a", "4*a"), "other"), None, model.certificate
    )
    assert first_count_on_resuming(other, tmp_path, resume=True)[1] < 1000
    assert first_count_on_resuming(model, tmp_path)[1] < 1000


def test_a_damaged_checkpoint_is_refused(model, tmp_path):
    interrupt(model, tmp_path, 1000)
    path = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(certkit.InputError, match="delete it"):
        certkit.verify(model, eps=0.1, checkpoints=tmp_path, resume=True)


def test_the_timer_saves_while_the_search_runs(model, tmp_path):
    query, counts = hypotheses.decrease_between(model.lyapunov_loop, 0.01, 0.2), []
    clock = Clock(report=lambda _: counts.append(len(list(tmp_path.iterdir()))))
    backend.NativeBackend(run_each, Checkpoints(tmp_path, interval=0)).search(query, 0.2, 0.0, clock)
    assert counts[:2] == [0, 1]


def test_a_cluster_that_loses_a_worker_gives_the_same_proof(model, undisturbed, scheduler):
    lost = []

    def kill_a_worker(progress):
        if progress.stage == "decrease" and progress.boxes > 1000 and not lost:
            lost.append(next(iter(scheduler.workers.values())).process.process)
            os.kill(lost[0].pid, signal.SIGKILL)

    result = certkit.verify(model, eps=0.1, scheduler=scheduler.scheduler_address, progress=kill_a_worker)
    assert lost
    assert (result.claim, result.proof) == (undisturbed.claim, undisturbed.proof)


def test_a_task_that_fails_on_a_cluster_raises(scheduler):
    with cluster(scheduler.scheduler_address) as run:
        assert run(np.negative, [1, 2, 3]) == [-1, -2, -3]
        with pytest.raises(ValueError, match="one"):
            run(int, ["1", "one"])


def test_a_forecast_is_near_the_true_count(model):
    query = hypotheses.decrease_between(model.lyapunov_loop, 1e-4, 0.2)
    outcome, job = backend.NativeBackend().search(query, 0.2, 0.0, Clock()), Job.of(query, 0.2, 0.0)
    assert forecast(job, job.root, 0.2, 10**6).boxes == outcome.boxes
    sampled = forecast(job, job.root, 0.2, 64)
    assert sampled.spent < outcome.boxes
    assert sampled.boxes == pytest.approx(outcome.boxes, rel=0.5)


def test_a_thin_oblique_slab_needs_far_fewer_boxes_in_a_frame(model, monkeypatch):
    x = model.system.x
    switch = graph.matmul([1.0, 0.7, -1.2], x)
    goal = -switch * graph.tanh(300 * switch) - 0.001
    query = Query("slab", (x,), model.system.domain.box, goal)
    framed = backend.NativeBackend().search(query, 1.0, 0.0, Clock())
    monkeypatch.setattr(backend, "BOXES_BEFORE_PLANNING", 10**9)
    plain = backend.NativeBackend().search(query, 1.0, 0.0, Clock())
    assert framed.level == plain.level == 1.0
    assert framed.boxes < plain.boxes / 5
    assert (plain.subdivision.frame, plain.subdivision.boxes) == (None, plain.boxes)
    assert framed.subdivision.frame.axes == (0, 1, 2)
