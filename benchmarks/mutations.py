"""Shows that the soundness tests can fail: breaks a copy of certkit in one way after another.

    python benchmarks/mutations.py [WORD ...]

Words choose the mutants whose names contain them. The exit status is 1 if a mutant survives, if one no longer
matches the source, or if the tests fail on the unbroken copy. A catch is a failed assertion, or a false
answer that the verifier's own cross-check exposes. Any other exception is not one.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from soundness.mutants import MUTANTS, Mutant

ROOT = Path(__file__).resolve().parents[1]


def mutated(copy: Path, mutant: Mutant) -> str:
    source = (copy / "certkit" / mutant.path).read_text()
    if (count := source.count(mutant.old)) != 1:
        sys.exit(f"{mutant.name}: {mutant.old!r} occurs {count} times in {mutant.path}; update the mutant")
    return source.replace(mutant.old, mutant.new)


def first_failure(copy: Path, files: list[str]) -> tuple[str, str] | None:
    """The first failing test and its message."""
    report = copy / "report.xml"
    report.unlink(missing_ok=True)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-x",
        "--long",
        f"--junitxml={report}",
        *(f"tests/{f}" for f in files),
    ]
    path = os.pathsep.join(map(str, (copy, ROOT / "cli", ROOT / "controllers", ROOT / "benchmarks")))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    finished = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True, check=False)
    for case in ElementTree.parse(report).iter("testcase") if finished.returncode == 1 else ():
        for failure in case.iter("failure"):
            return case.attrib["name"], failure.attrib["message"].partition("\n")[0]
    if finished.returncode:
        sys.exit(f"the tests did not run:\n{finished.stdout}{finished.stderr}")
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words or [""]
    mutants = [mutant for mutant in MUTANTS if any(word in mutant.name for word in words)]
    if not mutants:
        parser.error("no mutant has such a name")
    with tempfile.TemporaryDirectory() as folder:
        copy, caught = Path(folder), 0
        for part in ("certkit", "tests", "certificates"):
            # Compiled kernels come along, but stale bytecode could hide a mutation.
            shutil.copytree(ROOT / part, copy / part, ignore=shutil.ignore_patterns("*.pyc"))
        sources = [mutated(copy, mutant) for mutant in mutants]
        if failure := first_failure(copy, sorted({mutant.tests for mutant in mutants})):
            sys.exit(f"the unbroken copy fails {failure[0]}: {failure[1]}")
        for mutant, source in zip(mutants, sources, strict=True):
            path = copy / "certkit" / mutant.path
            original = path.rename(path.with_suffix(".original"))
            path.write_text(source)
            test, message = first_failure(copy, [mutant.tests]) or ("", "")
            original.replace(path)
            asserted = message.startswith(
                (
                    "assert",
                    "AssertionError",
                    "Failed: DID NOT RAISE",
                    "certkit.search.level_finder.DisagreementError",
                )
            )
            caught += asserted
            outcome = "caught" if asserted else "CRASHED" if test else "SURVIVED"
            print(f"{outcome:8}  {mutant.name:34}  {test}: {message[:80]}", flush=True)
    print(f"{caught} of {len(mutants)} mutants caught")
    return int(caught < len(mutants))


if __name__ == "__main__":
    sys.exit(main())
