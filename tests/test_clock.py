"""The deadline reaches every step. The clock here is a counter, so no test depends on the machine's speed."""

import itertools
import math
import time

import highspy
import numpy as np
import pytest

import certkit
from certkit import Model, clock, graph, parse_system, quadratic
from certkit.graph.compiled import function
from certkit.native import bounds, branch
from certkit.native.warm_up import warm_up
from certkit.search.linear_program import widest_margin
from tests.support.traps import model_of

TIMEOUT = 100.0


def chain(n, driven):
    rows = [
        f'x{i} = "-x{i} + 0.4*sin(3*x{(i + 1) % n})*x{(i + 2) % n} + x{i}^3{" + u" * (driven and not i)}"'
        for i in range(n)
    ]
    states = [f"x{i} = [-2, 2]" for i in range(n)]
    return parse_system(
        "\n".join(["[states]", *states, *["[inputs]\nu = [-1, 1]"] * driven, "[dynamics]", *rows])
    )


@pytest.fixture
def now(monkeypatch):
    """Each piece of compiled work, and each slice of a linear program, takes a quarter of a second."""
    warm_up(lambda _: None)
    ticks, seen = itertools.count(1), [0.0]

    def counted(work):
        def run(*arguments):
            seen[0] = 0.25 * next(ticks)
            return work(*arguments)

        return run

    monkeypatch.setenv("CERTKIT_THREADS", "1")
    monkeypatch.setattr(time, "monotonic", lambda: seen[0])
    for owner, name in (
        (function, "run_points"),
        (bounds, "enclose_boxes"),
        (branch, "search"),
        (highspy.Highs, "run"),
    ):
        monkeypatch.setattr(owner, name, counted(getattr(owner, name)))
    return lambda: seen[0]


@pytest.mark.parametrize("n", [8, 12, 20, 50])
@pytest.mark.parametrize("command", ["verify", "train", "certify"])
def test_a_command_ends_within_its_timeout(command, n, now):
    system, timeout = chain(n, command == "train"), TIMEOUT * (8 / n) ** 0.5
    if command == "verify":
        result = certkit.verify(
            Model(system, None, quadratic(system.x, np.eye(n), np.zeros(n))), timeout=timeout
        )
    else:
        run = (
            certkit.train("ldp", system, timeout=timeout)
            if command == "train"
            else certkit.certify(system=system, timeout=timeout)
        )
        result, timed_out = run.result, run.ending == "timeout"
        assert timed_out
    assert 0.85 * timeout < now() <= timeout + 2
    assert result.timed_out or command != "verify"
    assert result.level is None or result.level < 1 or command != "verify"


@pytest.mark.parametrize("timeout", range(5, 160, 12))
def test_whenever_time_runs_out_the_answer_is_true(timeout, now):
    system = model_of(
        "x^3 - x", "-y", box="[-2, 2]", tables="[require]\ninitial = { x = [-0.5, 0.5] }"
    ).system
    result = certkit.verify(Model(system, None, quadratic(system.x, np.eye(2), [0, 0])), timeout=timeout)
    assert now() <= timeout + 2
    assert result.proved or (result.status, result.timed_out) == ("unknown", True)
    if result.claim:
        assert result.volume.lower <= math.pi * result.level < math.pi


def test_a_linear_program_stops_between_slices(now):
    rows = np.random.default_rng(0).normal(size=(3000, 700)) + 0.1
    with clock.until(0.6), pytest.raises(clock.OutOfTimeError):
        widest_margin(rows)
    assert now() == 0.75


def test_a_linear_program_works_after_one_with_other_threads():
    highspy.Highs.resetGlobalScheduler(True)
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", 3)
    solver.addVar(0, 1)
    solver.run()
    assert widest_margin(np.array([[1.0, 0.0], [0.0, -1.0]])) == pytest.approx([-1, 1])


@pytest.mark.parametrize("n", [8, 20])
def test_a_linear_plant_with_many_states_is_proved(n):
    names = [f"x{i}" for i in range(n)]
    system = parse_system(
        "\n".join(
            ["[states]", *(f"{x} = [-1, 1]" for x in names), "[dynamics]", *(f'{x} = "-{x}"' for x in names)]
        )
    )
    result = certkit.verify(Model(system, None, certkit.Certificate(graph.dot(system.x, system.x))))
    assert result.volume.lower > 0.999 * 2**n
