"""Damaged and made-up files: each is read or refused in one line, within bounded memory.

CERTKIT_FUZZ_EXAMPLES sets the length of a longer campaign.
"""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from certkit import graph
from certkit.certificate import quadratic
from certkit.claims.reaches_ball import ReachesBall
from certkit.errors import InputError
from certkit.model import Model
from certkit.onnx.model_file import read_model, write_model
from certkit.onnx.source import MAX_FILE_BYTES, MAX_NODES
from certkit.onnx.table import READERS
from tests.support.onnx_files import EXPORTED, parsed, plant, read_output, saved

FUZZ = settings(
    max_examples=int(os.environ.get("CERTKIT_FUZZ_EXAMPLES", "300")), deadline=None, derandomize=True
)
SEEDS = [path.read_bytes() for path in sorted(EXPORTED.glob("*.legacy.onnx")) if "sb3" not in path.name]
INTEGERS = st.sampled_from([0, 1, -1, 2, -2, 3, 7, 1000, 2**20, 2**31, 2**63 - 1, -(2**63)])
FLOATS = st.sampled_from([0.0, 1.0, -1.0, 0.5, 2.0, 1e-45, 3e38, float("inf"), float("nan")])
ATTRIBUTES = ["axis", "axes", "alpha", "perm", "to", "keepdims", "transA", "transB", "pads", "strides", "min"]
ATTRIBUTES += ["split", "equation", "value", "value_ints", "epsilon", "starts", "ends", "opset", "broadcast"]


@st.composite
def arrays(draw):
    shape = draw(st.lists(st.integers(0, 3), max_size=3))
    entries, kind = draw(st.sampled_from([(INTEGERS, np.int64), (FLOATS, np.float32), (st.booleans(), bool)]))
    size = int(np.prod(shape))
    return np.array(draw(st.lists(entries, min_size=size, max_size=size)), kind).reshape(shape)


def read_or_refuse(folder, data, system):
    (folder / "fuzzed.onnx").write_bytes(data)
    try:
        model = read_model(folder / "fuzzed.onnx", system)
    except InputError as error:
        assert len(str(error).splitlines()) == 1  # noqa: PT017
    else:
        (action,) = graph.evaluate([model.controller], {model.system.x: np.ones((3, model.system.x.size))})
        assert action.shape == (3, 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, system = tmp_path_factory.mktemp("fuzz"), plant(limit="pi/3")
    claim = ReachesBall(0.7, 0.1, (0.0, 0.0), (0.25, 0.25))
    model = Model(system, graph.total(system.x), quadratic(system.x, np.eye(2), [0, 0]), claim)
    write_model(model, folder / "own.onnx")
    return folder


@FUZZ
@given(st.data())
def test_changed_bytes(folder, data):
    own = data.draw(st.booleans())
    content = bytearray((folder / "own.onnx").read_bytes() if own else data.draw(st.sampled_from(SEEDS)))
    random = data.draw(st.randoms(use_true_random=True))
    for _ in range(random.randint(1, 3)):
        content[random.randrange(len(content))] = random.randrange(256)
    read_or_refuse(folder, content, None if own else plant())


@FUZZ
@given(st.sampled_from(SEEDS), st.data())
def test_changed_graphs(folder, seed, data):
    message = onnx.load_from_string(seed)
    body = message.graph
    names = ["", body.input[0].name, *(node.output[0] for node in body.node)]
    for change in data.draw(st.lists(st.integers(0, 4), min_size=1, max_size=2)):
        node = data.draw(st.sampled_from(list(body.node)))
        if change == 0:
            node.op_type = data.draw(st.sampled_from(sorted(READERS)))
            node.ClearField("attribute")
        elif change == 1 and node.input:
            node.input[data.draw(st.integers(0, len(node.input) - 1))] = data.draw(st.sampled_from(names))
        elif change == 2 and node.input:
            body.initializer.append(
                numpy_helper.from_array(data.draw(arrays()), f"new{len(body.initializer)}")
            )
            node.input[-1] = body.initializer[-1].name
        elif change == 3:
            body.input[0].type.tensor_type.shape.dim[0].dim_value = data.draw(INTEGERS)
        elif body.initializer:
            data.draw(st.sampled_from(list(body.initializer))).dims.append(data.draw(INTEGERS))
    read_or_refuse(folder, message.SerializeToString(), plant())


@FUZZ
@given(st.data())
def test_made_up_graphs(folder, data):
    message = parsed(
        "h = Tanh(x) c = Greater(x, h) s = Shape(x)", opset=data.draw(st.sampled_from([6, 11, 20]))
    )
    names = ["x", "h", "c", "s", "", "k0", "k1"]
    message.graph.initializer.extend(
        numpy_helper.from_array(data.draw(arrays()), name) for name in names[-2:]
    )
    values = INTEGERS | FLOATS | st.lists(INTEGERS, min_size=1, max_size=4) | st.text("ij.,->", max_size=8)
    for output in data.draw(st.sampled_from([["y"], ["z", "y"]])):
        inputs = data.draw(st.lists(st.sampled_from(names[::-1]), max_size=2))
        attributes = data.draw(st.just({}) | st.dictionaries(st.sampled_from(ATTRIBUTES), values, max_size=1))
        first = "z" if "z" in names else data.draw(st.sampled_from(names))
        operator = data.draw(st.sampled_from(sorted(READERS)))
        message.graph.node.append(helper.make_node(operator, [first, *inputs], [output], **attributes))
        names.append(output)
    read_or_refuse(folder, message.SerializeToString(), plant(policy='action = ["y[0]"]'))


@pytest.mark.parametrize(
    "step",
    [
        "Concat <axis = 1> ({0}, {0})",
        "Concat <axis = 0> ({0}, {0})",
        "Tile({0}, twice)",
        "Tile({0}, once)",
        'Einsum <equation = "ab,cb->ac"> (column, {0})',
    ],
)
def test_growth_is_cut_off(tmp_path, step):
    body = "twice = Constant <value_ints = [2, 2]> () once = Constant <value_ints = [1, 1]> ()"
    body += "many = Constant <value_ints = [1, 100000]> () v0 = Tile(x, many) column = Transpose(v0)"
    body += "".join(f" v{i + 1} = {step.format(f'v{i}')}" for i in range(200)) + " y = Tanh(v200)"
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"limit|too many values"):
            read_output(saved(tmp_path, body))
        assert tracemalloc.get_traced_memory()[1] < 400e6
    finally:
        tracemalloc.stop()


def test_limits_on_the_file(tmp_path):
    body = "v0 = Neg(x)" + "".join(f" v{i + 1} = Neg(v{i})" for i in range(MAX_NODES))
    with pytest.raises(InputError, match="20,000 nodes"):
        read_output(path := saved(tmp_path, body))
    empty_nodes = b"\x0a\x00" * 2**20
    path.write_bytes(b"\x3a\x80\x80\x80\x01" + empty_nodes)
    with pytest.raises(InputError, match="500,000 fields"):
        read_output(path)
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read_output(path)
