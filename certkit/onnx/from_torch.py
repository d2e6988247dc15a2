"""Models from torch modules: each is traced, and the graph is then compared with calls of the module."""

import warnings
from contextlib import suppress
from typing import Any

import torch

from certkit.certificate import Certificate
from certkit.errors import InputError
from certkit.files import PathLike
from certkit.float_mode import standard_floats
from certkit.graph import Node
from certkit.model import Model
from certkit.onnx import wiring
from certkit.onnx.torch_calls import call, compare, refuse_iterator, sample_rows, settle
from certkit.onnx.torch_trace import Reading, trace
from certkit.onnx.torch_watch import Watch
from certkit.system.load import load_system
from certkit.system.system import System


@standard_floats
def model_from_torch(
    system: System | PathLike,
    policy: torch.nn.Module | None = None,
    certificate: torch.nn.Module | None = None,
) -> Model:
    """The modules as they act on each row of a batch. They are left as they were.

    The policy is wired by the system's `[policy]` table. The certificate reads the raw state.

    `policy` is wired to `system` by its `[policy]` table, and `certificate` reads the state.

    >>> certkit.model_from_torch("pendulum", policy=torch.nn.Linear(2, 1)).controller.size
    1
    """
    plant = load_system(system)
    if (policy is None) == bool(plant.inputs):
        remedy = "give a policy" if plant.inputs else "give no policy"
        raise InputError(f"the system {plant.name!r} has {len(plant.inputs)} input(s); {remedy}")
    controller = value = None
    if policy is not None:
        output = _graph(
            policy, plant, Reading("the policy", *wiring.observation_of(plant), plant.policy.output)
        )
        controller = wiring.controller_from(output, plant, "the policy")
    if certificate is not None:
        output = _graph(certificate, plant, Reading("the certificate", *wiring.state_of(plant)))
        value = Certificate(wiring.checked_value(output, "the certificate"))
    return Model(plant, controller, value)


def _graph(module: Any, plant: System, reading: Reading) -> Node:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{reading.role} is a {type(module).__name__}; give a torch.nn.Module")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise InputError(f"{reading.role} holds TorchScript, whose state is hidden; give the original module")
    with reading.running():
        rows, watch = sample_rows(module, plant, reading.argument), Watch(module)
    refuse_iterator(reading, watch)
    original, training = watch.original, any(part.training for part in module.modules())

    def in_eval_mode() -> torch.nn.Module:
        original.restore()
        with reading.running(), suppress(NotImplementedError):  # An exported module has one mode.
            module.eval()
        return module

    # A copy would not do: a hook that closes over `self` acts on the original.
    with warnings.catch_warnings(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        try:
            # A first call may import libraries, which read the clock and seed their generators.
            call(in_eval_mode(), rows[:1], reading, watch)
            # Before the exporter, which leaves its fake tensors in whatever a module writes to.
            settle(in_eval_mode(), rows, reading, watch)
            node = trace(in_eval_mode(), reading).node
            original.restore()
            try:
                compare(module, node, rows, reading, watch)
            except InputError:
                if not training:
                    raise
                compare(in_eval_mode(), node, rows, reading, watch)
                raise InputError(
                    f"{reading.role} is in training mode, where it acts otherwise; call .eval() on it"
                ) from None
        finally:
            original.restore()
    return node
