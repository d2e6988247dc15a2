"""Times `certkit check` on proofs of the two-state reference certificates, and on false copies of them.

Usage: python benchmarks/check.py REFERENCE [--gallery certificates]
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from certkit import load_model, verify
from certkit.store.certificate_file import write_certificate
from process import print_header, print_row, run_certkit

LIMIT_SECONDS = 120


def report(name: str, path: Path, false_copy: Path | None = None) -> bool:
    options = ["--json", f"--timeout={LIMIT_SECONDS}"]
    run = run_certkit("check", path, *options)
    answer, as_expected = run.answer, run.status == 0
    cells = [
        name,
        answer.get("claim"),
        answer["status"],
        answer.get("boxes"),
        f"{run.wall:.1f}",
        f"{run.cpu:.1f}",
    ]
    if false_copy:
        run = run_certkit("check", false_copy, *options)
        cells += [run.answer["status"], f"{run.cpu:.1f}"]
        as_expected &= run.status == 1
    print_row(*cells)
    return as_expected


def run_case(case: Path, folder: Path) -> list[bool]:
    model = load_model(case / "model.onnx", str(case / "system.toml"))
    if len(model.system.states) != 2:
        return []
    expected, outcomes = json.loads((case / "expected.json").read_text()), []
    for eps in (expected["eps"], None):
        result = verify(model, eps=eps)
        if result.claim is None:
            sys.exit(f"{case.name}: {result.reason}")
        # The reference level is V at a state that truly violates a condition.
        claims = {"true": result.claim, "false": replace(result.claim, level=expected["level"] + 1e-4)}
        for name, claim in claims.items():
            write_certificate(
                replace(model, claim=claim), result.proof, folder / f"{name}.json", overwrite=True
            )
        outcomes.append(report(case.name, folder / "true.json", folder / "false.json"))
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path, help="a folder that holds certificates/*/model.onnx")
    parser.add_argument("--gallery", type=Path, help="also check every two-state certificate in this folder")
    arguments = parser.parse_args()
    print_header("Case", "Claim", "Verdict", "Boxes", "Wall (s)", "CPU (s)", "False copy", "CPU (s)")
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        for model in sorted(arguments.reference.glob("certificates/*/model.onnx")):
            outcomes += run_case(model.parent, Path(folder))
    for path in sorted(arguments.gallery.rglob("*.json")) if arguments.gallery else ():
        if len(load_model(path).system.states) == 2:
            outcomes.append(report(str(path.relative_to(arguments.gallery)), path))
    return 0 if outcomes and all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
