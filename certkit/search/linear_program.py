"""The one linear program that the searches need, solved in slices between which it can be stopped."""

import highspy
import numpy as np

from certkit.clock import check_time
from certkit.graph import Array

_ROWS_A_ROUND, _ROUNDS = 100, 12
_LEAST_MARGIN = 1e-9
# In entries of the matrix times iterations. Counting these, unlike seconds, gives the same answer every time.
_WORK_A_SLICE, _MOST_WORK = 30_000_000, 10_000_000_000
_DUAL, _PRIMAL = 1, 4


def widest_margin(rows: Array) -> Array | None:
    """Maximises t subject to rows @ c + t <= 0 and |c| <= 1, adding the worst rows a round at a time."""
    if not (len(rows) and np.isfinite(rows).all()):
        return None
    size = rows.shape[1]
    solver = highspy.Highs()
    # The number of threads stays as it is: HiGHS fails if that differs from an earlier program's.
    for option, value in (("output_flag", False), ("presolve", "off"), ("parallel", "off")):
        solver.setOptionValue(option, value)
    solver.addVars(size + 1, -np.ones(size + 1), np.ones(size + 1))
    solver.changeColCost(size, -1.0)
    count = max(_ROWS_A_ROUND, 2 * size)
    worst = np.arange(0, len(rows), max(1, len(rows) // count))
    for _ in range(_ROUNDS):
        block, zeros = np.hstack([rows[worst], np.ones((len(worst), 1))]), np.zeros(len(worst))
        starts, columns = np.arange(len(worst)) * (size + 1), np.tile(np.arange(size + 1), len(worst))
        solver.addRows(len(worst), zeros - np.inf, zeros, block.size, starts, columns, block.ravel())
        if not (_solve(solver, _DUAL) or _solve(solver, _PRIMAL)):
            return None
        *coefficients, margin = solver.getSolution().col_value
        changes = rows @ coefficients
        if margin < _LEAST_MARGIN or changes.max() <= -0.8 * margin:
            break
        worst = np.argsort(-changes)[:count]
    return np.array(coefficients) if changes.max() < -_LEAST_MARGIN else None


def _solve(solver: highspy.Highs, strategy: int) -> bool:
    """False where the simplex method stalls. The program always has a solution, so an error is raised."""
    entries = solver.getNumRow() * solver.getNumCol()
    iterations = max(5, _WORK_A_SLICE // entries)
    solver.setOptionValue("simplex_strategy", strategy)
    solver.setOptionValue("simplex_iteration_limit", iterations)
    for _ in range(1 + min(_MOST_WORK // entries, 50 * solver.getNumCol()) // iterations):
        check_time()
        solver.run()
        status = solver.getModelStatus()
        if status == highspy.HighsModelStatus.kNotset:
            raise RuntimeError("HiGHS did not start on a linear program")
        if status != highspy.HighsModelStatus.kIterationLimit:
            return status == highspy.HighsModelStatus.kOptimal
    return False
