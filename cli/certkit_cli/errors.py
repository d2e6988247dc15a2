"""Exit statuses, and the one line that a failure prints."""

import contextlib
import errno
import os
import sys
import traceback
from enum import IntEnum

import click

from certkit_cli.output import one_line, print_json


class ExitStatus(IntEnum):
    PROVED = 0
    REFUTED = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERNAL_ERROR = 4
    INTERRUPTED = 130
    CLOSED_PIPE = 141


def report_failure(error: BaseException, *, as_json: bool) -> ExitStatus:
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        with contextlib.suppress(OSError):
            error.show()
        return ExitStatus.BAD_INPUT
    if isinstance(error, BrokenPipeError):  # As under `| head`.
        return ExitStatus.CLOSED_PIPE
    status, message = _classify(error)
    with contextlib.suppress(OSError):
        if status is ExitStatus.INTERNAL_ERROR and os.environ.get("CERTKIT_DEBUG"):
            traceback.print_exception(error)
        click.echo(f"certkit: {one_line(message)}", err=True)
        if as_json:
            from certkit.result import RESULT_FORMAT

            kind = status.name.lower().replace("_", "-")
            print_json({"format": RESULT_FORMAT, "status": "error", "error": kind, "reason": message})
    return status


def drop_unwritten_output() -> None:
    """Python would try to write it again at exit, print a traceback and change the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _classify(error: BaseException) -> tuple[ExitStatus, str]:
    from certkit.errors import InputError

    if _interrupted(error):
        return ExitStatus.INTERRUPTED, "interrupted"
    if isinstance(error, InputError):
        return ExitStatus.BAD_INPUT, str(error)
    if isinstance(error, click.ClickException):
        context = getattr(error, "ctx", None)
        advice = f" See `{context.command_path} --help`." if context else ""
        return ExitStatus.BAD_INPUT, error.format_message() + advice
    if isinstance(error, OSError):
        cause, frames = str(error.strerror).lower(), traceback.walk_tb(error.__traceback__)
        if any(frame.f_code is click.echo.__code__ for frame, _ in frames):
            return ExitStatus.BAD_INPUT, f"standard output cannot be written ({cause}); send it elsewhere"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return (
                ExitStatus.BAD_INPUT,
                f"{error.filename or 'a file'} cannot be written ({cause}); make room",
            )
    if isinstance(error, MemoryError):
        return ExitStatus.INTERNAL_ERROR, "out of memory; nothing is proved"
    return ExitStatus.INTERNAL_ERROR, (
        f"internal error ({type(error).__name__}: {str(error)[:300]}); "
        "please report it, with the traceback that CERTKIT_DEBUG=1 prints"
    )


def _interrupted(error: BaseException | None) -> bool:
    """Compiled code and imports pass Ctrl-C on as the cause of another exception."""
    while error is not None and not isinstance(error, KeyboardInterrupt | click.Abort):
        error = error.__cause__ or error.__context__
    return error is not None
