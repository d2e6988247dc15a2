"""A data file must be the model's own: by its checksum, or else by its layout."""

import hashlib

import numpy as np
import pytest
from onnx import TensorProto

from certkit import graph
from certkit.errors import InputError
from tests.support.onnx_files import parsed, read_output

FIRST, SECOND = np.float32([1, 2]).tobytes(), np.float32([3, 4]).tobytes()


def stored_beside(folder, data, offsets=(0, 8), body="h = Mul(x, w0) y = Add(h, w1)", **more):
    message = parsed(body)
    for place, offset in enumerate(offsets):
        tensor = message.graph.initializer.add(name=f"w{place}", data_type=TensorProto.FLOAT, dims=[2])
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in ({"location": "model.onnx.data", "offset": offset, "length": 8} | more).items():
            if value is not None:
                tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(message.SerializeToString())
    (folder / "model.onnx.data").write_bytes(data)
    return folder / "model.onnx"


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (FIRST + SECOND, {}),
        (FIRST.ljust(2**16, b"\0") + SECOND, {"offsets": (0, 2**16)}),
        (FIRST + SECOND + b"unneeded", {"offsets": (0, 8, 16)}),
        (FIRST + SECOND + b"more", {"checksum": hashlib.sha1(FIRST + SECOND + b"more").hexdigest().upper()}),
    ],
    ids=["packed", "aligned", "unneeded", "checksum"],
)
def test_the_models_own_data_is_read(tmp_path, data, options):
    x, node = read_output(stored_beside(tmp_path, data, **options))
    assert node is x * graph.constant([1, 2]) + [3, 4]


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (FIRST + SECOND + SECOND, {}, "another model"),
        (FIRST + SECOND + bytes(4), {}, "another model"),
        (FIRST + SECOND[:4], {}, "cut short"),
        (FIRST + FIRST + SECOND, {"offsets": (0, 16)}, "another model"),
        (FIRST + SECOND[:4], {"offsets": (0, 4)}, "another model"),
        (FIRST + SECOND, {"offsets": (0, 8, 16)}, "cut short"),
        (FIRST + SECOND, {"offsets": (0, 0), "length": None}, "another model"),
        (FIRST + SECOND, {"offsets": (0, -8)}, "another model"),
        (SECOND + FIRST, {"checksum": hashlib.sha1(FIRST + SECOND).hexdigest()}, "checksum"),
        (FIRST + SECOND, {"compression": "zstd"}, "unknown or repeated key"),
    ],
)
def test_other_data_is_refused(tmp_path, data, options, cause):
    with pytest.raises(InputError, match=cause):
        read_output(stored_beside(tmp_path, data, **options))
