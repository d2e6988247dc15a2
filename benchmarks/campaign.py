"""The soundness campaign: verifies generated problems whose answers are known, and judges every answer.

    python benchmarks/campaign.py [--pairs 10000] [--first-seed 0] [--jobs N]

Each seed gives a problem with a planted violation and its sound twin. The exit status is 1 if any answer is
false, any twin is not proved, or any violation wider than 1e-6 is not refuted.
"""

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from soundness.planted_problems import planted_pair
from soundness.planted_verdicts import Verdict, judge, solve


@dataclass(frozen=True)
class Run:
    seed: int
    verdict: Verdict
    traits: tuple[str, ...]
    width: float
    reason: str
    boxes: int
    cpu_seconds: float


def run_pair(seed: int) -> list[Run]:
    runs = []
    for problem in planted_pair(seed):
        start, system = time.process_time(), problem.model.system
        result = solve(problem)
        seconds = time.process_time() - start
        traits = (
            f"site: {problem.site}",
            f"states: {len(system.states)}",
            f"claim: {'reaches-ball' if problem.eps else 'asymptotic'}",
            f"time: {system.time.kind}",
            f"uncertain: {bool(system.uncertain)}",
        )
        runs.append(
            Run(seed, judge(problem, result), traits, problem.width, result.reason, result.boxes, seconds)
        )
    return runs


def describe(run: Run) -> str:
    return (
        f"seed {run.seed}: {run.verdict}; {', '.join(run.traits)}, width {run.width:.2g}; "
        f"{run.boxes:,} boxes, {run.cpu_seconds:.2f} s; {run.reason}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    os.environ["CERTKIT_THREADS"] = "1"
    seeds, runs = range(options.first_seed, options.first_seed + options.pairs), []
    with ProcessPoolExecutor(options.jobs) as pool:
        for pair in pool.map(run_pair, seeds, chunksize=10):
            runs += pair
            for run in pair:
                if not run.verdict.acceptable:
                    print(describe(run), flush=True)

    verdicts = Counter(run.verdict for run in runs)
    for verdict in Verdict:
        print(f"{verdicts[verdict]:8,}  {verdict}")
    for trait, count in sorted(Counter(trait for run in runs for trait in run.traits).items()):
        print(f"{count:8,}  {trait}")
    print(f"{len(runs):,} problems, verified in {sum(run.cpu_seconds for run in runs):.0f} s of CPU time")
    print("slowest:", describe(max(runs, key=lambda run: run.cpu_seconds)))
    return int(not all(verdict.acceptable for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
