"""Tells whether a checkpoint or a worker has the very code that runs here."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

PACKAGE = Path(__file__).parent


def digest_of(paths: Iterable[Path]) -> str:
    """Of files in the package: the same on any system, wherever it is installed."""
    digest = hashlib.sha256()
    for name, path in sorted((path.parts[len(PACKAGE.parts) :], path) for path in paths):
        digest.update(repr(name).encode() + path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


# Taken on import, since the files may be upgraded under a process that lives long. Editors leave dot files.
SOURCE_DIGEST = digest_of(PACKAGE.rglob("[!.]*.py"))
