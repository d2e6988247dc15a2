"""A time model, a claim or a family is one new file, and one in the checker, as the manual shows."""

import re
import shutil
import subprocess
import sys

import pytest

from certkit import InputError, Model, check, parse_system, quadratic, verify
from certkit.checker.claims import THEOREMS
from certkit.checker.time import TIME_RULES
from certkit.claims import CLAIMS
from certkit.system.time import TIME_MODELS
from tests.support import ROOT

PLANT = '[states]\nx = [-1, 1]\n[dynamics]\nx = "-x"\n[time]\nmodel = "{}"\nsample_time = {}'
USE = """
import dataclasses, certkit
from certkit.claims import CLAIMS

def prove(step):
    system = certkit.parse_system(PLANT.format("heun", step))
    return certkit.verify(certkit.Model(system, None, certkit.quadratic(system.x, [[1]], [0])))

result = prove(1.9)
assert result.proved and not prove(2.1).proved and "heun step" in result.to_dict()["statement"]
assert certkit.check((dataclasses.replace(result.model, claim=result.claim), result.proof)).accepted

claim = CLAIMS["stays"](0.5, 0.25, (0.0,))
for step, holds in ((1.9, True), (2.1, False)):
    model = dataclasses.replace(prove(step).model, claim=claim)
    assert certkit.check((model, certkit.Proof("none", {}))).accepted == holds
    assert certkit.verification.confirm(model, claim).proved == holds

run = certkit.certify(system=result.model.system, certificate="cubed", settings={"rounds": 1, "steps": 3})
assert run.result.proved and run.model.certificate.kind == "cubed"
"""


def test_the_new_files_of_the_manual_are_all_that_it_takes(tmp_path):
    shutil.copytree(ROOT / "certkit", tmp_path / "certkit")
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    files = re.findall(r"```py\n# (certkit/\S+)\n(.*?)```", page, re.DOTALL)
    assert len(files) == 5
    for name, text in files:
        assert not (tmp_path / name).exists()
        (tmp_path / name).write_text(text, encoding="utf-8")
    script = f"PLANT = {PLANT!r}\n{USE}"
    finished = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert finished.returncode == 0, finished.stderr


def test_the_checker_knows_every_kind_that_the_verifier_does():
    assert TIME_MODELS.classes.keys() == TIME_RULES.classes.keys()
    assert CLAIMS.classes.keys() == THEOREMS.classes.keys()


def test_a_kind_that_the_checker_does_not_know_is_never_taken_for_another(monkeypatch):
    monkeypatch.setitem(TIME_MODELS.classes, "new", type("New", (TIME_MODELS["euler"],), {"kind": "new"}))
    system = parse_system(PLANT.format("new", 0.1))
    result = verify(Model(system, None, quadratic(system.x, [[1]], [0])))
    with pytest.raises(InputError, match="no time model in the checker called 'new'"):
        check((Model(system, None, result.model.certificate, result.claim), result.proof))
