"""`export_c`: a model's controller as C, with a header that says only what has just been proved."""

import os
import time
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from certkit.claims import Claim, rounding
from certkit.claims.figures import in_full
from certkit.claims.proof import Proof
from certkit.claims.statement import state_claim
from certkit.embedded import float32, functions
from certkit.embedded.c_files import c_files
from certkit.embedded.c_text import prefix_of
from certkit.embedded.error_analysis import ErrorAnalysis
from certkit.embedded.program import FloatProgram
from certkit.errors import InputError, require_type
from certkit.files import PathLike, require_writable, write_atomically
from certkit.float_mode import standard_floats
from certkit.model import Model
from certkit.native.backend import NativeBackend
from certkit.query import Clock
from certkit.result import RESULT_FORMAT, Result
from certkit.search.rounding_fit import fit_errors
from certkit.system.domain import Domain
from certkit.system.system import System
from certkit.verification import DEFAULT_TIMEOUT, confirm, require_timeout, verify

_HIGHEST_THRESHOLD = 2.0**127


@dataclass(frozen=True)
class ExportedCode:
    """`errors` bound the code's distance from the real-number controller: each input, then the memory."""

    files: tuple[Path, Path]
    claim: str | None
    covers_code: bool
    errors: tuple[float, ...] | None
    has_region_test: bool
    summary: list[str]

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("claim", "covers_code", "errors", "has_region_test")}
        return {"format": RESULT_FORMAT, "files": list(map(str, self.files)), **fields}


@standard_floats
def export_c(
    model: Model,
    proof: Proof | None,
    path: PathLike,
    *,
    overwrite: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> ExportedCode:
    """Writes the controller of `model` as C99 in float32: `path`, and a header beside it.

    Both must be new unless `overwrite`. The model's claim, if it has one, is first proved again with the help
    of `proof`, within `timeout` seconds. If that fails, nothing is written.

    >>> certkit.export_c(model, None, "controller.c").files[1].name
    'controller.h'
    """
    require_type(model, Model, "the model", "give a certkit.Model, such as result.model")
    require_type(proof, Proof | None, "the proof", "give result.proof, or None")
    require_type(path, str | os.PathLike, "the C file", "give its path")
    system, source, clock = model.system, Path(path), Clock(time.monotonic() + require_timeout(timeout))
    prefix_of(source)
    files = source, source.with_suffix(".h")
    for file in files:
        require_writable(file, overwrite=overwrite)
    if model.controller is None:
        raise InputError(f"{system.name!r} has no inputs, so there is no controller to write as C")

    code = [functions.init(system), functions.step(system, model.controller)]
    with np.errstate(all="ignore"):
        result = _proved_again(model, proof, timeout)
        covered = result.proof.bounds.rounding if result and result.proof and system.rounds else None
        errors = covered or _proved_errors(
            system.domain, rounding.analysis_of(system, model.controller), clock
        )
        test = _region_test(model, result.claim, clock) if result and result.claim else "there is no claim"
    summary = [_coverage(result, bool(covered)), _accuracy(system, errors)]
    if isinstance(test, str):
        summary.append(f"There is no test of the region: {test}.")
    else:
        code.append(test)

    notes = [line for sentence in summary for line in ("", sentence)][1:] + _claim_in_words(result)
    for file, text in zip(files, c_files(system, source, notes, code), strict=True):
        write_atomically(file, text.encode("ascii"), overwrite=overwrite)
    kind = result.claim.kind if result and result.claim else None
    bounds = None if isinstance(errors, str) else errors
    return ExportedCode(files, kind, bool(covered), bounds, not isinstance(test, str), summary)


def _proved_again(model: Model, proof: Proof | None, timeout: float) -> Result | None:
    if (claim := model.claim) is None:
        return None
    if proof:
        result = confirm(model, claim, proof.local, timeout, proof.bounds, proof.journeys)
    else:
        eps = dict(zip(model.system.state_names, claim.eps, strict=False)) if claim.eps else None
        result = verify(model, eps=eps, level=claim.level if claim.has_region else None, timeout=timeout)
    if result.claim is None:
        raise InputError(
            f"the stored claim could not be proved again ({result.reason}); "
            "run `certkit verify MODEL --out certificate.json` and export that file"
        )
    return result


def _proved_errors(domain: Domain, analysis: ErrorAnalysis, clock: Clock) -> tuple[float, ...] | str:
    bounds = fit_errors(domain, analysis)
    for query in [] if isinstance(bounds, str) else rounding.within(domain, analysis, bounds):
        outcome = NativeBackend().search(query, query.upper, 0.0, clock)
        if not outcome.level >= query.upper:
            return (
                "time ran out; raise --timeout" if outcome.timed_out else "the rounding could not be bounded"
            )
    return bounds


def _region_test(model: Model, claim: Claim, clock: Clock) -> functions.CFunction | str:
    if not claim.has_region:
        return "the claim is about the initial set and the horizon"
    loop = model.lyapunov_loop
    value = FloatProgram([loop.v])
    errors = _proved_errors(model.system.domain, ErrorAnalysis(value, {}), clock)
    if isinstance(errors, str):
        return errors
    level = min(loop.below(claim.level), _HIGHEST_THRESHOLD)
    threshold = float32.directed(Fraction(level) - Fraction(errors[0]), -1)
    return functions.in_region(model.system, value, threshold, claim.cells.tree if claim.cells else None)


def _coverage(result: Result | None, covers_code: bool) -> str:
    if result is None:
        return "NOT PROVED: the model has no claim, so nothing is known of the closed loop."
    if covers_code:
        return (
            "PROVED FOR THIS CODE: the claim covers its float32 arithmetic, and the rounding of its readings."
        )
    return (
        "NOT PROVED FOR THIS CODE: the claim is about the controller in real numbers. To cover the code, set "
        'arithmetic = "float32" under [controller] in a system file that has a sample time, and verify again.'
    )


def _accuracy(system: System, errors: tuple[float, ...] | str) -> str:
    if isinstance(errors, str):
        return f"No bound on the code's error is proved: {errors}."
    names = [*system.input_names, *system.state_names[system.dynamics.size : system.shown]]
    bounds = ", ".join(f"{in_full(error)} in {name}" for name, error in zip(names, errors, strict=True))
    return f"All over the box, one step of the code differs from one in real numbers by less than {bounds}."


def _claim_in_words(result: Result | None) -> list[str]:
    if result is None or result.claim is None:
        return []
    statement = state_claim(result.model.loop, result.claim, result.proved)
    rows = [*statement.terms.items(), *statement.assumptions]
    unmet = [] if result.proved else [f"- {result.reason}"]
    return ["", f"The claim: {statement.sentence}", *(f"- {label}: {text}" for label, text in rows), *unmet]
