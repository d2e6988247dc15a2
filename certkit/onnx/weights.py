"""The numbers in a model's stored tensors, whether they are in the file or beside it."""

import hashlib
import math
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from google.protobuf.message import Message
from onnx import ModelProto, TensorProto, helper, numpy_helper

from certkit.files import read_bytes
from certkit.onnx.elements import REALS, TYPES
from certkit.onnx.source import quoted
from certkit.onnx.tensor import Refusal, check_size

MAX_EXTERNAL_BYTES = 256 * 2**20
_MAX_PADDING = 2**16  # The largest alignment that ONNX allows.
_ANOTHER = "is cut short or belongs to another model; export the model again, into an empty folder"


class Weights:
    def __init__(self, message: ModelProto, folder: Path) -> None:
        self._message, self._folder = message, folder
        self._files: dict[Path, bytes] = {}

    def numbers(self, stored: TensorProto) -> Any:
        """The entries as doubles, 64-bit integers or truth values."""
        name, kind = quoted(stored.name), stored.data_type
        if kind not in TYPES:
            raise Refusal(f"the tensor {name} has a quantised or other unsupported type; export it as floats")
        if len(stored.dims) > 32 or min(stored.dims, default=0) < 0 or stored.HasField("segment"):
            raise Refusal(f"the tensor {name} has an invalid shape")
        check_size(stored.dims)
        count, typed = math.prod(stored.dims), getattr(stored, helper.tensor_dtype_to_field(kind))
        length = count * helper.tensor_dtype_to_np_dtype(kind).itemsize
        if stored.data_location == TensorProto.EXTERNAL:
            stored = TensorProto(data_type=kind, dims=stored.dims, raw_data=self._external(stored, length))
        if (len(stored.raw_data), len(typed)) != ((length, 0) if stored.HasField("raw_data") else (0, count)):
            raise Refusal(f"the tensor {name} holds no weights, or not as many as its shape says")
        array = numpy_helper.to_array(stored)
        if kind == TensorProto.BOOL:
            return np.asarray(array.view(np.uint8) != 0)
        with np.errstate(invalid="ignore"):
            return array.astype(np.float64 if kind in REALS else np.int64)

    def _external(self, stored: TensorProto, length: int) -> bytes:
        fields = _fields(stored)
        location = fields.get("location", "")
        try:
            data = self._content(location)
            start, stop = _extent(fields, len(data))
            if stop - start != length or not 0 <= start <= stop <= len(data):
                raise Refusal(_ANOTHER)
        except Refusal as fault:
            raise Refusal(f"its weights are in {quoted(location)}, which {fault}") from None
        return data[start:stop]

    def _content(self, location: str) -> bytes:
        # Windows paths know both separators, so this finds roots and parents written either way.
        written, path = PureWindowsPath(location), self._resolved(location)
        if written.anchor or ".." in written.parts or not path.is_relative_to(self._resolved("")):
            raise Refusal("is outside the model's folder; external data is only read from beside the model")
        if path not in self._files:
            if not os.path.isfile(path):
                raise Refusal("is missing; put that file beside the model, under that very name")
            data = read_bytes(path, MAX_EXTERNAL_BYTES - sum(map(len, self._files.values())))
            _check_belongs(data, self._users[path])
            self._files[path] = data
        return self._files[path]

    def _resolved(self, location: str) -> Path:
        return Path(os.path.realpath(self._folder / location))

    @cached_property
    def _users(self) -> dict[Path, list[dict[str, str]]]:
        """What every tensor says of its data file, even one that no output needs."""
        users: dict[Path, list[dict[str, str]]] = {}
        for fields in map(_fields, _external_tensors(self._message)):
            users.setdefault(self._resolved(fields.get("location", "")), []).append(fields)
        return users


def _external_tensors(message: Message) -> Iterator[TensorProto]:
    if not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for part in [value] if isinstance(value, Message) else value:
                    yield from _external_tensors(part)
    elif message.data_location == TensorProto.EXTERNAL:
        yield message


def _fields(stored: TensorProto) -> dict[str, str]:
    fields = {entry.key: str(entry.value) for entry in stored.external_data}
    known = {"location", "offset", "length", "checksum", "basepath"}
    if len(fields) < len(stored.external_data) or fields.keys() - known:
        raise Refusal(f"the tensor {quoted(stored.name)} has an unknown or repeated key; export it again")
    return fields


def _extent(fields: dict[str, str], size: int) -> tuple[int, int]:
    start = int(fields.get("offset", 0))
    return start, start + int(fields["length"]) if "length" in fields else size


def _check_belongs(data: bytes, users: list[dict[str, str]]) -> None:
    """The data must match its checksum, or else be the model's tensors and the padding between them."""
    if sums := {fields["checksum"].lower() for fields in users if "checksum" in fields}:
        if sums != {hashlib.sha1(data, usedforsecurity=False).hexdigest()}:
            raise Refusal(f"does not match the model's checksum, so it {_ANOTHER}")
        return
    end = 0
    for start, stop in sorted({_extent(fields, len(data)) for fields in users}):
        if start != stop:
            if not end <= start <= end + _MAX_PADDING or any(data[end:start].strip(b"\0")):
                raise Refusal(_ANOTHER)
            end = stop
    if end != len(data):
        raise Refusal(_ANOTHER)
