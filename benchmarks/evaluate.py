"""Times `certkit evaluate` at its default size: 50 runs of 500 episodes of 3,000 steps on the pendulum.

Usage: python benchmarks/evaluate.py [MODEL...]

Without models it times a dual policy of the default LDP's shape and a 256-256 ReLU policy. Their weights are
random, which costs the same: every episode runs to its last step.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np

from certkit import graph
from certkit.certificate.blend import Blend
from certkit.model import Model
from certkit.onnx.model_file import write_model
from certkit.system.load import load_system
from certkit.training.linear import linearise
from process import print_header, print_row, run_certkit


def network(signal: graph.Node, hidden: list[int], activation) -> graph.Node:
    rng = np.random.default_rng(0)
    for k, (columns, rows) in enumerate(itertools.pairwise([signal.size, *hidden, 1])):
        weights, bias = rng.normal(0, columns**-0.5, (rows, columns)), rng.normal(0, 0.1, rows)
        signal = graph.matmul(weights, activation(signal) if k else signal) + bias
    return graph.tanh(signal)


def write_examples(folder: Path) -> list[Path]:
    system = load_system("pendulum")
    lqr = linearise(system).lqr(np.eye(2), np.eye(1))
    blend = Blend(system.x, system.equilibrium_state, lqr.matrix, 1.15, 0.9)
    learnt = network(system.x, [12, 12], graph.tanh)
    controllers = {
        folder / "dual-policy.onnx": blend.policy(system.clip(lqr.controller), learnt),
        folder / "relu-256-256.onnx": network(system.x, [256, 256], graph.relu),
    }
    for path, controller in controllers.items():
        write_model(Model(system, controller, None), path)
    return list(controllers)


def main() -> None:
    print_header("Model", "Whole process (s)", "CPU (s)", "Million steps a second")
    with tempfile.TemporaryDirectory() as folder:
        for path in [Path(name) for name in sys.argv[1:]] or write_examples(Path(folder)):
            run_certkit("evaluate", path, "--runs", 1, "--episodes", 1)  # Compiles the kernels, if need be.
            run = run_certkit("evaluate", path, "--json")
            answer = run.answer
            steps = answer["runs"] * answer["episodes"] * answer["protocol"]["steps"]
            name = path.stem if path.is_relative_to(folder) else path
            print_row(name, f"{run.wall:.1f}", f"{run.cpu:.1f}", f"{steps / run.wall / 1e6:.1f}")


if __name__ == "__main__":
    main()
