"""A run's folder and its store, under other runs and under a kill at any moment."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from certkit import InputError, load_model, parse_system, train
from certkit.search.counterexample_store import CounterexampleStore
from certkit.training.folder import RunFolder, new_folder
from certkit.training.history import best_round
from tests.training.test_loop import PLANT, SYSTEM, Script

SETTINGS = {"radii": (1, 3, 2), "rounds": 3}


def run(out, **options):
    return train(Script, SYSTEM, settings=SETTINGS, out=out, **options)


def contents(folder):
    """What a finished run leaves, less its timings."""
    names = ("model.onnx", "certificate.json", "counterexamples.json")
    levels = [each["level"] for each in json.loads((folder / "run.json").read_bytes())["history"]]
    return (
        sorted(set(os.listdir(folder)) - temporaries(folder)),
        levels,
        [(folder / n).read_bytes() for n in names],
    )


def temporaries(folder):
    return {path.name for path in folder.glob(".certkit-*.tmp")}


def assert_agreement(path):
    folder = RunFolder(path)
    levels = {load_model(file).claim.level for file in (folder.model, folder.certificate) if file.exists()}
    if levels or folder.record.exists():
        record = folder.load().record
        assert levels <= {best_round(record.history).level}
        assert not folder.record.exists() or json.loads(folder.record.read_bytes()) == record.model_dump(
            mode="json"
        )


def test_a_kill_at_any_moment_leaves_a_folder_that_agrees_and_goes_on(tmp_path, monkeypatch):
    """A copy of the folder before each change to it is what a kill at that moment would leave."""
    live, copies = tmp_path / "live", []

    def after_copying(change):
        def changed(*args, **options):
            copies.append(shutil.copytree(live, tmp_path / str(len(copies))))
            return change(*args, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "link", "unlink", "rmdir"):
            patch.setattr(os, name, after_copying(getattr(os, name)))
        run(live)
    restarted = 0
    for copy in copies:
        assert_agreement(copy)
        try:
            run(copy)
            restarted += 1
        except InputError:
            run(copy, resume=True)
        assert contents(copy) == contents(live)
    assert 0 < restarted < len(copies) / 3


@pytest.mark.parametrize("moment", range(1, 12, 2))
def test_ctrl_c_during_a_save_leaves_every_file(moment, tmp_path, monkeypatch):
    train(Script, SYSTEM, settings=SETTINGS | {"rounds": 1}, out=tmp_path)
    calls, unlink = itertools.count(), os.unlink

    def interrupted(*args, **options):
        if next(calls) == moment:
            raise KeyboardInterrupt
        return unlink(*args, **options)

    monkeypatch.setattr(os, "unlink", interrupted)
    ended = run(tmp_path, resume=True)
    assert (ended.ending, len(ended.files)) == ("interrupted", 2)
    assert_agreement(tmp_path)


@pytest.mark.parametrize("resume", [False, True])
def test_a_live_run_keeps_others_out(resume, tmp_path):
    stages = set()

    def intrude(event):
        with pytest.raises(InputError, match="another run is using"):
            run(tmp_path, resume=resume)
        stages.add((event.round, event.stage))

    assert len(run(tmp_path, progress=intrude).history) == 3
    assert {(1, "proving"), (2, "done")} <= stages


def test_a_killed_process_leaves_no_lock(tmp_path):
    code = (
        "import pathlib, sys; from certkit.files import locked\n"
        "with locked(pathlib.Path(sys.argv[1], '.lock'), 0, ''): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="another run is using"):
            run(tmp_path)
        holder.kill()
    assert run(tmp_path).result.proved


def test_a_folder_that_holds_someones_model_is_neither_used_nor_resumed(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"mine")
    with pytest.raises(InputError, match="already exists; choose"):
        run(tmp_path)
    for folder in (tmp_path, tmp_path / "missing"):
        with pytest.raises(InputError, match="no run to resume"):
            run(folder, resume=True)
    assert (tmp_path / "model.onnx").read_bytes() == b"mine"
    assert not (tmp_path / "missing").exists()


def test_new_folders_differ_and_an_unused_one_is_removed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with new_folder("a b") as first, new_folder("a b") as second:
        assert (first.name, second.name) == ("a-b", "a-b-2")
        (second / "file").touch()
    assert os.listdir("runs") == ["a-b-2"]


@pytest.mark.parametrize("sealed", [False, True])
def test_a_checkpoint_is_read_with_or_without_a_seal_unless_it_is_damaged(sealed, tmp_path, monkeypatch):
    monkeypatch.setattr(Script, "state", lambda _: {"weights": np.ones((700, 2))})
    train(Script, SYSTEM, settings=SETTINGS | {"rounds": 1}, out=tmp_path)
    path = tmp_path / "checkpoint.npz"
    if not sealed:  # As release 0.1.0 wrote it.
        with np.load(path) as file:
            arrays = {name: file[name] for name in ("weights", "run.json")}
        np.savez(path, **arrays)
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"(700,", b"(100,"))
    with pytest.raises(InputError, match="damaged"):
        run(tmp_path, resume=True)
    path.write_bytes(whole)
    assert len(run(tmp_path, resume=True).history) == 3


def test_stores_that_share_a_file_lose_no_state(tmp_path):
    path = tmp_path / "new" / "found.json"
    stores = [CounterexampleStore(path, SYSTEM) for _ in range(4)]

    def fill(k):
        return [stores[k].add([x], "decrease") for x in (*(k + np.arange(5) / 10), -1)]

    with ThreadPoolExecutor(4) as threads:
        added = sum(map(sum, threads.map(fill, range(4))))
    assert added == len(CounterexampleStore(path, SYSTEM)) == 21


def test_a_store_is_not_merged_into_another_systems(tmp_path):
    ours = CounterexampleStore(tmp_path / "found.json", SYSTEM)
    CounterexampleStore(ours.path, parse_system(PLANT.replace("x", "y"))).add([1], "decrease")
    with pytest.raises(InputError, match="holds the states"):
        ours.add([2], "decrease")
