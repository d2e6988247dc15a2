"""The settings of the dual policy, and which of them each algorithm reads."""

from typing import Any, Literal

from pydantic import Field

from certkit.training.trainer import LOOP_SETTINGS, FamilyName, Layers
from certkit.training.tuning import Tuning
from certkit_controllers.lac.settings import PAPER, LacSettings, ZubovSettings

OWN_SETTINGS = {
    "planned": {"margin", "tolerance_slope", "speed_up", "region_price"},
    "grown": {"margin", "tolerance_slope"},
    "actor-critic": {"blended_critic", *ZubovSettings.model_fields.keys() - LOOP_SETTINGS},
}


class LdpSettings(ZubovSettings):
    """A setting that is None takes the algorithm's own value."""

    algorithm: Literal["planned", "grown", "actor-critic"] | None = Field(
        default=None, description="by default planned up to two states, and grown above or where that fails"
    )
    certificate: FamilyName | None = Field(
        default=None, description="the family of V; by default the algorithm's own"
    )
    rounds: int = Field(default=30, ge=1, description="most rounds of training and proof")
    min_level: float | None = Field(default=0.8, description="patience runs only once a level is above this")
    steps: int | None = Field(default=None, ge=1, description="training steps a round")
    actor: Layers | None = Field(default=None, description="widths of the actor's hidden layers")
    critic: Layers | None = Field(default=None, description="widths of the critic's hidden layers")
    beta: float = Field(default=0.5, gt=0, lt=1, description="the networks' share at the local set's edge")
    blended_critic: bool = Field(default=True, description="blend the critic as well as the policy")
    margin: float | None = Field(
        default=None, gt=0, description="how steeply V must fall; more is quicker to prove"
    )
    tolerance_slope: float | None = Field(
        default=None, gt=0, description="how soon above the level V is free to rise"
    )
    speed_up: float = Field(default=2.0, ge=0, description="planned: the local LQR's speed over Bryson's")
    region_price: float = Field(
        default=0.5, ge=0, description="planned: mean costs that it is worth to keep one run in the box"
    )

    @property
    def tuning(self) -> Tuning:
        return Tuning(self.critic, self.steps, self.margin, self.tolerance_slope)


PAPER_LDP: dict[str, Any] = (
    LacSettings().model_dump(exclude={"certificate"}) | PAPER | {"algorithm": "actor-critic", "beta": 0.9}
)
