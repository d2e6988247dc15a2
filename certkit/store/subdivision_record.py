"""A subdivision as JSON. A large tree goes into a file beside the certificate, named by its hash."""

import base64
import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from certkit.claims.proof import Proof, frozen
from certkit.errors import InputError
from certkit.files import PathLike, write_atomically
from certkit.query import SPLIT, Frame, Quantities, Subdivision
from certkit.store.record import REMEDY, DamagedError, Record
from certkit.store.whole import Whole

MAX_BOXES = 1 << 40
MAX_INLINE_BYTES = 1 << 18
SUFFIX = ".proof"
_MAX_UNCOUNTED_BOXES = 1 << 28
_MOST_BOXES_A_BYTE = 1032  # No zlib stream holds more.
_MOST_AXES = 256 - SPLIT
_MOST_PROBES, _MOST_VARIABLES = 16, 256  # Contraction has a direction beside each state.
_PIECE = 1 << 16

Row = Annotated[list[float], Field(max_length=_MOST_AXES, fail_fast=True)]


class FrameRecord(Record):
    """The variables `axes` are origin + matrix y, with each entry of y from -1 to 1."""

    axes: list[Whole[Annotated[int, Field(ge=0, lt=_MOST_AXES)]]] = Field(max_length=_MOST_AXES)
    origin: Row
    matrix: list[Row] = Field(max_length=_MOST_AXES, fail_fast=True)


class QuantitiesRecord(Record):
    """What a lifted tree cuts: for each quantity, a row of its `values` at the `points`."""

    points: list[Annotated[list[float], Field(max_length=_MOST_VARIABLES, fail_fast=True)]] = Field(
        max_length=_MOST_PROBES, fail_fast=True
    )
    values: list[Annotated[Row, Field(max_length=_MOST_PROBES)]] = Field(max_length=1024, fail_fast=True)


class SubdivisionRecord(Record):
    """How a condition's box was cut. It has either `tree` or `sha256`."""

    method: Literal["halving", "lifted"]
    boxes: Whole[Annotated[int, Field(ge=1, le=MAX_BOXES)]]
    frame: FrameRecord | None = None
    quantities: QuantitiesRecord | None = None
    tree: str | None = Field(None, description="Base64 of zlib of a byte for each box, or 6 if lifted.")
    sha256: str | None = Field(
        None,
        pattern=r"^[0-9a-f]{64}$",
        description=f"Of that zlib stream, in a file beside this one: the first 16 digits, and {SUFFIX}.",
    )


@dataclass(frozen=True)
class SideFile:
    """Its pieces are read when they are needed. The last is followed by an error if the hash is wrong."""

    folder: Path
    sha256: str

    @property
    def path(self) -> Path:
        return self.folder / f"{self.sha256[:16]}{SUFFIX}"

    def __iter__(self) -> Iterator[bytes]:
        digest, remedy = hashlib.sha256(), "copy it there from where the certificate was written"
        if not os.path.isfile(self.path):
            raise InputError(f"{self.path}: this part of the proof is missing; {remedy}")
        try:
            with open(self.path, "rb") as file:
                while piece := file.read(_PIECE):
                    digest.update(piece)
                    yield piece
        except OSError as error:
            raise InputError(f"{self.path}: cannot be read ({error.strerror}); check its rights") from None
        if digest.hexdigest() != self.sha256:
            raise DamagedError(f"{self.path}: this part of the proof does not match its hash; {remedy}")


def _side_file(subdivision: Subdivision, folder: Path) -> SideFile | None:
    """Where in `folder` its tree belongs, unless that is small."""
    if isinstance(packed := subdivision.packed, SideFile):
        return SideFile(folder, packed.sha256)
    data = b"".join(packed)
    return SideFile(folder, hashlib.sha256(data).hexdigest()) if len(data) > MAX_INLINE_BYTES else None


def folder_of(certificate: PathLike) -> Path:
    """Through any link, so that a link to a certificate finds the whole proof."""
    return Path(os.path.realpath(certificate) if os.path.islink(certificate) else certificate).parent


def side_files(proof: Proof | None, certificate: PathLike) -> dict[Path, Subdivision]:
    """Those that a certificate at this path has."""
    subdivisions = proof.subdivisions.values() if proof else ()
    files = ((_side_file(each, folder_of(certificate)), each) for each in subdivisions)
    return {file.path: each for file, each in files if file}


def write_side_files(proof: Proof | None, certificate: PathLike) -> None:
    """Before the certificate, which is then never without them. One of that name has the same content."""
    for path, subdivision in side_files(proof, certificate).items():
        write_atomically(path, subdivision.packed, overwrite=True)


def subdivision_to_json(subdivision: Subdivision) -> dict[str, Any]:
    record = {"method": subdivision.method, "boxes": subdivision.boxes}
    record |= {"frame": asdict(subdivision.frame)} if subdivision.frame else {}
    record |= {"quantities": asdict(subdivision.quantities)} if subdivision.quantities else {}
    if file := _side_file(subdivision, Path()):
        return record | {"sha256": file.sha256}
    return record | {"tree": base64.b64encode(b"".join(subdivision.packed)).decode()}


def subdivisions_from_records(
    records: Mapping[str, SubdivisionRecord | str], folder: Path, origin: str
) -> dict[str, Subdivision]:
    """Format 1 has only the text of each tree. Those are unpacked to be counted, so they share one limit."""
    found, room = {}, _MAX_UNCOUNTED_BOXES
    for name, record in records.items():
        what = f"{origin}: the subdivision {name[:40]!r}"
        if isinstance(record, str):
            packed = (decoded(record, what),)
            found[name] = Subdivision(packed, sum(map(len, inflated(packed, room, what))))
            room -= found[name].boxes
        else:
            found[name] = _subdivision(record, folder, what)
    return found


def _subdivision(record: SubdivisionRecord, folder: Path, what: str) -> Subdivision:
    if (record.tree is None) == (record.sha256 is None):
        raise InputError(f"{what} needs either a tree or the hash of one; {REMEDY}")
    frame = None
    if stored := record.frame:
        frame = Frame(tuple(stored.axes), tuple(stored.origin), tuple(map(tuple, stored.matrix)))
    named = None
    if quantities := record.quantities:
        named = Quantities(frozen(quantities.points), frozen(quantities.values))
    if record.sha256:
        return Subdivision(SideFile(folder, record.sha256), record.boxes, frame, record.method, named)
    if record.boxes > _MOST_BOXES_A_BYTE * len(data := decoded(record.tree or "", what)):
        raise InputError(f"{what} counts more boxes than its tree can hold; {REMEDY}")
    return Subdivision((data,), record.boxes, frame, record.method, named)


def decoded(text: str, what: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise DamagedError(f"{what} cannot be decoded; {REMEDY}") from None


def unpacked(subdivision: Subdivision, what: str, bytes_a_box: int = 1) -> Iterator[bytes]:
    """Its tree, in short pieces."""
    count = 0
    for piece in inflated(subdivision.packed, bytes_a_box * subdivision.boxes, what):
        count += len(piece)
        yield piece
    if count < bytes_a_box * subdivision.boxes:
        raise DamagedError(f"{what} has a hole: it has fewer boxes than it counts; {REMEDY}")


def inflated(packed: Iterable[bytes], most: int, what: str) -> Iterator[bytes]:
    inflater, room = zlib.decompressobj(), most
    for data in (each[k : k + _PIECE] for each in packed for k in range(0, len(each), _PIECE)):
        try:
            while piece := inflater.decompress(data, _PIECE):
                if (room := room - len(piece)) < 0:
                    raise DamagedError(f"{what} goes on past {most:,} boxes; {REMEDY}")
                data = b"" if inflater.eof else inflater.unconsumed_tail
                yield piece
        except zlib.error:
            raise DamagedError(f"{what} cannot be decoded; {REMEDY}") from None
        if inflater.unused_data:
            break
    if not inflater.eof or inflater.unused_data:
        raise DamagedError(f"{what} does not end where it should; {REMEDY}")
