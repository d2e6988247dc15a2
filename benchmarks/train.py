"""Runs `certkit train` with its default options, each run a whole process, and prints what it proves.

Usage: python benchmarks/train.py SYSTEM... [--methods lqr ldp] [--seeds 3] [--keep DIR] [--evaluate]
"""

import argparse
import tempfile
from pathlib import Path

import certkit
from process import print_header, print_row, run_certkit


def measure(system: str, method: str, seed: int, folder: Path, evaluate: bool) -> None:
    name = certkit.load_system(system).name
    out = folder / f"{name}-{method}-{seed}"
    run = run_certkit("train", method, "--system", system, "--seed", seed, "--out", out, "--json")
    found = run.answer
    if found["status"] != "proved":
        print_row(name, method, seed, f"{found['status']}: {found['reason']}")
        return
    cells = [found["claim"], *(f"{found['volume'][key]:.5g}" for key in ("estimate", "lower"))]
    cells += [found["rounds"], f"{found['boxes']:,}", f"{run.wall:.0f}", f"{run.megabytes:.0f}"]
    if evaluate:
        (score,) = run_certkit("evaluate", out / "model.onnx", "--json").answer["controllers"]
        cells += [f"{score['cost']:.1f}", f"{score['convergence_rate']:.1%}", f"{score['steps'] or 0:.0f}"]
    print_row(name, method, seed, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="+", metavar="SYSTEM")
    parser.add_argument("--methods", nargs="+", default=["lqr", "ldp"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="the folder for the runs; by default they are deleted")
    parser.add_argument("--evaluate", action="store_true", help="also simulate each controller")
    options = parser.parse_args()
    scores = ["Cost", "Converged", "Steps"] if options.evaluate else []
    print_header(
        "System", "Trainer", "Seed", "Claim", "Volume", "At least", "Rounds", "Boxes", "s", "MB", *scores
    )
    with tempfile.TemporaryDirectory() as scratch:
        for system in options.systems:
            for method in options.methods:
                for seed in range(options.seeds):
                    measure(system, method, seed, options.keep or Path(scratch), options.evaluate)


if __name__ == "__main__":
    main()
