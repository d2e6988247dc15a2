"""The comparison with a file's own evaluation: it catches a wrong reader, and lets good networks pass."""

import operator

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from certkit import graph
from certkit.errors import InputError
from certkit.onnx import guard, layers
from certkit.onnx.arithmetic import binary, unary
from certkit.onnx.table import READERS
from tests.support.onnx_files import read_output, saved

KINDS = [TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16]


def network(folder, kind, activation, depth, width=16, scale=1.0, offset=False):
    """Layers that are in turn `scale` times too large and too small. With `offset`, net(x) - net(0)."""
    random, dtype = np.random.default_rng(depth), helper.tensor_dtype_to_np_dtype(kind)
    sides, stored, nodes = [2, *[width] * depth, 1], {"zero": np.zeros((1, 2))}, []
    for layer in range(depth + 1):
        factor = scale if layer % 2 == 0 else 1 / scale
        stored[f"w{layer}"] = (
            random.normal(size=sides[layer : layer + 2]) * factor * (2 / sides[layer]) ** 0.5
        )
        stored[f"b{layer}"] = random.normal(size=sides[layer + 1]) * max(factor, 1) / 4
    for start in ["x", "zero"][: 1 + offset]:
        for layer in range(depth + 1):
            value, result = f"{start}{layer}" if layer else start, f"{start}_sum{layer}"
            nodes.append(helper.make_node("Gemm", [value, f"w{layer}", f"b{layer}"], [result]))
            nodes.append(helper.make_node(activation, [result], [f"{start}{layer + 1}"]))
    ends = [f"x_sum{depth}", f"zero_sum{depth}"][: 1 + offset]
    nodes.append(helper.make_node("Sub" if offset else "Identity", ends, ["y"]))
    x, y = (helper.make_tensor_value_info(name, kind, ["N", side]) for name, side in (("x", 2), ("y", 1)))
    tensors = [numpy_helper.from_array(array.astype(dtype), name) for name, array in stored.items()]
    body = helper.make_graph(nodes, "network", [x], [y], tensors)
    message = helper.make_model(body, opset_imports=[helper.make_opsetid("", 22)])
    (folder / "model.onnx").write_bytes(message.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Elu", "Softplus", "Gelu", "Sigmoid"])
@pytest.mark.parametrize(
    "options",
    [{"depth": 40}, {"depth": 2, "width": 256}, {"depth": 3, "offset": True}, {"depth": 3, "scale": 0}],
)
def test_good_networks_pass(tmp_path, kind, activation, options):
    if "scale" in options:
        options = options | {"scale": 100 if kind == TensorProto.FLOAT16 else 1e8}
    assert read_output(network(tmp_path, kind, activation, **options))[1].size == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("depth", [1, 30])
@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("Tanh", unary(graph.atan)),
        ("Tanh", unary(lambda x: graph.tanh(x) * 1.001)),
        ("Gemm", lambda a, b, c: layers.gemm(a, b)),
    ],
)
def test_a_wrong_reader_is_caught(tmp_path, monkeypatch, kind, depth, name, reader):
    monkeypatch.setitem(READERS, name, reader)
    with pytest.raises(InputError, match="when the file is run"):
        read_output(network(tmp_path, kind, "Tanh", depth))


@pytest.mark.parametrize(
    ("name", "reader"),
    [("Add", binary(operator.mul)), ("Unsqueeze", lambda x, _: x), ("Div", lambda a, b: a)],
)
def test_wrong_integers_shapes_and_constants_are_caught(tmp_path, monkeypatch, name, reader):
    body = "i = Constant <value_ints = [1]> () j = Add(i, i) u = Unsqueeze(x, j) f = Flatten(u)"
    path = saved(tmp_path, body + "k = Cast <to = 1> (j) h = Div(k, k) y = Mul(f, h)")
    assert read_output(path)[1].size == 2
    monkeypatch.setitem(READERS, name, reader)
    with pytest.raises(InputError, match="report"):
        read_output(path)


@pytest.mark.parametrize("jump", ["y = Sign(d)", "y = Relu(d)", "c = Greater(e, x) y = Where(c, three, x)"])
def test_a_jump_at_every_sample_passes(tmp_path, jump):
    body = (
        "three = Constant <value_float = 3.0> () t = Mul(x, three) p = Softplus(t) n = Neg(t) q = Softplus(n)"
    )
    body += f"r = Sub(p, q) e = Div(r, three) d = Sub(e, x) {jump}"
    assert read_output(saved(tmp_path, body))[1].size == 2


def test_a_function_that_is_undefined_at_most_samples_passes(tmp_path):
    x, node = read_output(
        saved(tmp_path, "c = Constant <value_floats = [350.0, 350.0]> () d = Sub(x, c) y = Log(d)")
    )
    assert node is graph.log(x - [350, 350])


def test_a_large_network_gets_fewer_points(tmp_path, monkeypatch):
    runs, run = [], guard.Reference.run
    monkeypatch.setattr(guard.Reference, "run", lambda *args, **kw: runs.append(1) or run(*args, **kw))
    read_output(network(tmp_path, TensorProto.FLOAT, "Relu", 4, 1400))
    assert 2 <= len(runs) < 12
