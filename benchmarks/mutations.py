"""Shows that the soundness tests can fail: breaks a copy of certkit in one way after another.

    python benchmarks/mutations.py [WORD ...]

Words choose the mutants whose names contain them. The exit status is 1 if a mutant survives, if one no longer
matches the source, or if the tests fail on the unbroken copy. A catch is a failed assertion, or a false
answer that the verifier's own cross-check exposes. Any other exception is not one.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
ARB, CAMPAIGN = "native/test_enclosures.py", "claims/test_campaign.py"
TRAPS, DISCRETE = "claims/test_traps.py", "claims/test_traps_discrete.py"
FIGURES, STATED = "claims/test_proved_figures.py", "claims/test_statement.py"
MODE, SAVED, CLUSTER = "test_float_mode.py", "native/test_checkpoints.py", "test_runner.py"
REFUTATION, WRITTEN = "search/test_refutation.py", "system/test_takes_effect.py"


class Mutant(NamedTuple):
    """`old` must occur exactly once in `path`. `tests` is the file that has to notice."""

    name: str
    tests: str
    path: str
    old: str
    new: str


# fmt: off
MUTANTS = [
    Mutant("no truncation in a product", ARB, "native/enclosure.py", "truncation + rounding,", "rounding,"),
    Mutant("no rounding in a product", ARB, "native/enclosure.py", "truncation + rounding,", "truncation,"),
    Mutant("no rounding in a sum", ARB, "native/enclosure.py",
           "2 * UNIT * (magnitude(a) + magnitude(b))", "0.0 * magnitude(a)"),
    Mutant("no rounding in a dense layer", ARB, "native/enclosure.py", "2 * (columns + 2) * UNIT", "0.0"),
    Mutant("no rounding in a final bound", ARB, "native/enclosure.py", "4 * (m.terms + 8) * UNIT", "0.0"),
    Mutant("decimals are doubles", ARB, "native/enclosure.py", "1.0 if row[op.COLUMNS] else 0.0", "0.0"),
    Mutant("no underflow term", ARB, "graph/compiled/elementary.py", "TINY = 2.0**-400", "TINY = 0.0"),
    Mutant("a subnormal is halved first", ARB, "native/enclosure.py",
           "0.5 * (a_i * b[TERMS + i])", "0.5 * a_i * b[TERMS + i]"),
    Mutant("a subnormal half-width is halved", ARB, "native/enclosure.py",
           "max(high - middle, middle - low) *", "(0.5 * high - 0.5 * low + UNIT * abs(middle)) *"),
    Mutant("subnormal boxes are split", ARB, "native/branch.py", ", _LEAST_NORMAL)", ")"),
    Mutant("the caller's mode in a pool", MODE, "graph/compiled/threads.py",
           "standard_floats(function)", "function"),
    Mutant("subnormals may be flushed", MODE, "float_mode.py", "least / 2 * 2 == least", "True"),
    Mutant("any rounding direction", MODE, "float_mode.py", "1 + small != 1 - small", "False"),
    Mutant("no seal on an archive", SAVED, "archive.py", "plain or is_sealed(data)", "True"),
    Mutant("NaN in a checkpoint", SAVED, "native/checkpoint.py", "not _is_possible(plan)", "False"),
    Mutant("any worker is believed", CLUSTER, "runner.py", "expected == SOURCE_DIGEST", "True"),
    Mutant("a shorter series for exp", ARB, "graph/compiled/elementary.py",
           "range(12, 1, -1)", "range(11, 1, -1)"),
    Mutant("no fifth derivative in a parabola", ARB, "native/curves.py", "fma(fifth, 1 / 600, ends)", "ends"),
    Mutant("no corner in a ReLU", ARB, "native/curves.py", "(floor - middle) * per_half,", "splat(1.0),"),
    Mutant("a wrong sign in the adjoints", ARB, "native/adjoint.py",
           "1.0 if opcode == op.ADD else -1.0", "1.0"),
    Mutant("a wrong derivative of atan2", ARB, "graph/operators.py", "-b / (a**2", "b / (a**2"),
    Mutant("no remainder on the goal", CAMPAIGN, "native/branch.py",
           "upper_bound(m, goal, one, goal, zero, slack)", "upper_bound(m, goal, one, goal, zero, zero)"),
    Mutant("no remainder on V", CAMPAIGN, "native/branch.py",
           "(m, band, -one, band, zero, band_slack)", "(m, band, -one, band, zero, zero)"),
    Mutant("negative multipliers", CAMPAIGN, "native/branch.py",
           "max(0.0, -sign * goal[k] / x[k])", "-sign * goal[k] / x[k]"),
    Mutant("a gap between the halves of a box", CAMPAIGN, "native/branch.py",
           "(0 if half else n)] = middle", "(0 if half else n)] = middle + half * 1e-3 * widths[side]"),
    Mutant("open boxes are forgotten", CAMPAIGN, "native/rounds.py",
           "pool[:, LEAST] > rest.level", "pool[:, DEPTH] > 20"),
    Mutant("no high faces", CAMPAIGN, "system/time/continuous.py",
           'yield "high", domain.face(index, 1), evolution[index]', "pass"),
    Mutant("nominal values only", CAMPAIGN, "system/loop.py",
           "system.closed_loop(controller)", "system.nominal(system.closed_loop(controller))"),
    Mutant("no clip on the input", TRAPS, "system/system.py", "self.clip(controller)", "controller"),
    Mutant("a jump counts as defined", TRAPS, "native/curves.py",
           "return select(holds_zero, math.nan, least), most", "return least, most"),
    Mutant("no contraction at the equilibrium", TRAPS, "claims/asymptotic.py",
           "target.box, excess,", "target.box, graph.constant(-1.0),"),
    Mutant("no image of the ball", DISCRETE, "claims/hypotheses.py", "for v in images]", "for v in ()]"),
    Mutant("any violation refutes a level", REFUTATION, "search/refutation.py",
           "(passed & (between.low[:, 0] >= 0)).any()", "True"),
    Mutant("an uncertain name is frozen", WRITTEN, "system/terms.py", "bare and not self._stored", "False"),
    Mutant("other wiring is dropped", WRITTEN, "system/system.py", "other.policy.is_given and", "False and"),
    Mutant("the box's rim counts as proved", STATED, "volume.py", " - rim.sum(axis=1)", ""),
    Mutant("open boxes count at a timeout", FIGURES, "native/backend.py",
           "state.proved_level", "state.level"),
    Mutant("no remainder in the volume", FIGURES, "volume.py",
           "rest = found.remainder + ", "rest = 0 * "),
]

NUMBERS, CHECKED = "checker/test_arithmetic.py", "checker/test_checker.py"
CUTS = "checker/test_subdivisions.py"
WIRED, ASKED, BESIDE = "checker/test_loops.py", "checker/test_limits.py", "store/test_side_files.py"
MUTANTS += [Mutant(f"checker: {name}", tests, f"checker/{path}.py", *edit) for name, tests, path, *edit in [
    ("no rounding in a node", NUMBERS, "taylor", "(steps * self._arithmetic.unit)", "0"),
    ("no rounding in a bound", NUMBERS, "taylor", "((schedule.terms + 4) * ar.unit)", "0"),
    ("no underflow term", NUMBERS, "arithmetic", "TINY = 2.0**-400", "TINY = 5e-324 * 0"),
    ("a box is rounded inwards", NUMBERS, "taylor", " * (1 + 2 * ar.unit)", ""),
    ("decimals are doubles", NUMBERS, "doubles", "errors if errors.any() else None", "None"),
    ("no truncation in a product", NUMBERS, "taylor", "+ a_rest * (b_linear + b_rest)", ""),
    ("no truncation in a square", NUMBERS, "taylor", "0.5 * (above + below)", "0.5 * above"),
    ("a doubtful factor is exact", NUMBERS, "taylor", "factor.deviation * (other.m", "0 * (other.m"),
    ("a wrong sign going backward", NUMBERS, "taylor", 'else -weight', "else weight"),
    ("signed weights bound a layer", NUMBERS, "taylor", "partial(times, absolute=True)", "times"),
    ("a free value is zero", NUMBERS, "taylor", "(zeros, zeros + 1)", "(zeros, zeros)"),
    ("what nothing reads is defined", NUMBERS, "taylor",
     "total = total + share.sum(1)", "total = total + np.where(weight == 0, 0, share).sum(1)"),
    ("no fifth derivative", NUMBERS, "parabolas", " + fifth + ", " + "),
    ("no quartic term", NUMBERS, "parabolas", " + np.abs(c[4])", ""),
    ("no turn at zero", NUMBERS, "parabolas", "curve.at_zero is not None", "False"),
    ("no kink in a ReLU", NUMBERS, "parabolas", "gap(kink)", "gap(1.0)"),
    ("no vertex", NUMBERS, "parabolas", "size + 4 * square > 0", "size >= 0"),
    ("every function is regular", NUMBERS, "parabolas", " & curve.regular(low, high, p)", ""),
    ("too low a bound for tanh", NUMBERS, "functions", "16 * (1 - x.least)", "15 * (1 - x.least)"),
    ("no remainder in a table", NUMBERS, "doubles", "remainder + rounding", "rounding"),
    ("no rounding in a table", NUMBERS, "doubles", "remainder + rounding", "remainder"),
    ("no rounding in a power", NUMBERS, "doubles", "float(2 * abs(p) * UNIT)", "0"),
    ("inexact nodes", NUMBERS, "doubles", "np.rint(centre / grid) * grid", "centre"),
    ("no margin on the goal", CUTS, "discharge", "goals.margin + m * active.margin", "m * active.margin"),
    ("no margin on a limit", CUTS, "discharge", "goals.margin + m * active.margin", "goals.margin"),
    ("any multiplier", CUTS, "discharge", "np.abs(enclosure.schedule", "(enclosure.schedule"),
    ("no margin outside", CUTS, "discharge", "-limits.terms, limits.margin", "-limits.terms, 0"),
    ("V may be undefined", CHECKED, "discharge", " & (limits.margin < math.inf))[-1]", ")[-1]"),
    ("a gap between the halves", CUTS, "boxes", "    return lower, upper",
     "    upper[0, axes, each] += 0.1 * (upper[1] - upper[0])[axes, each]\n    return lower, upper"),
    ("upper halves are forgotten", CUTS, "cover", "halves(boxes, axes))", "halves(boxes, axes)[:1] * 2)"),
    ("any frame covers", CUTS, "frames", " @ half <= 1", " @ half <= 9"),
    ("a frame's faces are too near", CUTS, "frames", "mixed - high]", "mixed - high + 0.01]"),
    ("a tree may have a hole", CUTS, "trees", "require(not waiting,", "require(True,"),
    ("boxes are lost between pieces", CUTS, "replay", "boxes[..., :-room]", "boxes[..., : -room - 1]"),
    ("a timeout is an acceptance", CHECKED, "check", "not agenda.has_more()\n", "True\n"),
    ("work under way is done", CHECKED, "workers", "        agenda.put(piece)\n", "        pass\n"),
    ("a worker's rejection is lost", CHECKED, "workers",
     "return error", "return Piece(0, piece.boxes[..., :0]), 0"),
    ("no requirements", ASKED, "replay", "theorem.requirements()", "()"),
    ("no high faces", CHECKED, "theorem", '("high", 1, self.high, self.highs),', ""),
    ("no contraction", CHECKED, "claims/convergence", "in self._contraction(local)", "in ()"),
    ("no bounds on rounding", WIRED, "theorem", "in self._rounding)", "in ())"),
    ("the flow never strays", WIRED, "time/held", "sum_of(powers) - 1", "0 * sum_of(powers) - 1"),
    ("no sensors", WIRED, "loop", "if system.sensors else {}", "if False else {}"),
    ("any system matches", WIRED, "difference", "ours.get(label) != theirs.get(label)", "label not in ours"),
    ("a difference commutes", WIRED, "difference", '("add", "mul")', '("add", "mul", "sub")'),
]]
MUTANTS += [Mutant("checker: any file is the tree", BESIDE, "store/subdivision_record.py",
                   "digest.hexdigest() != self.sha256", "False")]
# fmt: on


def mutated(copy: Path, mutant: Mutant) -> str:
    source = (copy / "certkit" / mutant.path).read_text()
    if (count := source.count(mutant.old)) != 1:
        sys.exit(f"{mutant.name}: {mutant.old!r} occurs {count} times in {mutant.path}; update the mutant")
    return source.replace(mutant.old, mutant.new)


def first_failure(copy: Path, files: list[str]) -> tuple[str, str] | None:
    """The first failing test and its message."""
    report = copy / "report.xml"
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-x", f"--junitxml={report}", *(f"tests/{f}" for f in files)]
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
        for part in ("certkit", "tests"):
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
