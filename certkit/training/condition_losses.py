"""The conditions of the proof as losses, on the samples where they come closest to failing."""

from collections.abc import Callable, Mapping
from functools import partial, reduce

import numpy as np

from certkit import graph
from certkit.certificate.network import Weights
from certkit.graph import Array, Node
from certkit.graph.compiled.function import Function
from certkit.query import MOST_STATES_FOR_BOXES
from certkit.system.loop import ClosedLoop
from certkit.training.climbing import Climber
from certkit.training.least_squares import Batch, Residual
from certkit.training.samplers import BoxSampler, Samples

LEVEL = 0.9  # The level that training aims to have proved.

_SLACK = 0.01  # The conditions are trained this far above it.
_POINTS, _FACE_POINTS, _SEARCHED_A_POINT = 5000, 1000, 4
_HARD_POINTS, _HARD_FACE_POINTS = 2500, (100, 3600)  # The latter times the square of the states, and at most.
_LEAST_SHARE = 0.15  # A row with less than this share of its margin counts as failing.
_INWARD_MARGIN = 0.02  # The sine of the angle at which the flow should enter the box.
_OUTWARD_SLOPE = 3.0  # Keeps a slope from which a controller can learn, where the flow points well outward.
# A violation caps the level however thin it is, so its penalty must come to outweigh means over the box.
_PENALTY_GROWTH, _PENALTY_DECAY, _MOST_PENALTY, _COUNTEREXAMPLE_PENALTY = 2.0, 0.85, 3000.0, 30.0
_ON_A_FACE, _NEAR_A_FACE = 1e-9, 0.1  # Of the box: where a counter-example may be one of leaving it.
_FRESH_CLIMBERS = 1500
_RECALLED, _COPIES = 50, 4  # The newest counter-examples, each with this many uncertain values.


class ConditionLosses:
    """`scaled_change` is V's change in a unit that suits the whole region.

    It should be below `-margin` up to `LEVEL`. Above that it may be larger by `tolerance_slope` times V's
    excess.
    """

    def __init__(
        self,
        loop: ClosedLoop,
        value: Node,
        weights: Weights,
        sampler: BoxSampler,
        scaled_change: Node,
        margin: float,
        tolerance_slope: float,
    ) -> None:
        self._loop, self._weights, self._sampler, domain = loop, weights, sampler, loop.domain
        self._normal, headings = graph.variable("normal", loop.n), loop.time.headings(loop.parts)
        self._share = graph.variable("share", 1)  # Of a condition's margin: how much is asked of this row.
        above = value - (LEVEL + _SLACK)
        decrease = scaled_change + margin * self._share - tolerance_slope * graph.relu(above)
        reached = [
            graph.dot(self._normal, (place - domain.middle) * (1 / domain.half_widths))
            for place in (loop.x + loop.drift, *headings)
        ]
        outward = (reduce(graph.maximum, reached) - 1) / loop.speed
        leaves = graph.clip(2 + 2 / _INWARD_MARGIN * outward, 0, 2)
        leaves += _OUTWARD_SLOPE * graph.tanh(_OUTWARD_SLOPE * graph.relu(outward))
        if loop.seams:  # The region must stay clear of those, whichever way the loop moves.
            leaves += 2 * graph.total(graph.take(self._normal, loop.seams) ** 2)
        losses, self._frozen = [decrease, leaves * (_SLACK * self._share - above)], None
        climbs = loop.n > MOST_STATES_FOR_BOXES
        if weights.keys().isdisjoint(graph.topological([loop.evolution])) and not climbs:
            # A frozen loop is evaluated once a point, not at every step: its policy may be large.
            motions = [loop.evolution, *headings]
            self._frozen = Function(loop.variables, motions)
            self._motions = [graph.variable(f"motion {k}", loop.n) for k in range(len(motions))]
            losses = graph.substitute(losses, dict(zip(motions, self._motions, strict=True)))
        face_points = min(_HARD_FACE_POINTS[0] * loop.n**2, _HARD_FACE_POINTS[1])
        self._decrease = _HardExamples(Residual("decrease", losses[0], weights), sampler, _HARD_POINTS)
        self._boundary = _HardExamples(Residual("boundary", losses[1], weights), sampler, face_points)
        if climbs:
            rows = partial(self._rows, shares=_LEAST_SHARE)
            self._decrease.climber = Climber(decrease, weights, sampler, rows)
            # The boundary's loss is flat where the flow points inwards, and so leads nowhere.
            leaving = graph.minimum(outward + _INWARD_MARGIN, -above)
            self._boundary.climber = Climber(leaving, weights, sampler, rows)

    def batches(self, strictness: float, rng: np.random.Generator) -> list[Batch]:
        """Searches for hard examples, and gives them with fresh samples."""
        return [
            self._batch(self._decrease, self._sampler.spread, _POINTS, strictness, rng),
            self._batch(self._boundary, self._sampler.faces, _FACE_POINTS, strictness, rng),
        ]

    @property
    def failing(self) -> int:
        """How many hard examples failed in the last search."""
        return self._decrease.failing + self._boundary.failing

    def recall(self, counterexamples: Array, rng: np.random.Generator) -> None:
        domain = self._loop.domain
        samples = self._sampler.samples(np.repeat(counterexamples[-_RECALLED:], _COPIES, axis=0), rng)
        self._decrease.add(samples)
        near = max(_ON_A_FACE, _NEAR_A_FACE * self._loop.time.exit_depth)
        rows, axes, sides = np.nonzero(
            np.abs(samples.states[..., None] - domain.limits) < near * domain.widths[:, None]
        )
        self._boundary.add(
            samples.take(rows)._replace(normals=np.eye(domain.n)[axes] * (2 * sides - 1)[:, None])
        )

    def state(self) -> dict[str, Array]:
        return self._decrease.state() | self._boundary.state()

    def restore(self, state: Mapping[str, Array]) -> None:
        self._decrease.restore(state)
        self._boundary.restore(state)

    def _batch(
        self,
        hard: _HardExamples,
        draw: Callable[[int, np.random.Generator], Samples],
        count: int,
        strictness: float,
        rng: np.random.Generator,
    ) -> Batch:
        searched = draw(_SEARCHED_A_POINT * count, rng)
        hard.renew(
            lambda samples: hard.residual(self._weights, self._rows(samples, _LEAST_SHARE)), searched, rng
        )
        samples = hard.samples.joined(draw(count, rng))
        penalties = np.append(hard.penalties, np.ones(len(samples.states) - len(hard.penalties)))
        # Where a condition is hard to meet at all, its full margin may be out of reach.
        shares = np.maximum(penalties**-0.5, 2 * _LEAST_SHARE)
        return Batch(hard.residual, self._rows(samples, shares), strictness * penalties / _POINTS)

    def _rows(self, samples: Samples, shares: Array | float) -> dict[Node, Array]:
        domain, (states, uncertain, normals) = self._loop.domain, samples
        rows = {
            domain.x: states,
            domain.w: uncertain,
            self._normal: normals,
            self._share: np.full(len(states), shares),
        }
        if self._frozen:
            found = np.hsplit(self._frozen(samples.points), len(self._motions))
            rows |= dict(zip(self._motions, found, strict=True))
        return rows


class _HardExamples:
    """The samples that come closest to failing a condition. Their penalties grow while they fail."""

    def __init__(self, residual: Residual, sampler: BoxSampler, capacity: int) -> None:
        self.residual, self._sampler, self._capacity = residual, sampler, capacity
        self.samples = sampler.samples(np.empty((0, sampler.domain.n)), np.random.default_rng(0))
        self.penalties, self.failing = np.empty(0), 0
        self.climber: Climber | None = None

    def add(self, samples: Samples) -> None:
        self.samples = self.samples.joined(samples)
        self.penalties = np.append(self.penalties, np.full(len(samples.states), _COUNTEREXAMPLE_PENALTY))

    def renew(self, score: Callable[[Samples], Array], fresh: Samples, rng: np.random.Generator) -> None:
        """Keeps the worst of the old rows, their neighbours and `fresh` ones, and at most one in a cell.

        `score` is positive where the condition fails. Rows that failed lately get more neighbours.
        """
        if self.climber:
            self.samples = self.climber.climb(self.samples, rng)
            fresh = self.climber.climb(self.climber.highest(fresh, _FRESH_CLIMBERS), rng)
        parents = np.repeat(np.arange(len(self.penalties)), np.where(self.penalties > 1.5, 8, 2))
        samples = self.samples.joined(self._sampler.neighbours(self.samples.take(parents), rng), fresh)
        penalties = np.concatenate([self.penalties, self.penalties[parents], np.ones(len(fresh.states))])
        usable = self._sampler.usable(samples)
        samples, penalties = samples.take(usable), penalties[usable]
        scores = np.nan_to_num(score(samples), nan=-np.inf)
        order = np.argsort(-scores)
        _, first = np.unique(self._sampler.cells(samples)[order], return_index=True)
        chosen = order[np.sort(first)[: self._capacity]]
        self.samples, self.failing = samples.take(chosen), int((scores[chosen] > 0).sum())
        factors = np.where(scores[chosen] > 0, _PENALTY_GROWTH, _PENALTY_DECAY)
        self.penalties = (penalties[chosen] * factors).clip(1, _MOST_PENALTY)

    def state(self) -> dict[str, Array]:
        parts = {**self.samples._asdict(), "penalties": self.penalties}
        return {f"{self.residual.name}.{name}": part for name, part in parts.items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        *parts, self.penalties = (state[key] for key in self.state())
        self.samples = Samples(*parts)
