"""Runs `certkit certify` on each reference policy, and compares the proved volume with the true one.

    python benchmarks/certify.py REFERENCE [--seeds 3] [--check] [CASE...]

Each run is a whole process with the default options. The exit status is 1 if any run misses its target.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from process import print_header, print_row, run_certkit

# By case: the true volume that the reference folder gives, the share to prove, and the seconds allowed.
TARGETS = {
    "reversed-van-der-pol": (13.722, 13.45 / 13.722, 60),
    "arch-single-pendulum": (46.7, 0.85, 180),
    "sb3-td3-pendulum": (20.2, 0.85, 180),
    "arch-cartpole": (3.2, 0.5, 1200),
}


def measure(folder: Path, seed: int, check: bool) -> bool:
    truth, share, limit = TARGETS[folder.name]
    with tempfile.TemporaryDirectory() as out:
        policy = list(folder.glob("policy.onnx"))
        options = ["--system", folder / "system.toml", "--seed", seed, "--out", out, "--json"]
        run = run_certkit("certify", *policy, *options)
        found = run.answer
        if found["status"] != "proved" or found["claim"] != "asymptotic":
            print_row(folder.name, seed, f"{found['status']}: {found['reason']}")
            return False
        verdict = run_certkit("check", Path(out, "certificate.json"), "--json") if check else None
    volume, simulated = found["volume"], found["simulated_volume"] or {"estimate": float("nan")}
    cells = [folder.name, seed, f"{volume['estimate']:.4g}", f"{volume['lower']:.4g}"]
    cells += [f"{simulated['estimate']:.4g}", f"{volume['estimate'] / truth:.1%}", found["rounds"]]
    checked = f"{verdict.answer['status']}, {verdict.wall:.0f} s" if verdict else ""
    print_row(*cells, f"{run.wall:.0f}", f"{run.megabytes:.0f}", checked)
    return not (verdict and verdict.status) and volume["estimate"] >= share * truth and run.wall <= limit


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reference", type=Path)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=f"any of {', '.join(TARGETS)}; by default all"
    )
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--check", action="store_true", help="replay each certificate with `certkit check`")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.cases) - set(TARGETS):
        parser.error(f"there is no case {unknown.pop()}")
    print_header(
        "Case", "Seed", "Volume", "At least", "Simulated", "Of the true", "Rounds", "s", "MB", "Check"
    )
    met = [
        measure(arguments.reference / "policies" / case, seed, arguments.check)
        for case in arguments.cases or TARGETS
        for seed in range(arguments.seeds)
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
