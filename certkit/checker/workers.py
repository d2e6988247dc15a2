"""Spreads the pieces over a cluster, or over fresh interpreters, which need no `__main__` guard.

A local worker reads the certificate, then answers each line of pieces with a line of those that remain.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import lru_cache, partial
from typing import TypeAlias

from certkit.checker.cover import Piece
from certkit.checker.rejection import RejectedError
from certkit.checker.replay import Replay
from certkit.errors import InputError
from certkit.float_mode import standard_floats
from certkit.runner import cluster
from certkit.store.certificate_file import parse_certificate

SLICE_SECONDS = 0.25
_PIECES_A_SLICE = 4
_TASKS_A_ROUND = 256

Slice: TypeAlias = tuple[list[Piece], int]


@lru_cache(maxsize=1)
def _replay(text: str) -> Replay:
    model, proof = parse_certificate(text, "the certificate")
    assert proof is not None
    return Replay(model, proof)


@standard_floats
def work(text: str, pieces: list[Piece]) -> Slice | str:
    """One slice of work on the certificate `text`, or why it is rejected."""
    try:
        return _replay(text).advance([Piece(*piece) for piece in pieces], SLICE_SECONDS)
    except RejectedError as error:
        return str(error)


def _received(answer: Slice | str) -> Slice:
    if isinstance(answer, str):
        raise RejectedError(answer)
    return [Piece(*piece) for piece in answer[0]], answer[1]


def serve() -> None:
    text = json.loads(sys.stdin.readline())
    for line in sys.stdin:
        try:
            answer = json.dumps(work(text, json.loads(line)))
        except InputError as error:
            answer = json.dumps({"refusal": str(error)})
        sys.stdout.write(answer + "\n")
        sys.stdout.flush()


class Worker:
    def __init__(self, text: str) -> None:
        self._unsent = json.dumps(text) + "\n"
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            text=True,
        )

    def advance(self, pieces: list[Piece]) -> Slice:
        assert self.process.stdin
        assert self.process.stdout
        request, self._unsent = self._unsent + json.dumps(pieces) + "\n", ""
        try:
            self.process.stdin.write(request)
            self.process.stdin.flush()
            answer = json.loads(self.process.stdout.readline())
        except (OSError, ValueError):
            raise RuntimeError("a worker process of the checker died, so nothing is accepted") from None
        if isinstance(answer, dict):
            raise InputError(f"in a worker process of the checker, {answer['refusal']}")
        return _received(answer)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.process.__exit__(None, None, None)


def in_parallel(text: str, pieces: list[Piece], count: int, deadline: float) -> Iterator[Slice]:
    """After each slice of work: every piece that remains, and how many the slice discharged."""
    waiting = list(pieces)
    running: dict[Future[Slice], tuple[Worker, list[Piece]]] = {}
    with contextlib.ExitStack() as cleanup:
        idle = [cleanup.enter_context(contextlib.closing(Worker(text))) for _ in range(count)]
        threads = cleanup.enter_context(ThreadPoolExecutor(count))
        for worker in idle:
            cleanup.callback(worker.process.kill)
        while (waiting or running) and time.monotonic() < deadline:
            while idle and waiting:
                size = min(_PIECES_A_SLICE, -(-len(waiting) // len(idle)))
                worker, share, waiting = idle.pop(), waiting[-size:], waiting[:-size]
                running[threads.submit(worker.advance, share)] = worker, share
            for future in wait(running, SLICE_SECONDS, FIRST_COMPLETED).done:
                left, discharged = future.result()
                idle.append(running.pop(future)[0])
                waiting += left
                yield waiting + [piece for _, share in running.values() for piece in share], discharged


def on_cluster(text: str, pieces: list[Piece], address: str, deadline: float) -> Iterator[Slice]:
    """As `in_parallel`, in rounds on the Dask scheduler at `address`."""
    task = partial(work, text)
    with cluster(address) as runner:
        while pieces and time.monotonic() < deadline:
            chosen = pieces[-_TASKS_A_ROUND * _PIECES_A_SLICE :]
            shares = [chosen[k::_TASKS_A_ROUND] for k in range(min(len(chosen), _TASKS_A_ROUND))]
            if (answers := runner(task, shares, deadline)) is None:
                return
            slices = [_received(answer) for _, answer in zip(shares, answers, strict=True)]
            pieces = pieces[: -len(chosen)] + [piece for left, _ in slices for piece in left]
            yield pieces, sum(discharged for _, discharged in slices)
