"""Measures how far the commands run past their --timeout with many states, and their memory.

Usage: python benchmarks/timeouts.py [--timeout 10] [--states 8 12 20 50]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import certkit
from process import print_header, print_row, run_certkit


def chain(n: int, driven: bool) -> str:
    """Coupled states whose region ends well inside the box, so that no proof is short."""
    rates = [f"-x{i} + 0.4*sin(3*x{(i + 1) % n})*x{(i + 2) % n} + x{i}^3" for i in range(n)]
    rates[0] += " + u" * driven
    states, dynamics = (
        (f"x{i} = [-2, 2]" for i in range(n)),
        (f'x{i} = "{rate}"' for i, rate in enumerate(rates)),
    )
    return "\n".join(["[states]", *states, *["[inputs]", "u = [-1, 1]"] * driven, "[dynamics]", *dynamics])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=10)
    parser.add_argument("--states", type=int, nargs="+", default=[8, 12, 20, 50])
    options = parser.parse_args()
    print_header("States", "Command", "Answer", "Its own seconds", "Process (s)", "MB")
    for n in options.states:
        with tempfile.TemporaryDirectory() as scratch:
            free, driven, model = (Path(scratch, name) for name in ("free.toml", "driven.toml", "model.json"))
            free.write_text(chain(n, False))
            driven.write_text(chain(n, True))
            system = certkit.load_system(free)
            certkit.save_model(
                certkit.Model(system, None, certkit.quadratic(system.x, np.eye(n), 0)), None, model
            )
            for command in (
                ["verify", model, "--checkpoints", scratch],
                ["train", "ldp", "--system", driven, "--out", Path(scratch, "train")],
                ["certify", "--system", free, "--out", Path(scratch, "certify")],
            ):
                run = run_certkit(*command, "--timeout", options.timeout, "--json")
                times = f"{run.answer['seconds']:.1f}", f"{run.wall:.1f}", f"{run.megabytes:.0f}"
                print_row(n, command[0], run.answer["status"], *times)


if __name__ == "__main__":
    main()
