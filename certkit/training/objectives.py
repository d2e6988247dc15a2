"""What training asks of V beyond the conditions of the proof: that its region be large."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from certkit import graph
from certkit.certificate.network import Weights
from certkit.certificate.quadratic import Quadratic
from certkit.graph import Array, Node
from certkit.search.rollouts import Rollouts
from certkit.system.loop import ClosedLoop
from certkit.training.condition_losses import LEVEL, ConditionLosses
from certkit.training.least_squares import Batch, Residual
from certkit.training.local_set import LocalSet
from certkit.training.samplers import BoxSampler, RegionSampler, Samples


class Objective(ABC):
    """`scaled_change`, `margin` and `tolerance_slope` are for `ConditionLosses`.

    `decay` prices the weights.
    """

    steps: ClassVar[int]  # Of the optimiser in one pass, by default.
    steps_a_search: ClassVar[int]  # Between two searches for hard examples.
    decay: ClassVar[float]
    tolerance_slope: ClassVar[float]
    margin: float
    sampler: BoxSampler
    scaled_change: Node

    def first_fit(self, rng: np.random.Generator) -> list[Batch]:
        """Losses that give V its rough shape before the conditions count."""
        return []

    @abstractmethod
    def batches(
        self, conditions: ConditionLosses, passes: int, searches: int, rng: np.random.Generator
    ) -> Iterator[list[Batch]]:
        """All the losses on V for each search of a pass, after this many earlier passes."""


class ZubovFit(Objective):
    """Fits V to the Zubov function of the trajectories' lengths, and takes in all that converge if it can.

    `margin` is V's fall over the length of a long trajectory.
    """

    steps, steps_a_search, decay, tolerance_slope, margin = 60, 6, 1e-6, 15.0, 0.1

    _ROLLOUTS, _MOST_WORK = 6000, 36_000_000  # Stiff loops get fewer rollouts, down to a quarter.
    _LONG = 0.9  # The quantile of lengths that is a long trajectory.
    _TOP, _STEEPNESS = LEVEL - 0.1, 1.3  # V is fitted to top * tanh(steepness * length / long).
    _INSIDE_STEEPNESS = 5.0  # Of the loss on states that converge but lie above the top.
    _SHAPE_WEIGHT, _ESCAPE_WEIGHT = 0.3, 8.0  # Beside the weight 1 of that loss.
    _FIRST_STRICTNESS, _MOST_STRICTNESS = 0.2, 30.0  # The conditions' weight, which doubles with each pass.

    def __init__(
        self, loop: ClosedLoop, value: Node, weights: Weights, local: LocalSet, sampler: BoxSampler
    ) -> None:
        self._loop, self._weights, self.sampler, self._steps = (
            loop,
            weights,
            sampler,
            local.rollout_steps(loop),
        )
        self._count = int(np.clip(self._MOST_WORK // self._steps, self._ROLLOUTS // 4, self._ROLLOUTS))
        self._length, self._goal = graph.variable("critic.length", 1), graph.variable("goal", 1)
        weights[self._length] = np.ones(1)
        # Distance counts in full outside the local set and less and less inside, as a quadratic's slope does.
        speed = loop.speed * graph.sqrt(local.blend.nu / (1 + local.blend.nu) + 1e-12)
        self._rollouts = Rollouts(
            loop, weights, integrand=speed, target=local.home, fastest_rate=local.fastest_rate
        )
        # Along the trajectory and not in time, so that fast and slow parts of the box weigh alike.
        self.scaled_change = loop.change(value) * self._length / speed
        self._shape = Residual("shape", value - self._goal, weights, one_sided=False)
        self._inside = Residual("region", graph.tanh((value - self._TOP) * self._INSIDE_STEEPNESS), weights)
        self._outside = Residual("escape", 1 - value, weights)

    def first_fit(self, rng: np.random.Generator) -> list[Batch]:
        home, lengths, away = self._simulate(rng)
        if lengths.size:
            self._weights[self._length] = np.quantile(lengths, [self._LONG])
        return [
            self._shape_batch(home, lengths, 1.0),
            Batch(self._outside, self._rows(away), 1 / self._count),
        ]

    def batches(
        self, conditions: ConditionLosses, passes: int, searches: int, rng: np.random.Generator
    ) -> Iterator[list[Batch]]:
        home, lengths, away = self._simulate(rng)
        goals = [
            self._shape_batch(home.take(slice(None, None, 3)), lengths[::3], self._SHAPE_WEIGHT),
            Batch(self._inside, self._rows(home), 1 / self._count),
            Batch(self._outside, self._rows(away), self._ESCAPE_WEIGHT / self._count),
        ]
        strictness = min(self._FIRST_STRICTNESS * 2.0 ** min(passes, 20), self._MOST_STRICTNESS)
        for _ in range(searches):
            yield [*conditions.batches(strictness, rng), *goals]

    def _simulate(self, rng: np.random.Generator) -> tuple[Samples, Array, Samples]:
        """Samples that converge, the lengths of their trajectories, and those that do not."""
        samples = self.sampler.spread(self._count, rng)
        endings = self._rollouts(self._weights, samples.points, self._steps)
        return (
            samples.take(endings.arrived),
            endings.integral[endings.arrived],
            samples.take(~endings.arrived),
        )

    def _rows(self, samples: Samples) -> dict[Node, Array]:
        return {self._loop.x: samples.states, self._loop.domain.w: samples.uncertain}

    def _shape_batch(self, samples: Samples, lengths: Array, importance: float) -> Batch:
        goals = self._TOP * np.tanh(self._STEEPNESS * lengths / self._weights[self._length])
        return Batch(self._shape, self._rows(samples) | {self._goal: goals}, importance / self._count)


class Growth(Objective):
    """Pushes the region's edge outward from an ellipsoid, so that every sample is spent in or around it.

    `margin` is the sine of the angle at which the flow crosses V's levels, which keeps the proof short.
    """

    steps, steps_a_search, decay, tolerance_slope = 180, 3, 3e-7, 1.0
    sampler: RegionSampler

    # By the number of states, the last for all above: the more states, the fewer boxes a proof can afford.
    # A lifted proof, from seven states on, needs less again.
    _MARGINS = (0.003, 0.003, 0.01, 0.03, 0.1, 0.1, 0.02)
    _TOP = 1.25 * LEVEL  # Samples fill the set where V is below this.
    _EDGE_POINTS, _STRICTNESS = 2000, 3.0
    # How far steps between two searches would lower log V on the edge. Longer ones outrun the hard examples.
    _STRIDES = (0.015, 0.05)
    _FEW, _LONGER, _SHORTER = 500, 1.1, 0.85  # While fewer hard examples fail, the stride lengthens.
    _MOST_GROWTH = 4.0  # Of the volume in one pass, so that cheap proofs come before costly ones.
    _SETTLING = 0.25  # The share of a pass in which the stride falls to nothing.

    def __init__(self, loop: ClosedLoop, family: Quadratic, weights: Weights, local: LocalSet) -> None:
        self._goal, value = graph.variable("goal", 1), family.value
        self.sampler, self.margin = (
            RegionSampler(loop, local, value, weights, self._TOP),
            self._MARGINS[: loop.n][-1],
        )
        velocity = graph.substitute([family.whitened], {loop.x: loop.x + loop.drift})[0] - family.whitened
        # Motion that is slower than the slowest pole counts as less.
        squared_speed = (
            graph.total(graph.matmul(family.linear, velocity) ** 2) + local.slowest_rate**2 * value
        )
        self.scaled_change = loop.change(value) / graph.sqrt(4 * value * squared_speed + 1e-30)
        self._x, (of_walker,) = loop.domain.of_model_input([value])
        self._edge = Residual("region", graph.log(of_walker) - self._goal, weights, one_sided=False)

    def batches(
        self, conditions: ConditionLosses, passes: int, searches: int, rng: np.random.Generator
    ) -> Iterator[list[Batch]]:
        sampler, longest = self.sampler, self._STRIDES[0]
        enough = sampler.log_volume + np.log(self._MOST_GROWTH)
        for search in range(searches):
            values = sampler.walk(rng)
            # Lowering V at even samples of the edge is the gradient of the region's volume.
            edge = np.argsort(np.abs(values - LEVEL))[: self._EDGE_POINTS]
            losses = conditions.batches(self._STRICTNESS, rng)
            longest = np.clip(
                longest * (self._LONGER if conditions.failing < self._FEW else self._SHORTER), *self._STRIDES
            )
            stride = longest * min(
                1.0, (1 - search / searches) / self._SETTLING, 2 * (enough - sampler.log_volume)
            )
            rows = {self._x: sampler.walkers[edge], self._goal: np.log(values[edge]) - stride}
            yield [*losses, Batch(self._edge, rows, 1 / self._EDGE_POINTS)]
        sampler.walk(rng)
