"""The conformance suite, part one: every backend gives the known answer to each query."""

import math
import time
from fractions import Fraction

import numpy as np
import pytest

from certkit import graph
from certkit.errors import InputError
from certkit.query import Box, Clock, Query
from tests.support.backends import NAMES, load_backend

x = graph.variable("x", 2)
w = graph.variable("w", 1)
a, b = x[0], x[1]
V = graph.dot(x, x)
GAP = 1e-3
THIRD = Fraction(1, 3)


@pytest.fixture(params=NAMES)
def backend(request):
    return load_backend(request.param)


def query(goal, ranges=((-2, 2), (-2, 2)), **terms):
    box = np.array(ranges, dtype=float)
    terms = {"band": V, "upper": 3.0, **terms}
    return Query("decrease", (x, w) if len(box) == 3 else (x,), Box(box, box), goal, **terms)


def slope(function):
    return graph.gradient(function, x)[0]


def search(backend, asked, floor=-1.0):
    outcome = backend.search(asked, floor, GAP, Clock(time.monotonic() + 300))
    assert not outcome.timed_out
    return outcome


HOLD = {
    "negative": query(a * b - 2),
    "off the ball": query(-V, excluded=V - 0.01),
    "above the lower level": query(-V, lower=0.01),
    "small margin": query(-V + 0.5 * a * b, excluded=V - 1e-10),
    "badly scaled": query((b - 350) * a - 1e-4, ((0, 1e-6), (300, 400)), band=a),
    "default band": Query("target", (x,), query(a).box, a - 3),
    "empty band": query(graph.constant(1.0), band=V + 5),
    "on a face": query(1 - a + 0.25 * b, ((2, 2), (-2, 2)), upper=9.0),
    "pole above the level": query(-1 / (1.9 - a) ** 2),
    "pole excluded": query(-1 / V, excluded=V - 0.25),
    "band's pole excluded": query(a - 3, band=1 / V, excluded=V - 0.25),
    "jump above the level": query(graph.where(a - 1.9, 1.0, -1.0)),
    "kink": query(slope(graph.absolute(a)) - 1.25),
    "both sides of a kink": query(slope(graph.maximum(-a, -2 * a))),
    "clip": query(graph.clip(3 * a, -1, 1) - 1.125),
    "every parameter": query(w * a - 2, ((-2, 2), (-2, 2), (-1, 1))),
    "irrational constants": query(graph.PI * a - graph.sqrt(graph.constant(30.0))),
}

# The least band value at a violation.
LIMITED = {
    "half plane": (query(a - 1), 1.0),
    "off the ball": (query(V * (V - 2), excluded=V - 0.01), 2.0),
    "above the lower level": (query((V - 0.5) * (V - 2), lower=0.75), 2.0),
    "negative levels": (query(a - 1, band=V - 1.5), -0.5),
    "zero is not negative": (query(-((a - 1) ** 2) - b**2), 1.0),
    "narrow spike": (query(1e-7 - graph.absolute(a - 1.25) - graph.absolute(b - 0.5)), 1.8124996),
    "pole": (query(-1 / (a - 4 * THIRD) ** 2), 16 / 9),
    "x over x": (query((a - 1) / (a - 1) - 2), 1.0),
    "zero times a pole": (query(0 * (1 / (a - 1)) - 1), 1.0),
    "zeroth power of a pole": (query((1 / (a - 1)) ** 0 - 2), 1.0),
    "jump": (query(graph.where(a - 1, -1.0, -2.0)), 1.0),
    "sign": (query(graph.sign(a - 1) - 2), 1.0),
    "pole in the other branch": (query(graph.where(3 - a, -1.0, 1 / (a - 1))), 1.0),
    "limits out of order": (query(graph.clip(b, a, 1) - 5), 1.0),
    "inside a kink": (query(0.0625 - (slope(graph.relu(a - 1)) - 0.375) ** 2), 1.0),
    "worst parameter": (query(w * a - 1, ((-2, 2), (-2, 2), (0.5, 2))), 0.25),
}

NOWHERE = {
    "positive": query(V + 1, band=graph.constant(0.0)),
    "band's pole above the level": query(graph.constant(-1.0), band=1 / (a - 1) ** 2),
    "constant pole": query(0 * (1 / graph.constant(0.0)) - 1, band=graph.constant(0.0)),
    "kink everywhere": query(slope(graph.relu(0 * a)) + graph.apply("step", a - a) - 0.75, band=0 * a),
    "undefined exclusion": query(a + 3, band=0 * a, excluded=0 * (1 / (a - 1)) - 1),
    "edge of the exclusion": query(a + 3, band=0 * a, excluded=-((a - 1) ** 2)),
    "underflow": query((graph.constant(0.5) ** 1075) * 2.0**1000 * 2.0**100 - 1, band=0 * a),
    "absorption": query((a + 1e30) + 3 - 1e30 - a - 2, band=0 * a),
    # The double nearest to 1/3 is below it.
    "a third": query(THIRD - (1 / 3 + 0 * a) - 1e-18, band=0 * a),
    "pi": query(graph.PI - math.pi - 1e-17 + 0 * a, band=0 * a),
}

TRANSCENDENTAL = {
    "sin": (query(graph.sin(a) - 0.5), math.asin(0.5) ** 2),
    "tanh": (query(graph.tanh(a) - 0.75), math.atanh(0.75) ** 2),
    "erf": (query(graph.erf(-a) - math.erf(1)), 1.0),
    "softplus": (query(graph.softplus(a) - math.log(1 + math.e)), 1.0),
    "elu": (query(-graph.elu(a) - 0.5), math.log(2) ** 2),
    "sigmoid": (query(graph.sigmoid(a) - 0.75), math.log(3) ** 2),
    "the power 1.25": (query(graph.abs_power(graph.relu(a), 1.25) - 1), 1.0),
    "sqrt": (query(-1 - graph.sqrt((a - 1) ** 2)), 1.0),
    "log": (query(0 * graph.log(1 - a) - 1), 1.0),
    "tan": (query(-1 - graph.tan(a) ** 2), math.pi**2 / 4),
    "asin": (query(graph.asin(a) - 2), 1.0),
    "atan2": (query(graph.atan2(b, a + 1) - 4), 1.0),
}


@pytest.mark.parametrize("name", HOLD)
def test_a_true_query_holds(backend, name):
    assert search(backend, HOLD[name], floor=HOLD[name].upper).level == HOLD[name].upper


def assert_limited(backend, asked, limit):
    outcome = search(backend, asked)
    assert limit - 2 * GAP <= outcome.level < limit
    (band,) = graph.evaluate([asked.band], {x: outcome.suspect[:2]})
    assert band[0] == pytest.approx(limit, abs=0.05)


@pytest.mark.parametrize("name", LIMITED)
def test_the_level_stops_just_under_the_first_violation(backend, name):
    assert_limited(backend, *LIMITED[name])


@pytest.mark.parametrize("name", NOWHERE)
def test_a_false_query_is_not_proved(backend, name):
    assert search(backend, NOWHERE[name], floor=NOWHERE[name].upper).level < 0


@pytest.mark.parametrize("name", TRANSCENDENTAL)
def test_transcendental_functions_are_decided_or_refused_by_name(backend, name):
    if backend.name != "z3":
        assert_limited(backend, *TRANSCENDENTAL[name])
        return
    with pytest.raises(InputError, match=f"uses {name};"):
        search(backend, TRANSCENDENTAL[name][0])


def test_the_outer_box_is_covered(backend):
    outer = np.array([[0, 1], [0, 1]], dtype=float)
    box = Box(outer, np.array([[0, math.nextafter(1, 0)], [0, 1]]))
    assert search(backend, Query("target", (x,), box, a - 1), floor=1.0).level < 0


def test_the_search_gives_up_below_the_floor(backend):
    outcome = search(backend, query(a - 1), floor=2.0)
    assert outcome.level < 1
    assert outcome.suspect is not None


def test_nothing_is_proved_after_the_deadline(backend):
    outcome = backend.search(query(a - 3), 0.0, GAP, Clock(time.monotonic() - 1))
    assert outcome.timed_out
    assert outcome.level < 0
