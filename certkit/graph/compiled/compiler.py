"""How kernels are compiled and cached. No fast-math flag is ever set: the error bounds assume IEEE."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import numba
from numba.core import event

from certkit.errors import InputError
from certkit.graph.compiled.cache import KernelCache
from certkit.source import PACKAGE, digest_of

# Only what ends up in machine code, so that no other edit costs a compilation.
_COMPILED_MODULES = {
    "graph/compiled": "compiler lanes program elementary dense points",
    "native": "curves enclosure adjoint branch transport cell_lookup",
    "": "query",
}
_KERNEL_DIGEST = digest_of(
    PACKAGE / folder / f"{name}.py" for folder, names in _COMPILED_MODULES.items() for name in names.split()
)[:12]

_njit: Any = numba.njit  # Its annotations leave out the options that save compiling unused wrappers.


def kernel[Kernel: Callable[..., Any]](function: Kernel) -> Kernel:
    """A function that only other kernels call."""
    return _njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def entry_point[Kernel: Callable[..., Any]](function: Kernel) -> Kernel:
    """A kernel that Python calls, without the GIL. It is cached on disk wherever numba finds room."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return cast(Kernel, _refuse)
    # numba checks only the function's own file, so a change to a callee would leave stale code in the cache.
    function.__qualname__ += f"_{_KERNEL_DIGEST}"
    compiled = _njit(function, error_model="numpy", nogil=True, no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        compiled._cache = KernelCache(function)
    return compiled


def _refuse(*_: Any) -> None:
    raise InputError("NUMBA_DISABLE_JIT is set, but certkit's kernels only run compiled; unset it")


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
