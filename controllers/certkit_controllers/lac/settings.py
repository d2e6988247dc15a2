"""The settings of the thesis's actor-critic."""

from typing import Any, Literal

from pydantic import Field

from certkit.training.trainer import Layers, Settings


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
    certificate: Literal["zubov"] = Field(default="zubov", description="the family of V")
    steps: int = Field(default=1000, ge=1, description="training steps a round")
    actor: Layers = Field(default=[5, 5], description="widths of the actor's hidden layers")
    critic: Layers = Field(default=[10, 10], description="widths of the critic's hidden layers")


PAPER: dict[str, Any] = {"alpha": 0.2, "scaled": False, "enlarge": False}
