"""What release 0.1.0 stored still opens, and the programs in its manual still run."""

import json
import shutil

import pytest

import certkit
from certkit_cli.main import main
from tests.docs.test_pages import by_length, run_examples
from tests.support import DATA

RELEASE = DATA / "release-0.1.0"
SMALL = {"rounds": 2, "steps": 6, "actor": [3], "critic": [4]}


@pytest.mark.parametrize(
    "name", ["scheduled.json", "scheduled.onnx", "set.json", "ball.json", "certify/certificate.json"]
)
def test_a_stored_proof_is_accepted_and_proved_again(name):
    stored = certkit.load_model(RELEASE / name)
    assert certkit.check(RELEASE / name, workers=1).accepted
    again = certkit.verify(stored, eps=stored.claim.eps and stored.claim.eps[0], level=stored.claim.level)
    assert (again.proved, again.claim.kind) == (True, stored.claim.kind)


@pytest.mark.parametrize("command", ["check", "verify", "show"])
@pytest.mark.parametrize("name", ["scheduled.json", "scheduled.onnx"])
def test_a_stored_schedule_is_said_to_be_frozen(command, name, capsys):
    assert main([command, str(RELEASE / name)]) == 0
    assert "the controller sees the nominal value of v, not the true one" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("folder", "resume"),
    [
        (
            "planned",
            lambda **o: certkit.train(
                "ldp", RELEASE / "plant.toml", settings=SMALL | {"tolerance_slope": 12}, **o
            ),
        ),
        (
            "grown",
            lambda **o: certkit.train(
                "ldp", RELEASE / "plant.toml", settings=SMALL | {"algorithm": "grown"}, **o
            ),
        ),
        ("lac", lambda **o: certkit.train("lac", RELEASE / "plant.toml", settings=SMALL, **o)),
        (
            "certify",
            lambda **o: certkit.certify(
                RELEASE / "planned/model.onnx", certificate="quadratic", settings={"rounds": 2}, **o
            ),
        ),
    ],
)
def test_a_stored_run_resumes_and_loses_nothing(folder, resume, tmp_path):
    out = shutil.copytree(RELEASE / folder, tmp_path / "run")
    (first,) = json.loads((out / "run.json").read_text())["history"]
    run = resume(out=out, resume=True)
    assert (run.history[0].level, run.history[0].volume) == (first["level"], first["volume"])
    assert len(run.history) == 2 or run.ending == "finished"
    assert not first["claim"] or run.result.volume.estimate >= 0.99 * first["volume"]


@pytest.mark.parametrize(
    "page",
    by_length(sorted(RELEASE.glob("examples/*.md")), {"api", "evaluation"}),
    ids=lambda page: page.stem,
)
def test_the_examples_of_its_manual_run(page, tmp_path, monkeypatch, capsys):
    # As CHANGELOG.md says: a script of that name hid the module dreal from the other benchmarks.
    upgraded = tmp_path / page.name
    upgraded.write_text(page.read_text("utf-8").replace("/dreal.py", "/dreal_speed.py"), "utf-8")
    run_examples(upgraded, tmp_path, monkeypatch, capsys)


def test_a_controller_that_was_frozen_at_a_nominal_value_stays_marked():
    model = certkit.load_model(RELEASE / "scheduled.json")
    with pytest.raises(certkit.InputError, match="only the nominal value"):
        model.on(certkit.parse_system(model.system.text.partition("[policy]")[0]))
