"""The one deadline of a command, and the one way to stop at it.

Anything that may take long calls `check_time` between pieces of work that take a fraction of a second. Python
handles Ctrl-C and SIGTERM at those same places.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline = ContextVar("deadline", default=math.inf)


class OutOfTimeError(Exception):
    """Whoever set the deadline catches this, and answers with what it has."""


def deadline() -> float:
    """On `time.monotonic`. Another thread has its own, so hand this to `check_time` there."""
    return _deadline.get()


def time_left() -> float:
    return deadline() - time.monotonic()


def check_time(moment: float | None = None) -> None:
    if time.monotonic() >= (deadline() if moment is None else moment):
        raise OutOfTimeError


@contextmanager
def until(moment: float) -> Iterator[None]:
    """Work inside ends at this moment, whatever the deadline outside."""
    token = _deadline.set(moment)
    try:
        yield
    finally:
        _deadline.reset(token)
