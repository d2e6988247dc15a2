"""Runs kernels on every core. Idle threads sleep, so a busy neighbour costs only its share of the time."""

import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from certkit.errors import InputError
from certkit.float_mode import standard_floats


def thread_count() -> int:
    setting = os.environ.get("CERTKIT_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"CERTKIT_THREADS is {setting!r}; set it to a positive whole number, or unset it")
    return int(setting)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="certkit")


def run_all[Task, Answer](function: Callable[[Task], Answer], tasks: Sequence[Task]) -> list[Answer]:
    """The answers, in the order of the tasks. Each is worked out in the standard floating-point mode."""
    threads, function = thread_count(), standard_floats(function)
    if threads == 1 or len(tasks) <= 1:
        return [function(task) for task in tasks]
    return list(_pool(threads, os.getpid()).map(function, tasks))


def run_each[Task, Answer](
    function: Callable[[Task], Answer], tasks: Sequence[Task], deadline: float = math.inf
) -> list[Answer] | None:
    """`run_all` as a `Runner`."""
    answers = run_all(lambda task: [function(task)] if time.monotonic() < deadline else [], tasks)
    return [answer for (answer,) in answers] if all(answers) else None
