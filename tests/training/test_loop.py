"""The CEGAR loop, its store and its plugins, with a trainer whose regions are known."""

import json
import re
import sys

import numpy as np
import pytest

from certkit import InputError, Model, Settings, Trainer, check, load_model, parse_system, quadratic, train
from certkit.claims import hypotheses
from certkit.native.backend import NativeBackend
from certkit.query import Clock, Progress
from certkit.search.counterexample_store import CounterexampleStore
from certkit.training.screening import Impatient, NoBetterError, level_for
from certkit_cli.main import main
from tests.claims.test_many_states import chain
from tests.support import ROOT

# With u = -k x, x^2 decreases exactly for |x| < sqrt(k - 1).
PLANT = 'name = "cubic"\n[states]\nx = [-4, 4]\n[inputs]\nu = [-99, 99]\n[dynamics]\nx = "x + x^3 + u"\n'
SYSTEM = parse_system(PLANT)


class ScriptSettings(Settings):
    radii: tuple[float, ...] = (1, 3, 2, 2.5, 2.9, 3.5)
    interrupt_in: int = 0


class Script(Trainer):
    settings_type = ScriptSettings
    handed = None

    def propose(self, round):
        Script.handed = round.counterexamples
        if round.number == self.settings.interrupt_in:
            raise KeyboardInterrupt
        if round.number > len(self.settings.radii):
            return None
        x, gain = self.system.x, 1 + self.settings.radii[round.number - 1] ** 2
        return Model(self.system, -gain * x, quadratic(x, [[1.0]], [0.0]))


def test_three_rounds_without_gain_end_the_run_and_the_best_is_kept(tmp_path):
    run = train(Script, SYSTEM, out=tmp_path)
    assert run.ending == "stalled"
    assert [record.volume for record in run.history] == pytest.approx([2, 6, 4, 5, 5.8], rel=0.01)
    assert run.result.level == load_model(tmp_path / "model.onnx").claim.level == pytest.approx(9, rel=1e-4)
    assert check(tmp_path / "certificate.json", workers=1).status == "accepted"


@pytest.mark.parametrize(
    ("settings", "ending", "rounds"),
    [({"patience": 9}, "finished", 6), ({"rounds": 2}, "rounds", 2), ({"boxes": 1}, "boxes", 1)],
)
def test_the_other_reasons_to_stop(settings, ending, rounds):
    run = train(Script, SYSTEM, settings=settings)
    assert (run.ending, len(run.history)) == (ending, rounds)


def test_counterexamples_are_stored_with_their_round_and_handed_to_the_trainer(tmp_path):
    train(Script, SYSTEM, settings={"rounds": 3}, out=tmp_path)
    assert np.abs(Script.handed.ravel()) == pytest.approx([1, 3], rel=1e-3)
    entries = CounterexampleStore(tmp_path / "counterexamples.json", SYSTEM).entries
    assert [(entry.condition, entry.round) for entry in entries] == [("decrease", k) for k in (1, 2, 3)]
    train(Script, SYSTEM, settings={"rounds": 3, "cegar": False})
    assert len(Script.handed) == 0


def test_the_store_drops_near_duplicates_and_refuses_another_system(tmp_path):
    store = CounterexampleStore(tmp_path / "found.json", SYSTEM)
    assert [store.add([x], "decrease") for x in (1, 1 + 1e-5, 1.1)] == [True, False, True]
    assert CounterexampleStore(store.path, SYSTEM).states.tolist() == [[1], [1.1]]
    with pytest.raises(InputError, match="holds the states"):
        CounterexampleStore(store.path, parse_system(PLANT.replace("x", "y")))


def test_ctrl_c_keeps_the_best_round(tmp_path):
    run = train(Script, SYSTEM, settings={"interrupt_in": 4}, out=tmp_path)
    assert (run.ending, len(run.history)) == ("interrupted", 3)
    assert load_model(tmp_path / "certificate.json").claim.level == pytest.approx(9, rel=1e-4)
    with pytest.raises(KeyboardInterrupt):
        train(Script, SYSTEM, settings={"interrupt_in": 1})


def test_an_earlier_run_is_neither_replaced_nor_resumed_with_other_options(tmp_path):
    train(Script, SYSTEM, settings={"rounds": 2}, out=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="already exists"):
        train(Script, SYSTEM, out=tmp_path)
    with pytest.raises(InputError, match="has seed = 0"):
        train(Script, SYSTEM, out=tmp_path, resume=True, seed=1)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    resumed = train(Script, SYSTEM, out=tmp_path, resume=True)
    assert (len(resumed.history), resumed.result.level) == (5, pytest.approx(9, rel=1e-4))


def test_one_value_is_a_list_of_one(capsys):
    assert (
        main(["train", "ldp", "--set", "critic=32", "--set", "actor=8,8", "--list-settings", "--json"]) == 0
    )
    settings = json.loads(capsys.readouterr().out)
    assert (settings["critic"], settings["actor"]) == ([32], [8, 8])


def test_the_documented_plugin_is_found_in_a_separate_package(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs" / "writing-a-trainer.md").read_text(encoding="utf-8")
    (tmp_path / "gentle.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    installed = tmp_path / "gentle-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: gentle\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[certkit.trainers]\ngentle = gentle:Gentle\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["train", "gentle", "--set", "factor=3", "--out", str(tmp_path / "run"), "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["claim"], answer["rounds"]) == ("asymptotic", 4)
    del sys.modules["gentle"]


@pytest.mark.parametrize(
    "text",
    ["\ufeffweights = 'box'\r\nrounds = 2\r\n", "weights\u00a0= \u201cbox\u201d\nrounds = 2 # two"],
)
def test_settings_files_as_people_save_them(text, tmp_path, capsys):
    (path := tmp_path / "my settings.toml").write_bytes(text.encode())
    assert (
        main(["train", "lqr", "--settings", str(path), "--set", "rounds=5", "--list-settings", "--json"]) == 0
    )
    settings = json.loads(capsys.readouterr().out)
    assert (settings["weights"], settings["rounds"]) == ("box", 5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("patiense = 2", "did you mean 'patience'"),
        ("rounds = \u22122", "rounds = -2 is not valid"),
        ("rounds: 2", "line 1"),
        ("rounds = " + "9" * 5000, "too many digits"),
        ("a" + ".a" * 50_000 + " = 1", "nested too deeply"),
    ],
    ids=range(5),
)
def test_bad_settings_get_one_line(text, cause, tmp_path, capsys):
    (path := tmp_path / "settings.toml").write_bytes(text.encode())
    assert main(["train", "lqr", "--settings", str(path), "--list-settings"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_proof_that_is_forecast_to_overrun_ends_the_run_with_the_best_round(monkeypatch):
    def slow_above(self, query, floor, gap, clock, search=NativeBackend.search):
        if query.name == "decrease" and query.upper > 5:
            clock.report(Progress(query.name, 1, 1e-6, 1e6))
        return search(self, query, floor, gap, clock)

    monkeypatch.setattr(NativeBackend, "search", slow_above)
    run = train(Script, SYSTEM, settings={"radii": (1, 2, 3), "enlarge": False})
    assert (run.ending, len(run.history)) == ("boxes", 2)
    assert run.result.level == pytest.approx(4, rel=1e-4)


def test_a_lifted_proof_is_given_up_at_a_violation_below_the_level_that_is_wanted():
    model = chain(7, "x0*(x0^2 - 1)")
    query = hypotheses.decrease_between(model.lyapunov_loop, 0.01, 3.0)
    assert level_for(model, 1.0, 0.5**3.5 * 16 * np.pi**3 / 105) == pytest.approx(0.495, abs=0.006)
    assert 0.8 < Impatient(model, 0.8).search(query, 0.01, 0.01, Clock()).level < 1
    with pytest.raises(NoBetterError) as caught:
        Impatient(model, 1.5).search(query, 0.01, 0.01, Clock())
    assert abs(caught.value.limit.state[0]) > 0.9
