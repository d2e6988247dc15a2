"""The floating-point mode that every error bound assumes: rounding to nearest, with subnormal numbers.

Each thread has a mode of its own, which any library can change and which new threads inherit.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from certkit.errors import InputError

_REMEDY = "find the library that sets this, and run certkit in a process without it"


def standard_floats[**Arguments, Value](function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Runs `function` in the standard mode and then restores the caller's, or raises InputError.

    What a `progress=` callback does to the mode is undone as it returns. Any other change voids the result.
    """

    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        if kwargs.get("progress") is not None:
            kwargs["progress"] = partial(_call_back, kwargs["progress"])
        restore = _standardise()
        try:
            value = function(*args, **kwargs)
            _require_unchanged()
            return value
        finally:
            if restore:
                restore()

    return guarded


def _call_back(progress: Any, *args: Any) -> None:
    _require_unchanged()
    try:
        progress(*args)
    finally:
        _standardise()


def _require_unchanged() -> None:
    if fault := _fault():
        raise InputError(f"midway, the processor was set to {fault}, so no result holds; {_REMEDY}")


def _fault(least: float = sys.float_info.min, small: float = sys.float_info.epsilon / 256) -> str | None:
    """Asks the arithmetic itself, which works on any processor. As arguments, the numbers are not folded."""
    if 1 + small != 1 - small:
        return "round other than to nearest"
    return None if least / 2 * 2 == least else "treat subnormal numbers as zero"


def _standardise() -> Callable[[], object] | None:
    """Sets this thread's mode. Returns what sets it back, if it was another."""
    if (fault := _fault()) is None:
        return None
    try:
        restore = _set_default_mode()
    except ImportError, OSError, AttributeError:
        restore = None
    if _fault():
        if restore:
            restore()
        raise InputError(f"the processor is set to {fault}, and certkit cannot change that here; {_REMEDY}")
    return restore


def _set_default_mode() -> Callable[[], object] | None:
    import ctypes

    if sys.platform == "win32":
        control, rounding_and_subnormals = ctypes.CDLL("ucrtbase")._controlfp, 0x300 | 0x3000000
        before = control(0, 0)
        control(0, rounding_and_subnormals)
        return partial(control, before, rounding_and_subnormals)
    library = ctypes.CDLL(None)
    saved = (ctypes.c_uint64 * 64)()  # Larger than any fenv_t.
    # FE_DFL_ENV is a macro: the address of a symbol on macOS and the BSDs, and -1 in glibc and musl.
    symbols = [library[name] for name in ("_FE_DFL_ENV", "__fe_dfl_env") if hasattr(library, name)]
    if not (symbols or sys.platform == "linux") or library.fegetenv(saved):
        return None
    library.fesetenv(ctypes.cast(symbols[0] if symbols else -1, ctypes.c_void_p))
    return partial(library.fesetenv, saved)
