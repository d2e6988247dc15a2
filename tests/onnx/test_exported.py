"""Files from torch's two exporters, Stable-Baselines3 and skl2onnx, against those libraries' outputs."""

import json
import shutil

import numpy as np
import onnx
import pytest

from certkit import graph
from certkit.errors import InputError
from certkit.onnx.model_file import read_model
from tests.support.onnx_files import EXPORTED, plant, read_output

EXPECTED = json.loads((EXPORTED / "expected.json").read_text())
REFUSED = {
    "tanh_noparams.legacy.onnx": "has no weights",
    "sb3_sac_stochastic.legacy.onnx": "RandomNormalLike node .* random",
    "dropout_forgot_eval.dynamo.onnx": r"random; call \.eval",
}


def operators(name):
    return [node.op for node in graph.topological([read_output(EXPORTED / f"{name}.onnx")[1]])]


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - REFUSED.keys()))
def test_outputs_match_the_exporting_library(name):
    points = np.reshape(EXPECTED[name]["x"], (-1, 3 if name.startswith("sb3") else 2))
    x, node = read_output(EXPORTED / name, points.shape[1])
    expected = np.reshape(EXPECTED[name]["y"], (len(points), -1))
    np.testing.assert_allclose(graph.evaluate([node], {x: points})[0], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("name", "cause"), REFUSED.items())
def test_invalid_files_are_refused_with_the_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        read_model(EXPORTED / name, plant(3 if name.startswith("sb3") else 2))


@pytest.mark.parametrize("name", ["tanh.legacy", "tanh_batch4.legacy", "tanh_rank1.legacy", "tanh.skl2onnx"])
def test_layers_stay_whole(name):
    computed = [op for op in operators(name) if op not in ("variable", "constant")]
    assert computed == ["matmul", "add", "tanh", "matmul", "add", "tanh", "matmul", "add"]


@pytest.mark.parametrize("name", ["offset.legacy", "offset_dynbatch.legacy", "offset_dynbatch.dynamo"])
def test_an_offset_keeps_its_exact_zero(name):
    x, node = read_output(EXPORTED / f"{name}.onnx")
    assert graph.exact_values(graph.substitute([node], {x: [0, 0]})[0]) == [0]


def test_a_folded_offset_is_not_repaired():
    x, node = read_output(EXPORTED / "offset.dynamo.onnx")
    assert 1e-9 < abs(graph.evaluate([node], {x: [0, 0]})[0].item()) < 1e-6


def test_the_jump_in_a_thresholded_softplus_is_kept():
    assert "where" in operators("softplus.dynamo")
    assert "where" not in operators("softplus.legacy")


@pytest.mark.parametrize("name", ["sumsq_norm.legacy", "sumsq_norm.dynamo"])
def test_a_squared_norm_has_no_root(name):
    assert "sqrt" not in operators(name)


def test_a_fixed_batch_is_not_more_states():
    with pytest.raises(InputError, match=r"\[4, 2\], which does not fit the 8 state"):
        read_model(EXPORTED / "tanh_batch4.legacy.onnx", plant(8))


def test_several_outputs_need_a_choice():
    path = EXPORTED / "sb3_ppo.legacy.onnx"
    with pytest.raises(InputError, match="one of '53', '24', '51'"):
        read_model(path, plant(3))
    with pytest.raises(InputError, match="no output 'action'"):
        read_model(path, plant(3, policy='output = "action"'))
    assert read_model(path, plant(3, policy='output = "24"')).controller is read_output(path, 3, "24")[1]


def relocated(folder, location):
    message = onnx.load(EXPORTED / "tanh.dynamo.onnx", load_external_data=False)
    for tensor in message.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = location
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(message.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_only_read_from_beside_the_model(tmp_path):
    outside, folder = tmp_path / "weights", tmp_path / "model"
    shutil.copy(EXPORTED / "tanh.dynamo.onnx.data", outside)
    folder.mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in (str(outside), "../weights", "..\\weights", "link", "up/weights"):
        with pytest.raises(InputError, match="outside the model's folder"):
            read_output(relocated(folder, location))
    shutil.copy(outside, folder)
    assert read_output(relocated(folder, "weights")) == read_output(EXPORTED / "tanh.dynamo.onnx")


def test_missing_or_short_external_data_is_named(tmp_path):
    path = relocated(tmp_path, "weights")
    with pytest.raises(InputError, match="'weights', which is missing"):
        read_output(path)
    (tmp_path / "weights").write_bytes(bytes(10))
    with pytest.raises(InputError, match="'weights', which is cut short"):
        read_output(path)
