"""`certkit show`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from certkit_cli import options
from certkit_cli.output import aligned, print_json

if TYPE_CHECKING:
    from certkit.claims.proof import Proof
    from certkit.graph import Node
    from certkit.model import Model
    from certkit.system.domain import Axis


@click.command()
@click.argument("path", metavar="FILE", type=options.FILE)
@options.system
@click.option("--toml", is_flag=True, help="Print only the system file that FILE holds.")
@options.as_json
def command(path: Path, system: str | None, toml: bool, as_json: bool) -> None:
    """Show the system, controller, certificate and claim in FILE. This checks none of them."""
    from certkit.load import load_with_proof

    model, proof = load_with_proof(path, system)
    if as_json:
        print_json(_contents(model, proof))
    elif toml:
        click.echo(model.system.text.encode(), nl=False)
    else:
        click.echo("\n".join(aligned(_rows(model, proof), indent="")))


def _contents(model: Model, proof: Proof | None) -> dict[str, Any]:
    from certkit.claims.statement import with_measured

    system, certificate = model.system, model.certificate
    return {
        "format": 1,
        "system": system.name,
        "states": system.model_input_names,
        "box": with_measured(system, list(system.box), list(system.domain.uncertain_ranges)),
        "inputs": system.input_names,
        "input_box": system.input_box,
        "uncertain": [axis.name for axis in system.uncertain],
        "declared_equilibrium": system.equilibrium_state,
        "time_model": system.time.kind,
        "controller": model.controller and _network(model.controller),
        "certificate": certificate and {"kind": certificate.kind, **_network(certificate.value)},
        "stored_claim": model.claim and model.claim.to_dict(),
        "proof": proof and {"backend": proof.backend, "boxes": _boxes(proof)},
        "text": system.text,
    }


def _rows(model: Model, proof: Proof | None) -> list[tuple[str, str]]:
    from certkit.claims.statement import assumptions_of, state_claim

    system, certificate, claim = model.system, model.certificate, model.claim
    rows = [
        ("system", system.name + (f": {system.description}" if system.description else "")),
        ("states", _axes(system.states)),
        ("inputs", _axes(system.inputs) or "none"),
        ("equilibrium", system.domain.name(system.equilibrium_state) + ", as declared"),
        *assumptions_of(model.loop),
        ("policy", _describe(model.controller) if model.controller else "none"),
        ("V", f"{certificate.kind}; {_describe(certificate.value)}" if certificate else "none"),
    ]
    if claim is None:
        return [*rows, ("claim", "none")]
    statement = state_claim(model.loop, claim)
    rows += [
        ("claim", f"{claim.kind}, as stored and not checked. {statement.sentence}"),
        *statement.terms.items(),
    ]
    return [*rows, ("proof", f"{proof.backend} backend, {_boxes(proof):,} boxes stored" if proof else "none")]


def _axes(axes: tuple[Axis, ...]) -> str:
    from certkit.system.domain import rounded_ranges

    return ", ".join(
        f"{axis.name} in [{low:g}, {high:g}] {axis.unit or ''}".rstrip()
        for axis, (low, high) in zip(axes, rounded_ranges(axes), strict=True)
    )


def _network(output: Node) -> dict[str, Any]:
    from certkit import graph

    nodes = graph.topological([output])
    arithmetic = ("add", "sub", "mul", "div", "neg")
    return {
        "matrices": [(node.size, node.args[1].size) for node in nodes if node.op == "matmul"],
        "functions": sorted({n.op for n in nodes if n.op in graph.OPERATORS and n.op not in arithmetic}),
        "constants": sum(node.size for node in nodes if node.op == "constant"),
    }


def _describe(output: Node) -> str:
    network = _network(output)
    shapes = [f"{rows}x{columns}" for rows, columns in network["matrices"]]
    listed = ", ".join(shapes[:12]) + (f" and {len(shapes) - 12} more" if len(shapes) > 12 else "")
    parts = [shapes and f"matrices {listed}", ", ".join(network["functions"])]
    return "; ".join([*(part for part in parts if part), f"{network['constants']:,} constants"])


def _boxes(proof: Proof) -> int:
    return sum(each.boxes for each in proof.subdivisions.values())
