"""A policy, in any of the forms in which users bring one."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from certkit.errors import InputError
from certkit.files import PathLike
from certkit.load import load_model
from certkit.model import Model
from certkit.system.load import load_system
from certkit.system.system import System

if TYPE_CHECKING:
    import torch


def frozen_model(
    policy: Model | PathLike | torch.nn.Module | None, system: System | PathLike | None
) -> Model:
    """The policy, wired to the system, and without any certificate that came with it."""
    if isinstance(policy, str | os.PathLike):
        policy, system = load_model(policy, system), None
    if isinstance(policy, Model):
        plant = policy.system if system is None else load_system(system)
        if (plant.state_names, plant.input_names) != (policy.system.state_names, policy.system.input_names):
            raise InputError(f"the model has other states or inputs than {plant.name!r}; use its own system")
        return Model(plant, policy.controller, None)
    if system is None:
        raise InputError("there is no system to certify; name one with --system")
    plant = load_system(system)
    if policy is not None:
        from certkit.onnx.from_torch import model_from_torch

        return model_from_torch(plant, policy)
    if plant.inputs:
        raise InputError(
            f"the system {plant.name!r} has inputs, so it needs a policy; give an ONNX file, or make one "
            "with `certkit train`"
        )
    return Model(plant, None, None)
