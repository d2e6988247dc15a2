"""The soundness campaign for sampled loops: each proof is held against an independent simulation.

    python benchmarks/deployed.py [--loops 300] [--first-seed 0] [--check]

The exit status is 1 if a simulation contradicts a claim, or the checker rejects one.
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace

import certkit
from soundness.deployed_loops import DeployedLoop, contradiction

PLANTED = 1.25  # A claim is also judged at this many times its level, where the judge should fault it.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--loops", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--check", action="store_true")
    options, counts = parser.parse_args(), Counter[str]()
    for seed in range(options.first_seed, options.first_seed + options.loops):
        loop = DeployedLoop.draw(seed)
        result = certkit.verify(model := loop.model(), timeout=60)
        if not (claim := result.claim):
            counts["nothing proved"] += 1
            print(f"seed {seed}: {result.reason}", flush=True)
            continue
        counts[claim.kind] += 1
        fault = contradiction(loop, model, claim, result.final_extent)
        if (
            options.check
            and not (verdict := certkit.check((replace(model, claim=claim), result.proof))).accepted
        ):
            fault = fault or verdict.reason
        if fault:
            counts["FALSE"] += 1
            print(f"seed {seed}: FALSE: {fault}", flush=True)
        counts["faulted at a higher level"] += bool(
            contradiction(loop, model, replace(claim, level=PLANTED * claim.level))
        )
    for name, count in sorted(counts.items()):
        print(f"{count:6}  {name}")
    return int(counts["FALSE"] > 0)


if __name__ == "__main__":
    sys.exit(main())
