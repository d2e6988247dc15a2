"""The graph of a torch module. `torch.export` lists its operations, and nothing is folded."""

import io
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any, NamedTuple

import torch
from torch.distributions import Distribution
from torch.export.graph_signature import InputKind, OutputKind

from certkit.errors import InputError
from certkit.graph import Node
from certkit.onnx.choices import Choice, Decision, as_reals
from certkit.onnx.source import quoted
from certkit.onnx.tensor import Tensor, from_node
from certkit.onnx.ties import decisions_in
from certkit.onnx.torch_table import KEPT_WHOLE, apply_operator, from_torch_tensor
from certkit.onnx.trace import blamed_on


class Reading(NamedTuple):
    """What a module is called in messages, what it reads and words for that, and which result is wanted."""

    role: str
    argument: Node
    meaning: str
    output: str | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The module is the user's code, and may raise anything.
            cause = str(error).strip().partition("\n")[0][:160]
            raise InputError(
                f"{self.role} cannot be traced on {self.meaning} ({type(error).__name__}: {cause}); it must "
                f"take one tensor of shape [N, {self.argument.size}], and not branch on its values"
            ) from error


class Traced(NamedTuple):
    """`frozen` has the addresses of the tensors that are constants of the graph, and `types` those in use."""

    node: Node
    frozen: set[int]
    types: set[torch.dtype]
    decisions: list[Decision]


def input_like(module: torch.nn.Module, values: Any) -> torch.Tensor:
    """`values` in the type of the module's weights, and on their device."""
    reals = (tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point())
    like = next(reals, torch.zeros(0))
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def trace(module: torch.nn.Module, reading: Reading) -> Traced:
    role = reading.role
    with reading.running():
        program = _export(module, input_like(module, [[0.0] * reading.argument.size]))
    stored = {**program.state_dict, **program.constants}
    specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
    chosen = _chosen_output(program, role, reading.output)
    values: dict[torch.fx.Node, Any] = {}
    frozen = set()
    for node in _needed(program.graph, chosen):
        with blamed_on(f"{role}: the operation {quoted(node.name)}"):
            if node.op != "placeholder":
                args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = apply_operator(node.target, args, dict(kwargs), node.meta.get("val"))
            elif specs[node.name].kind == InputKind.USER_INPUT:
                values[node] = from_node(reading.argument, (1, -1))
            else:
                tensor = stored[specs[node.name].target]
                values[node] = from_torch_tensor(tensor)
                frozen.add(tensor.data_ptr())
    if not isinstance(values[chosen], Tensor | Choice):
        raise InputError(f"{role} does not give real numbers or an index from argmax; return one of those")
    # Stable-Baselines3's gSDE draws its noise ahead, so that it looks like a weight.
    draws = (
        getattr(getattr(part, "action_dist", None), "exploration_mat", None) for part in module.modules()
    )
    if any(isinstance(draw, torch.Tensor) and draw.data_ptr() in frozen for draw in draws):
        raise InputError(f"{role} adds random exploration noise; call it with deterministic=True")
    types = {getattr(node.meta.get("val"), "dtype", torch.bool) for node in values}
    with blamed_on(role):
        return Traced(as_reals(values[chosen]).node(), frozen, types, decisions_in(values.values()))


def _export(module: torch.nn.Module, example: torch.Tensor) -> Any:
    with ExitStack() as stack:
        # Distributions branch on their arguments to validate them.
        stack.callback(Distribution.set_default_validate_args, Distribution._validate_args)
        Distribution.set_default_validate_args(False)
        # The exporter prints its whole graph when it fails.
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        program = torch.export.export(module, (example,), strict=False)
    table = torch.export.default_decompositions()
    for overload in [key for key in table.keys() if str(key).split(".")[1] in KEPT_WHOLE]:  # noqa: SIM118
        table.pop(overload)
    return program.run_decompositions(table)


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
