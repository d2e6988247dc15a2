"""The declared equilibrium, with any entries that `solve` names found by Newton's method."""

from collections.abc import Callable, Sequence

import numpy as np

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.graph.polynomial import exponents_up_to, monomials
from certkit.system.domain import Domain, uniform
from certkit.system.expression import parse_expression
from certkit.system.newton import find_roots
from certkit.system.tables import EquilibriumTable
from certkit.system.terms import Terms, by_position, located, position

MAX_SOLVE_TERMS = 30_000
_DEGREE, _SAMPLES_A_TERM = 3, 6


def declared_equilibrium(
    table: EquilibriumTable, terms: Terms, residuals: Sequence[Node]
) -> tuple[Array, Node | None]:
    """The states, then the inputs; and their shift with the measured parameters, if they have one.

    `residuals` are the scalar graphs that vanish at an equilibrium, with the other parameters nominal.
    """
    axes, domain = (*terms.states, *terms.inputs), Domain(terms.states, terms.uncertain)
    names, what = [axis.name for axis in axes], "a state or an input"
    low, high = np.array([terms.ends(axis) for axis in axes]).T
    unknown = sorted({position(name, names, what) for name in table.solve})
    given = by_position(table.values, names, what)

    point = np.zeros(len(axes))
    point[unknown] = np.where((low < 0) & (high > 0), 0, (low + high) / 2)[unknown]
    for index, expression in given.items():
        with located(names[index]):
            point[index] = terms.number(expression)
    terms.note_nominal("[equilibrium]", given.values(), known=terms.measured)
    moves = {index: parse_expression(expression, terms.known) for index, expression in given.items()}
    shift = [
        moves[k] - point[k] if k in moves and not moves[k].is_constant else graph.constant(0.0)
        for k in range(len(axes))
    ]
    if unknown:
        solver = _Solver(residuals, terms, domain, unknown, high - low)
        nominal = domain.with_nominal(np.empty((1, 0)))
        (point,) = solver.solve(point[None], nominal)
        if domain.measured:
            for index, row in zip(
                unknown, solver.fit_shift(point, graph.concat(shift), nominal), strict=True
            ):
                shift[index] = row

    # A model that brings its own controller has no use for the inputs' values, so those may be left out.
    for index in sorted({*range(len(residuals)), *given, *unknown}):
        if not low[index] <= point[index] <= high[index]:
            raise InputError(
                f"{names[index]} = {point[index]:g} is outside its range [{low[index]:g}, {high[index]:g}]; "
                f"give a {'guess' if index in unknown else 'value'} inside it, or widen the range"
            )
    return point, None if all(entry.is_constant for entry in shift) else graph.concat(shift)


class _Solver:
    def __init__(
        self, residuals: Sequence[Node], terms: Terms, domain: Domain, unknown: list[int], widths: Array
    ) -> None:
        count = 0
        for residual in residuals:
            count += len(graph.topological([residual]))
            if count > MAX_SOLVE_TERMS:
                raise InputError(
                    f"`solve` takes dynamics of up to {MAX_SOLVE_TERMS:,} terms; give the values"
                )
        self._domain, self._unknown, self._widths, n = domain, unknown, widths, len(residuals)
        self._joint = joint = graph.variable("point", len(widths))
        parts = {
            terms.x: graph.take(
                joint, [*range(n), *(n + k % len(terms.inputs) for k in range(len(terms.pending)))]
            )
        }
        if terms.inputs:
            parts[graph.variable("u", len(terms.inputs))] = joint[n:]
        rows = graph.substitute(residuals, parts)
        self._graphs = graph.concat(rows), graph.concat(graph.jacobian(row, joint) for row in rows)

    def solve(self, starts: Array, values: Array) -> Array:
        return np.array([self._root(start, row) for start, row in zip(starts, values, strict=True)])

    def fit_shift(self, point: Array, given: Node, nominal: Array) -> list[Node]:
        """Of the solved entries: cubics through their solutions, which are zero at the nominal values."""
        domain, measured = self._domain, self._domain.measured
        exponents = exponents_up_to(len(measured), _DEGREE, 1)
        values = np.tile(nominal, (_SAMPLES_A_TERM * len(exponents), 1))
        values[:, measured] = uniform(
            domain.uncertain_ranges[measured], len(values), np.random.default_rng(0)
        )
        moved = self.solve(point + graph.evaluate([given], {domain.w: values})[0], values) - point
        scaled = (graph.concat(domain.w[k] for k in measured) - nominal[0, measured]) / np.ptp(
            domain.uncertain_ranges[measured], axis=1
        )
        terms = monomials(scaled, exponents.tolist())
        rows = np.linalg.lstsq(graph.evaluate([terms], {domain.w: values})[0], moved[:, self._unknown])[0].T
        still = np.abs(moved).max(axis=0) < 1e-12 * self._widths
        return [
            graph.constant(0.0) if still[k] else graph.matmul(row, terms)
            for k, row in zip(self._unknown, rows, strict=True)
        ]

    def _root(self, start: Array, values: Array) -> Array:
        def on_rows(output: Node) -> Callable[[Array], Array]:
            return lambda points: graph.evaluate([output], {self._joint: points, self._domain.w: values})[0]

        function, derivative = map(on_rows, self._graphs)
        (root,), (found,) = find_roots(function, derivative, start[None], self._widths, self._unknown)
        if found:
            return root
        if not np.isfinite(np.append(function(root), derivative(root))).all():
            raise InputError("`solve` met a point where the dynamics are undefined; give better guesses")
        raise InputError("`solve` found no equilibrium; give better guesses, or solve for more of the values")
