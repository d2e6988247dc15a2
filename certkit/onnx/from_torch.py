"""Models from torch modules. `torch.export` lists a module's operations, and nothing is folded."""

from __future__ import annotations

import copy
import warnings
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from certkit.certificate import Certificate
from certkit.errors import InputError
from certkit.files import PathLike
from certkit.float_mode import standard_floats
from certkit.graph import Node
from certkit.model import Model
from certkit.onnx import wiring
from certkit.onnx.source import quoted
from certkit.onnx.tensor import Tensor, from_node
from certkit.onnx.torch_table import KEPT_WHOLE, apply_operator, from_torch_tensor
from certkit.onnx.trace import blamed_on
from certkit.system.load import load_system
from certkit.system.system import System


@standard_floats
def model_from_torch(
    system: System | PathLike,
    policy: torch.nn.Module | None = None,
    certificate: torch.nn.Module | None = None,
) -> Model:
    """The modules as they act on a batch of one row in eval mode. They are not changed.

    The policy is wired by the system's `[policy]` table. The certificate reads the raw state.
    """
    plant = load_system(system)
    if (policy is None) == bool(plant.inputs):
        remedy = "give a policy" if plant.inputs else "give no policy"
        raise InputError(f"the system {plant.name!r} has {len(plant.inputs)} input(s); {remedy}")
    controller = value = None
    if policy is not None:
        output = _module_graph(policy, "the policy", *wiring.observation_of(plant), plant.policy.output)
        controller = wiring.controller_from(output, plant, "the policy")
    if certificate is not None:
        output = _module_graph(certificate, "the certificate", *wiring.state_of(plant))
        value = Certificate(wiring.checked_value(output, "the certificate"))
    return Model(plant, controller, value)


def _module_graph(module: Any, role: str, argument: Node, meaning: str, output: str | None = None) -> Node:
    twin, example, program = _export(module, role, argument.size, meaning)
    stored = {**program.state_dict, **program.constants}
    specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
    chosen = _chosen_output(program, role, output)
    values: dict[torch.fx.Node, Any] = {}
    for node in _needed(program.graph, chosen):
        with blamed_on(f"{role}: the operation {quoted(node.name)}"):
            if node.op != "placeholder":
                args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = apply_operator(node.target, args, dict(kwargs), node.meta.get("val"))
            elif specs[node.name].kind == InputKind.USER_INPUT:
                values[node] = from_node(argument, (1, -1))
            else:
                values[node] = from_torch_tensor(stored[specs[node.name].target])
    if not isinstance(values[chosen], Tensor):
        raise InputError(f"{role} does not give real numbers; a proof needs a continuous output")
    if _mixes_rows(twin, example, output):
        raise InputError(f"{role} mixes the rows of a batch; it must act on each state alone")
    with blamed_on(role):
        return values[chosen].node()


def _mixes_rows(module: torch.nn.Module, example: torch.Tensor, output: str | None) -> bool:
    """Whether a row's result changes when the other rows do."""
    random = torch.Generator().manual_seed(0)
    batches = torch.rand(2, 3, example.shape[1], generator=random, dtype=example.dtype)
    batches[1, 1] = batches[0, 1]
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            results = [module(batch) for batch in batches]
            chosen = [r if isinstance(r, torch.Tensor) else r[int(output or 0)] for r in results]
    except Exception:  # It only runs on one row, so it cannot mix any.
        return False
    if chosen[0].numel() % 3:
        return True
    first, second = (result.reshape(3, -1)[1] for result in chosen)
    return not torch.allclose(first, second, equal_nan=True)


def _export(module: Any, role: str, size: int, meaning: str) -> tuple[torch.nn.Module, torch.Tensor, Any]:
    """A copy of the module in eval mode, an input for it, and its operations."""
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{role} is a {type(module).__name__}; give a torch.nn.Module")
    try:
        # deepcopy refuses tensors that are part of an autograd graph, such as weight_norm's cached weight.
        cached = (value for part in module.modules() for value in vars(part).values())
        detached = {id(value): value.detach().clone() for value in cached if isinstance(value, torch.Tensor)}
        twin = copy.deepcopy(module, detached).cpu().eval()
        reals = (
            tensor.dtype for tensor in (*twin.parameters(), *twin.buffers()) if tensor.is_floating_point()
        )
        example = torch.zeros(1, size, dtype=next(reals, torch.get_default_dtype()))
        with warnings.catch_warnings(), torch.no_grad(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            twin(example.clone())  # A wrong size is reported more plainly here than by the exporter.
            program = torch.export.export(twin, (example,), strict=False)
            table = torch.export.default_decompositions()
            for overload in [key for key in table.keys() if str(key).split(".")[1] in KEPT_WHOLE]:  # noqa: SIM118
                table.pop(overload)
            return twin, example, program.run_decompositions(table)
    except Exception as error:  # The module is the user's code, and may raise anything.
        cause = str(error).strip().partition("\n")[0][:160]
        raise InputError(
            f"{role} cannot be traced on {meaning} ({type(error).__name__}: {cause}); it must take one "
            f"tensor of shape [N, {size}], and not branch on its values"
        ) from error


def _chosen_output(program: Any, role: str, output: str | None) -> torch.fx.Node:
    results = zip(list(program.graph.nodes)[-1].args[0], program.graph_signature.output_specs, strict=True)
    outputs = []
    for node, spec in results:
        if spec.kind == OutputKind.USER_OUTPUT:
            outputs.append(node)
        elif spec.kind != OutputKind.USER_INPUT_MUTATION:
            raise InputError(f"{role} changes {quoted(spec.target)} as it runs; it must have no memory")
    places = {str(place): node for place, node in enumerate(outputs)}
    chosen = outputs[0] if len(outputs) == 1 else places.get(output or "")
    if not isinstance(chosen, torch.fx.Node):
        raise InputError(
            f"{role} returns {len(outputs)} values; return one tensor, or for a policy give its place "
            'as output = "0" under [policy] in the system file'
        )
    return chosen


def _needed(operations: torch.fx.Graph, output: torch.fx.Node) -> list[torch.fx.Node]:
    wanted = {output}
    for node in reversed(operations.nodes):
        if node in wanted:
            wanted.update(node.all_input_nodes)
    return [node for node in operations.nodes if node in wanted]
