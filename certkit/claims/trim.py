"""That the loop has an equilibrium near the centre for each value of its parameters, by Brouwer's theorem."""

from certkit import graph
from certkit.claims.proof import Matrix, Trim, Vector
from certkit.claims.target import ellipsoid_target
from certkit.graph import Node
from certkit.graph.polynomial import monomials
from certkit.query import Query
from certkit.system.domain import Domain
from certkit.system.loop import ClosedLoop

# As shares of the ellipsoid's radius. A state within the first of the centre is then nearer to an equilibrium
# within the second than the ellipsoid's edge is.
ARRIVAL, FARTHEST = 0.75, 0.125


def scaled_parameters(domain: Domain) -> Node:
    low, high = (graph.concat(getattr(axis, end) for axis in domain.uncertain) for end in ("low", "high"))
    return (2 * domain.w - low - high) / (high - low)


def _fitted(domain: Domain, trim: Trim) -> list[Node]:
    if not trim.exponents:
        return []
    return [graph.matmul(trim.coefficients, monomials(scaled_parameters(domain), trim.exponents))]


def shift_of(domain: Domain, trim: Trim | None) -> Node | None:
    """Of the centre. Without a trim, it is fixed."""
    parts = [*filter(None, [domain.shift]), *_fitted(domain, trim)] if trim else []
    return graph.sum_of(parts) if parts else None


def queries(loop: ClosedLoop, centre: Vector, metric: Matrix, trim: Trim, enclosure: Matrix) -> list[Query]:
    """On the edge of a small ellipsoid, `trim.inverse` times the loop's motion points outwards."""
    near = ellipsoid_target(loop, centre, metric, trim.distance, shift_of(loop.domain, trim))
    scaled = (loop.x - centre) / trim.distance
    step = graph.matmul(trim.inverse, loop.domain.with_first(near.moved, loop.rest)) / trim.distance
    return [
        near.unmoved_query("equilibrium", graph.dot(graph.matmul(metric, scaled), scaled - step) - 1),
        *near.within("enclosure", graph.sum_of([loop.x, *_fitted(loop.domain, trim)]), enclosure),
    ]
