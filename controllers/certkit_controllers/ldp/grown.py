"""The default LDP for plants with many states: the policy starts as the best LQR, and its region is grown."""

import numpy as np

from certkit import graph
from certkit.certificate import FAMILIES
from certkit.certificate.network import Network, Weights
from certkit.query import MOST_STATES_FOR_BOXES
from certkit.system.system import System
from certkit.training.linear import Regulator
from certkit.training.local_set import LocalSet
from certkit.training.trainer import Round
from certkit.training.tuning import Policy
from certkit_controllers.ldp.settings import LdpSettings
from certkit_controllers.lqr.around_regulator import AroundRegulator
from certkit_controllers.lqr.cost_regulator import cost_regulator
from certkit_controllers.lqr.regulator_search import search_regulator

_ACTOR = [12]
_GENERATIONS_A_WEIGHT = 3  # Half of the LQR's own search: growth makes up for the rest.


class CorrectedRegulator(Policy):
    """Away from the local set, a linear map and a network are added to the regulator."""

    def __init__(self, regulator: Regulator, local: LocalSet, hidden: list[int]) -> None:
        system, z = regulator.system, local.whitened
        reads = graph.concat([z, *system.domain.scaled_measured])
        self._actor, self._gain = (
            Network("actor", [reads.size, *hidden, len(system.inputs)]),
            graph.variable("actor.linear", regulator.gain.size),
        )
        correction = system.input_half_widths * (graph.matmul(self._gain, z) + self._actor(reads))
        command = local.blend.policy(regulator.controller, regulator.controller + correction)
        super().__init__(system.clip(command), [*self._actor.variables, self._gain])

    def initial(self, rng: np.random.Generator) -> Weights:
        return self._actor.nearly_zero(rng) | {self._gain: np.zeros(self._gain.size)}


class RetunedRegulator(Policy):
    """Only the gain is trained. With many states, each neuron would make the proof far longer."""

    def __init__(self, regulator: Regulator, local: LocalSet) -> None:
        system, self._gain = regulator.system, graph.variable("actor.linear", regulator.gain.size)
        correction = system.input_half_widths * graph.matmul(self._gain, local.whitened)
        super().__init__(system.clip(regulator.controller + correction), [self._gain])

    def initial(self, rng: np.random.Generator) -> Weights:
        return {self._gain: np.zeros(self._gain.size)}


class Grown(AroundRegulator):
    settings: LdpSettings

    def __init__(self, system: System, settings: LdpSettings) -> None:
        is_large = system.domain.n > MOST_STATES_FOR_BOXES and not (system.time.is_enclosed or system.rounds)
        # With two states the plan is what honours [cost], and growth is the way to the largest region.
        self._follows_cost = system.cost is not None and system.shown > 2
        self._is_linear = is_large and not settings.actor
        family = settings.certificate or ("quadratic" if is_large and not settings.critic else "warped")
        super().__init__(system, settings, FAMILIES[family], settings.tuning, settings.beta)

    def describe(self) -> str:
        start = "the LQR of [cost]" if self._follows_cost else "an LQR"
        if self._is_linear:
            trained = "V is" if self._follows_cost else "its gain and V are"
            return f"{start}, clipped; {trained} grown by least squares; not the thesis's actor-critic"
        return f"LDP grown from {start} by least squares; not the thesis's actor-critic"

    def choose_regulator(self, round: Round) -> Regulator:
        if self._follows_cost:
            return cost_regulator(self.linearisation)
        generations = _GENERATIONS_A_WEIGHT * (len(self.system.states) + len(self.system.inputs))
        return search_regulator(self.linearisation, generations, round.rng, round.report)

    def policy(self, regulator: Regulator, local: LocalSet) -> Policy:
        if not self._is_linear:
            return CorrectedRegulator(regulator, local, self.settings.actor or _ACTOR)
        return super().policy(regulator, local) if self._follows_cost else RetunedRegulator(regulator, local)
