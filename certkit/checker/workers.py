"""Spreads the pieces over fresh interpreters, which need no `__main__` guard in the caller's script.

A worker reads the certificate, then answers each line of pieces with a line of those that remain.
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

from certkit.checker.conditions import RejectedError
from certkit.checker.cover import Piece
from certkit.checker.replay import Replay
from certkit.store.certificate_file import parse_certificate

SLICE_SECONDS = 0.25
_PIECES_A_SLICE = 4


def serve() -> None:
    model, proof = parse_certificate(json.loads(sys.stdin.readline()), "the certificate")
    assert proof is not None
    replay = Replay(model, proof)
    for line in sys.stdin:
        answer: object
        try:
            answer = replay.advance([Piece(*piece) for piece in json.loads(line)], SLICE_SECONDS)
        except RejectedError as error:
            answer = str(error)
        sys.stdout.write(json.dumps(answer) + "\n")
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

    def advance(self, pieces: list[Piece]) -> tuple[list[Piece], int]:
        assert self.process.stdin and self.process.stdout
        request, self._unsent = self._unsent + json.dumps(pieces) + "\n", ""
        try:
            self.process.stdin.write(request)
            self.process.stdin.flush()
            answer = json.loads(self.process.stdout.readline())
        except (OSError, ValueError):
            raise RuntimeError("a worker process of the checker died, so nothing is accepted") from None
        if isinstance(answer, str):
            raise RejectedError(answer)
        return [Piece(*piece) for piece in answer[0]], answer[1]

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.process.__exit__(None, None, None)


def in_parallel(
    text: str, pieces: list[Piece], count: int, deadline: float
) -> Iterator[tuple[list[Piece], int]]:
    """After each slice of work: every piece that remains, and how many the slice discharged."""
    waiting = list(pieces)
    running: dict[Future[tuple[list[Piece], int]], tuple[Worker, list[Piece]]] = {}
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
