"""Follows docs/tutorial.md: saves the files that it shows, and runs every command in it."""

import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from certkit_cli.main import main

TEXT = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_tutorial_ends_with_a_checked_certificate_of_the_trained_policy(tmp_path, monkeypatch, capsys):
    pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    for name, contents in re.findall(r"Save this as `(\S+)`.*?```\w+\n(.*?)```", TEXT, re.DOTALL):
        Path(name).write_text(contents, encoding="utf-8")
    lines = "".join(re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL)).splitlines()
    printed = {}
    for program, *arguments in map(shlex.split, lines):
        if program == "python":
            script = runpy.run_path(arguments[0], run_name="__main__")
        else:
            assert program == "certkit"
            assert main(arguments) == 0
            printed[arguments[0]] = capsys.readouterr().out

    assert list(printed) == ["certify", "check", "verify"]
    assert "asymptotic" in printed["certify"]
    assert "away from the declared equilibrium" in printed["certify"]
    assert 90 < float(re.search(r"is ([\d.]+)% of that", printed["certify"])[1]) < 101
    assert Path("region.png").stat().st_size > 0
    assert json.loads(Path("run/certificate.json").read_text())["claim"]["kind"] == "asymptotic"

    theta, omega = np.random.default_rng(0).uniform(-1, 1, (2, 50))
    session = onnxruntime.InferenceSession("run/model.onnx")
    given = session.get_inputs()[0]
    states = np.column_stack([theta, omega]).astype(np.float32 if "float" in given.type else np.float64)
    observations = np.column_stack([np.cos(theta), np.sin(theta), omega])
    expected, _ = script["agent"].predict(observations, deterministic=True)
    np.testing.assert_allclose(session.run(["u"], {given.name: states})[0], expected, atol=1e-4)
