"""Works through an agenda: in this process, on a cluster, or in fresh interpreters, which need no guard.

A local worker reads the certificate, then answers each piece with what remains of it.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from certkit.checker.rejection import RejectedError
from certkit.checker.replay import Agenda, Piece, Replay
from certkit.errors import InputError
from certkit.float_mode import standard_floats
from certkit.runner import cluster
from certkit.store.certificate_file import parse_certificate

_TASKS_A_ROUND = 256
_POLL_SECONDS = 0.25
_ONE_AT_A_TIME = threading.Lock()  # Arb's precision and the number of BLAS threads are global.
_libraries = lru_cache(ThreadpoolController)

type Slice = tuple[Piece, int]


def advance(replay: Replay, piece: Piece) -> Slice:
    """With no BLAS threads, since each would have a floating-point mode of its own."""
    with _ONE_AT_A_TIME, _libraries().limit(limits=1, user_api="blas"):
        return replay.advance(piece)


@dataclass(frozen=True)
class Errand:
    """The certificate, for a process that derives its conditions anew. That reads none of its trees."""

    text: str
    in_arb: bool

    @standard_floats
    def __call__(self, piece: Piece) -> Slice | RejectedError:
        try:
            with _ONE_AT_A_TIME:
                replay = _replay(self)
            return advance(replay, piece)
        except RejectedError as error:
            return error


@lru_cache(maxsize=1)
def _replay(errand: Errand) -> Replay:
    model, proof = parse_certificate(errand.text, "the certificate")
    assert proof is not None
    return Replay(model, proof, errand.in_arb)


def _settle(agenda: Agenda, answer: Slice | Exception) -> Slice:
    if isinstance(answer, Exception):
        raise answer
    agenda.put(answer[0])
    return answer


def alone(replay: Replay, agenda: Agenda, deadline: float) -> Iterator[Slice]:
    while agenda.has_more() and time.monotonic() < deadline:
        yield _settle(agenda, advance(replay, agenda.take()))


def serve() -> None:
    errand = pickle.load(sys.stdin.buffer)
    with contextlib.suppress(EOFError):
        while True:
            try:
                answer = errand(pickle.load(sys.stdin.buffer))
            except InputError as error:
                answer = InputError(f"in a worker process of the checker, {error}")
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.flush()


class Worker:
    def __init__(self, errand: Errand) -> None:
        self._unsent = pickle.dumps(errand)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        )

    def advance(self, piece: Piece) -> Slice | Exception:
        assert self.process.stdin
        assert self.process.stdout
        request, self._unsent = self._unsent + pickle.dumps(piece), b""
        try:
            self.process.stdin.write(request)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except OSError, ValueError, EOFError, pickle.UnpicklingError:
            raise RuntimeError("a worker process of the checker died, so nothing is accepted") from None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.process.__exit__(None, None, None)


def in_parallel(errand: Errand, agenda: Agenda, count: int, deadline: float) -> Iterator[Slice]:
    """Pieces that are still under way at the deadline go back on the agenda."""
    running: dict[Future[Slice | Exception], tuple[Worker, Piece]] = {}
    with contextlib.ExitStack() as cleanup:
        idle = [cleanup.enter_context(contextlib.closing(Worker(errand))) for _ in range(count)]
        threads = cleanup.enter_context(ThreadPoolExecutor(count))
        for worker in idle:
            cleanup.callback(worker.process.kill)
        while (agenda.has_more() or running) and time.monotonic() < deadline:
            while idle and agenda.has_more():
                worker, piece = idle.pop(), agenda.take()
                running[threads.submit(worker.advance, piece)] = worker, piece
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                idle.append(running.pop(future)[0])
                yield _settle(agenda, future.result())
    for _, piece in running.values():
        agenda.put(piece)


def on_cluster(errand: Errand, agenda: Agenda, address: str, deadline: float) -> Iterator[Slice]:
    """As `in_parallel`, in rounds on the Dask scheduler at `address`."""
    with cluster(address) as runner:
        while agenda.has_more() and time.monotonic() < deadline:
            pieces = [agenda.take() for _ in range(_TASKS_A_ROUND) if agenda.has_more()]
            answers = runner(errand, pieces, deadline) or [(piece, 0) for piece in pieces]
            for _, answer in zip(pieces[::-1], answers[::-1], strict=True):
                yield _settle(agenda, answer)
