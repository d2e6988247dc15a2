"""The `certkit` command. A subcommand is imported only when it runs, so that start-up stays quick."""

import atexit
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

import click

from certkit_cli.errors import ExitStatus, drop_unwritten_output, report_failure

# By name: the module, whose click command is called `command`, and one line of help. A command returns its
# ExitStatus, or None for success, and raises InputError for bad input.
COMMANDS = {
    "verify": ("certkit_cli.verify", "Prove the largest region of a controller and its certificate."),
    "train": ("certkit_cli.train", "Train a controller and its certificate, and prove its region."),
    "certify": ("certkit_cli.certify", "Learn a certificate for a trained policy, and prove its region."),
    "check": ("certkit_cli.check", "Replay a certificate's proof with the independent checker."),
    "evaluate": ("certkit_cli.evaluate", "Compare controllers by simulation: cost, convergence and steps."),
    "reproduce": ("certkit_cli.reproduce", "Reproduce the thesis's tables and figures in one report."),
    "export": ("certkit_cli.export", "Convert a model to JSON, ONNX or SMT-LIB."),
    "show": ("certkit_cli.show", "Show what a model or a certificate holds."),
    "systems": ("certkit_cli.systems", "List the built-in systems, or print one as a starting file."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            import difflib

            close = difflib.get_close_matches(cmd_name, COMMANDS, n=1)
            ctx.fail(f"No such command {cmd_name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        return importlib.import_module(COMMANDS[cmd_name][0]).command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(
    cls=_LazyGroup,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 proved, 1 refuted, 2 bad input, 3 unknown, 4 internal error, 130 interrupted.",
)
@click.version_option(package_name="certkit", message="certkit %(version)s")
def certkit() -> None:
    """Prove where a neural controller is stable."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default this process's own, and return its exit status."""
    if arguments is None:
        _prepare_process()
        arguments = sys.argv[1:]
    # Click's own `main` exits with 1, which here means "refuted", on Ctrl-C and on a closed pipe.
    try:
        with certkit.make_context("certkit", list(arguments)) as context:
            return int(certkit.invoke(context) or ExitStatus.PROVED)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except (Exception, KeyboardInterrupt) as error:
        status = report_failure(error, as_json="--json" in arguments)
        drop_unwritten_output()
        return int(status)


def _prepare_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every console can show a Greek name.
    # A batch system stops a job with SIGTERM, which should save as much as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    # A quarter of a short run otherwise goes on idle BLAS threads that spin, and on searching the
    # libraries' objects for garbage while they load and again at exit.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
