"""A model: a system, the controller that drives it, and a certificate for the closed loop."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from certkit import graph
from certkit.certificate import Certificate
from certkit.claim import Claim
from certkit.errors import InputError
from certkit.graph import Node
from certkit.system.system import System


@dataclass(frozen=True)
class Model:
    """`controller` and the certificate are graphs of `system.x`. The plant clips the controller's output.

    `claim` is what a file said of the model. It is never trusted.
    """

    system: System
    controller: Node | None
    certificate: Certificate | None
    claim: Claim | None = None

    def __post_init__(self) -> None:
        given, needed = (self.controller.size if self.controller else 0), len(self.system.inputs)
        if given != needed:
            raise InputError(
                f"the controller gives {given} input(s) but the system {self.system.name!r} has {needed}; "
                "use the system that it was made for"
            )
        if self.certificate and self.certificate.value.size != 1:
            raise InputError(f"V has {self.certificate.value.size} entries; it must be one number a state")
        parts = (self.controller, self.certificate.value if self.certificate else None)
        for node in graph.topological(part for part in parts if part):
            self._check(node)

    def _check(self, node: Node) -> None:
        if node.op == "variable" and node is not self.system.x:
            raise InputError(
                f"the model reads {node.data!r} of size {node.size}, but it may only read the "
                f"{len(self.system.states)} states of {self.system.name!r}"
            )
        if node.op == "constant" and not np.isfinite(node.data).all():
            raise InputError("the model has NaN or infinite weights; train or export it again")
        if node.op == "matmul" and node.args[0].op != "constant":
            raise InputError("the model has a layer whose weights are not constants; export it with weights")
        internal = node.op in graph.OPERATORS and graph.OPERATORS[node.op].internal
        if internal or (node.op == "abs_power" and not node.data > 1):
            raise InputError(f"the model uses {node.op!r} in a way that only derivatives may; remove it")
