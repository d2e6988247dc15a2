"""How kernels are compiled and cached. No fast-math flag is ever set: the error bounds assume IEEE."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_COMPILED_MODULES = "compiler lanes program elementary curves dense points enclosure adjoint branch ../claim"
SOURCE_DIGEST = hashlib.sha256(
    b"".join((Path(__file__).parent / f"{name}.py").read_bytes() for name in _COMPILED_MODULES.split())
).hexdigest()[:12]

_njit: Any = numba.njit  # Its annotations leave out the options that save compiling unused wrappers.


def kernel(function: Kernel) -> Kernel:
    """A function that only other kernels call."""
    return _njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def entry_point(function: Kernel) -> Kernel:
    """A kernel that Python calls, without the GIL. It is cached on disk wherever numba finds room."""
    # numba checks only the function's own file, so a change to a callee would leave stale code in the cache.
    function.__qualname__ += f"_{SOURCE_DIGEST}"
    compiled = _njit(function, error_model="numpy", nogil=True, no_cfunc_wrapper=True)
    try:
        compiled.enable_caching()
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return compiled
    return compiled


class _Announcer(event.Listener):
    def __init__(self, announce: Callable[[], None]) -> None:
        self._pending = [announce]

    def on_start(self, _: event.Event) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def on_compilation(announce: Callable[[], None]) -> Iterator[None]:
    """Calls `announce` once, if a kernel that is not in the cache starts to compile."""
    with event.install_listener("numba:compile", _Announcer(announce)):
        yield
