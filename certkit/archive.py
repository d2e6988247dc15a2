"""Named arrays as a NumPy archive that cannot be damaged unnoticed. Its zip comment is its seal."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from certkit.files import SEAL_BYTES, is_sealed, seal


def pack(arrays: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = bytes(SEAL_BYTES)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
    return seal(buffer.getvalue()[:-SEAL_BYTES])


def unpack(data: bytes, *, or_unsealed: bool = False) -> dict[str, Any]:
    """Raises ValueError for any damage. `or_unsealed` also admits what `np.savez` wrote, on its CRCs."""
    ending = data[-22:]  # Without a comment, this is the zip's last record, which counts the members.
    plain = or_unsealed and ending.startswith(b"PK\5\6") and ending.endswith(b"\0\0")
    if not (plain or is_sealed(data)):
        raise ValueError("its checksum is wrong")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # `np.load` would stop where a damaged header tells it to, short of the CRC.
            members = {name: io.BytesIO(archive.read(name)) for name in archive.namelist()}
    except Exception as error:  # zipfile has an exception for each field that can be damaged.
        raise ValueError("it is not a whole archive") from error
    if plain and len(members) != int.from_bytes(ending[10:12], "little"):
        raise ValueError("an array is missing")
    return {
        name.removesuffix(".npy"): np.lib.format.read_array(member, allow_pickle=False)
        for name, member in members.items()
    }
