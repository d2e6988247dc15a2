"""Proposes certificates for a controller that stays as it is."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt, field_validator

from certkit import graph
from certkit.certificate import quadratic
from certkit.certification.basin import Basin, BasinSource, simulate_basin
from certkit.certification.local import STAGES, LocalSet, around_ball, around_equilibrium
from certkit.certification.settling import Settling
from certkit.errors import InputError
from certkit.graph import Array, Node
from certkit.model import Model
from certkit.native.function import Function
from certkit.training import sampling
from certkit.training.blending import blended_zubov, zubov
from certkit.training.critic import CriticTrainer, features
from certkit.training.networks import Candidate, Network
from certkit.training.rollouts import Endings, Rollouts
from certkit.training.torch_graph import one_thread
from certkit.training.trainer import Report, Round, Settings, Trainer

Kind = Literal["quadratic", "zubov", "blended"]

_ENOUGH = 0.995  # Of the simulated volume. The simulation's own error is about as large as what is left.
_MARGIN, _RELIEF = 0.15, 10.0
_DECAY = 1e-6
_MOST_WEIGHTS = 12_000  # The optimiser factors a matrix with a row and a column for each.
_FIT_STEPS, _PASSES = 30, 2
_FIRST_STRICTNESS, _MOST_STRICTNESS = 0.2, 30.0


class CertifySettings(Settings):
    rounds: int = Field(default=12, ge=1, description="most rounds of training and proof")
    min_gain: float = Field(default=0.005, ge=0, description="relative growth in volume that is a gain")
    certificate: Kind | None = Field(default=None, description="by default a quadratic, and then a network")
    hidden: list[PositiveInt] = Field(default=[24, 24], min_length=1, description="widths of V's tanh layers")
    steps: int = Field(default=48, ge=1, description="optimiser steps in each of a round's two passes")

    @field_validator("hidden")
    @classmethod
    def _fits_in_memory(cls, hidden: list[int]) -> list[int]:
        if sum(a * b for a, b in itertools.pairwise([16, *hidden, 1])) > _MOST_WEIGHTS:
            raise ValueError(
                f"the optimiser takes about {_MOST_WEIGHTS:,} weights at most; use narrower layers"
            )
        return hidden


class FrozenPolicy(Trainer):
    """With `ball`, its semi-axes, the loop need only reach that ball and may have no stable equilibrium."""

    settings_type = CertifySettings
    settings: CertifySettings

    def __init__(
        self, controller: Node | None, settling: Settling, ball: Array | None, settings: CertifySettings
    ) -> None:
        super().__init__(settling.system, settings)
        self.controller, self.settling, self._ball = controller, settling, ball
        self._report: Report = lambda *_: None
        self._matrix: Array | None = None
        self.kind: Kind = settings.certificate or (
            "quadratic" if settling.is_too_stiff else "blended" if ball is None else "zubov"
        )
        self._opening_rounds = int(settings.certificate is None and self.kind != "quadratic")

    def propose(self, round: Round) -> Model | None:
        self._report = round.report
        try:
            with one_thread():
                if round.history and self._has_enough(round):
                    return None
                if self.kind == "quadratic" or round.number <= self._opening_rounds:
                    return self._quadratic(round)
                return self._network(round)
        finally:
            self._report = lambda *_: None

    def state(self) -> dict[str, Array]:
        state = {"policy": self._fingerprint()} | (
            self._critic.conditions.state() if "_critic" in vars(self) else {}
        )
        return state if self._matrix is None else state | {"quadratic": self._matrix}

    def restore(self, state: Mapping[str, Array]) -> None:
        if not np.allclose(state["policy"], self._fingerprint(), rtol=1e-9, atol=0, equal_nan=True):
            raise InputError("that run certifies another policy; resume it as it was started")
        self._matrix = state.get("quadratic")
        if "log_alpha" in state:
            with one_thread():
                self._critic.conditions.restore(state)

    @cached_property
    def local(self) -> LocalSet:
        if self._ball is not None:
            return around_ball(self.system, self.controller, self._ball)
        return around_equilibrium(self.settling, self.controller, self._report_stage)

    @cached_property
    def basin(self) -> Basin:
        system, local = self.system, self.local
        rollouts = Rollouts(
            system,
            self.controller,
            {},
            integrand=graph.constant(0.0),
            target=max(0.02, 4 * local.floor / local.blend.level) - local.blend.nu,
            bounds=system.box,
            fastest_rate=self.settling.fastest_rate,
        )

        def simulate(points: Array) -> Endings:
            self._report(0, 0, {})
            return rollouts({}, points, self.settling.steps)

        return simulate_basin(system, simulate, local.blend.centre, local.largest, np.random.default_rng(0))

    def _has_enough(self, round: Round) -> bool:
        proved = max((record.volume for record in round.history if record.status == "proved"), default=0)
        simulated = 0 if self.settling.is_too_stiff else self.basin.volume + self.basin.undecided
        return proved >= _ENOUGH * simulated > 0

    def _quadratic(self, round: Round) -> Model:
        local, suspects = self.local, round.counterexamples[-50:]
        start = local.largest if self._matrix is None else self._matrix
        self._matrix = local.search.grow(start, STAGES, suspects, round.rng, self._report_stage)
        return Model(self.system, self.controller, quadratic(self.system.x, self._matrix, local.blend.centre))

    def _network(self, round: Round) -> Model:
        critic, number, rng = self._critic, round.number - self._opening_rounds, round.rng
        trained = dict.fromkeys([*self._layers.variables, self._log_alpha], _DECAY)
        if number == 1:
            critic.candidate.weights.update(self._initial(rng))
            critic.fit(trained, _FIT_STEPS, rng, round.report)
        for done in range((number - 1) * _PASSES, number * _PASSES):
            strictness = min(_FIRST_STRICTNESS * 2.0 ** min(done, 20), _MOST_STRICTNESS)
            critic.refine(trained, self.settings.steps, strictness, round.counterexamples, rng, round.report)
        return critic.candidate.model

    @cached_property
    def _signal(self) -> Node:
        """The usual features, with the state scaled by the basin, which may be thin and oblique."""
        x, blend = self.system.x, self.local.blend
        whitening = 0.5 * np.linalg.inv(np.linalg.cholesky(self.basin.covariance))
        return graph.concat(
            [graph.matmul(whitening, x - blend.centre), features(self.system, blend)[x.size :]]
        )

    @cached_property
    def _layers(self) -> Network:
        return Network("critic", [self._signal.size, *self.settings.hidden, 1])

    @property
    def _log_alpha(self) -> Node:
        return graph.variable("log_alpha", 1)

    @cached_property
    def _critic(self) -> CriticTrainer:
        blend, floor, learnt = self.local.blend, self.local.floor, self._layers(self._signal)
        alpha = graph.exp(self._log_alpha) * (1 / blend.level)
        certificate = zubov(learnt) if self.kind == "zubov" else blended_zubov(blend, alpha, learnt)
        candidate = Candidate(
            self.system, self.controller, certificate, self._initial(np.random.default_rng(0))
        )
        return CriticTrainer(
            candidate,
            blend,
            self.settling.fastest_rate,
            floor,
            source=BasinSource(self.system, blend, max(1e-3, 2 * floor / blend.level), self.basin),
            rollout_steps=self.settling.steps,
            margin=_MARGIN,
            relief=_RELIEF,
        )

    def _initial(self, rng: np.random.Generator) -> dict[Node, Array]:
        gains = [3.0, *[2.0] * (len(self.settings.hidden) - 1), 0.3]
        return self._layers.initial(rng, gains) | {self._log_alpha: np.array([-2.0])}

    def _report_stage(self, stage: int) -> None:
        self._report(stage, STAGES, {})

    def _fingerprint(self) -> Array:
        states = sampling.in_box(self.system.box, 64, np.random.default_rng(0))
        return Function([self.system.x], [self.controller or self.system.x])(states)
