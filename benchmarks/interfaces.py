"""Times every command and its Python call on a small and a large input, as whole processes.

Usage: python benchmarks/interfaces.py [--shapes]

The inputs are made here, from a seed. `--shapes` instead times `verify` on other widths, depths, activations
and numbers of states, and alone against two side by side.
"""

import argparse
import itertools
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

import certkit
from certkit import graph
from certkit.training.linear import linearise
from process import Measured, print_header, print_row, run_certkit, run_python

# By interface: the command and the call. NAME.onnx is a model, NAME.json its proof and NAME.toml its system.
LOAD = "certkit.load_model('{0}.onnx')"
INTERFACES = {
    "verify": ("verify {0}.onnx", f"assert certkit.verify({LOAD}).proved"),
    "verify --plot": (
        "verify {0}.onnx --plot {0}.png",
        f"certkit.write_plot(certkit.verify({LOAD}), '{{0}}-api.png')",
    ),
    "check": ("check {0}.json", "assert certkit.check('{0}.json').accepted"),
    "export": ("export {0}.onnx --out {0}-copy.json", f"certkit.save_model({LOAD}, None, '{{0}}-api.json')"),
    "show": ("show {0}.json", "certkit.load_model('{0}.json')"),
    "systems": ("systems {0}.toml", "certkit.load_system('{0}.toml')"),
    "evaluate": ("evaluate {0}.onnx --runs 4", f"certkit.evaluate({LOAD}, runs=4)"),
    "certify": ("certify {0}.onnx", "assert certkit.certify('{0}.onnx').result.proved"),
    "train lqr": ("train lqr --system {1}.toml", "assert certkit.train('lqr', '{1}.toml').result.proved"),
    "train ldp": ("train ldp --system {1}.toml", "assert certkit.train('ldp', '{1}.toml').result.proved"),
}


def chain(n: int) -> certkit.System:
    """A row of coupled, damped states whose first is unstable and driven."""
    states = "".join(f"x{k} = [-2, 2]\n" for k in range(n))
    rates = ['x0 = "sin(x0) + 0.5*x1 + u"']
    rates += [f'x{k} = "0.7*x{k - 1} - x{k} + 0.3*x{k}^3"' for k in range(1, n)]
    text = f'name = "chain"\n[states]\n{states}[inputs]\nu = [-1, 1]\n[dynamics]\n' + "\n".join(rates)
    return certkit.parse_system(text)


def random_network(x: graph.Node, hidden: list[int], activation: str, seed: int) -> graph.Node:
    rng, signal = np.random.default_rng(seed), x
    for k, (columns, rows) in enumerate(itertools.pairwise([x.size, *hidden, 1])):
        signal = getattr(graph, activation)(signal) if k else signal
        signal = graph.matmul(rng.normal(0, columns**-0.5, (rows, columns)), signal) + rng.normal(
            0, 0.3, rows
        )
    return signal - graph.substitute([signal], {x: graph.constant(np.zeros(x.size))})[0]


def perturbed_lqr(n: int, hidden: list[int], activation: str) -> certkit.Model:
    """An LQR and its quadratic, each with a random network added."""
    system = chain(n)
    lqr = linearise(system).lqr(np.eye(n), np.eye(1))
    action, bump = (random_network(system.x, hidden, activation, seed) for seed in (0, 1))
    value = graph.quadratic_form(lqr.matrix, system.x) + 0.2 * bump**2
    return certkit.Model(system, lqr.controller + 0.1 * action, certkit.Certificate(value))


def write_inputs(name: str, model: certkit.Model) -> None:
    result = certkit.verify(model)
    certkit.save_model(model, None, f"{name}.onnx")
    certkit.save_model(replace(model, claim=result.claim), result.proof, f"{name}.json")
    write_system(name, model.system)


def write_system(name: str, system: certkit.System) -> None:
    with open(f"{name}.toml", "w", encoding="utf-8") as file:
        file.write(system.text)


def cell(run: Measured) -> str:
    return f"{run.wall:.2f} s, {run.megabytes:.0f} MB" if run.status == 0 else f"exit status {run.status}"


def time_interfaces() -> None:
    write_inputs("small", perturbed_lqr(2, [20, 20], "tanh"))
    write_inputs("large", perturbed_lqr(2, [200, 200], "tanh"))
    write_system("four-states", chain(4))
    print_header("Interface", "Small: command", "Small: Python", "Large: command", "Large: Python")
    print_row("`--help`", cell(run_certkit("--help")), cell(run_python("-c", "import certkit")), "", "")
    for name, (command, call) in INTERFACES.items():
        cells = []
        for files in (("small", "small"), ("large", "four-states")):
            cells.append(cell(run_certkit(*command.format(*files).split())))
            cells.append(cell(run_python("-c", f"import certkit; {call.format(*files)}")))
        print_row(f"`{name}`", *cells)


def time_shapes() -> None:
    shapes = [(2, [20, 20], activation) for activation in ("tanh", "relu", "softplus", "sigmoid")]
    shapes += [(2, [20] * 10, "tanh"), (2, [200, 200], "tanh"), (2, [200, 200], "relu"), (2, [2000], "tanh")]
    shapes += [(n, [20, 20], "tanh") for n in (3, 4, 5, 6)]
    print_header("States", "Layers", "Activation", "Result", "Boxes", "Search (s)", "Process")
    for index, (n, hidden, activation) in enumerate(shapes):
        certkit.save_model(perturbed_lqr(n, hidden, activation), None, f"{index}.onnx")
        run = run_certkit("verify", f"{index}.onnx", "--json", "--timeout", 120, "--checkpoints", "saved")
        found, layers = run.answer, f"{len(hidden)} x {hidden[0]}"
        outcome = "out of time" if found["timed_out"] else found["claim"] or found["status"]
        print_row(n, layers, activation, outcome, f"{found['boxes']:,}", f"{found['seconds']:.2f}", cell(run))

    def seconds(_: object) -> float:
        return run_certkit("verify", f"{len(shapes) - 2}.onnx", "--checkpoints", "saved").wall

    alone = statistics.median(map(seconds, range(3)))
    with ThreadPoolExecutor(2) as pool:
        beside = max(pool.map(seconds, range(2)))
    print(
        f"five states: {alone:.1f} s alone, {beside:.1f} s beside a copy: {alone / beside:.0%} of the speed"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", action="store_true")
    measure, home = time_shapes if parser.parse_args().shapes else time_interfaces, os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            measure()
        finally:
            os.chdir(home)


if __name__ == "__main__":
    main()
