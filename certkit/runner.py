"""The interface through which independent tasks are run, and its form on a Dask cluster."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from certkit.errors import InputError

Task = TypeVar("Task")
Answer = TypeVar("Answer")

_CONNECT_SECONDS = 10


class Runner(Protocol):
    def __call__(
        self, function: Callable[[Task], Answer], tasks: Sequence[Task], deadline: float = math.inf
    ) -> list[Answer] | None:
        """Every task's answer, in order; or None if `time.monotonic` passed the deadline first."""
        ...


@contextmanager
def cluster(address: str) -> Iterator[Runner]:
    """A runner on the Dask scheduler at `address`. Dask does a lost worker's tasks again, or raises."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("a scheduler needs Dask; install certkit with its `cluster` extra") from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address}; start one, or correct the address"
        ) from error
    with client:
        yield _ClusterRunner(client)


class _ClusterRunner:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._function: Any = None
        self._sent: Any = None

    def __call__(
        self, function: Callable[[Task], Answer], tasks: Sequence[Task], deadline: float = math.inf
    ) -> list[Answer] | None:
        if function is not self._function:
            # As a task's result, unlike scattered data, it can be made again when its worker is lost.
            self._function, self._sent = function, self._client.submit(_Sealed(function).open, pure=False)
        futures = self._client.map(
            _call, [self._sent] * len(tasks), [_Sealed(task) for task in tasks], pure=False
        )
        try:
            while not all(future.done() for future in futures):
                if time.monotonic() >= deadline:
                    return None
                time.sleep(0.002)
            return self._client.gather(futures)
        finally:
            self._client.cancel(futures)


class _Sealed:
    """Keeps Dask from searching a value for tasks and keys of its own."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


def _call(function: Callable[[Any], Any], task: _Sealed) -> Any:
    return function(task.open())
