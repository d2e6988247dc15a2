"""From a path to an ONNX message, and from its stored tensors to values."""

from __future__ import annotations

import math
import os
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from certkit.errors import InputError
from certkit.files import read_bytes
from certkit.onnx.schema import ModelProto, TensorProto
from certkit.onnx.tensor import Refusal, check_size, from_numbers

MAX_FILE_BYTES = 128 * 2**20
MAX_NODES = 20_000
MAX_FIELDS = 500_000
_HARMLESS_BYTES = 2**20

# By element type: its layout as raw bytes, and the field that holds it otherwise. Halves are read as bits.
_STORAGE: dict[int, tuple[str, str]] = {
    TensorProto.FLOAT: ("<f4", "float_data"),
    TensorProto.DOUBLE: ("<f8", "double_data"),
    TensorProto.FLOAT16: ("<u2", "int32_data"),
    TensorProto.BFLOAT16: ("<u2", "int32_data"),
    TensorProto.INT64: ("<i8", "int64_data"),
    TensorProto.INT32: ("<i4", "int32_data"),
    TensorProto.BOOL: ("u1", "int32_data"),
}
_OTHER_FORMATS = {
    b"\x1f\x8b": "is compressed with gzip; unpack it with gunzip",
    b"version https://git-lfs": "is a Git LFS pointer, not the model; fetch it with 'git lfs pull'",
    b"PK\x03\x04": "is a zip archive, such as a torch or Stable-Baselines3 checkpoint; export it to ONNX",
}


def quoted(name: object) -> str:
    """A name from a file, fit for a one-line message."""
    text = repr(name)
    return text if len(text) <= 80 else text[:76] + "...'"


def load_message(path: Path) -> ModelProto:
    data = read_bytes(path, MAX_FILE_BYTES)
    for magic, cause in _OTHER_FORMATS.items():
        if data.startswith(magic):
            raise InputError(f"{path} {cause}")
    message = ModelProto()
    try:
        if len(data) > _HARMLESS_BYTES and _has_too_many_fields(data):
            raise InputError(f"{path} has more than the limit of {MAX_FIELDS:,} fields; use a smaller one")
        message.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError, IndexError):
        raise InputError(f"{path} is not an ONNX file, or is corrupt or cut short; export it again") from None
    body = message.graph
    if not body.output:
        raise InputError(f"{path} is empty or holds no ONNX graph with outputs; export it again")
    if max(len(body.node), len(body.initializer), len(body.input), len(body.output)) > MAX_NODES:
        raise InputError(f"{path} has more than the limit of {MAX_NODES:,} nodes; use a smaller network")
    return message


def _has_too_many_fields(data: bytes) -> bool:
    """Protobuf spends a hundred bytes on a message that takes two in the file, so count before parsing."""
    waiting, count = [(ModelProto.DESCRIPTOR, 0, len(data))], 0
    while waiting and count <= MAX_FIELDS:
        kind, place, end = waiting.pop()
        while place < end and count <= MAX_FIELDS:
            count += 1
            tag, place = _varint(data, place)
            if tag & 7 in (0, 2):
                number, place = _varint(data, place)
                length = number if tag & 7 else 0
            else:
                length = {1: 8, 5: 4}.get(tag & 7, 0)
            field = kind.fields_by_number.get(tag >> 3 & 0xFFFF)
            if tag & 7 == 2 and field and field.message_type:
                waiting.append((field.message_type, place, place + length))
            place += length
    return count > MAX_FIELDS


def _varint(data: bytes, place: int) -> tuple[int, int]:
    value = 0
    for offset in range(10):
        value |= (data[place + offset] & 127) << 7 * offset
        if data[place + offset] < 128:
            return value, place + offset + 1
    raise DecodeError


def tensor_value(stored: TensorProto, folder: Path) -> Any:
    name, kind = quoted(stored.name), stored.data_type
    if kind not in _STORAGE:
        raise Refusal(f"the tensor {name} has a quantised or other unsupported type; export it as floats")
    if len(stored.dims) > 32 or min(stored.dims, default=0) < 0:
        raise Refusal(f"the tensor {name} has an invalid shape")
    check_size(stored.dims)
    (layout, field), count = _STORAGE[kind], math.prod(stored.dims)
    length = count * np.dtype(layout).itemsize
    raw = (
        _external(stored, length, folder) if stored.data_location == TensorProto.EXTERNAL else stored.raw_data
    )
    if len(raw) != length if raw else len(getattr(stored, field)) != count:
        raise Refusal(f"the tensor {name} holds no weights, or not as many as its shape says")
    array = np.frombuffer(raw, layout) if raw else np.array(getattr(stored, field), layout)
    if kind == TensorProto.FLOAT16:
        array = array.view("<f2")
    elif kind == TensorProto.BFLOAT16:
        array = (array.astype(np.uint32) << 16).view(np.float32)
    array = array.reshape(tuple(stored.dims))
    return from_numbers(array) if array.dtype.kind == "f" else array.astype(np.int64)


def _external(stored: TensorProto, length: int, folder: Path) -> bytes:
    fields = {entry.key: entry.value for entry in stored.external_data}
    location = str(fields.get("location", ""))
    weights = f"its weights are in {quoted(location)}"
    # Windows paths know both separators, so this finds roots and parents written either way.
    written = PureWindowsPath(location)
    path = Path(os.path.realpath(folder / location))
    if written.anchor or ".." in written.parts or not path.is_relative_to(os.path.realpath(folder)):
        raise Refusal(
            f"{weights}, outside the model's folder; external data is only read from beside the model"
        )
    if not os.path.isfile(path):
        raise Refusal(f"{weights}, which is missing; put that file beside the model, under that very name")
    offset = int(fields.get("offset", 0))
    try:
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(length)
    except OSError as error:
        raise Refusal(f"{weights}, which cannot be read ({error.strerror})") from None
    if len(data) != length or int(fields.get("length", length)) != length:
        raise Refusal(f"{weights}, which is cut short or belongs to another model; export the model again")
    return data
