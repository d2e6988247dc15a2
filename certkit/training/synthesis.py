"""The synthesis engine: trains a policy and a certificate until the proof's conditions hold with a margin."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from certkit import graph
from certkit.certificate import Certificate, Family
from certkit.certificate.network import Weights
from certkit.certificate.quadratic import Quadratic
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.evaluation.basin import Basin
from certkit.graph import Array, Node
from certkit.model import Model
from certkit.system.loop import ClosedLoop
from certkit.system.system import System
from certkit.training.condition_losses import ConditionLosses
from certkit.training.least_squares import Batch, LeastSquares
from certkit.training.local_set import LocalSet
from certkit.training.objectives import Growth, ZubovFit
from certkit.training.samplers import BasinSampler, BoxSampler
from certkit.training.torch_graph import one_thread
from certkit.training.trainer import Round
from certkit.training.tuning import Policy, Tuning, require_few_weights

_POLICY_FIT_STEPS, _FIT_STEPS, _STEPS_A_REPORT = 60, 30, 10
_POLICY_FIT_DECAY = 1e-5  # Keeps a policy smooth where what it imitates jumps.
_REPAIRS, _REPAIR_STEPS, _CLEAN_SEARCHES = 30, 2, 5
_BASIN_SCALE = 0.5  # Features are then within about 1 on the basin.


class Synthesis:
    """A Zubov function is fitted to trajectories, from the box or around the `basin`.

    Any other V is grown.
    """

    def __init__(
        self,
        system: System,
        policy: Policy,
        family: type[Family],
        local: LocalSet,
        tuning: Tuning,
        basin: Callable[[], Basin | None] | None = None,
    ) -> None:
        loop = ClosedLoop(system, policy.controller)
        around, scaled = basin() if basin and family.is_zubov else None, None
        if around:  # It may be thin and oblique.
            whitening = _BASIN_SCALE * np.linalg.inv(np.linalg.cholesky(around.covariance))
            scaled = graph.matmul(whitening, local.blend.offset)
        self.family = shape = family(local.coordinates(loop, scaled), tuning.hidden or family.default_hidden)
        self._loop = loop = LyapunovLoop(
            system, policy.controller, Certificate(shape.value)
        )  # V may not repeat.
        self._policy, self._tuning, self._passes = policy, tuning, 0
        require_few_weights(sum(node.size for node in (*shape.variables, *policy.variables)))
        self.weights = self._initial(np.random.default_rng(0))
        if isinstance(shape, Quadratic):
            self._objective: Growth | ZubovFit = Growth(loop, shape, self.weights, local)
        else:
            sampler = BasinSampler(loop, local, around) if around else BoxSampler(loop, local)
            self._objective = ZubovFit(loop, shape.value, self.weights, local, sampler)
        objective = self._objective
        margin, slope = tuning.margin or objective.margin, tuning.tolerance_slope or objective.tolerance_slope
        self._conditions = ConditionLosses(
            loop, shape.value, self.weights, objective.sampler, objective.scaled_change, margin, slope
        )
        self._is_restored = False

    @property
    def model(self) -> Model:
        controller = self._policy.controller and graph.substitute([self._policy.controller], self.weights)[0]
        return Model(self._loop.system, controller, self.family.certificate(self.weights))

    def train(self, round: Round) -> Model:
        objective, rng, steps = self._objective, round.rng, self._tuning.steps or self._objective.steps
        with one_thread():
            own = self._policy.batches(rng)
            if not (self._passes or self._is_restored):
                self.weights.update(self._initial(rng))
                self._fit(
                    own, dict.fromkeys(self._policy.variables, _POLICY_FIT_DECAY), _POLICY_FIT_STEPS, round
                )
            if not self._passes:
                self._fit(
                    objective.first_fit(rng),
                    dict.fromkeys(self.family.variables, objective.decay),
                    _FIT_STEPS,
                    round,
                )
            trained = dict.fromkeys([*self.family.variables, *self._policy.variables], objective.decay)
            for _ in range(self._tuning.passes):
                self._conditions.recall(round.counterexamples, rng)
                solver, stride = (
                    LeastSquares(self.weights, trained, rng),
                    min(objective.steps_a_search, steps),
                )
                searches = objective.batches(self._conditions, self._passes, math.ceil(steps / stride), rng)
                for search, batches in enumerate(searches):
                    round.report(search * stride, steps, solver.minimise([*batches, *own], stride))
                self._repair(round)
                self._passes += 1
        return self.model

    def state(self) -> dict[str, Array]:
        weights = {variable.data: value for variable, value in self.weights.items()}
        return (
            weights
            | self._conditions.state()
            | self._objective.sampler.state()
            | {"passes": np.array(self._passes)}
        )

    def restore(self, state: Mapping[str, Array]) -> None:
        """A checkpoint of format 1 has no passes.

        Its weights are kept, and a Zubov function is fitted again.
        """
        self.weights.update({variable: state[variable.data] for variable in self.weights})
        self._objective.sampler.restore(state)
        self._passes, self._is_restored = int(state.get("passes", 0)), True
        if self._passes:
            self._conditions.restore(state)

    def _initial(self, rng: np.random.Generator) -> Weights:
        return self._policy.initial(rng) | self.family.initial(rng)

    def _fit(self, batches: list[Batch], trained: Mapping[Node, float], steps: int, round: Round) -> None:
        if batches:
            solver = LeastSquares(self.weights, trained, round.rng)
            for step in range(0, steps, _STEPS_A_REPORT):
                round.report(step, steps, solver.minimise(batches, _STEPS_A_REPORT))

    def _repair(self, round: Round) -> None:
        """With only the conditions left to meet, steps are small and open no new gaps between the samples."""
        solver, clean = LeastSquares(self.weights, dict.fromkeys(self.family.variables, 0.0), round.rng), 0
        for attempt in range(_REPAIRS):
            batches = self._conditions.batches(1.0, round.rng)
            clean = 0 if self._conditions.failing else clean + 1
            if clean == _CLEAN_SEARCHES:
                return
            if not clean:
                round.report(attempt, _REPAIRS, solver.minimise(batches, _REPAIR_STEPS))
