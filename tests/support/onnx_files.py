"""Small systems and ONNX files for the tests of certkit.onnx."""

import os
from functools import cache

import onnx

from certkit import graph
from certkit.onnx.network import output_graph
from certkit.onnx.source import load_message
from certkit.onnx.trace import Tracer
from certkit.system.load import parse_system
from tests.support import DATA

EXPORTED = DATA / "onnx_exported"


@cache
def plant(states=2, inputs=1, policy="", limit="100", prefix="x"):
    lines = ['name = "plant"', "[states]", *(f"{prefix}{i} = [-2, 2]" for i in range(states))]
    if inputs:
        lines += ["[inputs]", *(f'u{i} = ["-{limit}", "{limit}"]' for i in range(inputs))]
    lines += ["[dynamics]", *(f'{prefix}{i} = "-{prefix}{i}{" + u0" * bool(inputs)}"' for i in range(states))]
    return parse_system("\n".join(lines + ["[policy]", policy] * bool(policy)))


def parsed(body, signature="(float[N,2] x) => (float[N,K] y)", opset=20):
    header = f'<ir_version: 9, opset_import: ["" : {opset}]>'
    return onnx.parser.parse_model(f"{header} test {signature} {{ {body} }}")


def saved(folder, body, *args, name="model.onnx", **options):
    path = folder / name
    path.write_bytes(parsed(body, *args, **options).SerializeToString())
    return path


def read_output(path, size=2, output=None):
    tracer, x = Tracer(load_message(path), path), graph.variable("x", size)
    return x, output_graph(tracer, output or tracer.outputs[0], x, "the state")


def onnxruntime_session(model):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or it reports to its makers.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def run_onnxruntime(path, points):
    return onnxruntime_session(path).run(None, {"x": points.astype("float32")})
