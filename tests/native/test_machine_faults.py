"""A fault of the machine is one line that names it, and never an internal error."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

MODEL = str(ROOT / "certificates" / "pendulum-ldp.onnx")
needs_a_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no full device")


def command(*arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **variables):
    line = [sys.executable, "-m", "certkit_cli", *arguments]
    return subprocess.run(line, stdout=stdout, stderr=stderr, text=True, env=os.environ | variables)


def test_numba_without_its_compiler_is_named():
    process = command("verify", MODEL, NUMBA_DISABLE_JIT="1")
    (line,) = process.stderr.splitlines()
    assert (process.returncode, "NUMBA_DISABLE_JIT" in line) == (2, True)


@needs_a_full_device
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", ["--help", "systems pendulum", "systems --json"])
def test_a_full_standard_output_is_named(arguments, unbuffered):
    with open("/dev/full", "w") as full:
        process = command(*arguments.split(), stdout=full, PYTHONUNBUFFERED=unbuffered)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 2
    assert "standard output cannot be written (no space left" in line


@needs_a_full_device
@pytest.mark.parametrize("arguments", ["", "systems nothing --json"])
def test_bad_input_keeps_its_status_when_nothing_can_be_printed(arguments):
    with open("/dev/full", "w") as full:
        assert command(*arguments.split(), stdout=full, stderr=full, PYTHONUNBUFFERED="").returncode == 2
