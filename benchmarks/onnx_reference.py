"""Compares the ONNX reader with its oracles on a folder of reference files, and times it.

    python benchmarks/onnx_reference.py REFERENCE

Every output of every .onnx file under REFERENCE is read. The oracle is the `expected.json` beside the file
where that lists it, and onnxruntime otherwise. The exit status is 1 if any answer is not the expected one.
"""

import argparse
import json
import math
import os
import sys
import time
from pathlib import Path

import numpy as np
import onnx

from certkit import graph
from certkit.errors import InputError
from certkit.graph import Array
from certkit.onnx.network import output_graph
from certkit.onnx.source import load_message
from certkit.onnx.trace import Tracer

TOLERANCE = 1e-5
# By file, or by file and output: a word that the refusal must contain.
REFUSALS = {
    "arch2020_tora_sherlock.onnx": "not supported",
    "tanh_noparams.legacy.onnx": "no weights",
    "sb3_sac_stochastic.legacy.onnx": "random",
    "dropout_forgot_eval.dynamo.onnx": "random",
    "unity_3dball.onnx:continuous_actions": "random",
    "unity_3dball.onnx:version_number": "constant",
    "unity_3dball.onnx:memory_size": "constant",
    "unity_3dball.onnx:continuous_action_output_shape": "constant",
    "vnncomp_tll.onnx.gz": "gzip",
}


def declared_inputs(message: onnx.ModelProto) -> dict[str, list[int]]:
    weights = {tensor.name for tensor in message.graph.initializer}
    inputs = [given for given in message.graph.input if given.name not in weights]
    return {i.name: [side.dim_value or 1 for side in i.type.tensor_type.shape.dim] for i in inputs}


def runtime_outputs(path: Path, output: str, points: Array) -> Array:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or it reports to its makers.
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    message = onnx.load(path)
    if message.opset_import[0].version < 7:
        message = as_opset_7(message)
    session = onnxruntime.InferenceSession(message.SerializeToString())
    shapes = declared_inputs(message)
    cuts = np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1]
    rows = []
    for point in points.astype(np.float32):
        parts = zip(shapes.items(), np.split(point, cuts), strict=True)
        feed = {name: part.reshape(shape) for (name, shape), part in parts}
        rows.append(np.ravel(session.run([output], feed)[0]))
    return np.array(rows)


def as_opset_7(message: onnx.ModelProto) -> onnx.ModelProto:
    """onnxruntime runs neither opset 6 nor MATLAB's Gemm on four axes, so the oracle gets a repaired copy."""
    nodes = []
    for node in message.graph.node:
        attributes = [
            attribute for attribute in node.attribute if attribute.name not in ("broadcast", "axis")
        ]
        node.ClearField("attribute")
        node.attribute.extend(attributes)
        if node.op_type == "Gemm":
            nodes.append(onnx.helper.make_node("Flatten", [node.input[0]], [node.input[0] + "/flat"]))
            node.input[0] += "/flat"
        nodes.append(node)
    outputs = [onnx.ValueInfoProto(name=output.name) for output in message.graph.output]
    body = onnx.helper.make_graph(nodes, "repaired", message.graph.input, outputs, message.graph.initializer)
    return onnx.helper.make_model(body, opset_imports=[onnx.helper.make_opsetid("", 7)], ir_version=4)


def compare(path: Path, output: str, listed: dict[str, list[list[float]]] | None) -> tuple[float, float]:
    """The largest error, relative above one, and the CPU seconds that reading took."""
    if listed:
        sides = list(declared_inputs(load_message(path)).values())
        batch = sides[0][0] if len(sides[0]) > 1 else 1
        points = np.array(listed["x"]).reshape(len(listed["x"]) * batch, -1)
    else:
        size = sum(map(math.prod, declared_inputs(load_message(path)).values()))
        points = np.random.default_rng(0).uniform(-1, 1, (16, size)).astype(np.float32).astype(np.float64)
    x = graph.variable("x", points.shape[1])
    start = time.process_time()
    node = output_graph(Tracer(load_message(path), path), output, x, "the samples")
    seconds = time.process_time() - start
    first = output == load_message(path).graph.output[0].name
    expected = np.array(listed["y"]) if listed and first else runtime_outputs(path, output, points)
    expected = expected.reshape(len(points), -1)
    (values,) = graph.evaluate([node], {x: points})
    if values.shape != expected.shape:
        return math.inf, seconds
    return float(np.max(np.abs(values - expected) / np.maximum(1, np.abs(expected)))), seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path)
    folder = parser.parse_args().reference
    errors, times, refused, wrong = [], [], 0, 0
    paths = sorted([*folder.rglob("*.onnx"), *folder.rglob("*.onnx.gz")])
    for path in paths:
        oracle = path.with_name("expected.json")
        listed = json.loads(oracle.read_text()).get(path.name) if oracle.exists() else None
        outputs = (
            [""] if path.suffix == ".gz" else [output.name for output in load_message(path).graph.output]
        )
        for output in outputs:
            cause = REFUSALS.get(path.name) or REFUSALS.get(f"{path.name}:{output}")
            try:
                error, seconds = compare(path, output, listed)
            except InputError as refusal:
                right, detail = cause is not None and cause in str(refusal), f"refused: {refusal}"
                refused += 1
            else:
                right, detail = cause is None and error <= TOLERANCE, f"{error:.1e} {seconds * 1e3:6.1f} ms"
                errors.append(error)
                times.append(seconds * 1e3)
            wrong += not right
            print(f"{'ok' if right else 'WRONG':5} {f'{path.relative_to(folder)}:{output}':72} {detail}")
    if not errors:
        parser.error(f"no readable .onnx file under {folder}")
    print(f"{len(paths)} files: {len(errors)} outputs read, {refused} refused, {wrong} wrong")
    print(f"largest error {max(errors):.1e}; CPU ms: median {np.median(times):.1f}, most {max(times):.1f}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
