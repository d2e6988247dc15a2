"""The lifted bound of the verifier and of the checker, held against values in Arb and in fractions."""

import zlib
from fractions import Fraction

import numpy as np
import pytest
from flint import arb
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from certkit import graph
from certkit.checker import balls
from certkit.checker.arithmetic import ArbArithmetic
from certkit.checker.doubles import Doubles
from certkit.checker.lifted.cells import AtomForms, sum_bound
from certkit.checker.lifted.cover import LiftedCover
from certkit.checker.lifted.spans import Spans
from certkit.checker.primitives import in_primitives
from certkit.checker.rejection import RejectedError
from certkit.checker.replay import cover_for
from certkit.checker.theorem import Condition
from certkit.claims.proof import frozen
from certkit.native.backend import NativeBackend
from certkit.native.lifted.cells import LiftedCells
from certkit.native.lifted.forms import Forms, highest_sum, product_errors
from certkit.native.lifted.job import GOAL, LiftedJob, lifting_of
from certkit.native.lifted.ladder import is_lifted
from certkit.query import CUT, Box, Clock, Quantities, Query, Subdivision

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

N = 7
X = graph.variable("x", N)
ONE = graph.variable("one", 1)
ENDS = np.tile([-1.0, 1.0], (N, 1))
UNARY = [
    graph.sin,
    graph.cos,
    graph.tanh,
    graph.relu,
    graph.atan,
    graph.softplus,
    graph.absolute,
    lambda a: graph.exp(a / 2),
    lambda a: graph.clip(a, -0.25, Fraction(1, 3)),
    lambda a: a**2,
    lambda a: a**3,
    lambda a: 1 / (2 + a**2),
    lambda a: graph.sqrt(1 + a**2),
]
exact = np.vectorize(Fraction, [object])


def random_query(seed):
    rng, nodes = np.random.default_rng(seed), [X[k] for k in range(N)]

    def mix():
        first, second = (nodes[k] for k in rng.integers(len(nodes), size=2))
        return first * Fraction(int(rng.integers(-9, 10)), 7) + second + rng.uniform(-0.2, 0.2)

    for k in range(8):
        nodes.append(mix() * mix() if k % 3 == 2 else UNARY[(3 * seed + k) % len(UNARY)](mix()))
    factor = np.eye(N) + 0.2 * rng.standard_normal((N, N))
    band = graph.quadratic_form(factor.T @ factor, X - rng.uniform(-0.1, 0.1, N))
    return Query("random", (X,), Box(ENDS, ENDS), graph.dot(graph.concat(nodes[-N:]), X), band, 0.01, 0.8)


def condition_of(query):
    where = tuple(map(in_primitives, (query.band - query.upper, query.lower - query.band)))
    middle, half = (balls.vector([arb(each)] * N) for each in (0, 1))
    return Condition("random", (X,), middle, half, where, in_primitives(query.goal))


def points_in(query, rng):
    """Half of them all but on the edge of the set."""
    directions = rng.standard_normal((300, N))
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    points = directions[:, None] * np.linspace(0, 1, 400)[:, None]
    band = graph.evaluate([query.band], {X: points})[0][..., 0]
    last = np.argmax(np.append(band, np.ones((300, 1)), axis=1) > query.upper, axis=1) - 1
    places = np.where(np.arange(300) % 2, last, (last * rng.random(300)).astype(int))
    return points[range(300), places][band[range(300), places] > query.lower]


def atom_values(points, rows, first, second, kinds):
    """(1, inputs, atoms) at each point, by numpy's functions."""
    values = np.hstack([np.ones((len(points), 1)), points, np.zeros((len(points), len(first)))])
    for k, (op, data) in enumerate(kinds):
        a, b = values @ rows[first[k]], values @ rows[second[k]]
        if op in ("mul", "square", "ramp"):
            values[:, 1 + N + k] = np.clip(a, 0, 1) if op == "ramp" else a * b
        else:
            values[:, 1 + N + k] = graph.evaluate([graph.Node(op, (ONE,), 1, data)], {ONE: a[:, None]})[0][
                :, 0
            ]
    return values


def cell_about(quantities, point, rng):
    """It cuts three quantities near their values at one point."""
    cell = np.array([[-np.inf], [np.inf]]).repeat(quantities.shape[1], axis=1)
    cell[:, :N] = ENDS.T
    for k in rng.choice(quantities.shape[1], 3, replace=False):
        side = rng.integers(2)
        cell[side, k] = np.clip(
            quantities[point, k] + (2 * side - 1) * 0.1 * np.ptp(quantities[:, k]), *cell[:, k]
        )
    return cell, ((cell[0] <= quantities) & (quantities <= cell[1])).all(axis=1)


def assert_all_hold(basis, values, quantities, ranges, sides, owners, is_exact, goal):
    e = np.linalg.solve(basis, values.T).T
    assert (np.abs(e - np.clip(e, -1, 1)) * np.diag(basis) < 1e-11).all()
    assert ((ranges[0] - 1e-12 <= quantities) & (quantities <= ranges[1] + 1e-12)).all()
    products = (e @ sides[0].T) * (e @ sides[1].T)
    sums = np.array([np.bincount(owners, each) for each in products])
    np.testing.assert_allclose(sums[:, 0], goal, atol=1e-9)
    usable = np.isfinite(sums).all(axis=0)
    assert usable.mean() > 0.8
    assert (sums[:, usable][:, 1:] > -1e-9).all()
    assert (np.abs(sums[:, usable & is_exact]) < 1e-9).all()


@pytest.mark.parametrize("seed", range(13))
def test_the_verifiers_ranges_and_facts_hold_at_points_of_the_cell(seed):
    query, rng = random_query(seed), np.random.default_rng(seed)
    job, points = LiftedJob(lifting := lifting_of(query), query), points_in(query, rng)
    kinds = {k: group[:2] for group in lifting.groups for k in group.atoms}
    rows = lifting.quantities.middle
    values = atom_values(points, rows, lifting.first, lifting.second, map(kinds.get, sorted(kinds)))
    quantities, goal = values @ rows.T, graph.evaluate([query.goal], {X: points})[0][:, 0]
    for point in range(3):
        cell, own = cell_about(quantities, point, rng)
        cells = LiftedCells(lifting, *cell[:, None], job._sphere)
        assert cells.defined.all()
        assert not cells.is_empty.any()
        found = job._inequalities(cells, tuple(map(cells.forms, lifting.outputs[GOAL])))
        ranges, sides = (cells.low[0], cells.high[0]), (found.left.terms[0], found.right.terms[0])
        known = cells.basis.terms[0], values[own], quantities[own], ranges
        assert_all_hold(*known, sides, found.owners, found.is_equation, goal[own])
        assert job._bound(found, 0)[0] >= goal[own].max()


@pytest.mark.parametrize("seed", range(13))
def test_the_checkers_ranges_and_relations_hold_at_points_of_the_cell(seed):
    query, rng = random_query(seed), np.random.default_rng(seed)
    cover = cover_for(condition_of(query), None, Doubles() if seed else ArbArithmetic(), [])
    atoms, points = cover._atoms, points_in(query, rng)
    rows = atoms.quantities.doubles
    values = atom_values(points, rows, atoms.first, atoms.second, atoms.kinds)
    quantities, goal = values @ rows.T, graph.evaluate([query.goal], {X: points})[0][:, 0]
    for point in range(3 if seed else 1):
        cell, own = cell_about(quantities, point, rng)
        forms = AtomForms(atoms, cell[..., None], cover._ball, cover._radius)
        assert forms.defined.all()
        assert not forms.is_empty.any()
        left, right, owners, is_exact, _ = cover._products(forms)
        known = forms.basis.doubles[0], values[own], quantities[own], (forms.low[0], forms.high[0])
        assert_all_hold(*known, (left.doubles[0], right.doubles[0]), owners, is_exact, goal[own])


def doubles(*shape):
    magnitudes = st.sampled_from([1.0, 1e-170, 1e-320, 1e8, 2.0**-53])
    return arrays(float, shape, elements=st.builds(lambda a, b: a * b, st.floats(-2, 2), magnitudes))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(doubles(1, 3, 4), doubles(1, 3, 4), doubles(3, 3), doubles(1, 3))
def test_forms_and_spans_hold_their_exact_values(p, q, matrix, numbers):
    truth = exact(matrix) @ ((exact(p) - exact(q)) * exact(numbers)[..., None])
    form = ((Forms.exact(p) - Forms.exact(q)) * numbers).combined(matrix)
    assert (np.abs(truth - exact(form.terms)).sum(axis=2) <= exact(form.error)).all()
    assert (np.abs(truth).sum(axis=2) <= exact(form.size)).all()
    assert (truth[..., 0] + np.abs(truth[..., 1:]).sum(axis=2) <= exact(form.highest)).all()
    spans = Spans(Doubles(), matrix) @ ((Spans(Doubles(), p) - q) * numbers[..., None])
    assert (np.abs(truth - exact(spans.middle)) <= exact(spans.radius)).all()
    assert ((exact(spans.below) <= truth) & (truth <= exact(spans.above))).all()
    assert (np.abs(truth.sum(axis=2) - exact(spans.total().middle)) <= exact(spans.total().radius)).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_sum_of_products_is_bounded_where_it_cancels(seed):
    rng = np.random.default_rng(seed)
    left, right = rng.standard_normal((2, 1, 6, 3)) * (1 if seed % 2 else [1, 0, 0])
    left[0, 5], right[0, 5] = -(left[0, :5, 0] @ right[0, :5, 0]) * np.eye(3)[0], np.eye(3)[0]
    points = exact(np.c_[np.ones(9), np.reshape(np.meshgrid([-1, 0, 1], [-1, 0, 1]), (2, 9)).T])
    truth = ((points @ exact(left[0]).T) * (points @ exact(right[0]).T)).sum(axis=1).max()
    u, v, none = Forms.exact(left), Forms.exact(right), np.zeros((1, 3, 0))
    assert highest_sum(u, v, np.ones((1, 6)), none)[0] >= truth
    assert highest_sum(u, v, np.ones((1, 6)), np.array([[[9.0], [0], [0]]]))[0] >= truth
    assert sum_bound(Spans(Doubles(), left), Spans(Doubles(), right))[0] >= truth
    doubt = np.full((1, 6), 0.1)
    loose = highest_sum(u.widened(doubt), v, np.ones((1, 6)), none) - highest_sum(u, v, np.ones((1, 6)), none)
    assert loose[0] >= 0.999 * (doubt * v.size).sum() <= product_errors(u.widened(doubt), v).sum()


def shown(goal, band=None, upper=1.0):
    """By the verifier, and by the checker."""
    query = Query("goal", (X,), Box(ENDS, ENDS), goal, band or graph.dot(X, X), 0.0, upper, most_cells=300)
    assert is_lifted(query)
    by_verifier = NativeBackend().search(query, upper, 0.0, Clock()).level == upper
    cover = cover_for(condition_of(query), None, Doubles(), [])
    assert isinstance(cover, LiftedCover)
    cells = np.concatenate([cover._root[..., :0], *cover.leaves()], axis=2)
    try:
        for _ in range(300):
            if cells.size:
                cells = np.concatenate([cells[..., :-1], cover.refine(cells[..., -1:])[0]], axis=2)
    except RejectedError:
        return by_verifier, False
    return by_verifier, not cells.size


@pytest.mark.parametrize(
    "term", [lambda a: 1 / a, graph.sign, lambda a: graph.sqrt(-a), lambda a: graph.log(-a)]
)
def test_a_goal_must_be_defined_on_the_set_though_it_counts_for_nothing(term):
    assert shown(0 * term(X[0] + X[1] - 1.42) - 1) == (True, True)
    assert shown(0 * term(X[0] + X[1] - 1.41) - 1) == (False, False)


def test_a_pole_does_not_empty_the_cells_after_it():
    assert shown(graph.tanh(1 / (X[0] - 0.3)) * graph.sin(graph.exp(1 / (X[0] - 0.3))) - 2) == (False, False)


def test_a_decimal_is_not_its_double():
    # The double 0.1 is above a tenth, so this is positive where x = -1.
    assert shown((X[0] * Fraction(1, 10) - X[0] * 0.1) * 2.0**60 - 1) == (False, False)
    assert shown((X[0] * Fraction(1, 10) - X[0] * 0.1) * 2.0**30 - 1) == (True, True)
    assert shown((X[0] - Fraction(1, 10) + 0.1 - X[0]) * 2.0**60 - 1) == (False, False)


def test_a_set_may_be_empty_or_all_but_empty():
    assert shown(X[0] * X[1] + 1, graph.dot(X, X) + 1.001) == (True, True)
    assert shown(X[0] * X[1] + 1, graph.dot(X, X) + 0.999) == (False, False)


def test_free_values_and_a_band_with_a_pole_are_left_to_boxes():
    noisy = Query("", (X,), Box(ENDS, ENDS), graph.free("noise", 1) * X[0] - 2, graph.dot(X, X), 0.0)
    assert not is_lifted(noisy)
    assert not isinstance(cover_for(condition_of(noisy), None, Doubles(), []), LiftedCover)
    wide, ends = graph.variable("wide", 9), np.tile([-1.0, 1.0], (9, 1))
    assert not is_lifted(Query("", (wide,), Box(ends, ends), wide[0] - 2, 1 / wide[1]))
    assert is_lifted(Query("", (wide,), Box(ends, ends), wide[0] - 2, 1 / (wide[1] + 2)))
    pole = Query("", (X,), Box(ENDS, ENDS), X[0] - 2, 1 / X[1], 0.0)
    assert not isinstance(cover_for(condition_of(pole), None, Doubles(), []), LiftedCover)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_leaves_of_a_stored_tree_cover_the_box(sign):
    cuts = np.array([(0, 0.5), (1, -0.25), (-1, 0), (-1, 0), (0, -0.5), (-1, 0), (-1, 0)], CUT)
    probes, points = np.random.default_rng(0).uniform(-1, 1, (2, 200, N))
    named = Quantities(frozen(probes[:8]), frozen([sign * probes[:8, 0], 2 * probes[:8, 3]]))
    stored = Subdivision((zlib.compress(cuts.tobytes()),), len(cuts), None, "lifted", named)
    cover = cover_for(condition_of(random_query(0)), stored, Doubles(), [])
    low, high = np.concatenate([*cover.leaves()], axis=2)[:, :N]
    assert low.shape[1] == 4
    assert (((low <= points[..., None]) & (points[..., None] <= high)).all(axis=1).sum(axis=1) == 1).all()
