"""How a network trained elsewhere meets the plant: the `[policy]` table of a system file."""

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Node
from certkit.system.system import System


def state_of(system: System) -> tuple[Node, str]:
    """The state, and words for it."""
    return system.model_input, f"the {system.model_input.size} state(s) of {system.name!r}"


def observation_of(system: System) -> tuple[Node, str]:
    """What a policy reads, and words for it."""
    observation = system.policy.observation
    if observation is None:
        return state_of(system)
    return observation, f"the {observation.size} observation(s) under [policy] of {system.name!r}"


def controller_from(output: Node, system: System, origin: str) -> Node:
    """The plant's inputs, before clipping, given the network's output."""
    action = system.policy.action
    if system.policy.formula:
        raise InputError(
            f"{origin} is never used, since action under [policy] of {system.name!r} is a whole controller; "
            "write y[0] there, or leave out the network"
        )
    if system.policy.output_size not in (None, output.size):
        raise InputError(
            f"{origin} gives {output.size} number(s), but output_size under [policy] of {system.name!r} is "
            f"{system.policy.output_size}; for a discrete action, export the network with its ArgMax"
        )
    if action is None:
        return checked_controller(output, system, origin)
    reads = [node for node in graph.topological([action]) if node.op == "variable" and node.data == "y"]
    needed = max((node.size for node in reads), default=0)
    if needed > output.size:
        raise InputError(
            f"{origin} gives {output.size} number(s), but action under [policy] of {system.name!r} reads "
            f"y[{needed - 1}]; correct the action, or name another output"
        )
    return graph.substitute([action], {node: output[: node.size] for node in reads})[0]


def checked_controller(output: Node, system: System, origin: str) -> Node:
    if output.size != len(system.inputs):
        raise InputError(
            f"{origin} gives {output.size} number(s), but {system.name!r} has {len(system.inputs)} input(s); "
            "use the system that it was made for, or set action under [policy] in the system file"
        )
    return output


def checked_value(output: Node, origin: str) -> Node:
    if output.size != 1:
        raise InputError(f"{origin} gives {output.size} numbers as V; export one number for each state")
    return output
