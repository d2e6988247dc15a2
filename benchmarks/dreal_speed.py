"""The native verifier beside dReal, on the decrease condition of one reference certificate.

python benchmarks/dreal_speed.py REFERENCE [--case wf-tracking] [--level C] [--timeout SECONDS]
"""

import argparse
import json
import os
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from certkit.claims.reaches_ball import ReachesBall
from certkit.errors import InputError
from certkit.load import load_model
from certkit.native.backend import NativeBackend
from certkit.query import Backend, Clock, Query
from certkit.smt.dreal_backend import DrealBackend

NATIVE_RUNS = 9


@dataclass(frozen=True)
class Timing:
    answer: str
    boxes: int
    cpu: float
    wall: float


def cpu_seconds() -> float:
    """This process's threads, and its children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def decide(backend: Backend, query: Query, timeout: float) -> Timing:
    cpu, wall = cpu_seconds(), time.monotonic()
    outcome = backend.search(query, query.upper, 0.0, Clock(wall + timeout))
    answer = "holds" if outcome.level >= query.upper else "timeout" if outcome.timed_out else "not proved"
    return Timing(answer, outcome.boxes, cpu_seconds() - cpu, time.monotonic() - wall)


def decrease_query(folder: Path, level: float | None) -> tuple[Query, float]:
    model = load_model(folder / "model.onnx", folder / "system.toml")
    expected = json.loads((folder / "expected.json").read_text())
    level = 0.99 * expected["level"] if level is None else level
    centre = tuple(model.system.equilibrium_state.tolist())
    claim = ReachesBall(level, level, centre, (expected["eps"],) * len(centre))
    return next(
        query for query in claim.queries(model.lyapunov_loop, None) if query.name == "decrease"
    ), level


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path, help="the folder that holds certificates/")
    parser.add_argument("--case", default="wf-tracking")
    parser.add_argument("--level", type=float, help="by default 0.99 of the case's largest level")
    parser.add_argument("--timeout", type=float, default=3600.0)
    options = parser.parse_args()
    try:
        solver = DrealBackend()
        query, level = decrease_query(options.reference / "certificates" / options.case, options.level)
    except InputError as error:
        parser.error(str(error))

    decide(NativeBackend(), query, options.timeout)  # Loads the compiled kernels.
    runs = [decide(NativeBackend(), query, options.timeout) for _ in range(NATIVE_RUNS)]
    cpu, wall = statistics.median(r.cpu for r in runs), statistics.median(r.wall for r in runs)
    native, dreal = Timing(runs[0].answer, runs[0].boxes, cpu, wall), decide(solver, query, options.timeout)

    print(f"{options.case}: decrease up to level {level:.6g}; native is the median of {NATIVE_RUNS} runs")
    print(f"{'backend':8} {'answer':>10} {'boxes':>10} {'CPU (s)':>10} {'wall (s)':>10}")
    for name, timing in (("native", native), ("dreal", dreal)):
        print(f"{name:8} {timing.answer:>10} {timing.boxes:10,} {timing.cpu:10.4f} {timing.wall:10.4f}")
    bound = "over " if dreal.answer == "timeout" else ""
    ratios = (f"{bound}{dreal.cpu / cpu:,.0f} in CPU time", f"{bound}{dreal.wall / wall:,.0f} in wall time")
    print("dReal / native:", ", ".join(ratios))
    return 0 if native.answer == dreal.answer else 1


if __name__ == "__main__":
    sys.exit(main())
