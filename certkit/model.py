"""A model: a system, the controller that drives it, and a certificate for the closed loop."""

from dataclasses import dataclass, replace

import numpy as np

from certkit import graph
from certkit.certificate import Certificate
from certkit.claims import Claim
from certkit.claims.lyapunov_loop import LyapunovLoop
from certkit.errors import InputError, require_type
from certkit.graph import Node
from certkit.system.loop import ClosedLoop
from certkit.system.system import System

_STRUCTURAL = {"variable", "constant", "rational", "pi", "take", "concat", "matmul"}


@dataclass(frozen=True)
class Model:
    """A `system`, with a `controller` and a `certificate` as graphs of `system.x`.

    The plant clips the controller. `claim` is what a file said of the model. It is never trusted.

    >>> certkit.Model(system, -2 * x[0] - x[1], certkit.Certificate(graph.dot(x, x))).loop.n
    2
    """

    system: System
    controller: Node | None
    certificate: Certificate | None
    claim: Claim | None = None

    def __post_init__(self) -> None:
        require_type(self.system, System, "a model's system", "read one with certkit.load_system")
        require_type(
            self.controller, Node | None, "a controller", "give a graph of system.x, such as -2 * system.x[0]"
        )
        require_type(self.certificate, Certificate | None, "a certificate", "give certkit.Certificate(V)")
        require_type(self.claim, Claim | None, "a claim", "give the claim of a result")
        given, needed = (self.controller.size if self.controller else 0), len(self.system.inputs)
        if given != needed:
            raise InputError(
                f"the controller gives {given} input(s) but the system {self.system.name!r} has {needed}; "
                "use the system that it was made for"
            )
        if self.certificate and self.certificate.value.size != 1:
            raise InputError(f"V has {self.certificate.value.size} entries; it must be one number a state")
        parts = (self.controller, self.certificate.value if self.certificate else None)
        whole, outputs = self.system.domain.of_model_input([part for part in parts if part])
        for node in graph.topological(outputs):
            self._check(node, whole)

    @classmethod
    def of_formulas(cls, system: System) -> Model:
        """A system with no inputs, or with the whole controller under its `[policy]`."""
        if system.inputs and not system.policy.formula:
            raise InputError(
                f"the system {system.name!r} has inputs, so it needs a policy; give an ONNX file, write "
                "action under [policy], or make one with `certkit train`"
            )
        return cls(system, system.policy.formula, None)

    @property
    def loop(self) -> ClosedLoop:
        return ClosedLoop(self.system, self.controller)

    @property
    def lyapunov_loop(self) -> LyapunovLoop:
        return LyapunovLoop(self.system, self.controller, self.certificate)

    def on(self, system: System, origin: str = "the model") -> Model:
        """The same controller and V on another plant, which may have more states.

        They are matched by name.
        """
        require_type(system, System, "the system", "read one with certkit.load_system")
        reads, order = (
            self.system.rewired(system, origin),
            [self.system.input_names.index(name) for name in system.input_names],
        )
        controller = self.controller and graph.take(graph.substitute([self.controller], reads)[0], order)
        certificate = self.certificate and replace(
            self.certificate, value=graph.substitute([self.certificate.value], reads)[0]
        )
        return Model(system, controller, certificate, self.claim if system.text == self.system.text else None)

    def _check(self, node: Node, whole: Node) -> None:
        if node.op == "variable" and node is not whole:
            raise InputError(
                f"the model reads {node.data!r} of size {node.size}, but it may only read the "
                f"{len(self.system.states)} states of {self.system.name!r}, and its measured parameters"
            )
        if node.op == "constant" and not np.isfinite(node.data).all():
            raise InputError("the model has NaN or infinite weights; train or export it again")
        if node.op == "matmul" and node.args[0].op != "constant":
            raise InputError("the model has a layer whose weights are not constants; export it with weights")
        internal = (
            graph.OPERATORS[node.op].internal if node.op in graph.OPERATORS else node.op not in _STRUCTURAL
        )
        if internal or (node.op == "abs_power" and not node.data > 1):
            raise InputError(
                f"the model uses {node.op!r}, which is unknown or only for derivatives; remove it"
            )
