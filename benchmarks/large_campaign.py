"""The soundness campaign for many states: thin violations, planted in loops of 6 to 20 states.

    python benchmarks/large_campaign.py [--loops 150] [--first-seed 0]

The exit status is 1 if the verifier or the checker gives a false answer.
"""

import argparse
import sys
from collections import Counter

from soundness.large_loops import LargeLoop, judge


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--loops", type=int, default=150)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--timeout", type=float, default=20)
    options, counts = parser.parse_args(), Counter[str]()
    for seed in range(options.first_seed, options.first_seed + options.loops):
        fault, is_proved = judge(LargeLoop.draw(seed), options.timeout)
        outcome = "FALSE" if fault else "the twin and a level below the violation" if is_proved else "less"
        counts[outcome] += 1
        if fault or not is_proved:
            print(f"seed {seed}: {fault or 'not both were proved'}", flush=True)
    for name, count in sorted(counts.items()):
        print(f"{count:6}  {name}")
    return int(counts["FALSE"] > 0)


if __name__ == "__main__":
    sys.exit(main())
