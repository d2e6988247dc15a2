"""Times the reference problems about horizons, swing-ups and switches, and checks each proof.

    python benchmarks/horizons.py REFERENCE [CASE...] [--check]

Each run is a whole process with the default options. "Search" is the median of five calls of `verify` in this
process, so without start-up and loading. The exit status is 1 if any run misses its target.
"""

import argparse
import math
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import certkit
from process import print_header, print_row, run_certkit

LEAST_SPEED_UP = 2
# Published with CORA.cpp in November 2026: up to eight threads, and no directed rounding.
CORA_SECONDS = {
    "acc": 0.24,
    "tora": 1.22,
    "unicycle": 0.41,
    "single-pendulum": 0.041,
    "double-pendulum": 44,
    "quadrotor": 1.70,
    "robot": 0.36,
}


@dataclass(frozen=True)
class Case:
    """`share` of the box is to be proved within `seconds`. Without a `policy`, one is trained."""

    system: str
    policy: str | None
    seconds: float
    share: float = 0.0


def in_folder(folder: str, seconds: float, share: float = 0.0) -> Case:
    return Case(f"{folder}/system.toml", f"{folder}/policy.onnx", seconds, share)


CASES = {name: in_folder(f"horizon/{name}", 600) for name in [*CORA_SECONDS, "docking", "cart-pole"]} | {
    "td3": Case("angles/gymnasium-pendulum.toml", "policies/sb3-td3-pendulum/policy.onnx", 600, 0.95),
    "periodic": Case("angles/pendulum-periodic.toml", None, 120, 0.95),
    "bang-bang": in_folder("angles/bang-bang", 60, 0.75),
    "ppo": in_folder("angles/gymnasium-cart-pole", 1800),
}


def search_seconds(reference: Path, case: Case) -> float:
    def once() -> float:
        result = certkit.verify(certkit.load_model(reference / case.policy, reference / case.system))
        return result.seconds if result.proved else math.inf

    return statistics.median(once() for _ in range(5))


def meets_target(reference: Path, name: str, check: bool) -> bool:
    case = CASES[name]
    command = ["certify", reference / case.policy] if case.policy else ["train", "ldp"]
    with tempfile.TemporaryDirectory() as out:
        run = run_certkit(*command, "--system", reference / case.system, "--out", out, "--json")
        found = run.answer
        if found["status"] != "proved":
            print_row(name, f"{found['status']}: {found['reason']}")
            return False
        verdict = run_certkit("check", Path(out, "certificate.json"), "--json") if check else None
    whole = math.prod(high - low for low, high in certkit.load_system(reference / case.system).box)
    share = found["volume"]["estimate"] / whole if found["volume"] else 0.0
    cells = [name, found["claim"], f"{share:.1%}" if share else "", f"{run.wall:.1f}", f"{run.megabytes:.0f}"]
    print_row(*cells, f"{verdict.answer['status']}, {verdict.wall:.1f} s" if verdict else "")
    return share >= case.share and run.wall <= case.seconds and not (verdict and verdict.status)


def speed_up(reference: Path) -> float:
    print_header("Case", "Search (s)", "CORA.cpp (s)")
    ratios = []
    for name, theirs in CORA_SECONDS.items():
        ours = search_seconds(reference, CASES[name])
        print_row(name, f"{ours:.3f}", theirs)
        ratios.append(theirs / ours)
    return math.prod(ratios) ** (1 / len(ratios))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reference", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--check", action="store_true", help="replay each certificate with `certkit check`")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    print_header("Case", "Claim", "Of the box", "Process (s)", "MB", "Check")
    met = [meets_target(arguments.reference, name, arguments.check) for name in arguments.cases or CASES]
    if set(CORA_SECONDS) <= set(arguments.cases or CASES):
        print()
        ratio = speed_up(arguments.reference)
        print(f"\nThe search is {ratio:.1f} times as fast as CORA.cpp's, in the geometric mean.")
        met.append(ratio >= LEAST_SPEED_UP)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
