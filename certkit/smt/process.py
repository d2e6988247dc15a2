"""A solver in a process of its own, which a deadline can end. dReal has no timeout, and may crash."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any

_LONGEST_WAIT = 0.25  # Short waits let Ctrl-C through on every platform.


class SolverError(RuntimeError):
    """The solver crashed or gave up."""


class SolverProcess:
    """Runs `solve` of a module on requests. It starts on demand, and `close` kills it."""

    def __init__(self, module: str, python: str = sys.executable) -> None:
        self._module, self._python = module, python
        self._process: subprocess.Popen[bytes] | None = None
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def start(self, deadline: float) -> subprocess.Popen[bytes]:
        """Raises ImportError where the solver does not load."""
        if self._process is None:
            # -P keeps out a user's own z3.py or dreal.py, and this path finds certkit, installed or not.
            path = [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])]
            self._process = subprocess.Popen(
                [self._python, "-P", "-m", "certkit.smt.worker", self._module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path))},
            )
            self._replies = queue.SimpleQueue()
            threading.Thread(target=_forward, args=(self._process.stdout, self._replies), daemon=True).start()
            self._receive(deadline)
        return self._process

    def ask(self, request: dict[str, Any], deadline: float) -> dict[str, Any]:
        """Raises TimeoutError at the deadline, on `time.monotonic`, and SolverError for lack of an answer."""
        if time.monotonic() >= deadline:
            raise TimeoutError
        pipe = self.start(deadline).stdin
        assert pipe is not None
        with contextlib.suppress(OSError):  # A dead solver shows in the missing reply.
            pipe.write(json.dumps(request).encode() + b"\n")
            pipe.flush()
        return self._receive(deadline)

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()
            assert process.stdin is not None
            with contextlib.suppress(OSError):
                process.stdin.close()

    def _receive(self, deadline: float) -> dict[str, Any]:
        try:
            line = self._next_line(deadline)
            if not line.endswith(b"\n"):
                raise SolverError("its process ended")
            reply: dict[str, Any] = json.loads(line)
            if "missing" in reply:
                raise ImportError(reply["missing"])
            if "error" in reply:
                raise SolverError(reply["error"])
        except BaseException:
            self.close()  # A late reply must never be taken for the answer to the next request.
            raise
        return reply

    def _next_line(self, deadline: float) -> bytes:
        while (remaining := deadline - time.monotonic()) > 0:
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=min(remaining, _LONGEST_WAIT))
        raise TimeoutError


def _forward(pipe: IO[bytes], replies: queue.SimpleQueue[bytes]) -> None:
    with pipe:
        for line in pipe:
            replies.put(line)
    replies.put(b"")
