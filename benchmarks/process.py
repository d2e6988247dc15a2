"""Runs and measures a whole process, and prints the rows of a table."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Measured:
    """`cpu` includes the process's own children. `megabytes` is the peak of the largest of them."""

    output: str
    status: int
    wall: float
    cpu: float
    megabytes: float

    @property
    def answer(self) -> dict[str, Any]:
        return json.loads(self.output)


def run_python(*arguments: object, **environment: str) -> Measured:
    """Through a small launcher, since a child's peak memory starts from that of its parent."""
    command = [sys.executable, "-S", __file__, *map(str, arguments)]
    launcher = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | environment, check=True)
    return Measured(**json.loads(launcher.stdout))


def _launch(arguments: list[str]) -> Measured:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return Measured(output, os.waitstatus_to_exitcode(status), wall, cpu, megabytes)


def run_certkit(*arguments: object, **environment: str) -> Measured:
    return run_python("-m", "certkit_cli", *arguments, **environment)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    print(json.dumps(vars(_launch(sys.argv[1:]))))
