"""The declared equilibrium, with any entries that `solve` names found by Newton's method."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.system.newton import find_roots
from certkit.system.tables import EquilibriumTable
from certkit.system.terms import Terms, by_position, located, position

MAX_SOLVE_TERMS = 30_000


def declared_equilibrium(table: EquilibriumTable, terms: Terms, residuals: Sequence[Node]) -> Array:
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

    def on_rows(output: Node) -> Callable[[Array], Array]:
        return lambda points: graph.evaluate([output], {joint: points})[0]

    (root,), (found,) = find_roots(on_rows(function), on_rows(derivative), point[None], widths, unknown)
    if found:
        return root
    if not np.isfinite(np.append(on_rows(function)(root), on_rows(derivative)(root))).all():
        raise InputError("`solve` met a point where the dynamics are undefined; give better guesses")
    raise InputError("`solve` found no equilibrium; give better guesses, or solve for more of the values")
