"""The one exception that users are meant to see, and checks of arguments that raise it."""

import math
import numbers
from collections.abc import Callable
from typing import Any


class InputError(ValueError):
    """Bad input. The message is one line that names the file, the cause and the remedy.

    >>> certkit.load_system("pendulun")
    Traceback (most recent call last):
    certkit.errors.InputError: pendulun: no such file or built-in system; did you mean 'pendulum'?
    """


class TooLargeError(InputError):
    """A graph that is past a limit of memory. In a search it means "unknown"."""


def require_type(value: object, expected: Any, what: str, remedy: str) -> None:
    if not isinstance(value, expected):
        raise InputError(f"{what} cannot be of the type {type(value).__name__}; {remedy}")


def require_number(
    value: Any, what: str, remedy: str, fits: Callable[[float], bool] = math.isfinite
) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or not fits(float(value)):
        raise InputError(f"{what} is {value!r:.40}; give {remedy}")
    return float(value)


def require_count(value: Any, what: str, least: int) -> None:
    remedy = f"a whole number, {least} or more"
    require_number(value, what, remedy, lambda count: isinstance(value, numbers.Integral) and count >= least)


def require_callable(progress: object) -> None:
    if not (progress is None or callable(progress)):
        raise InputError(f"progress is a {type(progress).__name__}; give a function, or None")
