"""Times the problems with many states, and checks each proof.

    python benchmarks/large.py REFERENCE [CASE...] [--check] [--keep FOLDER]

Each run is a whole process with the default options. The linear plants are drawn here, with a fixed seed.
The exit status is 1 if any run misses its target.
"""

import argparse
import math
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from process import print_header, print_row, run_certkit

SINES = 4


@dataclass(frozen=True)
class Case:
    """A `command` with paths in {large} or {drawn}. With `may_fail`, a confirmed violation is an answer."""

    command: str
    seconds: float
    level: float = -math.inf
    volume: float = 0.0
    megabytes: float = math.inf
    may_fail: bool = False


def published(name: str, level: float) -> Case:
    files = f"{{large}}/{name}/model.onnx --system {{large}}/{name}/system.toml"
    return Case(f"verify {files} --level {level}", 300, may_fail=True)


CASES = {
    "quadrotor-paper": Case("train lqr --preset paper --system quadrotor", 600, 0.875, megabytes=2000),
    "quadrotor-lqr": Case("train lqr --system quadrotor", 3600),
    "quadrotor-ldp": Case("train ldp --system quadrotor", 3600),
    "linear-50": Case("certify --system {drawn}/linear-50.toml", 5, megabytes=500),
    "sines-50": Case("certify --system {drawn}/sines-50.toml", 5, megabytes=500),
    "linear-100": Case("certify --system {drawn}/linear-100.toml", 60),
    "sines-100": Case("certify --system {drawn}/sines-100.toml", 60),
    "ten-states": Case("certify --system {large}/ten-states.toml", 20, volume=2.5e6),
    "oscillators": Case("certify --system {large}/oscillators.toml", 300),
    "quadrotor-output": published("quadrotor-output", 0.045),
    "pendulum-output-nn": published("pendulum-output-nn", 0.0503),
}


def plant(states: int, sines: int) -> str:
    """Dense and stable. The sines are flat at zero, so they leave its linearisation as it is."""
    rng = np.random.default_rng(states)
    matrix = np.round(rng.normal(size=(states, states)) / states**0.5, 3)
    matrix -= np.eye(states) * np.ceil(np.linalg.eigvals(matrix).real.max() + 0.3)
    rows = [" + ".join(f"{c:.3f}*x{j}" for j, c in enumerate(row)) for row in matrix]
    for row, argument in rng.integers(states, size=(sines, 2)):
        rows[row] += f" + sin(x{argument}) - x{argument}"
    return "".join(f'states.x{k} = [-2, 2]\ndynamics.x{k} = "{row}"\n' for k, row in enumerate(rows))


def meets_target(name: str, reference: Path, folder: Path, check: bool) -> bool:
    case, out = CASES[name], folder / name
    command = [word.format(large=reference / "large", drawn=folder) for word in case.command.split()]
    certificate = out.with_suffix(".json") if command[0] == "verify" else out / "certificate.json"
    run = run_certkit(*command, "--out", certificate if command[0] == "verify" else out, "--json")
    found, cells = run.answer, [f"{run.wall:.1f}", f"{run.megabytes:.0f}"]
    in_budget = run.wall <= case.seconds and run.megabytes <= case.megabytes
    if found["status"] != "proved":
        print_row(name, f"{found['status']}: {found['reason']}", "", "", "", "", *cells)
        return in_budget and case.may_fail and found["counterexample"] is not None
    verdict = run_certkit("check", certificate, "--json") if check else None
    volume, limit = found["volume"], found["level_upper"]
    figures = [found["level"], limit, volume["estimate"], volume["lower"]]
    checked = f"{verdict.answer['status']}, {verdict.wall:.1f} s" if verdict else ""
    print_row(name, found["claim"], *(f"{x:.4g}" if x else "" for x in figures), *cells, checked)
    is_large = found["level"] >= case.level and volume["lower"] >= case.volume
    return in_budget and is_large and not (verdict and verdict.status)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reference", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--check", action="store_true", help="replay each certificate with `certkit check`")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the plants and the runs")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    print_header("Case", "Claim", "Level", "Fails at", "Volume", "At least", "Process (s)", "MB", "Check")
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        for states in (50, 100):
            for kind, sines in (("linear", 0), ("sines", SINES)):
                (folder / f"{kind}-{states}.toml").write_text(plant(states, sines))
        cases = arguments.cases or CASES
        met = [meets_target(name, arguments.reference, folder, arguments.check) for name in cases]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
