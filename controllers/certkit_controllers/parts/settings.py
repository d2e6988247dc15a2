"""The settings of the neural trainers."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field

from certkit.training.trainer import Settings

Layers = Annotated[list[Annotated[int, Field(ge=1, le=256)]], Field(min_length=1, max_length=6)]


class ZubovSettings(Settings):
    """The losses of Wang and Fazlyab's actor-critic, with the values of the thesis."""

    alpha: float | None = Field(default=None, gt=0, description="W = tanh(alpha V); by default from rollouts")
    scaled: bool = Field(default=True, description="measure states by the box, and time by the LQR's poles")
    region: Literal["lqr", "half-box"] = Field(default="half-box", description="R1, where states are drawn")
    rollouts: int = Field(default=8, ge=1, le=10**5, description="trajectories a step (K)")
    points: int = Field(default=128, ge=0, le=10**6, description="further states a step for the residuals")
    learning_rate: float = Field(default=2e-3, gt=0, description="Adam's, at the start")
    learning_rate_decay: float = Field(default=0.8, gt=0, le=1, description="its factor every 500 steps")
    lambda_z: float = Field(default=5.0, ge=0, description="weight of W(0) = 0")
    lambda_r: float = Field(default=1.0, ge=0, description="weight of the regression on rollouts")
    lambda_p: float = Field(default=1.0, ge=0, description="weight of the residual of Zubov's equation")
    lambda_c: float = Field(default=0.5, ge=0, description="weight of the actor's loss")
    lambda_b: float = Field(default=5.0, ge=0, description="weight of W = 1 on the edge of R2")


class LacSettings(ZubovSettings):
    min_level: float | None = Field(default=0.3, description="patience runs only once a level is above this")
    steps: int = Field(default=1000, ge=1, description="training steps a round")
    actor: Layers = Field(default=[5, 5], description="widths of the actor's hidden layers")
    critic: Layers = Field(default=[10, 10], description="widths of the critic's hidden layers")


class LdpSettings(ZubovSettings):
    """The settings of `ZubovSettings`, and `blended_critic`, belong to the actor-critic algorithm.

    A setting that is None takes the algorithm's own value.
    """

    algorithm: Literal["planned", "grown", "actor-critic"] | None = Field(
        default=None, description="by default planned up to two states, and grown above or where that fails"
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
    relief: float | None = Field(default=None, gt=0, description="how soon above the level V is free to rise")
    speed_up: float = Field(default=2.0, ge=0, description="planned: the local LQR's speed over Bryson's")
    region_price: float = Field(
        default=0.5, ge=0, description="planned: mean costs that it is worth to keep one run in the box"
    )


PAPER: dict[str, Any] = {"alpha": 0.2, "scaled": False}
PAPER_LDP: dict[str, Any] = LacSettings().model_dump() | PAPER | {"algorithm": "actor-critic", "beta": 0.9}
