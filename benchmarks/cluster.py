"""Measures a proof on one and on two one-core Dask workers, and the overhead of a task.

Usage: python benchmarks/cluster.py MODEL SYSTEM [--level C]
"""

import argparse
import time

import distributed

import certkit
from certkit.native.backend import NativeBackend
from certkit.runner import cluster


class Timed:
    """A runner that adds up the time and the tasks of its rounds."""

    def __init__(self, runner):
        self.runner, self.seconds, self.tasks = runner, 0.0, 0

    def __call__(self, function, tasks, deadline):
        start = time.perf_counter()
        answers = self.runner(function, tasks, deadline)
        self.seconds += time.perf_counter() - start
        self.tasks += len(tasks)
        return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("system")
    parser.add_argument("--level", type=float)
    options = parser.parse_args()
    model, seconds = certkit.load_model(options.model, options.system), []
    for workers in (1, 2):
        with (
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
            ) as local,
            cluster(local.scheduler_address) as runner,
        ):
            empty, timed = Timed(runner), Timed(runner)
            for _ in range(5):
                empty(abs, range(200), float("inf"))
            result = certkit.verify(model, level=options.level, backend=NativeBackend(timed), timeout=3600)
        seconds.append(result.seconds)
        print(
            f"{workers} worker(s): {result.status} at {result.level}, {result.boxes:,} boxes in "
            f"{result.seconds:.1f} s, of which {timed.seconds:.1f} s in {timed.tasks:,} tasks; "
            f"an empty task takes {1000 * empty.seconds / empty.tasks:.2f} ms",
            flush=True,
        )
    print(f"two workers are {seconds[0] / seconds[1]:.2f} times as fast as one")


if __name__ == "__main__":
    main()
