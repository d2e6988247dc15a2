"""`certkit verify`."""

import os
import time
from dataclasses import replace
from pathlib import Path

import click

from certkit_cli import options
from certkit_cli.errors import ExitStatus
from certkit_cli.progress import ProgressDisplay
from certkit_cli.summary import report


@click.command()
@click.argument("path", metavar="[MODEL]", required=False, type=options.FILE)
@options.system
@options.lyapunov
@click.option(
    "--level", type=options.Number(positive=False), metavar="C", help="Prove V <= C, not the largest level."
)
@options.eps
@click.option("--enlarge", is_flag=True, help="Add the cells from which trajectories reach that region.")
@options.backend
@options.counterexamples
@options.timeout
@click.option("--resume", is_flag=True, help="Go on with a search that was interrupted or ran out of time.")
@click.option(
    "--checkpoints",
    type=options.FILE,
    metavar="DIR",
    help="Save long searches here, not in your cache folder.",
)
@options.scheduler
@click.option("--out", type=options.FILE, metavar="CERT.json", help="Store the claim and its proof.")
@options.plot
@options.force
@options.as_json
def command(
    path: Path | None,
    system: str | None,
    lyapunov: str | None,
    level: float | None,
    eps: float | dict[str, float] | None,
    enlarge: bool,
    backend: str,
    counterexamples: Path | None,
    timeout: float,
    resume: bool,
    checkpoints: Path | None,
    scheduler: str | None,
    out: Path | None,
    plot: Path | None,
    force: bool,
    as_json: bool,
) -> ExitStatus:
    """Prove the largest region V <= c from which the closed loop of MODEL converges.

    MODEL is an ONNX file with the outputs u and V, or a certificate in JSON. A file that certkit wrote holds
    its system; any other needs --system. A stored claim is never trusted.

    If the system has a horizon under [require], that is decided instead, and MODEL needs no V.

    Leave MODEL out if the system has no inputs, or a formula for them under [policy].
    """
    from certkit.load import load_model, save_model
    from certkit.store.subdivision_record import side_files

    if checkpoints and backend != "native":
        raise click.UsageError("Only the native backend saves checkpoints; leave out --checkpoints.")
    _check_outputs(out, plot, counterexamples, force)
    folder = _checkpoint_folder(checkpoints, resume)
    model = load_model(path, system, lyapunov)
    store = None
    if counterexamples:
        from certkit.search.counterexample_store import CounterexampleStore

        store = CounterexampleStore(counterexamples, model.system)

    started, result = time.time() - 2, None  # File systems keep coarse times.
    with ProgressDisplay() as progress:
        from certkit.verification import verify

        try:
            result = verify(
                model,
                eps=eps,
                level=level,
                backend=backend,
                timeout=timeout,
                counterexamples=None if store is None else store.states,
                progress=progress,
                checkpoints=folder,
                resume=resume,
                scheduler=scheduler,
                enlarge=enlarge,
            )
        finally:
            if (result is None or result.timed_out) and folder and _saved_since(folder, started):
                progress.note(
                    f"certkit: the search is saved in {folder}; the same command with --resume goes on"
                )

    written = []
    if out and result.claim:
        save_model(replace(result.model, claim=result.claim), result.proof, out, overwrite=force)
        written += [out, *side_files(result.proof, out)]
    elif out:
        progress.note(f"certkit: {out} is not written, since nothing is proved")
    if store is not None and result.counterexample:
        store.add(result.counterexample.state, result.counterexample.condition, 0)
    if plot:
        from certkit.plot import write_plot

        write_plot(result, plot, overwrite=force)
        written.append(plot)
    return report(result, as_json=as_json, written=written)


def _checkpoint_folder(chosen: Path | None, resume: bool) -> Path | None:
    """None where the default folder cannot be written to, since a proof does not need one."""
    from platformdirs import user_cache_path

    from certkit.errors import InputError
    from certkit.files import require_writable

    folder = chosen or user_cache_path("certkit") / "checkpoints"
    try:
        require_writable(folder / "checkpoint", overwrite=True)
    except InputError:
        if chosen or resume:
            raise InputError(
                f"{folder}: not a folder that you can write to; give another with --checkpoints"
            ) from None
        return None
    return folder


def _saved_since(folder: Path, moment: float) -> bool:
    return any(file.stat().st_mtime >= moment for file in folder.glob("*.npz"))


def _check_outputs(out: Path | None, plot: Path | None, counterexamples: Path | None, force: bool) -> None:
    from certkit.files import require_writable
    from certkit.plot import require_plot_path

    paths = [os.path.realpath(path) for path in (out, plot, counterexamples) if path]
    if len(set(paths)) < len(paths):
        raise click.UsageError("--out, --plot and --counterexamples each need a file of their own.")
    if out:
        require_writable(out, overwrite=force)
    if plot:
        require_plot_path(plot, overwrite=force)
    if counterexamples:
        require_writable(counterexamples, overwrite=True)
