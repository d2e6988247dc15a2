"""Multipliers that bound a quadratic on a cube, under quadratic constraints: an interior-point method.

With e[0] = 1 and every other entry in [-1, 1], a constraint is a sum of terms (left @ e) (right @ e). The
dual problem asks for Z = diag(d) - goal - sum(multiplier * constraint) >= 0 with the least sum(d). Every
iterate is feasible for it, so the search ends as soon as that sum is negative.
"""

import importlib
import math
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from certkit.graph import Array
from certkit.graph.compiled.compiler import entry_point, kernel

Indices = NDArray[np.int64]

_MOST_STEPS = 60
_NOISE = 1e-3  # A constraint whose rounding error is a larger share of it is left out.
_UNDERFLOW = 1e-100  # It stands for a zero, and the square of its weight would overflow.
_CAUTION = 1.5  # Times each rounding error is allowed for.
_UNUSED = 1e-11  # So is an entry of e that no term reads with a larger share.
_MARGIN = 1e-10  # The bound must be this far below zero, as a share of the goal's size.
_SETTLED = 0.3  # It gives up once a positive bound is known to within this share.
_REGULARISER = 1e-13
_BACKTRACK, _STEP_SHARE = 0.8, 0.95


class Guess(NamedTuple):
    """Z is about `factor` @ `factor`.T. `moments` stand for e @ e.T at the worst points that seem possible.

    `cube` has the multipliers of 1 - e[k]^2 >= 0.
    """

    multipliers: Array
    cube: Array
    factor: Array
    moments: Array


def one_blas_thread() -> AbstractContextManager[object]:
    """The matrices are too small for BLAS's own threads, which would also change the order of its sums."""
    return _libraries().limit(limits=1)


@cache
def _libraries() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # The kernels call its BLAS.
    return ThreadpoolController()


def guess_multipliers(left: Array, right: Array, owner: Indices, errors: Array, is_equation: Array) -> Guess:
    """The terms of owner 0 are the goal, and get the multiplier 1. `errors` bound each owner's rounding."""
    size = left.shape[1]
    guess = Guess(np.zeros(len(errors)), np.zeros(size), np.zeros((size, size)), np.zeros((size, size)))
    left, right, errors, is_equation = (
        np.array(each, float, order="C") for each in (left, right, errors, is_equation)
    )
    _guess(left, right, errors, is_equation, np.array(owner), *guess)
    return guess


@entry_point
def _guess(
    left: Array,
    right: Array,
    errors: Array,
    is_equation: Array,
    owner: Indices,
    multipliers: Array,
    cube: Array,
    factor: Array,
    moments: Array,
) -> None:
    sizes, columns = _sizes_and_columns(left, right, owner, errors)
    multipliers[0], n = 1.0, len(columns)
    if not sizes[0] > 0:
        return
    # The first n constraints are the cube's. They and the linear terms share the rows of the identity.
    rows, pairs = np.zeros((n + 2 * len(owner), n)), np.zeros((3, n + len(owner)), np.int64)
    weights, is_free = np.ones(n + len(owner)), np.zeros(n + len(errors))
    goal, number = np.zeros((n, n)), np.zeros(len(errors), np.int64)
    count = terms = used = n
    for k in range(n):
        rows[k, k], pairs[0, k], pairs[1, k], pairs[2, k] = 1.0, k, k, k
    is_free[0], doubts = 1.0, np.zeros(len(is_free))
    for t in range(len(owner)):
        size, varies = sizes[owner[t]], False
        if not size > 0:
            continue
        for k in range(n):
            rows[used, k], rows[used + 1, k] = left[t, columns[k]], right[t, columns[k]]
            varies |= k > 0 and rows[used + 1, k] != 0
        if owner[t] == 0:
            for i in range(n):
                for j in range(n):
                    goal[i, j] += (rows[used, i] * rows[used + 1, j] + rows[used, j] * rows[used + 1, i]) * (
                        0.5 / size
                    )
            continue
        if not number[owner[t]]:
            number[owner[t]], is_free[count] = count, is_equation[owner[t]]
            doubts[count], count = _CAUTION * errors[owner[t]] / size, count + 1
        pairs[0, terms], pairs[1, terms], pairs[2, terms] = used, (used + 1) * varies, number[owner[t]]
        weights[terms] = -(1.0 if varies else rows[used + 1, 0]) / size
        terms, used = terms + 1, used + 1 + varies
    goal[0, 0] += _CAUTION * errors[0] / sizes[0]
    y, x, lower = _solve(goal, rows[:used], pairs[:, :terms].copy(), weights[:terms], is_free[:count], doubts)
    for k in range(1, len(errors)):
        if number[k]:
            multipliers[k] = y[number[k]] * sizes[0] / sizes[k]
    for i in range(n):
        cube[columns[i]] = y[i] * sizes[0]
        for j in range(n):
            factor[columns[i], j] = lower[j, i] * math.sqrt(sizes[0])
            moments[columns[i], columns[j]] = x[i, j]


@kernel
def _sizes_and_columns(left: Array, right: Array, owner: Indices, errors: Array) -> tuple[Array, Indices]:
    """Each owner's size, or zero to leave it out; and the entries of e that matter."""
    sizes, reach = np.zeros(len(errors)), np.zeros(left.shape[1])
    norms = np.zeros((2, len(owner)))
    for t in range(len(owner)):
        for k in range(len(reach)):
            norms[0, t] += abs(left[t, k])
            norms[1, t] += abs(right[t, k])
        sizes[owner[t]] += norms[0, t] * norms[1, t]
    for k in range(len(sizes)):
        sizes[k] *= sizes[k] < math.inf and (k == 0 or max(errors[k], _UNDERFLOW) < _NOISE * sizes[k])
    for t in range(len(owner)):
        if sizes[owner[t]] > 0:
            for k in range(len(reach)):
                share = abs(left[t, k]) * norms[1, t] + abs(right[t, k]) * norms[0, t]
                reach[k] = max(reach[k], share / sizes[owner[t]])
    columns, n = np.zeros(len(reach), np.int64), 1
    for k in range(1, len(reach)):
        if reach[k] > _UNUSED:
            columns[n], n = k, n + 1
    return sizes, columns[:n]


@kernel
def _solve(
    goal: Array, rows: Array, pairs: Indices, weights: Array, is_free: Array, doubts: Array
) -> tuple[Array, ...]:
    """Mehrotra's predictor and corrector in the HKM direction. It gives y, X, and Z's upper factor."""
    n, m = len(goal), len(is_free)
    y, slack, wanted, x = np.zeros(m), np.zeros(m), np.zeros(m), np.zeros((n, n))
    for i in range(m):
        y[i], slack[i], wanted[i] = (
            (1 - is_free[i]) / m,
            1 - is_free[i],
            (i < n) + doubts[i] * (1 - is_free[i]),
        )
    z = _combine(rows, pairs, weights, y)
    _add(z, -1.0, goal)
    for i in range(n):
        shift = 1 / m
        for j in range(n):
            shift += abs(z[i, j])
        y[i], z[i, i], x[i, i], slack[i] = y[i] + shift, z[i, i] + shift, 0.5 + 0.5 * (i == 0), 0.5 * (i > 0)
    upper, trial, bounded = np.zeros((n, n)), np.zeros((n, n)), n + m - is_free.sum()
    _factor(z, 0.0, z, upper)
    for _ in range(_MOST_STEPS):
        bound, gap, values = y[:n].sum(), _inner(x, z), _apply(rows, pairs, weights, x, m)
        unmet = 0.0
        for i in range(m):
            bound, gap = bound + doubts[i] * abs(y[i]), gap + slack[i] * y[i]
            unmet += abs((wanted[i] - values[i] - slack[i]) * y[i])
        if bound < -_MARGIN or gap + unmet < max(_SETTLED * bound, _MARGIN):
            break
        inverse = _inverse(upper)
        schur = _schur_complement(rows, pairs, weights, x, inverse, m)
        for i in range(m):
            schur[i, i] = schur[i, i] * (1 + _REGULARISER) + (1e-30 if is_free[i] else slack[i] / y[i])
        try:
            lower: Any = np.linalg.cholesky(schur)
        except Exception:
            break
        target, pull, push = 0.0, np.zeros((n, n)), np.zeros(m)
        for _ in range(2):
            # Without its part in dZ, X + dX is `pull`, and likewise slack + ds is `push`.
            _add(pull, target, inverse)
            dy = _apply(rows, pairs, weights, pull, m)
            for i in range(m):
                push[i] = 0.0 if is_free[i] else (target + push[i]) / y[i]
                dy[i] += push[i] - wanted[i]
            _substitute(lower, dy)
            dz, dx, ds = _combine(rows, pairs, weights, dy), pull, push
            _add(dx, -1.0, _symmetric(x @ dz @ inverse))
            _add(dx, -1.0, x)
            for i in range(m):
                ds[i] -= 0.0 if is_free[i] else slack[i] * (1 + dy[i] / y[i])
            primal, dual = _step(x, dx, slack, ds, is_free, trial), _step(z, dz, y, dy, is_free, trial)
            if target:
                break
            ahead = _inner(x, z) + primal * _inner(dx, z) + dual * (_inner(x, dz) + primal * _inner(dx, dz))
            pull, push = _symmetric(dx @ dz @ inverse), np.zeros(m)
            _add(pull, -2.0, pull)
            for i in range(m):
                ahead += (slack[i] + primal * ds[i]) * (y[i] + dual * dy[i])
                push[i] = -ds[i] * dy[i]
            target = max(min(ahead / gap, 1.0) ** 2, 1e-3) * gap / bounded
        if not (primal > 0 and dual > 0 and _factor(z, dual, dz, trial)):
            break
        upper, trial = trial, upper
        _add(x, primal, dx)
        _add(z, dual, dz)
        for i in range(m):
            slack[i], y[i] = slack[i] + primal * ds[i], y[i] + dual * dy[i]
    return y, x, upper


@kernel
def _schur_complement(rows: Array, pairs: Indices, weights: Array, x: Array, inverse: Array, m: int) -> Array:
    """Its lower triangle."""
    p, q, schur = rows @ x @ rows.T, rows @ inverse @ rows.T, np.zeros((m, m))
    first, second, owner = pairs[0].view(np.uint64), pairs[1].view(np.uint64), pairs[2].view(np.uint64)
    for s in range(len(weights)):
        pa, pb, qa, qb, row = p[first[s]], p[second[s]], q[first[s]], q[second[s]], schur[owner[s]]
        for t in range(len(weights)):
            if owner[t] > owner[s]:
                break
            c, d = first[t], second[t]
            entry = (pa[c] * qb[d] + pa[d] * qb[c]) + (pb[c] * qa[d] + pb[d] * qa[c])
            row[owner[t]] += 0.25 * weights[s] * weights[t] * entry
    return schur


@kernel
def _apply(rows: Array, pairs: Indices, weights: Array, matrix: Array, m: int) -> Array:
    """Each constraint's inner product with the matrix."""
    images, values = rows @ matrix, np.zeros(m)
    for t in range(len(weights)):
        a, b, total = images[pairs[0, t]], rows[pairs[1, t]], 0.0
        for k in range(len(a)):
            total += a[k] * b[k]
        values[pairs[2, t]] += weights[t] * total
    return values


@kernel
def _combine(rows: Array, pairs: Indices, weights: Array, y: Array) -> Array:
    scaled = np.zeros(rows.shape)
    for t in range(len(weights)):
        a, b, weight = scaled[pairs[0, t]], rows[pairs[1, t]], weights[t] * y[pairs[2, t]]
        for k in range(len(a)):
            a[k] += weight * b[k]
    return _symmetric(rows.T @ scaled)


@kernel
def _step(matrix: Array, change: Array, vector: Array, move: Array, is_free: Array, room: Array) -> float:
    """A long step, up to 1, after which both are still well inside their cones."""
    step = 1 / _STEP_SHARE
    for i in range(len(vector)):
        if not is_free[i] and vector[i] + step * move[i] < 0:
            step = -vector[i] / move[i]
    while step > 1e-6 and not _factor(matrix, step, change, room):
        step *= _BACKTRACK
    return _STEP_SHARE * step if step > 1e-6 else 0.0


@kernel
def _factor(matrix: Array, step: float, change: Array, upper: Array) -> bool:
    """Cholesky's, of matrix + step * change. False if that is not positive definite."""
    n = len(matrix)
    for i in range(n):
        row = upper[i, i:]
        for j in range(n - i):
            row[j] = matrix[i, i + j] + step * change[i, i + j]
        for k in range(i):
            earlier = upper[k, i:]
            weight = earlier[0]
            for j in range(n - i):
                row[j] -= weight * earlier[j]
        if not row[0] > 0:
            return False
        scale = 1 / math.sqrt(row[0])
        for j in range(n - i):
            row[j] *= scale
    return True


@kernel
def _inverse(upper: Array) -> Array:
    """Of upper.T @ upper."""
    n = len(upper)
    result = np.zeros((n, n))
    for i in range(n - 1, -1, -1):
        row = result[i]
        row[i] = 1.0
        for k in range(i + 1, n):
            later, weight = result[k], upper[i, k]
            for j in range(n):
                row[j] -= weight * later[j]
        for j in range(n):
            row[j] /= upper[i, i]
    return result @ result.T


@kernel
def _substitute(lower: Array, vector: Array) -> None:
    """Solves lower @ lower.T, in place."""
    for i in range(len(vector)):
        total = vector[i]
        for k in range(i):
            total -= lower[i, k] * vector[k]
        vector[i] = total / lower[i, i]
    for i in range(len(vector) - 1, -1, -1):
        vector[i] = weight = vector[i] / lower[i, i]
        for k in range(i):
            vector[k] -= lower[i, k] * weight


@kernel
def _add(matrix: Array, weight: float, other: Array) -> None:
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            matrix[i, j] += weight * other[i, j]


@kernel
def _inner(a: Array, b: Array) -> float:
    return np.dot(a.ravel(), b.ravel())


@kernel
def _symmetric(matrix: Array) -> Array:
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = matrix[j, i] = 0.5 * (matrix[i, j] + matrix[j, i])
    return matrix
