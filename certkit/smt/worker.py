"""The solver's side of the pipe: one JSON request a line in, one JSON reply a line out."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import queue
import signal
import sys
import threading

_PR_SET_PDEATHSIG = 1


def serve(module: str) -> None:
    """Answers requests with the module's `solve`. The first reply says whether the module loads."""
    if sys.platform == "linux":  # The kernel can end a solver that is deep in compiled code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Whatever a solver prints is not a reply.
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)  # The parent is gone, perhaps killed, so nobody else would end the solver.

    def reply(message: object) -> None:
        replies.write(json.dumps(message) + "\n")
        replies.flush()

    threading.Thread(target=listen, daemon=True).start()
    try:
        solve = importlib.import_module(module).solve
    except (ImportError, OSError) as error:
        reply({"missing": str(error)})
        os._exit(0)
    reply({})
    try:
        while True:
            reply(solve(json.loads(requests.get())))
    except Exception as error:
        reply({"error": f"{type(error).__name__}: {error}"})
        os._exit(1)


if __name__ == "__main__":
    serve(sys.argv[1])
