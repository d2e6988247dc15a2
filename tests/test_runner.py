"""A cluster that is dead, empty or runs other code gets one line that says so."""

import gc
import logging
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest

import certkit
from certkit import InputError, runner, source
from certkit.runner import cluster

distributed = pytest.importorskip("distributed")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(runner, "_SECONDS_WITHOUT_WORKERS", 1)


@contextmanager
def local(workers, **options):
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    options = {
        "processes": False,
        "threads_per_worker": 1,
        "scheduler_kwargs": {"dashboard": False},
    } | options
    with distributed.LocalCluster(n_workers=workers, **addresses, **options) as started:
        yield started


@pytest.mark.parametrize("difference", ["an edited checker", "an older runner"])
def test_a_worker_with_other_code_is_refused_by_check_and_verify(difference, tmp_path, monkeypatch):
    system = certkit.parse_system('[states]\nx = [-1, 1]\n[dynamics]\nx = "-x"\n')
    model = certkit.Model(system, None, certkit.Certificate(system.x * system.x))
    result = certkit.verify(model, eps=0.1)
    copy = shutil.copytree(source.PACKAGE, tmp_path / "certkit")
    if difference == "an edited checker":
        (copy / "checker" / "cover.py").write_bytes((copy / "checker" / "cover.py").read_bytes() + b"\n")
    else:
        (copy / "runner.py").write_text("def _call(function, task): ...\n")
    monkeypatch.syspath_prepend(tmp_path)  # A new worker process starts with this path.
    with local(1, processes=True) as other:
        with pytest.raises(InputError, match="another version of certkit"):
            certkit.check(
                (replace(model, claim=result.claim), result.proof), scheduler=other.scheduler_address
            )
        with pytest.raises(InputError, match="another version of certkit"):
            certkit.verify(model, eps=0.1, scheduler=other.scheduler_address)


@pytest.mark.parametrize(("package", "refused"), [("distributed", True), ("python", True), ("lz4", False)])
def test_another_dask_or_python_is_named(package, refused, monkeypatch, recwarn):
    def versions(**_):
        found = distributed.versions.get_versions()
        return found | {"packages": found["packages"] | {package: "2.7.1"}}

    with local(1) as other:
        monkeypatch.setitem(other.scheduler.handlers, "versions", versions)
        for worker in other.scheduler.workers.values():
            worker.versions = versions()
        if refused:
            with pytest.raises(InputError, match=f"has {package} 2.7"), cluster(other.scheduler_address):
                pass
        else:
            with cluster(other.scheduler_address) as run:
                assert run(abs, [-1]) == [1]
    assert not [each for each in recwarn if "Mismatch" in str(each.message)]


@pytest.mark.parametrize("at_the_deadline", [False, True])
def test_a_cluster_without_workers_is_named(at_the_deadline, monkeypatch):
    if at_the_deadline:
        monkeypatch.setattr(runner, "_SECONDS_WITHOUT_WORKERS", 600)
    with (
        local(0) as empty,
        cluster(empty.scheduler_address) as run,
        pytest.raises(InputError, match="no workers"),
    ):
        run(abs, [1], time.monotonic() + (2 if at_the_deadline else 60))


def test_a_cluster_that_loses_all_its_workers_is_named():
    with local(1) as shrinking, cluster(shrinking.scheduler_address) as run:
        assert run(abs, [-1]) == [1]
        shrinking.sync(shrinking.workers[0].close)
        with pytest.raises(InputError, match="no workers"):
            run(abs, [-1], time.monotonic() + 60)


def test_a_task_that_kills_its_workers_is_named(monkeypatch):
    monkeypatch.setattr(runner, "_SECONDS_WITHOUT_WORKERS", 30)
    with local(1, processes=True) as doomed, cluster(doomed.scheduler_address) as run:
        doomed.scheduler.allowed_failures = 0
        with pytest.raises(InputError, match="lost each worker"):
            run(os._exit, [1], time.monotonic() + 60)


HOST = """
import distributed
with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
    print(cluster.scheduler_address, flush=True)
    input()
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_scheduler_that_ends_is_named_then_and_afterwards(killed, monkeypatch, caplog):
    monkeypatch.setattr(runner, "_SECONDS_WITHOUT_WORKERS", 600)
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    with subprocess.Popen(
        [sys.executable, "-c", HOST], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as host:
        address = host.stdout.readline().decode().strip()
        with cluster(address) as run:
            threading.Timer(0.3, host.kill if killed else host.stdin.close).start()
            for _ in range(2):
                with pytest.raises(InputError, match="stopped answering"):
                    run(abs, [-1, -2], time.monotonic() + 60)
    gc.collect()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    monkeypatch.setattr(runner, "_CONNECT_SECONDS", 0.3)
    with pytest.raises(InputError, match="no Dask scheduler answers"), cluster(address):
        pass


def test_a_scheduler_that_falls_silent_is_named(monkeypatch):
    monkeypatch.setattr(runner, "_SECONDS_OF_SILENCE", 1)
    with local(0) as stuck, cluster(stuck.scheduler_address) as run:
        stuck.loop.add_callback(time.sleep, 3)
        with pytest.raises(InputError, match="stopped answering"):
            run(abs, [-1], time.monotonic() + 60)


def test_a_tasks_own_error_is_not_blamed_on_the_cluster(tmp_path):
    with local(1) as sound, cluster(sound.scheduler_address) as run, pytest.raises(FileNotFoundError):
        run(os.stat, [tmp_path / "missing"])


def test_a_listener_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(runner, "_CONNECT_SECONDS", 0.2)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(InputError, match="no Dask scheduler"),
    ):
        cluster(f"tcp://127.0.0.1:{listener.getsockname()[1]}").__enter__()
