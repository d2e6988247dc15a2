"""Reading files within a size limit, and writing them so that nothing is lost or left half done."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from certkit.errors import InputError

type PathLike = str | os.PathLike[str]

SEAL_BYTES = 64
_CHUNK = 1 << 22


def read_bytes(path: PathLike, limit: int) -> bytes:
    """The file's content, which may be at most `limit` bytes."""
    chunks: list[bytes] = []
    try:
        with open(path, "rb") as file:
            stated, size = os.fstat(file.fileno()).st_size, 0
            # A pipe states no size, so count as well.
            while max(stated, size) <= limit and (chunk := file.read(_CHUNK)):
                chunks.append(chunk)
                size += len(chunk)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; check the path") from None
    except IsADirectoryError:
        raise InputError(f"{path}: this is a folder; name a file in it") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read ({_cause(error)}); check the path and its rights") from None
    if max(stated, size) > limit:
        raise InputError(f"{path}: larger than the limit of {limit:,} bytes; check that it is the right file")
    return b"".join(chunks)


def read_text(path: PathLike, limit: int) -> str:
    """The file as UTF-8 text, less any byte-order mark."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from None


def require_writable(path: PathLike, *, overwrite: bool = False) -> None:
    """Refuse now what `write_atomically` would refuse after the work."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path}: this is a folder or a device; name a file to write")
    if os.path.lexists(path) and not overwrite:
        raise _exists(path)
    folder = next((parent for parent in Path(os.path.abspath(path)).parents if os.path.exists(parent)), "")
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{path}: {folder} is not a folder that you can write to; choose another place")


def write_atomically(path: PathLike, data: bytes | Iterable[bytes], *, overwrite: bool = False) -> None:
    """Afterwards the file is either whole or as it was. Missing folders are made."""
    require_writable(path, overwrite=overwrite)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".certkit-{os.urandom(8).hex()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "xb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            os.replace(temporary, target)
        else:
            _publish_new(temporary, target)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({_cause(error)}); choose another place") from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _publish_new(temporary: Path, target: Path) -> None:
    try:
        os.link(temporary, target)  # Unlike a rename, this fails if another process got there first.
    except OSError:
        if os.path.lexists(target):
            raise _exists(target) from None
        os.replace(temporary, target)  # This file system has no hard links.


def seal(data: bytes) -> bytes:
    """`data` followed by its SHA-256, which shows accidents. It is not a signature."""
    return data + hashlib.sha256(data).hexdigest().encode()


def is_sealed(data: bytes) -> bool:
    return seal(data[:-SEAL_BYTES]) == data


@contextlib.contextmanager
def locked(path: Path, seconds: float, busy: str) -> Iterator[None]:
    """Holds a lock that ends with this process, however that ends. After `seconds`, `busy` is the error.

    The empty file `path` stays, since deleting it would let two processes lock two files of one name.
    """
    import filelock

    with contextlib.ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path, timeout=seconds))
        except filelock.Timeout:
            raise InputError(busy) from None
        except (OSError, NotImplementedError) as error:
            raise InputError(f"{path}: cannot be locked ({_cause(error)}); choose another place") from None
        yield


def _exists(path: PathLike) -> InputError:
    return InputError(f"{path}: already exists; choose another name, or replace it with --force")


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).lower()
