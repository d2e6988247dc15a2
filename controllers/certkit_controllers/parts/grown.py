"""The default LDP for plants with many states: both networks grow outward from the best LQR's ellipsoid."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from certkit import graph
from certkit.graph import Array
from certkit.model import Model
from certkit.system.system import System
from certkit.training.blending import Blend
from certkit.training.ellipsoid import RegulatorEstimator
from certkit.training.growth import Grower, WarpedQuadratic
from certkit.training.linear import Regulator, linearise
from certkit.training.networks import Candidate, Network
from certkit.training.sampling import half_widths
from certkit.training.trainer import Round
from certkit_controllers.parts.regulator_search import search_regulator
from certkit_controllers.parts.settings import LdpSettings

_STEPS, _ACTOR, _CRITIC = 180, [12], [16]
_RELIEF = 1.0
# By the number of states, the last for all above: the more states, the fewer boxes a proof can afford.
_MARGINS = (0.003, 0.003, 0.01, 0.03, 0.1)
_DECAY = 3e-7
_LOCAL_SHARE = 0.5  # The local set's level, as a share of the LQR's largest.


class GrownLdp:
    def __init__(self, system: System, settings: LdpSettings) -> None:
        self.system, self.settings, self._linearisation = system, settings, linearise(system)
        self._start: dict[str, Array] = {}

    def train(self, round: Round) -> Model:
        rng = round.rng
        if not self._start:
            generations = 3 * (len(self.system.states) + len(self.system.inputs))
            regulator = search_regulator(self._linearisation, generations, rng, round.report)
            band = RegulatorEstimator(self.system, rng).band(regulator.gain, regulator.matrix, climb=True)
            self._build(regulator, band.floor, band.level, rng)
            self._grower.source.start(regulator.matrix / band.level, rng)
        steps = self.settings.steps or _STEPS
        self._grower.grow(self._trained, steps, round.counterexamples, rng, round.report)
        return self.candidate.model

    def state(self) -> dict[str, Array]:
        return self._grower.state() | self._start

    def restore(self, state: Mapping[str, Array]) -> None:
        regulator = Regulator(self.system, state["gain"], state["matrix"])
        floor, level = state["band"].tolist()
        self._build(regulator, floor, level, np.random.default_rng(0))
        self._grower.restore(state)

    def _build(self, regulator: Regulator, floor: float, level: float, rng: np.random.Generator) -> None:
        system, settings, centre = self.system, self.settings, self.system.equilibrium_state
        self._start = {"gain": regulator.gain, "matrix": regulator.matrix, "band": np.array([floor, level])}
        blend = Blend(system.x, centre, regulator.matrix, _LOCAL_SHARE * level, settings.beta)
        signal = graph.matmul(np.linalg.cholesky(regulator.matrix / level).T, system.x - centre)
        shape = WarpedQuadratic(signal, settings.critic or _CRITIC)
        actor = Network("actor", [signal.size, *(settings.actor or _ACTOR), len(system.inputs)])
        gain = graph.variable("actor.linear", regulator.gain.size)
        correction = half_widths(system.input_box) * (graph.matmul(gain, signal) + actor(signal))
        controller = system.clip(blend.policy(regulator.controller, regulator.controller + correction))
        weights = shape.initial(rng) | actor.nearly_zero(rng) | {gain: np.zeros(gain.size)}
        self._trained = dict.fromkeys([*shape.variables, *actor.variables, gain], _DECAY)
        self.candidate = Candidate(system, controller, shape.certificate, weights)
        self._grower = Grower(
            self.candidate,
            shape,
            blend,
            floor,
            slowest_rate=float(-self._linearisation.poles(regulator.gain).real.max()),
            margin=settings.margin or _MARGINS[: signal.size][-1],
            relief=settings.relief or _RELIEF,
        )
