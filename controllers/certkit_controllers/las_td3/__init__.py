"""LAS-TD3 (Zoboli and Dibangoye): TD3 blended with a discounted discrete LQR, in policy and critic."""

from pydantic import Field, PositiveFloat

from certkit.certificate import quadratic
from certkit.certificate.blend import Blend
from certkit.errors import InputError
from certkit.model import Model
from certkit.system.system import System
from certkit.training.trainer import Round
from certkit_controllers.las_td3.discounted import DiscountedLqr, discounted_lqr
from certkit_controllers.td3 import Td3, Td3Settings


class LasTd3Settings(Td3Settings):
    beta: float = Field(default=0.9, gt=0, lt=1, description="TD3's share at the edge of the LQR's region")
    Q: list[PositiveFloat] | None = Field(
        default=None, description="the diagonal of Q; by default the cost's"
    )
    R: list[PositiveFloat] | None = Field(
        default=None, description="the diagonal of R; by default the cost's"
    )


class LasTd3(Td3):
    """Its certificate is the LQR's quadratic, which the loop proves again for the blended policy."""

    settings_type = LasTd3Settings
    settings: LasTd3Settings

    def __init__(self, system: System, settings: LasTd3Settings) -> None:
        super().__init__(system, settings)
        self.local: DiscountedLqr = discounted_lqr(self.protocol, settings.gamma, settings.Q, settings.R)

    def describe(self) -> str:
        return "TD3, with a discounted LQR in a dual policy"

    def propose(self, round: Round) -> Model | None:
        system, regulator = self.system, self.local.regulator
        proof = round.prove(regulator.model)
        if proof.level is None:
            raise InputError(
                f"the discounted LQR of {system.name!r} has no proved region in discrete time "
                f"({proof.reason.rstrip('.')}); try other Q and R, or a larger gamma"
            )
        blend = Blend(system.x, system.equilibrium_state, regulator.matrix, proof.level, self.settings.beta)
        controller = self.agent.learn(
            round,
            policy=lambda learnt: blend.policy(system.clip(regulator.controller), learnt),
            critic=lambda learnt: blend.critic(self.local.action_value, learnt),
        )
        return Model(system, controller, quadratic(system.x, regulator.matrix, system.equilibrium_state))
