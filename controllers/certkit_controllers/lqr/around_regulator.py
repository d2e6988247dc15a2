"""A trainer that chooses an LQR, and hands a policy that starts from it to the synthesis engine."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial

from certkit.certificate import Family
from certkit.errors import InputError
from certkit.graph import Array
from certkit.model import Model
from certkit.system.system import System
from certkit.training.linear import Regulator, linearise
from certkit.training.local_set import LocalSet
from certkit.training.trainer import Round, Settings, Trainer
from certkit.training.tuning import Policy, Tuning
from certkit_controllers.lqr.regulator_search import NO_LQR

_LOCAL_SHARE = 0.5  # The local set's level, as a share of the LQR's largest.


class AroundRegulator(Trainer):
    def __init__(
        self, system: System, settings: Settings, family: type[Family], tuning: Tuning, beta: float = 0.5
    ) -> None:
        super().__init__(system, settings)
        self.linearisation, self._family, self._tuning, self._beta = linearise(system), family, tuning, beta
        self._regulator: dict[str, Array] = {}

    @abstractmethod
    def choose_regulator(self, round: Round) -> Regulator: ...

    def policy(self, regulator: Regulator, local: LocalSet) -> Policy:
        return Policy(self.system.clip(regulator.controller))

    def propose(self, round: Round) -> Model | None:
        if not self._regulator:
            self._start(self.choose_regulator(round))
        return self.engine.train(round)

    def state(self) -> dict[str, Array]:
        return self.engine.state() | self._regulator if self._regulator else {}

    def restore(self, state: Mapping[str, Array]) -> None:
        if state:
            self._start(Regulator(self.linearisation, state["gain"], state["matrix"]))
            self.engine.restore(state)

    def _start(self, regulator: Regulator) -> None:
        from certkit.training.synthesis import Synthesis  # A plain LQR needs no torch.

        loop = regulator.model.loop
        local = LocalSet.choose(loop, regulator.equilibrium, regulator.matrix, _LOCAL_SHARE, beta=self._beta)
        if local is None:
            raise InputError(NO_LQR.format(self.system.name))
        policy = self.policy(regulator, local)
        self.engine = Synthesis(
            self.system, policy, self._family, local, self._tuning, partial(local.basin, loop)
        )
        self._regulator = {"gain": regulator.gain, "matrix": regulator.matrix}
