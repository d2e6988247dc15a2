"""`certkit export`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from certkit_cli import options
from certkit_cli.output import one_line, print_json

if TYPE_CHECKING:
    from certkit import Model, Proof

_FORMATS = ("json", "onnx", "smt2", "c")


@click.command()
@click.argument("path", metavar="FILE", type=options.FILE)
@options.system
@options.lyapunov
@click.option(
    "--to", type=click.Choice(_FORMATS, case_sensitive=False), help="The format. By default, --out's suffix."
)
@click.option("--out", type=options.FILE, required=True, metavar="FILE", help="The file to write.")
@click.option(
    "--timeout",
    type=options.Number(positive=True),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="For C: how long proving the stored claim again may take.",
)
@options.force
@options.as_json
def command(
    path: Path,
    system: str | None,
    lyapunov: Path | None,
    to: str | None,
    out: Path,
    timeout: float,
    force: bool,
    as_json: bool,
) -> None:
    """Write the model in FILE in another format.

    JSON and ONNX both hold the system, the wired and clipped controller, V, and any claim with its proof.
    SMT-LIB holds the conditions of the claim, for a solver of your choice. Writing these proves nothing.

    C is the controller in float32, with a header beside it. Any stored claim is first proved again.
    """
    from certkit.files import require_writable, write_atomically
    from certkit.load import load_with_proof, save_model
    from certkit.store.subdivision_record import side_files

    suffix = out.suffix[1:].lower()
    if to is None and suffix not in _FORMATS:
        raise click.UsageError(f"Missing option '--to', which is one of {', '.join(_FORMATS)}.")
    if to is not None and suffix in _FORMATS and suffix != to:
        raise click.UsageError(f"--to {to} does not agree with the name {out}.")
    to = to or suffix
    require_writable(out, overwrite=force)
    model, proof = load_with_proof(path, system, lyapunov)
    if to == "c":
        _write_c(model, proof, out, timeout, force, as_json)
        return
    if to == "smt2":
        from certkit.smt.smt2 import to_smt2

        write_atomically(out, to_smt2(model, proof).encode(), overwrite=force)
    else:
        save_model(model, proof, out, as_onnx=to == "onnx", overwrite=force)

    files = [str(file) for file in (out, *side_files(None if to == "smt2" else proof, out))]
    if as_json:
        print_json({"format": 1, "files": files, "claim": model.claim.kind if model.claim else None})
    else:
        held = f"the stored {model.claim.kind} claim" if model.claim else "no claim"
        if to == "smt2" and model.claim and model.claim.cells:
            held += " for V's sublevel set alone, without its cells"
        click.echo(one_line(f"wrote {' and '.join(files)}, with {held}"))


def _write_c(
    model: Model, proof: Proof | None, out: Path, timeout: float, force: bool, as_json: bool
) -> None:
    from certkit.c_export import export_c

    code = export_c(model, proof, out, overwrite=force, timeout=timeout)
    if as_json:
        print_json(code.to_dict())
    else:
        for line in ("wrote {} and {}".format(*code.files), *code.summary):
            click.echo(one_line(line))
