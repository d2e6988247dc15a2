"""numba's cache of machine code, made harmless: what is damaged is compiled again, and saving may fail."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

from certkit.errors import InputError
from certkit.files import is_sealed, seal, write_atomically


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _SealedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, InputError):
            super().save_overload(sig, data)


class _SealedFiles(IndexDataCacheFile):
    """numba would run machine code with a flipped bit. It reads past no file's end, so a seal fits there."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((key, numba.__version__), data))

    def load(self, key: Any) -> Any:
        # The index is saved first, so after a failed save it may name a file of other code.
        label, data = super().load(key) or (None, None)
        return data if label == (key, numba.__version__) else None

    def _load_index(self) -> Any:
        return super()._load_index() if _is_whole(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_whole(self._data_path(name)) else None

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        write_atomically(filepath, seal(content.getvalue()), overwrite=True)


def _is_whole(path: str) -> bool:
    try:
        return is_sealed(Path(path).read_bytes())
    except OSError:
        return False
