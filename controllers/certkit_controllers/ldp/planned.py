"""The default LDP: the actor imitates a plan, while it and V are refined until the proof holds."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from certkit import graph
from certkit.certificate import FAMILIES
from certkit.certificate.network import Network, Weights
from certkit.errors import InputError
from certkit.graph import Array
from certkit.model import Model
from certkit.system.system import System
from certkit.training.least_squares import Batch, Residual
from certkit.training.linear import Regulator, linearise
from certkit.training.local_set import LocalSet
from certkit.training.synthesis import Synthesis
from certkit.training.trainer import Round, Trainer
from certkit.training.tuning import Policy
from certkit_controllers.ldp.planner import NODES_AN_AXIS, GridPolicy, plan
from certkit_controllers.ldp.settings import LdpSettings
from certkit_controllers.lqr.local_regulator import local_regulator

_ACTOR = [12, 12]
_EXAMPLES = 4000
_SATURATED = 0.95  # Beyond this share of its limit a planned input is met by any larger command.


class Imitator(Policy):
    """The regulator, blended into a network that imitates dynamic programming."""

    def __init__(self, regulator: Regulator, local: LocalSet, settings: LdpSettings) -> None:
        self._regulator, self._local, self._settings, system = regulator, local, settings, regulator.system
        features = local.coordinates(regulator.model.loop).features
        self._actor = Network("actor", [features.size, *(settings.actor or _ACTOR), len(system.inputs)])
        self._middle, self._reach = system.input_box.mean(axis=1), system.input_half_widths
        near = regulator.of_offset(local.blend.offset) if local.blend.periods else regulator.controller
        command = local.blend.policy(system.clip(near), self._middle + self._reach * self._actor(features))
        super().__init__(system.clip(command), self._actor.variables)
        # The planned input, and whether errors above and below it count.
        self._aim, self._above, self._below = (graph.variable(name, 1) for name in ("aim", "above", "below"))
        errors = (command - self._middle) * (1 / self._reach) - self._aim
        misses = graph.relu(errors) * self._above - graph.relu(-errors) * self._below
        weights = self.initial(np.random.default_rng(0))
        self._misses = [Residual("plan", misses[k], weights, one_sided=False) for k in range(misses.size)]

    @cached_property
    def _plan(self) -> GridPolicy:
        return plan(self._regulator, self._local, self._settings.region_price)

    def initial(self, rng: np.random.Generator) -> Weights:
        return self._actor.spread_out(rng)

    def batches(self, rng: np.random.Generator) -> list[Batch]:
        """Half of a node's importance decides whether it is drawn, and the other half weighs its error."""
        roots, batches = np.sqrt(self._plan.importance), []
        chosen = rng.choice(len(roots), min(_EXAMPLES, len(roots)), replace=False, p=roots / roots.sum())
        points, inputs = self._plan.examples(self._regulator.system, chosen, rng)
        domain = self._regulator.system.domain
        for miss, aim in zip(self._misses, ((inputs - self._middle) / self._reach).T, strict=True):
            rows = {
                domain.x: points[:, : domain.n],
                domain.w: points[:, domain.n :],
                self._aim: np.where(np.abs(aim) > _SATURATED, np.sign(aim), aim),
                self._above: 1.0 * (aim < _SATURATED),
                self._below: 1.0 * (aim > -_SATURATED),
            }
            batches.append(Batch(miss, rows, roots[chosen] / roots[chosen].sum()))
        return batches


class Planned(Trainer):
    def __init__(self, system: System, settings: LdpSettings) -> None:
        if system.shown not in NODES_AN_AXIS:
            raise InputError(
                f"the planned algorithm takes at most {max(NODES_AN_AXIS)} states, and {system.name!r} has "
                f"{system.shown}; use algorithm=grown"
            )
        super().__init__(system, settings)
        regulator, local = local_regulator(linearise(system), settings.speed_up, settings.beta)
        family = FAMILIES[settings.certificate or "blended"]
        self.engine = Synthesis(system, Imitator(regulator, local, settings), family, local, settings.tuning)

    def describe(self) -> str:
        return "LDP planned by dynamic programming and fitted by least squares; not the thesis's actor-critic"

    def propose(self, round: Round) -> Model:
        return self.engine.train(round)

    def state(self) -> dict[str, Array]:
        return self.engine.state()

    def restore(self, state: Mapping[str, Array]) -> None:
        self.engine.restore(state)
