"""From a path to an ONNX message."""

from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto

from certkit.errors import InputError
from certkit.files import read_bytes

MAX_FILE_BYTES = 128 * 2**20
MAX_NODES = 20_000
MAX_FIELDS = 500_000
_HARMLESS_BYTES = 2**20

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
    except DecodeError, UnicodeDecodeError, IndexError:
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
