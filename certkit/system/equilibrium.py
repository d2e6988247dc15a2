"""The declared equilibrium, with any entries that `solve` names found by Newton's method."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.system.tables import Equilibrium
from certkit.system.terms import Terms, by_position, located, position

MAX_SOLVE_TERMS = 30_000

_ITERATIONS = 50
_TOLERANCE = 1e-10
_STEP_LENGTHS = 0.5 ** np.arange(30)


def declared_equilibrium(table: Equilibrium, terms: Terms, residuals: Sequence[Node]) -> Array:
    """The states, then the inputs. `residuals` are the scalar graphs that vanish at an equilibrium."""
    axes = (*terms.states, *terms.inputs)
    names, what = [axis.name for axis in axes], "a state or an input"
    low, high = np.array([terms.ends(axis) for axis in axes]).T
    unknown = sorted({position(name, names, what) for name in table.solve})
    given = by_position(table.values, names, what)

    point = np.zeros(len(axes))
    point[unknown] = np.where((low < 0) & (high > 0), 0, (low + high) / 2)[unknown]
    for index, expression in given.items():
        with located(names[index]):
            point[index] = terms.number(expression)
    if unknown:
        with np.errstate(all="ignore"):
            point = _solve(residuals, point, unknown, high - low)

    # A model that brings its own controller has no use for the inputs' values, so those may be left out.
    for index in sorted({*range(len(residuals)), *given, *unknown}):
        if not low[index] <= point[index] <= high[index]:
            raise InputError(
                f"{names[index]} = {point[index]:g} is outside its range [{low[index]:g}, {high[index]:g}]; "
                f"give a {'guess' if index in unknown else 'value'} inside it, or widen the range"
            )
    return point


def _solve(residuals: Sequence[Node], point: Array, unknown: list[int], widths: Array) -> Array:
    terms = 0
    for residual in residuals:
        terms += len(graph.topological([residual]))
        if terms > MAX_SOLVE_TERMS:
            raise InputError(f"`solve` takes dynamics of up to {MAX_SOLVE_TERMS:,} terms; give the values")
    n, joint = len(residuals), graph.variable("point", len(point))
    parts = {graph.variable("x", n): joint[:n]}
    if len(point) > n:
        parts[graph.variable("u", len(point) - n)] = joint[n:]
    rows = graph.substitute(residuals, parts)
    function, derivative = graph.concat(rows), graph.concat(graph.jacobian(row, joint) for row in rows)

    for _ in range(_ITERATIONS):
        value, slopes = graph.evaluate([function, derivative], {joint: point})
        slopes = slopes.reshape(n, -1) * widths
        # Each equation is measured against how much it changes across the box.
        scale = np.abs(np.nan_to_num(slopes, posinf=0, neginf=0)).max(axis=1)
        scale[scale == 0] = 1
        error, matrix = value / scale, slopes[:, unknown] / scale[:, None]
        if not (np.isfinite(error).all() and np.isfinite(matrix).all()):
            raise InputError("`solve` met a point where the dynamics are undefined; give better guesses")
        trials = np.tile(point, (len(_STEP_LENGTHS), 1))
        trials[:, unknown] -= np.outer(_STEP_LENGTHS, np.linalg.lstsq(matrix, error)[0] * widths[unknown])
        errors = np.linalg.norm(graph.evaluate([function], {joint: trials})[0] / scale, axis=1)
        better = np.flatnonzero(errors < np.linalg.norm(error))
        if not better.size:
            break
        point = trials[better[0]]
    if not np.abs(error).max() <= _TOLERANCE:
        raise InputError("`solve` found no equilibrium; give better guesses, or solve for more of the values")
    return point
