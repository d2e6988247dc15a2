"""Runs `certkit certify` on each reference policy, and compares the proved volume with the true one.

    python benchmarks/certify.py REFERENCE [--seeds 3] [--check] [CASE...]

Each run is a whole process with the default options. The exit status is 1 if any run misses its target.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# By case: the true volume that the reference folder gives, the share to prove, and the seconds allowed.
TARGETS = {
    "reversed-van-der-pol": (13.722, 13.45 / 13.722, 60),
    "arch-single-pendulum": (46.7, 0.85, 180),
    "sb3-td3-pendulum": (20.2, 0.85, 180),
    "arch-cartpole": (3.2, 0.5, 1200),
}


def run(*arguments: object) -> tuple[dict[str, Any], float, float]:
    """The command's JSON, and its wall-clock and CPU seconds."""
    started, before = time.monotonic(), os.times()
    command = [sys.executable, "-m", "certkit_cli", *map(str, arguments), "--json"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return json.loads(output), time.monotonic() - started, cpu


def measure(folder: Path, seed: int, check: bool) -> bool:
    truth, share, limit = TARGETS[folder.name]
    with tempfile.TemporaryDirectory() as out:
        policy = list(folder.glob("policy.onnx"))
        found, wall, cpu = run(
            "certify", *policy, "--system", folder / "system.toml", "--seed", seed, "--out", out
        )
        if found["status"] != "proved" or found["claim"] != "asymptotic":
            print(f"| {folder.name} | {seed} | {found['status']}: {found['reason']} |")
            return False
        verdict = run("check", Path(out, "certificate.json")) if check else None
    volume, simulated = found["volume"], found["simulated_volume"] or {"estimate": float("nan")}
    cells = [folder.name, seed, f"{volume['estimate']:.4g}", f"{volume['lower']:.4g}"]
    cells += [f"{simulated['estimate']:.4g}", f"{volume['estimate'] / truth:.1%}", found["rounds"]]
    cells += [f"{wall:.0f}", f"{cpu:.0f}", f"{verdict[0]['status']}, {verdict[2]:.0f} s" if verdict else ""]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    checked = verdict is None or verdict[0]["status"] == "proved"
    return checked and volume["estimate"] >= share * truth and wall <= limit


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
    print(
        "| Case | Seed | Volume | At least | Simulated | Of the true | Rounds | Wall (s) | CPU (s) | Check |"
    )
    print("|---" * 10 + "|")
    met = [
        measure(arguments.reference / "policies" / case, seed, arguments.check)
        for case in arguments.cases or TARGETS
        for seed in range(arguments.seeds)
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
