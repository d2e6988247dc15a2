import importlib
import io
import json
import math
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from certkit.certificate import quadratic
from certkit.claims.reaches_ball import ReachesBall
from certkit.claims.reaches_set import ReachesSet
from certkit.load import load_with_proof, save_model
from certkit.model import Model
from certkit.query import Progress
from certkit.result import Result, Status
from certkit.system.load import builtin_names, parse_system
from certkit_cli.main import COMMANDS, main
from certkit_cli.output import print_json
from certkit_cli.progress import ProgressDisplay
from certkit_cli.summary import summarise

# With u = -2x and V = x^2 + v^2, V decreases exactly up to the equilibria at x = +-1.
PLANT = """name = "cubic"
[states]
x = [-2, 2]
v = [-2, 2]
[inputs]
u = [-5, 5]
[dynamics]
x = "x + x^3 + u"
v = "-v"
"""


def cubic(text=PLANT):
    system = parse_system(text)
    return Model(system, -2 * system.x[0], quadratic(system.x, np.eye(2), [0, 0]))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache" / name)
    save_model(cubic(), None, "model.onnx")


@pytest.fixture
def run(capsys):
    def run(line):
        status = main(shlex.split(line))
        out, err = capsys.readouterr()
        return status, out, re.sub(r"certkit: compiling.*\n", "", err)

    return run


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_a_proof_exits_0_and_says_what_holds(run):
    status, out, _ = run("verify model.onnx --json")
    result = strict_json(out)
    assert (status, result["status"], result["claim"]) == (0, "proved", "asymptotic")
    assert 0.99 < result["level"] < 1
    status, out, _ = run("verify model.onnx")
    assert status == 0
    assert all(word in out for word in ("PROVED", "converges", "area", "limit", "continuous", "native"))


def test_reaching_a_ball_is_never_called_stability(run):
    status, out, _ = run("verify model.onnx --eps 'v = 0.2, x=0.1'")
    assert status == 0
    assert "semi-axes x = 0.1, v = 0.2" in out
    assert not re.search("stab|converg", out)


def test_a_refutation_exits_1_and_stores_its_state_but_no_certificate(run):
    status, out, err = run("verify model.onnx --level 1.5 --out c.json --counterexamples seen.json --json")
    assert (status, strict_json(out)["status"]) == (1, "refuted")
    assert "c.json is not written" in err
    assert not Path("c.json").exists()
    (stored,) = json.loads(Path("seen.json").read_text())["counterexamples"]
    assert stored["state"] == strict_json(out)["counterexample"]["state"]
    assert run("verify model.onnx --counterexamples seen.json")[0] == 0


def test_no_answer_exits_3(run):
    Path("marginal.toml").write_text(PLANT.replace("x + x^3", "2*x - x^3"))
    status, out, _ = run("verify model.onnx --system marginal.toml --timeout 5")
    assert (status, out.split()[0]) == (3, "UNKNOWN")


@pytest.mark.parametrize(
    ("error", "expected", "kind"),
    [
        (ZeroDivisionError("two\nlines"), 4, "internal-error"),
        (EOFError(), 4, "internal-error"),
        (MemoryError(), 4, "internal-error"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_crash_or_ctrl_c_is_not_a_refutation(run, monkeypatch, error, expected, kind):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(importlib.import_module("certkit.verification"), "verify", fail)
    status, out, err = run("verify model.onnx --json")
    assert (status, strict_json(out)["error"], err.count("\n")) == (expected, kind, 1)


@pytest.mark.parametrize("saved", [False, True])
def test_resume_is_offered_only_where_a_search_was_saved(run, monkeypatch, saved):
    def interrupted(model, *, checkpoints, resume, **_):
        assert (checkpoints, resume) == (Path("cache/certkit/checkpoints").resolve(), True)
        if saved:
            checkpoints.mkdir(parents=True)
            (checkpoints / "search.npz").touch()
        raise KeyboardInterrupt

    monkeypatch.setattr(importlib.import_module("certkit.verification"), "verify", interrupted)
    status, _, err = run("verify model.onnx --resume")
    assert (status, "--resume" in err) == (130, saved)


def test_a_proof_needs_no_cache_folder(run):
    Path("cache").write_text("not a folder")
    assert run("verify model.onnx --eps 0.1")[0] == 0


def test_sigterm_is_an_interrupt():
    code = (
        "import signal, sys, certkit.load; from certkit_cli.main import main; "
        "certkit.load.load_model = lambda *_: signal.raise_signal(signal.SIGTERM); sys.exit(main())"
    )
    command = [sys.executable, "-c", code, "verify", "model.onnx", "--json"]
    process = subprocess.run(command, capture_output=True)
    assert (process.returncode, strict_json(process.stdout)["error"]) == (130, "interrupted")


def write_bad_files():
    Path("corrupt.onnx").write_bytes(Path("model.onnx").read_bytes()[:100])
    Path("corrupt.json").write_text('{"format": 1, ')
    Path("name.toml").write_text(PLANT.replace("-v", "-k*v"))
    Path("key.toml").write_text(PLANT.replace("inputs", "imputs"))
    Path("plant.toml").write_text(PLANT)
    save_model(cubic(), None, "model.json")
    save_model(replace(cubic(), certificate=None), None, "policy.onnx")
    foreign = onnx.load("model.onnx")
    del foreign.metadata_props[:]
    onnx.save(foreign, "foreign.onnx")
    foreign.graph.node[0].op_type = "LSTM"
    onnx.save(foreign, "lstm.onnx")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("verify absent.onnx", "absent.onnx: no such file"),
        ("verify .", "folder"),
        ("verify corrupt.onnx", "corrupt.onnx"),
        ("verify corrupt.json", "corrupt.json"),
        ("verify foreign.onnx", "--system"),
        ("verify foreign.onnx --system cart-pole", r"foreign.onnx.*\b4\b"),
        ("verify model.onnx --system pendulum", "theta"),
        ("verify model.json --system pendulum", "same name"),
        ("verify model.onnx --system name.toml", r"name.toml: \[dynamics\] v: unknown name 'k'"),
        ("verify model.onnx --system key.toml", "key.toml: .*did you mean 'inputs'"),
        ("verify lstm.onnx --system plant.toml", "LSTM"),
        ("verify policy.onnx", "certify"),
        ("verify plant.toml", "--system"),
        ("verify model.onnx --eps 0", "positive"),
        ("verify model.onnx --eps x=1,x=2", "each state once"),
        ("verify model.onnx --eps z=1", "x, v"),
        ("verify model.onnx --level nan", "finite"),
        ("verify model.onnx --plot a.bmp", ".png"),
        ("verify model.onnx --out model.onnx/c.json", "not a folder"),
        ("verify model.onnx --out a.json --counterexamples a.json", "of their own"),
        ("verify model.onnx --esp 1", "--eps"),
        ("verify model.onnx --checkpoints model.onnx", "not a folder"),
        ("verify", "no model and no system"),
        ("verfy", "'verify'"),
        ("export model.onnx --out a.txt", "--to"),
        ("export model.onnx --to onnx --out a.json", "does not agree"),
        ("export model.onnx --out model.json", "already exists"),
        ("systems cartpole", "cart-pole"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(run, line, message):
    write_bad_files()
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert re.search(message, err)
    status, out, _ = run(line + " --json")
    assert (status, strict_json(out)["status"]) == (2, "error")


@pytest.mark.parametrize(("option", "name"), [("--out", "mine.json"), ("--plot", "mine.png")])
def test_an_existing_file_is_refused_before_the_work(run, option, name):
    Path(name).write_text("mine")
    status, _, err = run(f"verify absent.onnx {option} {name}")
    assert (status, "already exists" in err, Path(name).read_text()) == (2, True, "mine")
    assert run(f"verify model.onnx {option} {name} --force")[0] == 0
    assert Path(name).stat().st_size > 1000


def test_json_and_onnx_hold_the_same(run):
    assert run("verify model.onnx --out 'a proof.cert'")[0] == 0
    assert run("export 'a proof.cert' --to onnx --out b.onnx")[0] == 0
    Path("plant.toml").write_text(PLANT)
    assert run("export b.onnx --system plant.toml --out c.json")[0] == 0
    assert Path("c.json").read_bytes() == Path("a proof.cert").read_bytes()
    assert strict_json(run("show b.onnx --json")[1])["proof"]["boxes"] > 0
    assert "asymptotic, as stored and not checked" in run("show c.json")[1]
    assert run("show c.json --toml")[1] == PLANT
    assert run("export c.json --to smt2 --out d.smt2")[0] == 0
    assert "(check-sat)" in Path("d.smt2").read_text()


@pytest.mark.parametrize("name", ["proved.json", "proved.onnx"])
def test_a_claim_is_not_carried_over_to_another_system_or_v(run, name):
    assert run(f"verify model.onnx --out {name}")[0] == 0
    assert load_with_proof(name)[1] is not None
    other = parse_system(PLANT.replace("-v", "v"))
    for model, proof in (load_with_proof(name, other), load_with_proof(name, lyapunov="model.onnx")):
        assert (model.claim, proof) == (None, None)


def test_systems_prints_files_that_load(run):
    assert [line.split()[0] for line in run("systems")[1].splitlines()] == builtin_names()
    assert parse_system(run("systems pvtol")[1]).input_names == ["u1", "u2"]


def test_the_summary_rounds_bounds_to_the_safe_side():
    claim = ReachesSet(0.9999999, 0.1000001, (0, 0))
    text = PLANT + '[disturbances]\nd = [-1, 1]\n[time]\nmodel = "rk4"\nsample_time = 0.1'
    extent = ((-1.000001, 1.000001), (-2, 2))
    summary = summarise(Result(cubic(text), Status.PROVED, "why", "z3", claim, extent=extent))
    for part in (
        "V <= 0.9999999\n",
        "V <= 0.1000001\n",
        "x in [-1.0001, 1.0001]",
        "rk4 step of 0.1",
        "d in [-1, 1], held over each step",
    ):
        assert part in summary


def test_the_summary_overstates_no_ball_range_or_level():
    claim = ReachesBall(1000.0004, 1000.0001, (0.12345678, 0), eps=(0.1234564, 0.1234564))
    text = (
        PLANT
        + '[disturbances]\nd = ["-2/3", "2/3"]\nk = { nominal = 0.15, range = ["0.9*0.15", "1.1*0.15"] }'
    )
    summary = summarise(Result(cubic(text), Status.PROVED, "why", "z3", claim))
    assert "radius 0.1234564, about x = 0.12345678, v = 0\n" in summary
    assert re.findall(r"V <= (\S+)", summary) == ["1000.0004", "1000.0001"]
    assert re.findall(r" in (\[.*\])", summary) == ["[-0.666666, 0.666666]", "[0.135, 0.165]", "[-5, 5]"]


def test_an_unmet_requirement_is_not_given_another_state_s_v(run):
    Path("far.toml").write_text(PLANT + "[require]\ninitial = { x = [-1.8, 1.8] }")
    status, out, _ = run("verify model.onnx --system far.toml --json")
    answer = json.loads(out)
    assert (status, answer["counterexample"]["condition"]) == (1, "box")
    assert answer["level_upper"] is None


def test_json_has_no_nan(capsys):
    print_json({"a": (math.nan, np.array([np.inf, 1.0])), "b": np.float32("nan")})
    assert strict_json(capsys.readouterr().out) == {"a": [None, [None, 1]], "b": None}


@pytest.mark.parametrize("terminal", [False, True])
def test_compilation_is_announced_once_and_progress_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    monkeypatch.setattr(stream, "isatty", lambda: terminal)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    with ProgressDisplay() as progress:
        for stage in ("compiling it", "compiling it", "decrease [/x]"):
            progress(Progress(stage, 1234, 0.5, 600))
    assert stream.getvalue().count("certkit: compiling") == 1
    assert ("1,234 boxes  about 10 min left" in stream.getvalue()) == terminal


def modules_after(*lines):
    calls = "; ".join(f"assert main({line.split()}) == 0" for line in lines)
    code = f"import sys; from certkit_cli.main import main; {calls}; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return set(process.stdout.splitlines()[-1].split())


def test_start_up_loads_only_what_it_needs():
    helps = (f"{name} --help" for name in COMMANDS)
    assert not {"numpy", "pydantic", "rich"} & modules_after("--help", "--version", *helps)
    assert not {"torch", "sympy", "matplotlib", "rich"} & modules_after("verify model.onnx --eps 0.1")


@pytest.mark.skipif(os.name != "posix", reason="pipes close differently elsewhere")
def test_a_closed_pipe_is_not_a_refutation():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-m", "certkit_cli", "--help"]
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (141, b"")
