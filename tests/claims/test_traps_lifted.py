"""Ways for the lifted bound, its checker or its volumes to say something false, each with a sound twin."""

import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from certkit import graph
from certkit.checker.doubles import Doubles
from certkit.checker.lifted import cells as checker_cells
from certkit.checker.lifted.atoms import Atoms, TooManyAtomsError
from certkit.claims import hypotheses
from certkit.claims.proof import frozen
from certkit.clock import until
from certkit.ellipsoid_volume import _least_volume, measure_between_ellipsoids
from certkit.multipliers.ball import Ball
from certkit.multipliers.cuts import Lineage
from certkit.native.backend import NativeBackend
from certkit.native.lifted import job
from certkit.native.lifted.cells import LiftedCells, Sphere
from certkit.native.lifted.lifting import lift
from certkit.query import Box, Clock, Query
from tests.claims.test_many_states import chain
from tests.native.test_lifted import ENDS, X, exact

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def holds(query):
    query = replace(query, most_cells=100)
    return NativeBackend().search(query, query.upper, 0.0, Clock()).level == query.upper


def on_the_ball(goal):
    return Query("goal", (X,), Box(ENDS, ENDS), goal, graph.dot(X, X))


@pytest.mark.parametrize(("limit", "is_true"), [(0.001, False), (0.01, True)])
def test_a_length_has_no_bounded_slope_at_zero(limit, is_true):
    # At x0 = 0.5 the left side is 0.00625.
    run = "((x0 - 0.5)^2 - 0.25)"
    clause = f"{run}*(sqrt((x0 - 0.5)^2) - 0.5 - 1.9*{run}) < {limit}"
    loop = chain(7, more=f'require.always = "{clause}"\n').lyapunov_loop
    (query,) = (each for each in hypotheses.boundary(loop, 1.0) if "always" in each.name)
    assert holds(query) == is_true


@pytest.mark.parametrize(("n", "half", "square"), [(100, 1e3, 100.0), (64, 5e4, 1e5), (30, 1e11, 1e18)])
def test_a_proved_volume_is_finite_in_a_box_whose_own_overflows(n, half, square):
    ball = math.exp(n / 2 * math.log(math.pi * square) - math.lgamma(n / 2 + 1))
    assert 0.999 * ball < _least_volume(frozen(np.eye(n)), square, np.tile([-half, half], (n, 1))) <= ball


@pytest.mark.parametrize("quantity", [2**16 - 1, 2**15, 99])
def test_a_cut_of_no_quantity_is_not_a_leaf(quantity, monkeypatch):
    monkeypatch.setattr(Lineage, "cut", lambda *_: (quantity, 0.0))
    monkeypatch.setattr(job, "suspects", lambda _, n: np.zeros((1, n)))
    assert not holds(on_the_ball(X[0] * X[1] - 0.4))
    assert holds(on_the_ball(X[0] * X[1] - 0.6))


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("entry", [3j, 3_100_000_000])
def test_the_square_of_a_guessed_factor_is_never_negative(entry, monkeypatch):
    honest = job.guess_multipliers
    factor = np.eye(8, 1, dtype=int) * entry
    monkeypatch.setattr(job, "guess_multipliers", lambda *args: honest(*args)._replace(factor=factor))
    assert not holds(on_the_ball(X[0] * X[1] - 0.4))


@pytest.mark.parametrize("is_checker", [False, True])
def test_a_guess_of_the_wrong_shape_does_not_mix_up_cells(is_checker, monkeypatch):
    ball = Ball(np.diag([0.0, *[1.0] * 7]), np.zeros(7), np.ones(7))
    monkeypatch.setattr(
        ball, "multipliers", lambda _, d, slabs, *__: (np.zeros((*d.shape[:2], 7)), np.eye(7)[0])
    )
    low, high = np.tile(ENDS.T[:, None], (1, 14, 1))
    low[1:, 0] = high[1:, 0] = 5.0
    # The first cell is the whole box, in which x0 reaches 1.
    if is_checker:
        atoms = Atoms(Doubles(), [X], [X[0], X[0]])
        found = checker_cells.AtomForms(atoms, np.array([low.T, high.T]), ball, 1.0)
    else:
        found = LiftedCells(lift((X,), (X[0],)), low, high, Sphere(ball, 1.0))
    assert (found.high[0] >= 1).all()
    assert (found.low[0] <= -1).all()


def test_a_subnormal_constant_times_a_huge_weight_is_rounded():
    value = graph.matmul([[1e300 / 3, 1.0]], graph.concat([3e-320, X[0]]))
    middle, doubt = (part[0, 0] for part in lift((X,), (value,)).outputs[0][0])
    assert abs(exact(middle) - exact(1e300 / 3) * exact(3e-320)) <= exact(doubt)


def test_the_checker_counts_its_rows_before_it_makes_them():
    atoms = graph.sin(graph.take(X, [0] * 300))
    goal = graph.total(graph.take(atoms, [0] * 500_000))
    tracemalloc.start()
    try:
        with pytest.raises(TooManyAtomsError):
            Atoms(Doubles(), [X], [X[0], goal])
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()


def test_a_region_is_measured_after_the_deadline():
    loop = chain(8).lyapunov_loop
    with until(-math.inf):
        volume, _ = measure_between_ellipsoids(loop, 0.81, np.zeros(8))
    assert volume.lower <= math.pi**4 / 24 * 0.9**8
