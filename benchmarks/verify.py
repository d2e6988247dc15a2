"""Times `verify` on the reference certificates, through the Python API and the command line.

Usage: python benchmarks/verify.py REFERENCE/certificates [--long]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import certkit

REPEATS = 5


def run_process(arguments: list[str], **environment: str) -> tuple[float, float, str]:
    """Seconds, peak megabytes and standard output of one `certkit` process."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "certkit_cli", *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return (
        time.perf_counter() - start,
        usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        output,
    )


def arguments_for(case: Path) -> list[str]:
    return ["verify", str(case / "model.onnx"), "--system", str(case / "system.toml"), "--json"]


def two_states(case: Path, expected: dict) -> str:
    model, cells = certkit.load_model(case / "model.onnx", case / "system.toml"), [case.name]
    for eps in (expected["eps"], None):
        results = [certkit.verify(model, eps=eps) for _ in range(REPEATS)]
        result = results[0]
        if not (result.proved and 0 <= expected["level"] - result.level <= 0.001):
            sys.exit(f"{case.name}: {result.status} at {result.level}, against {expected['level']}")
        options = ["--eps", str(eps)] if eps else []
        processes = [run_process(arguments_for(case) + options) for _ in range(REPEATS)]
        seconds, process = (
            statistics.median(x) for x in ([r.seconds for r in results], [p[0] for p in processes])
        )
        cells += [
            f"{expected['level'] - result.level:.0e}",
            f"{result.boxes:,}",
            f"{seconds:.3f}",
            f"{process:.2f}",
        ]
    return "| " + " | ".join([*cells, f"{max(p[1] for p in processes):.0f}"]) + " |"


def more_states(case: Path, expected: dict, timeout: float) -> str:
    options = ["--level", f"{expected['level'] - 0.0003:.3f}", "--timeout", str(timeout)]
    with tempfile.TemporaryDirectory() as folder:
        seconds, megabytes, output = run_process([*arguments_for(case), *options, "--checkpoints", folder])
    result = json.loads(output)
    return (
        f"{case.name}: {result['status']} ({result['claim']}) at {result['level']}, {result['volume']}; "
        f"{result['boxes']:,} boxes in {seconds:.1f} s, {result['boxes'] / result['seconds']:,.0f} a second, "
        f"{megabytes:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--long", action="store_true", help="let proofs above two states finish")
    options = parser.parse_args()
    cases = {
        path.parent: json.loads(path.read_text()) for path in sorted(options.folder.glob("*/expected.json"))
    }
    small = [case for case, expected in cases.items() if len(expected["witness"]) <= 2]
    with tempfile.TemporaryDirectory() as empty:
        first = run_process(arguments_for(small[0]), NUMBA_CACHE_DIR=empty)[0]
    print(f"first run, with compilation: {first:.1f} s")
    print("| case |" + " below the limit | boxes | search (s) | process (s) |" * 2 + " MB |")
    for case in small:
        print(two_states(case, cases[case]), flush=True)
    for case in (case for case in cases if case not in small):
        print(more_states(case, cases[case], 3600 if options.long else 15))


if __name__ == "__main__":
    main()
