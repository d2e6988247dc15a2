"""The backends by name, for the tests that run on each of them."""

import functools

import pytest

from certkit.errors import InputError

NAMES = ("native", "dreal", "z3")


@functools.cache
def _load(name):
    if name == "native":
        from certkit.native.backend import NativeBackend

        return NativeBackend()
    from certkit.smt.dreal_backend import DrealBackend
    from certkit.smt.z3_backend import Z3Backend

    try:
        return DrealBackend() if name == "dreal" else Z3Backend()
    except InputError:
        return None


def load_backend(name):
    """Skips the test where dReal is absent."""
    return _load(name) or pytest.skip("dReal is not installed")
