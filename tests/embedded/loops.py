"""Small loops whose controllers run in float32."""

from dataclasses import replace
from functools import cache

import numpy as np

from certkit import Certificate, Model, export_c, graph, parse_system, verify
from soundness.compiled_c import CompiledC

UNSTABLE = """
name = "unstable"
[states]
x = [-1, 1]
[inputs]
u = [-3, 3]
[dynamics]
x = "x + u"
[policy]
action = ["{action}"]
[time]
model = "sampled"
sample_time = 0.1
[controller]
arithmetic = "{arithmetic}"
"""

# It has all that the struct can hold, and limits that are no float32 numbers.
EVERYTHING = """
name = "everything"
[parameters]
mass = {{ nominal = 1, range = [0.9, 1.1] }}
ref = {{ nominal = 0.2, range = [0.1, 0.3], measured = true }}
[states]
p = [-1, 1]
v = [-2, 2]
[inputs]
f = [-0.1, 0.3]
g = ["-pi/4", "pi/4"]
[disturbances]
noise = [-0.01, 0.01]
[sensors]
p = "100*p + noise"
[memory]
z = {{ range = [-0.1, 0.7], next = "clip(z + 0.1*(ref - p) + 0.3*f, -0.1, 0.7)" }}
last = {{ range = [-3, 3], next = "z" }}
[dynamics]
p = "v + g"
v = "(f - v)/mass"
[equilibrium]
p = "ref"
z = "ref"
last = "ref"
[policy]
action = ["0.01*(ref - p) - v + z - last", "tanh(v) - z + ref"]
[time]
model = "sampled"
sample_time = 0.1
delay = {delay}
[controller]
arithmetic = "float32"
"""


def model_of(text):
    system = parse_system(text, "test")
    return Model(system, system.policy.formula, Certificate(graph.dot(system.x, system.x)))


def unstable(action="-2*x", arithmetic="float32"):
    return model_of(UNSTABLE.format(action=action, arithmetic=arithmetic))


@cache
def proved(model):
    result = verify(model)
    assert result.proved, result.reason
    return replace(model, claim=result.claim), result.proof


def compiled(model, folder, proof=None, build="gcc-unfused"):
    exported = export_c(model, proof, folder / "controller.c", overwrite=True)
    return exported, CompiledC(model, folder / "controller.c", build)


def points_of(model, count=20_000):
    rng, domain = np.random.default_rng(0), model.system.domain
    return domain.with_uncertainty(domain.sample(count, rng), rng)
