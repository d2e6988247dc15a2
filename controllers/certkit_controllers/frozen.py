"""The trainer behind `certify`: it proposes certificates for a controller that stays as it is."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, PositiveInt, field_validator
from threadpoolctl import threadpool_limits

from certkit.certificate import FAMILIES, quadratic
from certkit.certificate.blend import Blend
from certkit.errors import InputError
from certkit.evaluation.basin import Basin, volume_beyond
from certkit.evaluation.settling import Settling, find_settling
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.model import Model
from certkit.query import MOST_STATES_FOR_BOXES
from certkit.store.graph_record import graph_to_json
from certkit.system.system import System
from certkit.training.ellipsoid_estimate import EllipsoidEstimator
from certkit.training.ellipsoid_growth import STAGES, EllipsoidGrowth
from certkit.training.local_set import LocalSet
from certkit.training.trainer import FamilyName, Report, Round, Settings, Trainer
from certkit.training.tuning import Policy, Tuning, require_few_weights

if TYPE_CHECKING:  # A first ellipsoid and a horizon need no torch, which is slow to load.
    from certkit.training.synthesis import Synthesis

_ENOUGH = 0.995  # Of the simulated volume. The simulation's own error is about as large as what is left.
_ZUBOV_TUNING = Tuning(steps=48, margin=0.15, tolerance_slope=10.0, passes=2)
_MOST_PROGRAMMED_STATES = 6  # Above this, linear programs are too slow to shape the first ellipsoid.
_MOST_TRAINED_STATES = 24  # Above this, samples say too little to improve on it.
_MOST_SIMULATED_STATES = 12  # And above this, too little of the basin's volume.
_ROUNDS_WITHOUT_A_BASIN = 4  # By default. Nothing then says what is enough, and each is long.
_FIRST_SIZE = 1e-3  # Of the ellipsoid that those start from, as a share of the box.
_LOCAL_SHARE, _MOST_LOCAL_SHARE = 0.1, 0.7  # The local set's level, as a share of the largest ellipsoid's.
_BALL_FLOOR = 0.24  # Trajectories count as arrived at four times the floor, which is just inside the ball.


class CertifySettings(Settings):
    rounds: int = Field(default=12, ge=1, description="most rounds of training and proof")
    min_gain: float = Field(default=0.02, ge=0, description="relative growth in volume that is a gain")
    certificate: FamilyName | None = Field(
        default=None, description="by default a quadratic, and then a network"
    )
    hidden: list[PositiveInt] | None = Field(
        default=None, min_length=1, description="widths of V's tanh layers"
    )
    steps: int | None = Field(default=None, ge=1, description="optimiser steps in each pass of a round")
    margin: float | None = Field(
        default=None, gt=0, description="how steeply V must fall; more is quicker to prove"
    )

    @field_validator("hidden")
    @classmethod
    def _fits_the_optimiser(cls, hidden: list[int] | None) -> list[int] | None:
        require_few_weights(sum(a * b for a, b in itertools.pairwise([1, *(hidden or ()), 1])))
        return hidden


class FrozenPolicy(Trainer):
    """With `ball`, its semi-axes, the loop need only reach that ball and may have no stable equilibrium."""

    settings_type = CertifySettings
    settings: CertifySettings

    def __init__(
        self,
        system: System,
        settings: CertifySettings,
        settling: Settling | None = None,
        ball: Array | None = None,
    ) -> None:
        super().__init__(system, settings)
        self.settling = settling or find_settling(Model.of_formulas(system).loop)
        self._ball = self.settling.chatter if ball is None else np.diag(ball**-2)
        if not (self.settling.stable or self._ball is not None):
            raise InputError(f"{self.settling.notice}; try `certkit certify --eps`")
        self._loop, self._matrix = self.settling.loop, np.empty(0)
        self._report: Report = lambda *_: None
        network = "warped" if self._loop.n > 2 else "blended" if self._ball is None else "zubov"
        tuned = settings.hidden or settings.steps or settings.margin
        is_plain = self.settling.is_too_stiff and not tuned
        # With many states, a quadratic is far cheaper to prove.
        is_plain |= self._loop.n > MOST_STATES_FOR_BOXES and not settings.hidden
        self._kind = settings.certificate or ("quadratic" if is_plain else network)

    @classmethod
    def unread(cls, system: System, settings: CertifySettings) -> set[str]:
        if settings.certificate != "quadratic":
            return set()
        return {"hidden", *["steps", "margin"] * (len(system.states) <= _MOST_PROGRAMMED_STATES)}

    def describe(self) -> str:
        return "V is learnt for the policy, which is unchanged"

    def propose(self, round: Round) -> Model | None:
        self._report, programmed = round.report, self._loop.n <= _MOST_PROGRAMMED_STATES
        proved = max((record.volume for record in round.history if record.status == "proved"), default=0)
        if round.history and round.history[-1].status == "refuted":  # By a trajectory, which no V can mend.
            return None
        if round.history and self._loop.n > _MOST_TRAINED_STATES:
            return None
        is_late = (
            len(round.history) >= _ROUNDS_WITHOUT_A_BASIN and "rounds" not in self.settings.model_fields_set
        )
        if proved and is_late and self._loop.n > _MOST_SIMULATED_STATES:
            return None
        with threadpool_limits(1):
            if proved and self.basin and proved >= _ENOUGH * (self.basin.volume + self.basin.undecided) > 0:
                return None
            chatter = self.settling.chatter if self.settings.certificate is None else None
            if chatter is not None and (round.number == 1 or self._loop.n > 2):
                from certkit.training.chatter_set import fit_chatter_set
                from certkit.training.torch_graph import one_thread

                # With more states, a network finds no more than this does.
                with one_thread():
                    slab = None if proved else fit_chatter_set(self._loop, chatter, round.rng, round.report)
                return Model(self.system, self._loop.controller, slab) if slab else None
            opening = round.number == 1 and self.settings.certificate in (None, "quadratic")
            if not (opening or (self._kind == "quadratic" and programmed)):
                return self._engine.train(round)
            self._matrix = self._matrix if self._matrix.size else self._local.largest
            if programmed:
                self._matrix = self._grow(self._growth, self._matrix, round.counterexamples[-50:], round.rng)
        return Model(
            self.system,
            self._loop.controller,
            quadratic(self._loop.x, self._matrix, self.system.following(self._local.blend.centre)),
        )

    def resumed(self, model: Model) -> Model:
        return Model(self.system, self._loop.controller, model.certificate)

    def state(self) -> dict[str, Array]:
        learnt = self._engine.state() if "_engine" in vars(self) else {}
        return {"policy": self._fingerprint(), "digest": self._digest(), "quadratic": self._matrix, **learnt}

    def restore(self, state: Mapping[str, Array]) -> None:
        alike = np.allclose(state["policy"], self._fingerprint(), rtol=1e-9, atol=0, equal_nan=True)
        if not (alike and np.array_equal(state.get("digest", self._digest()), self._digest())):
            raise InputError("that run certifies another policy; resume it as it was started")
        self._matrix = state.get("quadratic", self._matrix)
        with threadpool_limits(1):
            # A checkpoint of format 1 may hold another family than is now the default.
            if state.keys() - {"policy", "digest", "quadratic"} and all(
                each.data in state for each in self._engine.weights
            ):
                self._engine.restore(state)

    @cached_property
    def basin(self) -> Basin | None:
        is_unsure = self.settling.is_too_stiff or self._loop.system.shown > _MOST_SIMULATED_STATES
        return None if is_unsure else self._local.basin(self._loop)

    @property
    def whole_basin(self) -> Basin | None:
        loop, local = self._loop, self._local
        beyond = self.basin and volume_beyond(loop, local.home, local.fastest_rate, local.rollout_steps(loop))
        return self.basin and replace(self.basin, beyond=beyond or 0.0)

    @cached_property
    def _engine(self) -> Synthesis:
        from certkit.training.synthesis import Synthesis

        family, settings = FAMILIES[self._kind], self.settings
        tuning = _ZUBOV_TUNING if family.is_zubov else Tuning()
        tuning = replace(
            tuning,
            hidden=settings.hidden,
            steps=settings.steps or tuning.steps,
            margin=settings.margin or tuning.margin,
        )
        return Synthesis(
            self.system, Policy(self._loop.controller), family, self._local, tuning, lambda: self.basin
        )

    @cached_property
    def _local(self) -> LocalSet:
        loop, rest, rng = self._loop, self.settling.stable, np.random.default_rng(0)
        if rest is None:
            assert self._ball is not None
            blend = Blend(
                loop.x, self.system.equilibrium_state, self._ball, 1.0, 0.5, None, self.system.domain.periods
            )
            return LocalSet(blend, _BALL_FLOOR, blend.matrix / 2, 0.0, self.settling.fastest_rate)
        scale = 1 / loop.domain.half_widths
        matrix = loop.time.lyapunov_matrix(rest.jacobian, np.diag(scale))
        matrix /= _FIRST_SIZE**2 * np.linalg.eigvalsh(matrix / np.outer(scale, scale))[0]
        drifts, largest = EllipsoidEstimator(loop, {}, rest.state, rng).drifts, None
        if loop.n <= _MOST_PROGRAMMED_STATES:
            growth = EllipsoidGrowth(loop, rest.state, rest.slowest_rate, nominal=drifts)
            largest = self._grow(growth, matrix, np.empty((0, loop.n)), rng)
            matrix = growth.centred(largest / _LOCAL_SHARE, rng)
        local = LocalSet.choose(loop, rest, matrix, _MOST_LOCAL_SHARE, np.inf if largest is None else 1.0)
        # Where samples find no level at all, training may still find a V.
        blend = Blend(loop.x, rest.state, matrix, 1.0, 0.5, loop.domain.shift, self.system.domain.periods)
        local = local or LocalSet(blend, _BALL_FLOOR * drifts, matrix, rest.slowest_rate, rest.fastest_rate)
        return replace(
            local,
            largest=local.largest / 0.8 if drifts or largest is None else largest,
            fastest_rate=self.settling.fastest_rate,
        )

    @cached_property
    def _growth(self) -> EllipsoidGrowth:
        local = self._local
        exempt = (
            local.blend.matrix / (0.9 if self._ball is not None else 2 * local.floor) if local.floor else None
        )
        return EllipsoidGrowth(self._loop, local.blend.centre, local.slowest_rate, exempt=exempt)

    def _grow(
        self, growth: EllipsoidGrowth, matrix: Array, suspects: Array, rng: np.random.Generator
    ) -> Array:
        return growth.grow(matrix, suspects, rng, lambda stage: self._report(stage, STAGES, {}))

    def _fingerprint(self) -> Array:
        states = self._loop.domain.sample(64, np.random.default_rng(0))
        return Function([self._loop.x], [self.system.nominal(self._loop.controller or self._loop.x)])(states)

    def _digest(self) -> Array:
        """Unlike the fingerprint, which is all that a checkpoint of format 1 has, it tells any two apart."""
        (policy,) = self.system.domain.of_model_input([self._loop.controller or self._loop.x])[1]
        return np.array(list(hashlib.sha256(json.dumps(graph_to_json(policy)).encode()).digest()), float)
