"""Exports a certificate's controller as C, and holds the compiled code against what its header says.

Usage: python benchmarks/embedded.py CERTIFICATE [--system FILE] [--states N] [--starts N] [--samples N]
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from certkit import Model, export_c, graph
from certkit.graph import Array
from certkit.graph.compiled.function import Function
from certkit.load import load_with_proof
from process import print_header, print_row
from soundness.compiled_c import BUILDS, CORTEX_M4, CompiledC, for_cortex_m4

BATCH, SUBSTEPS = 250_000, 20


def points_in_box(model: Model, count: int, rng: np.random.Generator) -> Array:
    return model.system.domain.with_uncertainty(model.system.domain.sample(count, rng), rng)


def greatest_errors(code: CompiledC, count: int) -> Array:
    rng, sizes = np.random.default_rng(0), np.diff([*range(0, count, BATCH), count])
    return np.max([code.errors(points_in_box(code.model, size, rng)) for size in sizes], axis=0)


def starts_in_region(code: CompiledC, count: int, rng: np.random.Generator) -> Array:
    """By the code's own test. Half are then moved out to where it stops saying yes."""
    domain, inside, outside = code.model.system.domain, [], []
    while sum(map(len, inside)) < count:
        points = points_in_box(code.model, BATCH, rng)
        points[:, : domain.n] = points[:, : domain.n].astype(np.float32)
        says_yes = code(points[:, domain.model_columns])[0]
        inside, outside = [*inside, points[says_yes]], points[~says_yes][: count // 2]
        if len(inside) > 100 and not says_yes.any():
            sys.exit("the region is too small to sample")
    starts = np.vstack(inside)[:count]
    near, far = starts[: len(outside)], outside[:, : domain.n]
    for _ in range(30):
        middle = np.hstack([((near[:, : domain.n] + far) / 2).astype(np.float32), near[:, domain.n :]])
        says_yes = code(middle[:, domain.model_columns])[0]
        near[says_yes], far[~says_yes] = middle[says_yes], middle[~says_yes, : domain.n]
    return starts


def failures(code: CompiledC, count: int, samples: int) -> dict[str, int]:
    """Each disturbance is at an end of its range. Half of the runs change ends at random, and half never."""
    model, rng = code.model, np.random.default_rng(0)
    system, domain, size = model.system, model.system.domain, model.system.dynamics.size
    rate = Function([*domain.variables, system.u], [system.dynamics])
    read = Function(domain.variables, [system.sensed(system.model_input)])
    judge = Function(domain.variables, [model.certificate.value, system.x - system.rest_state])
    points, varying = (
        starts_in_region(code, count, rng),
        [k for k, a in enumerate(system.uncertain) if a.varies],
    )
    h, left, rose = graph.evaluate([system.time.sample_time])[0][0] / SUBSTEPS, False, False

    def disturb(rows: slice) -> None:
        for k in varying:
            points[rows, domain.n + k] = rng.choice(domain.uncertain_ranges[k], len(points[rows]))

    def slope(offset: Array | float) -> Array:
        return rate(np.hstack([points[:, :size] + offset, points[:, size:], applied]))

    disturb(slice(None))
    for _ in range(samples):
        _, _, applied, points[:, size : domain.n] = code(read(points))
        for _ in range(SUBSTEPS):
            k2 = slope(h / 2 * (k1 := slope(0.0)))
            k4 = slope(h * (k3 := slope(h / 2 * k2)))
            points[:, :size] += h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            left |= ~domain.contains(points[:, : domain.n])
            disturb(slice(None, None, 2))
        rose |= ~(judge(points)[:, 0] <= model.claim.level)
    end = judge(points)
    wide = [abs(end[:, 1 + k]) > graph.evaluate([limit])[0] for k, limit in system.require.settle.items()]
    return {
        "left the box": left.sum(),
        "left the region": rose.sum(),
        "ended outside the final set": (~(end[:, 0] <= model.claim.trapping_level)).sum(),
        "missed settle": np.any(wide, axis=0).sum(),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("certificate", type=Path, help="or any model, if only the error is to be tried")
    parser.add_argument("--system")
    parser.add_argument("--states", type=int, default=10_000_000, help="at which to measure the error")
    parser.add_argument("--starts", type=int, default=10_000, help="of the closed loop")
    parser.add_argument("--samples", type=int, default=500, help="in each run of the closed loop")
    arguments = parser.parse_args()
    model, proof = load_with_proof(arguments.certificate, arguments.system)
    with tempfile.TemporaryDirectory() as folder:
        source, start = Path(folder, "controller.c"), time.monotonic()
        exported, widths = export_c(model, proof, source), np.ptp(model.system.input_box, axis=1)
        print(*exported.summary, f"Exported in {time.monotonic() - start:.1f} s.", sep="\n")
        if exported.errors is None:
            return 1
        print(f"The bound is {max(exported.errors[: len(widths)] / widths):.2e} of the input's range.\n")
        print_header("Build", "Greatest errors", "Share of the bound")
        good = True
        for build in BUILDS:
            errors = greatest_errors(code := CompiledC(model, source, build), arguments.states)
            print_row(
                build, ", ".join(f"{each:.2e}" for each in errors), f"{max(errors / exported.errors):.2f}"
            )
            good &= all(errors < exported.errors)
        for level in ("-O0", "-Os", "-O2", "-O3") if shutil.which(CORTEX_M4[0]) else ():
            undefined, (flash, *ram) = for_cortex_m4(source, level)
            print(
                f"Cortex-M4 {level}: {flash} bytes of flash, {sum(ram)} of static RAM, undefined: {undefined}"
            )
            good &= not undefined
        if exported.covers_code and exported.has_region_test and model.system.time.is_enclosed:
            counts = failures(code, arguments.starts, arguments.samples)
            print(f"Of {arguments.starts:,} runs:", ", ".join(f"{n} {what}" for what, n in counts.items()))
            good &= not any(counts.values())
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
