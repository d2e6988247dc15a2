"""The binary search and the solver's process, on stand-in solvers that hang, crash and mislead."""

import ast
import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from certkit import graph
from certkit.errors import InputError
from certkit.query import Box, Clock, Query
from certkit.smt.dreal_backend import DrealBackend
from certkit.smt.formula import Formula, as_fraction, number
from certkit.smt.search import SmtBackend
from tests.support.backends import load_backend

x = graph.variable("x", 1)
BOX = Box(np.array([[0.0, 4.0]]), np.array([[0.0, 4.0]]))
TRUE = Query("decrease", (x,), BOX, x - 5, band=x, upper=4.0)


class StandIn(SmtBackend):
    name = module = "stand_in_solver"
    deltas = (1e-3, 1e-6, 1e-9)

    def __init__(self):
        self.asked = []

    def request(self, formula, delta):
        (level,) = (-float(as_fraction(term[2])) for relation, term in formula.cases[0] if relation == "<=")
        self.asked.append((level, delta))
        return {"level": level, "delta": delta}


@pytest.fixture
def solver(tmp_path, monkeypatch):
    """Installs a solver with the given body. It leaves its process id in a file."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def install(*body):
        head = [
            "import os, pathlib, time",
            "HOLDS = {'point': None, 'boxes': 1}",
            "def solve(request):",
            f"    pathlib.Path({str(tmp_path / 'pid')!r}).write_text(str(os.getpid()))",
            "    level, delta = request['level'], request['delta']",
        ]
        (tmp_path / "stand_in_solver.py").write_text("\n".join([*head, *(f"    {line}" for line in body)]))
        return StandIn()

    return install


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_level_that_holds_takes_one_question(solver):
    backend = solver("print('unsat', flush=True)", "return HOLDS")
    assert backend.search(TRUE, 0.0, 1e-3, Clock()).level == 4
    assert len(backend.asked) == 1


@pytest.mark.parametrize("floor", [0.0, -math.inf])
def test_the_search_converges_when_suspects_are_of_no_help(solver, floor):
    backend = solver("return HOLDS if level < 1.3 else {'point': [4.0], 'boxes': 1}")
    assert 1.3 - 1e-4 <= backend.search(TRUE, floor, 1e-4, Clock()).level < 1.3
    assert len(backend.asked) < 40


def test_a_real_suspect_narrows_the_search(solver):
    backend = solver("return HOLDS if level < 1.3 else {'point': [level], 'boxes': 1}")
    outcome = backend.search(Query("decrease", (x,), BOX, x - 1.3, band=x, upper=4.0), 0.0, 1e-4, Clock())
    assert 1.3 - 1e-4 <= outcome.level < 1.3 <= outcome.suspect[0]
    assert len(backend.asked) == 2


def test_delta_tightens_while_the_point_is_no_violation(solver):
    backend = solver("return HOLDS if delta < 1e-8 else {'point': [1.0], 'boxes': 1}")
    assert backend.search(TRUE, 4.0, 1e-3, Clock()).level == 4
    assert [delta for _, delta in backend.asked] == list(backend.deltas)


@pytest.mark.parametrize(
    "failure", ["os._exit(0)", "os.kill(os.getpid(), 9)", "raise RuntimeError('unknown')"]
)
def test_a_failure_proves_nothing(solver, caplog, failure):
    outcome = solver(failure).search(TRUE, 0.0, 1e-3, Clock())
    assert outcome.level == -math.inf
    assert "failed on the query 'decrease'" in caplog.text


def test_the_deadline_ends_the_solver_and_keeps_the_best_level(solver, tmp_path):
    backend = solver("time.sleep(0 if level <= 3 else 600)", "return HOLDS")
    outcome = backend.search(TRUE, 0.0, 1e-3, Clock(time.monotonic() + 5))
    assert outcome.timed_out
    assert outcome.level == 3
    assert not is_running(int((tmp_path / "pid").read_text()))


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_no_solver_outlives_its_parent(solver, tmp_path, ending):
    solver("while True: pass")
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from certkit.smt.process import SolverProcess; "
        "SolverProcess('stand_in_solver').ask({'level': 0, 'delta': 0}, float('inf'))"
    )
    record = tmp_path / "pid"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as parent:
        try:
            wait_until(lambda: record.exists() and record.read_text())
        finally:
            parent.send_signal(getattr(signal, ending))
    wait_until(lambda: not is_running(int(record.read_text())))


def test_the_real_dreal_ends_when_its_parent_is_killed():
    # sin(x + y)**2 + cos(x + y)**2 is never 1 + 1e-6, but intervals need 1e12 boxes to see it.
    squares = [["^", [wave, ["+", "x", "y"]], number(2)] for wave in ("sin", "cos")]
    case = [(">=", ["+", *squares, number(-1 - 1e-6)])]
    request = load_backend("dreal").request(
        Formula({"x": (0.2, 0.7), "y": (0.2, 0.7)}, {}, {}, [case]), 1e-15
    )
    script = (
        "import json, math, os, sys, threading; from certkit.smt.dreal_backend import DrealBackend; "
        "solver = DrealBackend().process(); print(solver.start(math.inf).pid, flush=True); "
        "threading.Timer(1, os.kill, (os.getpid(), 9)).start(); solver.ask(json.loads(sys.argv[1]), math.inf)"
    )
    parent = subprocess.run([sys.executable, "-c", script, json.dumps(request)], capture_output=True)
    assert parent.returncode == -9
    pid = int(parent.stdout)
    try:
        wait_until(lambda: not is_running(pid))
    finally:
        if is_running(pid):
            os.kill(pid, signal.SIGKILL)


def test_a_missing_dreal_says_how_to_get_it(tmp_path, monkeypatch):
    (tmp_path / "dreal.py").write_text("raise ImportError('libibex.so: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(InputError, match=r"libibex\.so.*CERTKIT_DREAL_PYTHON.*IBEX"):
        DrealBackend()
    monkeypatch.setenv("CERTKIT_DREAL_PYTHON", str(tmp_path / "absent"))
    with pytest.raises(InputError, match=r"absent.*CERTKIT_DREAL_PYTHON"):
        DrealBackend()


def test_what_dreals_process_imports_suits_python_3_11():
    script = (
        "import sys; sys.modules['dreal'] = sys; before = set(sys.modules); "
        "import certkit.smt.worker, certkit.smt.dreal_solver; "
        "print(*(sys.modules[name].__file__ for name in set(sys.modules) - before "
        "if name.split('.')[0] not in sys.stdlib_module_names), sep='\\n')"
    )
    files = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert len(files) == 5
    for file in files:
        ast.parse(Path(file).read_text(encoding="utf-8"), feature_version=(3, 11))
