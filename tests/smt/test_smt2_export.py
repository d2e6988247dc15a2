"""The SMT-LIB script of a claim, as z3 reads it."""

import json
import re
import shlex
import shutil
import subprocess
import sysconfig
from dataclasses import replace

import pytest
import z3

from certkit import graph
from certkit.certificate import Certificate
from certkit.claims.reaches_ball import ReachesBall
from certkit.errors import InputError
from certkit.model import Model
from certkit.smt.smt2 import to_smt2
from certkit.store.certificate_file import write_certificate
from certkit.system.load import parse_system
from certkit.verification import verify
from certkit_cli.main import main
from tests.support import ROOT

CLAIM = ReachesBall(0.9, 0.07, (0.0, 0.0), (0.25, 0.25))


def model(dynamics="-a + a^3", claim=CLAIM):
    text = f'[states]\na = ["-pi", "pi"]\nassert = [-2, 2]\n[dynamics]\na = "{dynamics}"\nassert = "-assert"'
    system = parse_system(text, "test")
    return Model(system, None, Certificate(graph.dot(system.x, system.x)), claim)


def answers(script):
    context = z3.Context()
    return z3.Z3_eval_smtlib2_string(context.ref(), script).split()


def failures(case, proof=None):
    names = [query.name for query in case.claim.queries(case.lyapunov_loop, proof.local if proof else None)]
    found = dict(zip(names, answers(to_smt2(case, proof)), strict=True))
    assert set(found.values()) <= {"sat", "unsat"}
    return [name for name, answer in found.items() if answer == "sat"]


def test_a_true_claim_is_unsatisfiable():
    assert failures(model()) == []


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (model(claim=replace(CLAIM, level=1.0)), ["decrease"]),
        (model(claim=replace(CLAIM, trapping_level=0.0625)), ["target"]),
        (model("-a*(a - 0.1)/(a - 0.1)"), ["defined", "decrease"]),
    ],
)
def test_a_false_claim_is_satisfiable(case, expected):
    assert failures(case) == expected


def test_an_asymptotic_claim_needs_its_local_argument():
    result = verify(model(claim=None), level=0.9)
    case = model(claim=result.claim)
    assert failures(case, result.proof) == []
    with pytest.raises(InputError, match="no local argument"):
        to_smt2(case, None)


def test_a_claim_that_fails_outside_the_queries_is_refused():
    with pytest.raises(InputError, match="not above V on the target"):
        to_smt2(model(claim=replace(CLAIM, trapping_level=2.0)), None)


def test_a_model_without_a_claim_is_refused():
    with pytest.raises(InputError, match=r"no claim.*certkit verify"):
        to_smt2(model(claim=None), None)


def test_names_stay_comments():
    case = model(claim=replace(CLAIM, level=1.0))
    named = replace(case, system=replace(case.system, name='θ|"\r\n(assert false)'))
    assert to_smt2(named, None).isascii()
    assert failures(named) == ["decrease"]


def test_functions_are_written_by_name_and_made_total():
    script = to_smt2(model("-sin(a) - log(4 + a)*tanh(a)"), None)
    assert all(part in script for part in ("(sin x0)", "(tanh x0)", "0.0) (log t"))


def test_the_export_command_writes_the_script(tmp_path):
    source, out = tmp_path / "certificate.json", tmp_path / "claim.smt2"
    write_certificate(model(), None, source)
    assert main(["export", str(source), "--to", "smt2", "--out", str(out)]) == 0
    assert set(answers(out.read_text())) == {"unsat"}


@pytest.mark.long
def test_the_manuals_example_is_proved_by_the_solver_that_it_names(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "backends.md").read_text(encoding="utf-8")
    section = page.partition("## SMT-LIB")[2].partition("\n## ")[0]
    monkeypatch.chdir(tmp_path)
    for line in re.findall(r"^certkit (.*)", section, re.MULTILINE):
        assert main(shlex.split(line)) == 0
    solver, script = re.search(r"^\$ (.*)", section, re.MULTILINE)[1].split()
    program = shutil.which(solver, path=sysconfig.get_path("scripts"))
    printed = subprocess.run([program, script], capture_output=True, text=True, check=True, timeout=300)
    assert printed.stdout.split() == ["unsat"] * 10
    # The run's region has cells, of which the script claims nothing.
    claim, statement, aside = (tmp_path / script).read_text().splitlines()[2:5]
    assert "cells are no part of this claim" in aside
    assert "cells" not in statement
    assert not json.loads(claim.partition(":")[2]).get("cells")
