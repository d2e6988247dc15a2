"""The sets of the follower and of the checker hold the true trajectories, to the last bit."""

from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import given, settings
from hypothesis import strategies as st

from certkit import graph
from certkit.checker import bundle
from certkit.checker.doubles import Doubles
from certkit.checker.primitives import in_primitives
from certkit.checker.schedule import Schedule
from certkit.graph.compiled.program import lower
from certkit.native import tube
from certkit.native.cell_lookup import UNPROVED, find_covered
from certkit.native.cell_tree import CellTree
from certkit.native.enclosure import allocate_memory
from soundness import arb_oracle

X, ALL = graph.variable("x", 2), np.arange(2)


def native_hulls(step, low, high, steps):
    tubes, program = tube.Tubes(low[None], high[None], ALL, 2), lower([X], [step[0], step[1]], 2)
    memory = allocate_memory(program, 2, 2)
    for _ in range(steps):
        tubes.run(program, memory, ALL, ALL, np.ones(2))
        yield np.ravel(tubes.hull(2)).reshape(2, 2)


def checker_hulls(step, low, high, steps):
    arithmetic, step = Doubles(), in_primitives(step)
    sets = bundle.Bundle(arithmetic, np.array([low, high])[..., None], [0, 1], 2, 2)
    schedule = Schedule(arithmetic, (X,), [step], 2, 2)
    for _ in range(steps):
        with np.errstate(all="ignore"):
            sets.write([0, 1], sets.enclose(schedule, [0, 1]).polynomials(step), [0, 1])
        yield np.ravel(sets.hull(2)).reshape(2, 2)


both = pytest.mark.parametrize("hulls", [native_hulls, checker_hulls], ids=["native", "checker"])


def rotation(angle, gain):
    return gain * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@both
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32), width=st.sampled_from([0, 1e-9, 1e-3, 0.1]), most=st.sampled_from([32, 1024])
)
def test_the_sets_hold_trajectories_in_arb(hulls, seed, width, most):
    rng = np.random.default_rng(seed)
    hidden = graph.matmul(rng.normal(size=(4, 2)), X) + rng.normal(size=4)
    bend = graph.matmul(0.03 * rng.normal(size=(2, 4)), graph.relu(hidden) + graph.sin(hidden))
    step = graph.matmul(rotation(rng.uniform(0, 3), 0.9), X) + bend + X[0] * X[1] * Fraction(1, 30)
    low = rng.uniform(-1, 1, 2)
    points = [[*map(arb, low + width * t)] for t in np.array([[0, 0], [1, 1], [0, 1], [1, 0], rng.random(2)])]
    with pytest.MonkeyPatch.context() as patch:
        for module in (tube, bundle):
            patch.setattr(module, "MOST_GENERATORS", most)
        patch.setattr(ctx, "prec", 400)
        for least, greatest in hulls(step, low, low + width, 40):
            points = [arb_oracle.evaluate(step, {X: point}) for point in points]
            assert all(least[k] <= point[k] <= greatest[k] for point in points for k in range(2))
    assert (greatest - least < 20 * width + 1e-9).all()


@both
@pytest.mark.parametrize(("steps", "excess"), [(300, 1.001), (900, 1.2)])
def test_errors_that_turn_are_not_boxed_at_every_step(hulls, steps, excess):
    matrix = rotation(0.7, 0.995)
    *_, (low, high) = hulls(
        graph.matmul(matrix, X) + 1e-3 * graph.free("push", 2), np.zeros(2), np.zeros(2), steps
    )
    exact = 1e-3 * sum(np.abs(np.linalg.matrix_power(matrix, k)).sum(axis=1) for k in range(steps))
    assert (exact <= high).all()
    assert (high <= excess * exact).all()
    assert (low <= -exact).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_tree_of_cells_is_stored_and_searched_like_a_grid(seed):
    from certkit.checker.ranked_cells import RankedCells
    from certkit.claims.cells import Cells

    rng, tree = np.random.default_rng(seed), CellTree(np.array([[0.0, 64.0]] * 2))
    for _ in range(6):
        chosen = tree.cells[rng.random(len(tree.cells)) < 0.9]
        tree.split(chosen, rng.integers(2, size=len(chosen)))
    tree.ranks[tree.cells] = rng.choice([1, 2, 3, UNPROVED], len(tree.cells), p=[0.6, 0.2, 0.1, 0.1])
    grid = np.zeros((64, 64), np.int64)
    for cell in tree.cells:
        grid[tuple(map(slice, tree.low[cell].astype(int), tree.high[cell].astype(int), strict=True))] = (
            tree.ranks[cell]
        )
    low = rng.integers(-2, 64, (500, 2))
    high, ranks = low + rng.integers(1, 14, (500, 2)), rng.integers(1, 5, 500)
    expected = [
        bool(a.min() >= 0 and b.max() <= 64 and (grid[tuple(map(slice, a, b, strict=True))] < rank).all())
        for a, b, rank in zip(low, high, ranks, strict=True)
    ]
    cuts, stored = tree.preorder()
    cells = Cells(
        ((0.0, 64.0),) * 2, cuts.tobytes(), np.where(stored == UNPROVED, 0, stored).astype("<u4").tobytes()
    )
    find_covered(cells.tree.index, 1.0 * low, 1.0 * high, ranks, covered := np.empty(500, bool))
    assert 50 < sum(expected) < 450
    assert covered.tolist() == RankedCells(cells).hold(1.0 * low.T, 1.0 * high.T, ranks).tolist() == expected
