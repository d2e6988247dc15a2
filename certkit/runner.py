"""The interface through which independent tasks are run, and its form on a Dask cluster."""

import logging
import math
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import Any, Protocol

from certkit.errors import InputError
from certkit.float_mode import standard_floats
from certkit.source import SOURCE_DIGEST

_CONNECT_SECONDS, _CLOSE_SECONDS, _TICK_SECONDS = 5, 1, 0.25
# Long enough for a worker to restart, and for a busy scheduler to answer.
_SECONDS_WITHOUT_WORKERS, _SECONDS_OF_SILENCE = 10, 20
_CONNECTION_ERRORS = (OSError, CancelledError)


class Runner(Protocol):
    def __call__[Task, Answer](
        self, function: Callable[[Task], Answer], tasks: Sequence[Task], deadline: float = math.inf
    ) -> list[Answer] | None:
        """Every task's answer, in order; or None if `time.monotonic` passed the deadline first."""
        ...


@contextmanager
def cluster(address: str) -> Iterator[Runner]:
    """A runner on the Dask scheduler at `address`. Dask does a lost worker's tasks again.

    Only workers with this very code take part. Whatever is wrong with the cluster is an InputError.
    """
    try:
        import distributed
    except ImportError as error:
        raise InputError("a scheduler needs Dask; install certkit with its `cluster` extra") from error
    try:
        with warnings.catch_warnings(action="ignore", category=distributed.versions.VersionMismatchWarning):
            client = _within(
                2 * _CONNECT_SECONDS,
                lambda: distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False),
            )
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address}; start one, or correct the address"
        ) from error
    except Exception as error:  # Dask has no exception of its own for a handshake that fails.
        raise InputError(
            f"{address} does not answer as a scheduler of Dask {distributed.__version__} does; "
            "install the same version everywhere, or correct the address"
        ) from error
    with ExitStack() as cleanup:
        # The client logs a lost scheduler in several tracebacks, where the runner raises one line.
        for part in ("client", "batched", "core"):
            log, silence = logging.getLogger(f"distributed.{part}"), lambda _: False
            log.addFilter(silence)
            cleanup.callback(log.removeFilter, silence)
        try:
            runner = _ClusterRunner(client, address)
            runner.require_same_versions()
            yield runner
        finally:
            with suppress(*_CONNECTION_ERRORS):
                client.close(timeout=_CLOSE_SECONDS)


def _within[Answer](seconds: float, action: Callable[[], Answer]) -> Answer:
    """Dask's own timeout does not cover a scheduler that accepts the connection and then says nothing."""
    answer = Future[Answer]()

    def run() -> None:
        try:
            answer.set_result(action())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return answer.result(seconds)


class _ClusterRunner:
    def __init__(self, client: Any, address: str) -> None:
        import dask

        self._client, self._address, self._loop = client, address, client.loop.asyncio_loop
        patience = dask.config.get("distributed.scheduler.no-workers-timeout", None)
        self._patience = dask.utils.parse_timedelta(patience or _SECONDS_WITHOUT_WORKERS)
        self._sent: tuple[Any, Any] = None, None

    def __call__[Task, Answer](
        self, function: Callable[[Task], Answer], tasks: Sequence[Task], deadline: float = math.inf
    ) -> list[Answer] | None:
        from distributed import KilledWorker
        from distributed.protocol import serialize_bytes

        client, futures, (known, sent) = self._client, [], self._sent
        try:
            if function is not known:
                # As a task's result, unlike scattered data, it can be made again when its worker is lost.
                sent = client.submit(bytes, serialize_bytes(function), pure=False)
                self._sent = function, sent
            # As bytes, nothing is opened by the scheduler, or by a worker before its code is compared.
            futures = client.map(_errand(), [sent] * len(tasks), [*map(serialize_bytes, tasks)], pure=False)
            answers = self._await(self._gather, futures, deadline=deadline)
        except KilledWorker as error:
            self.require_same_versions()
            raise self._fault("lost each worker that tried a task; see their logs and memory") from error
        except Exception as error:
            is_a_tasks_own = any(future.status == "error" for future in futures)
            if not is_a_tasks_own and (client.status != "running" or isinstance(error, _CONNECTION_ERRORS)):
                raise self._lost() from error
            raise
        finally:
            for future in futures:
                future.release()
        if answers is not None and not all(answers):
            raise self._fault(
                "has a worker with another version of certkit, or none; install the same on all"
            )
        return answers and [answer for (answer,) in answers]

    def require_same_versions(self) -> None:
        """Of Dask, and of Python up to its minor number. Other differences do no harm."""
        try:
            found = self._await(self._client.get_versions, deadline=time.monotonic() + _CONNECT_SECONDS)
        except _CONNECTION_ERRORS as error:
            raise self._lost() from error
        for who, theirs in {"its scheduler": found["scheduler"], **found["workers"]}.items() if found else ():
            for name, length in (("python", 2), ("dask", None), ("distributed", None)):
                there, here = (
                    ".".join(str(each["packages"].get(name)).split(".")[:length])
                    for each in (theirs, found["client"])
                )
                if there != here:
                    raise self._fault(f"has {name} {there} on {who}, not {here}; install the same everywhere")

    async def _gather(self, futures: list[Any]) -> list[Any]:
        import asyncio

        # A `gather` that is abandoned logs a traceback for each task that it was waiting for.
        for future in futures:
            while not future.done():
                await asyncio.sleep(0.002)
        return await self._client.gather(futures)

    def _await(self, request: Callable[..., Any], *args: Any, deadline: float) -> Any:
        """The request's result, or None at the deadline. Dask would wait for a dead cluster for ever."""
        answer = self._start(request, *args)
        census: Future[Any] | None = None
        silent = deserted = 0.0  # Counted in ticks, so that a pause of this process is not held against it.
        try:
            while not wait([answer], max(0, min(_TICK_SECONDS, deadline - time.monotonic()))).done:
                late, silent = time.monotonic() >= deadline, silent + _TICK_SECONDS
                if self._client.status != "running" or silent >= _SECONDS_OF_SILENCE:
                    raise self._lost()
                if census and census.done():
                    deserted = 0 if census.result() else deserted + silent
                    census, silent = None, 0
                if deserted >= self._patience or (deserted and late):
                    raise self._fault("has no workers; start some, or leave out --scheduler")
                if late:
                    return None
                census = census or self._start(self._client.nthreads)
            return answer.result()
        finally:
            for pending in filter(None, (answer, census)):
                pending.cancel()

    def _start(self, request: Callable[..., Any], *args: Any) -> Future[Any]:
        import asyncio

        async def ask() -> Any:
            return await request(*args)  # On its own event loop, the client does not block.

        return asyncio.run_coroutine_threadsafe(ask(), self._loop)

    def _lost(self) -> InputError:
        return self._fault("has stopped answering; start its scheduler again, or leave out --scheduler")

    def _fault(self, what: str) -> InputError:
        return InputError(f"the Dask cluster at {self._address} {what}")


def _errand() -> Callable[[bytes, bytes], list[Any]]:
    """A nested function travels as code, not by name, so it runs whichever certkit a worker has, or none."""
    expected = SOURCE_DIGEST

    def certkit_task(function: bytes, task: bytes) -> list[Any]:
        try:
            from certkit.runner import SOURCE_DIGEST, _serve

            return [_serve(function, task)] if expected == SOURCE_DIGEST else []
        except ImportError:
            return []

    return certkit_task


@standard_floats
def _serve(function: bytes, task: bytes) -> Any:
    from distributed.protocol import deserialize_bytes

    return _opened(function)(deserialize_bytes(task))


@lru_cache(maxsize=1)
def _opened(function: bytes) -> Callable[[Any], Any]:
    from distributed.protocol import deserialize_bytes

    return deserialize_bytes(function)
