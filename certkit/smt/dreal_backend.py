"""The dReal backend: delta-complete interval search, for any smooth or piecewise function."""

import math
import os
import sys
from contextlib import closing
from typing import Any

from certkit.errors import InputError
from certkit.smt.formula import Formula
from certkit.smt.process import SolverError, SolverProcess
from certkit.smt.search import SmtBackend


class DrealBackend(SmtBackend):
    """Raises InputError at once where dReal does not load, before any time goes into training."""

    name = "dreal"
    module = "certkit.smt.dreal_solver"
    deltas = (1e-7, 1e-11, 1e-15)

    def __init__(self) -> None:
        try:
            with closing(self.process()) as process:
                process.start(math.inf)
        except (ImportError, OSError, SolverError) as error:
            cause = " ".join(str(error).split())
            raise InputError(
                f"dReal does not load ({cause}); set CERTKIT_DREAL_PYTHON to a Python 3.11 that has "
                "dReal and the IBEX 2.7.4 library (see docs/backends.md), or use --backend native"
            ) from None

    def process(self) -> SolverProcess:
        """dReal has no build for the Python that certkit needs."""
        return SolverProcess(self.module, os.environ.get("CERTKIT_DREAL_PYTHON") or sys.executable)

    def request(self, formula: Formula, delta: float) -> dict[str, Any]:
        return {"formula": vars(formula), "delta": delta}
