"""No thread's floating-point mode may change what is proved."""

import ctypes
import math
import platform
import runpy
import subprocess
import sys
from contextlib import contextmanager

import pytest

import certkit
from certkit import Certificate, InputError, Model, float_mode, graph
from certkit.checker import workers
from certkit.checker.rejection import RejectedError
from certkit.checker.replay import Agenda, Replay
from certkit.float_mode import standard_floats
from certkit.graph.compiled import elementary, threads
from certkit.native import curves
from certkit.runner import cluster
from certkit.store.certificate_file import certificate_text

# By processor: the place of the control register in glibc's fenv_t, and each mode's bits in it.
WORD, MODES = {
    "x86_64": (7, {"down": 0x2000, "up": 0x4000, "to zero": 0x6000, "flush": 0x8000, "read as zero": 0x40}),
    "aarch64": (0, {"up": 1 << 22, "down": 2 << 22, "to zero": 3 << 22, "flush": 1 << 24}),
}.get(platform.machine(), (0, {}))
pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc" or not MODES, reason="cannot set a mode")
each_mode = pytest.mark.parametrize("mode", MODES)

DRIVEN = '[states]\nx = [-1, 1]\n[inputs]\nu = [-9, 9]\n[dynamics]\nx = "-x + u"\n'


def environment():
    state = (ctypes.c_uint32 * 8)()
    ctypes.CDLL(None).fegetenv(state)
    return state


def current(*_):
    return environment()[WORD] & sum({bit for bit in MODES.values() if bit.bit_count() == 1})


def enter(mode):
    state = environment()
    state[WORD] |= MODES[mode]
    ctypes.CDLL(None).fesetenv(state)


@pytest.fixture(autouse=True)
def restore_the_mode():
    with kept():
        yield


@contextmanager
def kept():
    before = environment()
    try:
        yield
    finally:
        ctypes.CDLL(None).fesetenv(before)


def with_gain(gain):
    """x' = (gain - 1) x, where the gain passes through a subnormal weight."""
    system = certkit.parse_system(DRIVEN)
    tiny = graph.matmul([[2.0**-1040]], graph.matmul([[2.0**1000]], system.x))
    return Model(system, graph.matmul([[gain * 2.0**40]], tiny), Certificate(system.x * system.x))


@each_mode
def test_the_mode_is_set_for_a_call_and_then_restored(mode):
    enter(mode)
    assert standard_floats(current)() == 0
    assert current() == MODES[mode]
    with pytest.raises(ZeroDivisionError):
        standard_floats(divmod)(1, 0)
    assert current() == MODES[mode]


@each_mode
@pytest.mark.parametrize("midway", [False, True])
def test_a_verdict_does_not_depend_on_the_mode(mode, midway):
    models = [with_gain(3), with_gain(0.5)]
    expected = [certkit.verify(model, eps=0.1) for model in models]
    assert [result.status for result in expected] == ["refuted", "proved"]
    if not midway:
        enter(mode)
    found = [certkit.verify(model, eps=0.1, progress=lambda _: midway and enter(mode)) for model in models]
    standard_floats(compare)(found, expected)


def compare(found, expected):
    assert [(each.status, each.claim) for each in found] == [(each.status, each.claim) for each in expected]


@each_mode
def test_files_mean_the_same_in_any_mode(mode, tmp_path):
    model = with_gain(0.3)
    for name in ("a.json", "a.onnx"):
        certkit.save_model(model, None, tmp_path / name)
    text = DRIVEN + "[equilibrium]\nx = 0.1\nu = 0.1\n"
    with kept():
        enter(mode)
        certkit.save_model(model, None, tmp_path / "b.json")
        loaded = [certkit.load_model(tmp_path / name) for name in ("a.json", "a.onnx")]
        system = certkit.parse_system(text)
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    assert loaded[0].controller is model.system.clip(model.controller)
    assert loaded[1].controller is certkit.load_model(tmp_path / "a.onnx").controller
    assert system.equilibrium_state.tolist() == [0.1]


@each_mode
def test_pool_threads_do_not_keep_their_creators_mode(mode, monkeypatch):
    monkeypatch.setenv("CERTKIT_THREADS", "3")
    threads._pool.cache_clear()
    with kept():
        enter(mode)
        assert threads.run_all(current, range(9)) == [0] * 9
    assert threads.run_all(current, range(9)) == [0] * 9
    threads._pool.cache_clear()


def test_cluster_workers_do_not_keep_their_mode():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as local:
        with local.get_client() as client:
            client.submit(enter, "flush").result()
            assert client.submit(current).result() == MODES["flush"]
        with cluster(local.scheduler_address) as run:
            assert run(current, [1, 2]) == [0, 0]


@each_mode
def test_the_checker_and_its_workers_reject_in_any_mode(mode):
    result, unstable = certkit.verify(with_gain(0.5), eps=0.1), with_gain(3)
    forged = Model(unstable.system, unstable.controller, unstable.certificate, result.claim), result.proof
    errand, agenda = workers.Errand(certificate_text(*forged), False), Agenda(Replay(*forged).covers)
    assert agenda.has_more()
    workers._replay.cache_clear()
    enter(mode)
    assert certkit.check(forged, workers=1).status == "rejected"
    while not isinstance(answer := errand(agenda.take()), RejectedError):
        agenda.put(answer[0])
        assert agenda.has_more()


@pytest.mark.parametrize("mode", ["up", "down"])
def test_the_kernels_constants_do_not_depend_on_the_mode_of_their_import(mode):
    exact = {elementary: "_LN2_HIGH _LN2_LOW _ROUNDER _TAYLOR _LAST_TAYLOR", curves: "_NODE"}
    for module, names in exact.items():
        with kept():
            enter(mode)
            again = runpy.run_path(module.__file__)  # This compiles the file, which rounds too.
        assert all(again[name] == getattr(module, name) for name in names.split())
    assert math.sqrt(3) / 2 == curves._NODE


def test_a_change_from_within_voids_the_result():
    with pytest.raises(InputError, match="midway"):
        standard_floats(enter)("flush")


@pytest.mark.parametrize(("mode", "cause"), [("up", "other than to nearest"), ("flush", "subnormal")])
def test_a_mode_that_cannot_be_set_is_refused(mode, cause, monkeypatch):
    model, verify = with_gain(3), certkit.verify
    monkeypatch.setattr(float_mode, "_set_default_mode", lambda: None)
    enter(mode)
    with pytest.raises(InputError, match=cause):
        verify(model, eps=0.1)


def test_the_guard_loads_no_library():
    code = "import sys, certkit.float_mode; sys.exit(bool({'numpy', 'ctypes'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
