"""A model in sympy."""

from certkit import graph
from certkit.errors import require_type
from certkit.graph.symbolic import Symbolic, to_sympy
from certkit.model import Model


def model_to_sympy(model: Model) -> Symbolic:
    """The outputs "u" (clipped), "f" (the closed loop), "V" and "gradient", of those that `model` has.

    >>> sorted(certkit.model_to_sympy(model).outputs)
    ['V', 'f', 'gradient', 'u']
    """
    require_type(model, Model, "the model", "give a certkit.Model, such as result.model")
    system = model.system
    # A sampled flow has no formula.
    outputs = {} if system.time.is_enclosed else {"f": system.closed_loop(model.controller)}
    if model.controller:
        outputs["u"] = system.clip(model.controller)
    if model.certificate:
        outputs["V"] = model.certificate.value
        outputs["gradient"] = graph.gradient(model.certificate.value, system.x)
    return to_sympy(outputs, {system.x: system.state_names, system.w: [a.name for a in system.uncertain]})
