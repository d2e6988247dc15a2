"""The one function through which jobs run: on this machine's cores, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any

from certkit.graph.compiled.threads import thread_count
from certkit.runner import cluster


def as_they_finish[Task, Answer](
    function: Callable[[Task], Answer], tasks: Sequence[Task], scheduler: str | None = None
) -> Generator[tuple[int, Answer]]:
    """Each task's index and answer. Closing the iterator abandons the tasks that are left."""
    workers = min(thread_count(), len(tasks))
    if workers == 0 or (workers == 1 and scheduler is None):
        yield from enumerate(map(function, tasks))
        return
    with _on_cluster(scheduler, len(tasks)) if scheduler else _in_processes(workers) as submit:
        indices = {submit(function, task): index for index, task in enumerate(tasks)}
        for future in as_completed(indices):
            yield indices[future], future.result()


@contextmanager
def _in_processes(count: int) -> Iterator[Callable[..., Future[Any]]]:
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _prepare_worker) as executor:
        try:
            yield executor.submit
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _prepare_worker() -> None:
    """One core each. The parent answers Ctrl-C, and no worker outlives it."""
    os.environ["CERTKIT_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


@contextmanager
def _on_cluster(address: str, count: int) -> Iterator[Callable[..., Future[Any]]]:
    """A runner answers only when all its tasks are done, so a thread waits on each task alone."""
    with ThreadPoolExecutor(count) as threads, cluster(address) as runner:

        def wait_for[Task, Answer](function: Callable[[Task], Answer], task: Task) -> Answer:
            answers = runner(function, [task])
            assert answers is not None
            return answers[0]

        yield lambda function, task: threads.submit(wait_for, function, task)
