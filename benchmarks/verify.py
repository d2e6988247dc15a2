"""Times `verify` on the reference certificates, through the Python API and the command line.

Usage: python benchmarks/verify.py REFERENCE/certificates [--long]
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import certkit
from process import print_header, print_row, run_certkit

REPEATS = 5


def arguments_for(case: Path) -> list[str]:
    return ["verify", str(case / "model.onnx"), "--system", str(case / "system.toml"), "--json"]


def two_states(case: Path, expected: dict) -> None:
    model, cells = certkit.load_model(case / "model.onnx", case / "system.toml"), [case.name]
    for eps in (expected["eps"], None):
        results = [certkit.verify(model, eps=eps) for _ in range(REPEATS)]
        result = results[0]
        if not (result.proved and 0 <= expected["level"] - result.level <= 0.001):
            sys.exit(f"{case.name}: {result.status} at {result.level}, against {expected['level']}")
        options = ["--eps", str(eps)] if eps else []
        processes = [run_certkit(*arguments_for(case), *options) for _ in range(REPEATS)]
        seconds, process = (
            statistics.median(x) for x in ([r.seconds for r in results], [p.wall for p in processes])
        )
        cells += [
            f"{expected['level'] - result.level:.0e}",
            f"{result.boxes:,}",
            f"{seconds:.3f}",
            f"{process:.2f}",
        ]
    print_row(*cells, f"{max(p.megabytes for p in processes):.0f}")


def more_states(case: Path, expected: dict, timeout: float) -> str:
    options = ["--level", f"{expected['level'] - 0.0003:.3f}", "--timeout", str(timeout)]
    with tempfile.TemporaryDirectory() as folder:
        run = run_certkit(*arguments_for(case), *options, "--checkpoints", folder)
    result, seconds, megabytes = run.answer, run.wall, run.megabytes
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
        first = run_certkit(*arguments_for(small[0]), NUMBA_CACHE_DIR=empty).wall
    print(f"first run, with compilation: {first:.1f} s")
    print_header("Case", *["Below the limit", "Boxes", "Search (s)", "Process (s)"] * 2, "MB")
    for case in small:
        two_states(case, cases[case])
    for case in (case for case in cases if case not in small):
        print(more_states(case, cases[case], 3600 if options.long else 15))


if __name__ == "__main__":
    main()
