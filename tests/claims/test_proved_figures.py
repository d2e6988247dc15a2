"""The figures beside a claim, `[require]`, time limits and threads, against answers known in closed form."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from certkit import graph
from certkit.native.backend import NativeBackend
from certkit.query import Box, Clock, Query
from certkit.verification import verify
from certkit.volume import measure
from soundness.planted_problems import planted_pair
from soundness.planted_verdicts import solve
from tests.support.traps import assert_no_claim, model_of, proved, refuted, squared_norm, tent

SKEWED = np.array([[2, 1.9], [1.9, 2]])
DISTURBED = "[disturbances]\nd = [-{0}, {0}]\n"


def decay(n, **options):
    return model_of(*(f"-{name}" for name in "xyz"[:n]), **options)


@pytest.mark.parametrize(
    ("n", "v", "level", "volume", "reach"),
    [
        (1, squared_norm, 0.25, 1, 0.5),
        (2, squared_norm, 0.25, math.pi / 4, 0.5),
        (3, squared_norm, 0.25, math.pi / 6, 0.5),
        (2, squared_norm, 1e-6, math.pi * 1e-6, 1e-3),
        (2, squared_norm, 4 / 3, 4 * math.pi / 9 + 4 / math.sqrt(3), 1),
        (2, squared_norm, 3, 4, 1),
        (2, lambda x: graph.tanh(squared_norm(x)), math.tanh(0.25), math.pi / 4, 0.5),
        (2, lambda x: graph.sigmoid(squared_norm(x) - 0.25), 0.5, math.pi / 4, 0.5),
        (2, lambda x: graph.quadratic_form(SKEWED, x), 0.1, 0.1 * math.pi / 0.39**0.5, (0.2 / 0.39) ** 0.5),
        (2, lambda x: graph.total(graph.absolute(x)), 0.7, 0.98, 0.7),
        (3, lambda x: graph.total(graph.absolute(x)), 0.6, 0.288, 0.6),
    ],
)
def test_volume_and_extent(n, v, level, volume, reach):
    result = verify(decay(n, v=v), level=level)
    assert result.proved, result.reason
    assert 0.85 * volume <= result.volume.lower <= volume
    assert result.volume.estimate == pytest.approx(volume, rel=0.02)
    for low, high in result.extent:
        assert reach <= -low <= 1.1 * reach
        assert reach <= high <= 1.1 * reach


@pytest.mark.parametrize("level", [0.02, 0.5])
def test_a_thin_oblique_region_that_the_box_may_cut(level):
    # A flat ellipsoid, or the slab |x + y + z| <= half.
    matrix = np.ones((3, 3)) * 100 + np.eye(3) * (1 if level < 0.1 else 1e-9)
    result = verify(decay(3, v=lambda x: graph.quadratic_form(matrix, x)), level=level)
    half = math.sqrt(level / 100)
    volume = 4 / 3 * math.pi * level**1.5 / math.sqrt(301) if level < 0.1 else 6 * half - 2 / 3 * half**3
    assert 0.7 * volume <= result.volume.lower <= volume
    reach = min(1, math.sqrt(level * np.linalg.inv(matrix)[0, 0]))
    assert all(low <= -reach and reach <= high for low, high in result.extent)


def test_narrow_features_count_in_the_volume_and_the_extent():
    def v(x):
        return x**2 - 0.7 * tent(x, 0.8, 1e-6) + tent(x, 0.01, 0.01)

    volume, ((low, high),) = measure(decay(1, v=v).lyapunov_loop, 0.25, 2000)
    assert 0.97 < volume.lower <= 1 - 0.0075 + 1e-6
    assert low <= -0.5
    assert high >= 0.8


def test_the_trapping_level_and_final_extent_hold_the_ball():
    result = verify(decay(2, v=lambda x: graph.quadratic_form(SKEWED, x)), eps=0.01, level=0.1)
    assert 3.9e-4 <= result.claim.trapping_level <= 3.92e-4
    reach = math.sqrt(result.claim.trapping_level * 2 / 0.39)
    assert all(
        reach <= -low <= 1.5 * reach and reach <= high <= 1.5 * reach for low, high in result.final_extent
    )


@pytest.mark.parametrize("claim", [{}, {"eps": 0.05}])
def test_required_initial_states(claim):
    def requiring(box):
        return model_of("x*(x^2 - 0.25)", "-y", tables=f"[require]\ninitial = {box}")

    proved(requiring("{ x = [-0.3, 0.3], y = [-0.39, 0.39] }"), **claim)
    # These reach beyond the region, and are followed into it.
    proved(requiring("{ x = [-0.3, 0.3], y = [-0.39, 0.41] }"), **claim)
    proved(requiring("{ x = [-0.3, 0.3] }"), level=0.08, **claim)
    assert refuted(requiring("{ x = [-0.3, 0.51] }"), "box", **claim).state[0] > 0.5
    # This holds, by less than the tolerance of the search for a level.
    assert verify(requiring("{ x = [-0.499999, 0.499999] }"), **claim).status != "refuted"


def test_required_initial_states_must_be_in_the_box_and_not_just_their_corners():
    proved(decay(1, tables="[require]\ninitial = { x = [-1, 1] }"))
    refuted(decay(1, tables="[require]\ninitial = { x = [-1, 1.001] }"), "range")
    tables = "[require]\ninitial = { x = [-0.1, 0.9] }"
    spiked = model_of("-x", v=lambda x: x**2 + 2 * tent(x, 0.5, 1e-6), tables=tables)
    assert "initial" in verify(spiked, eps=0.05).proof.journeys
    assert not verify(model_of("max(0, 1 - 1e6*abs(x - 0.5)) - x", tables=tables), eps=0.05).proved


@pytest.mark.parametrize(
    ("equation", "tables", "options", "distance"),
    [
        ("0.01 - x", "", {}, 0.01),
        ("d - x", DISTURBED.format(0.1), {}, 0.1),
        ("d - x", DISTURBED.format(1e-6), {}, 1e-6),
        ("d - x", DISTURBED.format(0.1), {"eps": 0.101}, 0.101),
    ],
)
def test_required_settling(equation, tables, options, distance):
    def within(factor):
        return verify(
            model_of(equation, tables=f"{tables}[require]\nsettle = {{ x = {factor * distance} }}"), **options
        )

    assert within(1.1).proved
    assert within(1.0001).status != "refuted"
    assert not within(0.9999).proved
    assert within(0.5).status == "refuted"


def test_an_exact_equilibrium_is_not_refuted_by_the_width_of_its_enclosure():
    assert verify(model_of("-sin(x)", tables="[require]\nsettle = { x = 1e-15 }")).status != "refuted"


class CountdownClock(Clock):
    """Runs out after so many looks, so that no test depends on the machine's speed."""

    def __init__(self, looks):
        super().__init__()
        vars(self)["_looks"] = itertools.count(looks, -1)

    @property
    def remaining(self):
        return next(self._looks)


class HurriedBackend:
    """The native backend, short of time on the decrease condition."""

    name = "hurried"

    def __init__(self, looks):
        self._looks = looks

    def search(self, query, floor, gap, clock):
        clock = CountdownClock(self._looks) if query.condition == "decrease" else clock
        return NativeBackend().search(query, floor, gap, clock)


def rippled(tables=""):
    """Costly to prove, and with a narrow second equilibrium at V = 0.64."""
    gain = "(1.01 + sin(150*x)*sin(150*y) - 4*exp(-((x - 0.8)^2 + y^2)/1e-14))"
    return model_of(f"-x*{gain}", f"-y*{gain}", tables=tables)


def test_running_out_of_time_keeps_a_true_level():
    results = [verify(rippled(), eps=0.02, backend=HurriedBackend(looks)) for looks in (0, 14, 22, 10**9)]
    assert [result.timed_out for result in results] == [True, True, True, False]
    assert results[0].status == "unknown"
    assert all(result.proved for result in results[1:])
    assert 0 < results[1].level < results[2].level < results[3].level < 0.64


def test_running_out_of_time_neither_proves_nor_refutes_what_was_asked():
    result = verify(rippled(), eps=0.02, level=0.6, backend=HurriedBackend(18))
    assert result.status == "unknown"
    assert 0 < result.level < 0.6
    required = rippled("[require]\ninitial = { x = [-0.7, 0.7] }")
    assert verify(required, eps=0.02, backend=HurriedBackend(18)).status == "unknown"
    proved(required, eps=0.02)
    assert_no_claim(rippled(), timeout=1e-9)


@pytest.mark.parametrize("looks", range(0, 20, 2))
def test_an_interrupted_search_never_passes_an_open_violation(looks):
    x, ends = graph.variable("x", 2), np.array([[-1.0, 1.0]] * 2)
    goal = graph.sin(60 * x[0]) * graph.sin(60 * x[1]) - 1.01 + 3 * tent(x, (0.3, 0.4), 1e-8)
    query = Query("decrease", (x,), Box(ends, ends), goal, squared_norm(x), upper=2.0)
    assert NativeBackend().search(query, -math.inf, 1e-6, CountdownClock(looks)).level < 0.25


def test_the_result_does_not_depend_on_the_number_of_threads(monkeypatch):
    def results(threads):
        monkeypatch.setenv("CERTKIT_THREADS", str(threads))
        found = [verify(rippled()), *(solve(problem) for seed in range(3) for problem in planted_pair(seed))]
        return [replace(result, model=None, seconds=0) for result in found]

    alone = results(1)
    assert alone[0].proved
    assert alone[0].boxes > 20_000
    assert alone == results(2) == results(5)
