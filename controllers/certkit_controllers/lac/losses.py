"""The five losses of the thesis's Eq. 2.18 to 2.24, after Wang and Fazlyab."""

from typing import NamedTuple

from torch import Tensor

from certkit_controllers.lac.settings import ZubovSettings


class Minibatch(NamedTuple):
    """The critic W on one step's states. `clock` rescales time at each state in R1; the thesis has 1."""

    w_at_origin: Tensor
    w_at_starts: Tensor
    cost_to_go: Tensor  # Eq. 2.20, from each start: infinite where the trajectory diverges.
    w: Tensor  # This and the next two are at the states in R1.
    w_change: Tensor  # grad W . f
    distance: Tensor  # Phi
    w_on_edge: Tensor  # Of R2.
    clock: Tensor | float = 1.0


class Losses(NamedTuple):
    L_z: Tensor
    L_r: Tensor
    L_p: Tensor
    L_c: Tensor
    L_b: Tensor

    @classmethod
    def of(cls, batch: Minibatch, alpha: float) -> Losses:
        residual = batch.w_change + alpha * (1 - batch.w) * (1 + batch.w) * batch.distance
        return cls(
            L_z=batch.w_at_origin**2,  # Eq. 2.18
            L_r=((batch.w_at_starts - (alpha * batch.cost_to_go).tanh()) ** 2).mean(),  # Eq. 2.19
            L_p=((residual * batch.clock) ** 2).mean(),  # Eq. 2.21
            L_c=(batch.w_change * batch.clock).mean(),  # Eq. 2.22
            L_b=(batch.w_on_edge - 1).abs().mean(),  # Eq. 2.23
        )

    def weighted(self, s: ZubovSettings) -> tuple[Tensor, Tensor]:
        """Eq. 2.24, as the actor's part and the critic's. Each leaves the other network alone."""
        return (
            s.lambda_c * self.L_c,
            s.lambda_z * self.L_z + s.lambda_r * self.L_r + s.lambda_p * self.L_p + s.lambda_b * self.L_b,
        )
