"""Nothing damaged or stale is read back, and a proof does not depend on being able to save."""

import errno
import io
import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from certkit import InputError, graph, source
from certkit.archive import pack, unpack
from certkit.graph.compiled.compiler import entry_point
from certkit.graph.compiled.threads import run_each
from certkit.native import backend, branch, job
from certkit.native.checkpoint import Checkpoints, fields_of, plan_of
from certkit.native.plan import Plan
from certkit.native.rounds import State
from certkit.query import Box, Clock, Query

ARRAYS = {"pool": np.arange(12.0).reshape(6, 2), "name": np.array("text"), "flag": np.array(True)}
X, ENDS = graph.variable("x", 1), np.array([[-1.0, 1.0]])
QUERY = Query("wave", (X,), Box(ENDS, ENDS), graph.sin(300 * X) - 1.001)


def as_lists(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


def damaged(data):
    """Every truncation, and every byte changed in two ways."""
    for place, byte in enumerate(data):
        yield data[:place]
        yield from (data[:place] + bytes([byte ^ bits]) + data[place + 1 :] for bits in (2, 0x80))


def fill_the_disk(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)


def test_any_damage_to_an_archive_is_noticed():
    data = pack(ARRAYS)
    assert as_lists(unpack(data)) == as_lists(np.load(io.BytesIO(data))) == as_lists(ARRAYS)
    for other in damaged(data):
        with pytest.raises(ValueError, match="checksum|archive|array"):  # noqa: RUF043
            unpack(other)


def test_an_archive_without_a_seal_is_read_only_on_request_and_never_wrongly():
    np.savez(buffer := io.BytesIO(), **ARRAYS, long=np.ones((700, 2)))
    data, expected = buffer.getvalue(), as_lists(ARRAYS | {"long": np.ones((700, 2))})
    assert as_lists(unpack(data, or_unsealed=True)) == expected
    with pytest.raises(ValueError, match="checksum"):
        unpack(data)
    with pytest.raises(ValueError, match="whole"):
        unpack(data.replace(b"(700, 2)", b"(100, 2)"), or_unsealed=True)
    np.savez(buffer := io.BytesIO(), **ARRAYS)
    for other in damaged(buffer.getvalue()):
        try:
            found = unpack(other, or_unsealed=True)
        except ValueError:
            continue
        assert as_lists(found) == as_lists(ARRAYS)


def plan_with(column=branch.LOOSENESS, value=math.nan, **fields):
    pool = np.repeat(job.Job.of(QUERY, 1.0, 0.0).root, 700, axis=0)
    pool[5, column] = value
    return Plan(replace(State(pool, 1.0), **fields))


def test_a_checkpoint_with_fewer_rows_or_another_name_is_refused(tmp_path):
    files, path = Checkpoints(tmp_path, resume=True), tmp_path / "a.npz"
    files.save("a", fields_of(plan_with()))
    assert len(files.load("a", plan_of).state.pool) == 700
    shutil.copy(path, tmp_path / "b.npz")
    path.write_bytes(path.read_bytes().replace(b"(700,", b"(100,"))
    for name in "ab":
        with pytest.raises(InputError, match="delete it"):
            files.load(name, plan_of)


@pytest.mark.parametrize(
    "change",
    [
        {"column": branch.LEAST},
        {"column": branch.ENDS},
        {"column": branch.ENDS, "value": 2.0},
        {"column": branch.ENDS + 1, "value": math.inf},
        {"level": math.nan},
        {"earlier_level": math.nan},
    ],
)
def test_a_checkpoint_that_no_search_could_leave_is_refused(change, tmp_path):
    files = Checkpoints(tmp_path, resume=True)
    files.save("a", fields_of(plan_with(**change)))
    with pytest.raises(InputError, match="no search could"):
        files.load("a", plan_of)


def test_any_edit_outdates_a_checkpoint_but_only_a_kernels_outdates_the_machine_code(tmp_path):
    copy = shutil.copytree(source.PACKAGE, tmp_path / "certkit", ignore=shutil.ignore_patterns("__pycache__"))
    code = "from certkit.graph.compiled import compiler as c; from certkit.native import job; "
    code += "print(job.SOURCE_DIGEST, c._KERNEL_DIGEST)"

    def digests(name=None, edit=lambda text: text + b"\n"):
        if name:
            (copy / name).write_bytes(edit((copy / name).read_bytes()))
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()

    first = digests("graph/compiled/dense.py", lambda text: text.replace(b"\r", b"").replace(b"\n", b"\r\n"))
    second, third = digests("native/frame.py"), digests("graph/compiled/dense.py")
    assert source.SOURCE_DIGEST == first[0] != second[0] != third[0]
    assert first[1] == second[1] != third[1]


def test_the_fingerprint_holds_the_source(monkeypatch):
    before = job.Job.of(QUERY, 1.0, 0.0).fingerprint(1.0)
    monkeypatch.setattr(job, "SOURCE_DIGEST", "another")
    assert job.Job.of(QUERY, 1.0, 0.0).fingerprint(1.0) != before


def test_a_search_goes_on_when_the_disk_is_full(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(backend, "SECONDS_WORTH_SAVING", 0.0)
    fill_the_disk(monkeypatch)
    outcome = backend.NativeBackend(run_each, Checkpoints(tmp_path, interval=0)).search(
        QUERY, 1.0, 0.0, Clock()
    )
    assert (outcome.level, list(tmp_path.iterdir())) == (1.0, [])
    (warning,) = caplog.messages
    assert "no space left" in warning


@pytest.fixture
def compile_afresh(tmp_path, monkeypatch):
    """Runs a small kernel as a new process would, and says whether it came from the cache."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def run(number=20):
        def double(x):
            return 2 * x

        compiled = entry_point(double)
        assert compiled(number) == 2 * number
        return bool(compiled.stats.cache_hits)

    return run


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("share", [0, 0.5, None])
def test_a_damaged_kernel_is_compiled_again_once(suffix, share, compile_afresh, tmp_path):
    assert [compile_afresh(), compile_afresh()] == [False, True]
    (path,) = tmp_path.rglob(f"*.{suffix}")
    data = bytearray(path.read_bytes())
    data[len(data) // 8] ^= share is None
    path.write_bytes(data if share is None else data[: int(share * len(data))])
    assert [compile_afresh(), compile_afresh()] == [False, True]


def test_the_code_of_another_signature_is_not_run(compile_afresh, tmp_path):
    assert [compile_afresh(20), compile_afresh(0.25)] == [False, False]
    shutil.copy(*sorted(tmp_path.rglob("*.nbc")))
    assert [compile_afresh(20), compile_afresh(0.25)] == [True, False]


def test_a_kernel_runs_when_the_disk_is_full(compile_afresh, monkeypatch):
    fill_the_disk(monkeypatch)
    assert [compile_afresh(), compile_afresh()] == [False, False]
