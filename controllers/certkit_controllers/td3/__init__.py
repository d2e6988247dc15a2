"""TD3 from Stable-Baselines3: a model-free baseline. It makes no certificate."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from certkit.errors import InputError
from certkit.evaluation import choose_protocol
from certkit.model import Model
from certkit.system.system import System
from certkit.training.trainer import LOOP_SETTINGS, Round, Settings, Trainer

Width = Annotated[int, Field(ge=1, le=4096)]


class Td3Settings(Settings):
    rounds: int = Field(default=1, ge=1, le=1, description="all of the training is one round")
    updates: int = Field(default=30_000, ge=1, le=10**8, description="gradient steps: the training budget")
    steps_per_update: int = Field(default=4, ge=1, le=64, description="steps of the plant for each of them")
    hidden: list[Width] = Field(default=[256, 256], min_length=1, description="ReLU layers of each network")
    learning_rate: float = Field(default=1e-3, gt=0, description="of Adam, for the actor and the critics")
    anneal: bool = Field(default=True, description="lower the learning rate linearly to zero")
    batch: int = Field(default=128, ge=1, le=2**16, description="transitions in a gradient step")
    gamma: float = Field(default=0.99, gt=0, lt=1, description="the discount for one step of the plant")
    tau: float = Field(default=0.005, gt=0, le=1, description="how fast the target networks follow")
    n_steps: int = Field(default=10, ge=1, le=1000, description="rewards in a target; 1 is the original TD3")
    noise: float = Field(
        default=0.3, ge=0, description="deviation of the exploration, for actions in [-1, 1]"
    )
    episode_steps: int = Field(default=500, ge=1, description="length of an episode in training")
    checks: int = Field(
        default=10, ge=1, description="validations by simulation; the cheapest policy is kept"
    )


class Td3(Trainer):
    settings_type = Td3Settings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {"learning_rate": 1e-4, "anneal": False}}
    settings: Td3Settings

    def __init__(self, system: System, settings: Td3Settings) -> None:
        super().__init__(system, settings)
        if not system.inputs:
            raise InputError(
                f"{system.name!r} has no input, so no controller to train; use `certkit certify`"
            )
        # Only here, so that the settings can be listed without the extra.
        from certkit_controllers.td3.agent import Agent

        self.protocol = choose_protocol(system)
        self.agent = Agent(self.protocol, settings)

    @classmethod
    def unread(cls, system: System, settings: Td3Settings) -> set[str]:
        return set(LOOP_SETTINGS)

    def describe(self) -> str:
        return "TD3"

    def propose(self, round: Round) -> Model | None:
        return Model(self.system, self.agent.learn(round), None)
